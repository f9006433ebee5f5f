"""Learnable activation functions and their ensembles."""

from importlib import import_module
from typing import Any

__version__ = "1.0.0"

# Names load on first use, so that `from melu_lib import MeLU` costs torch and nothing more.
_HOMES = {
    "APLU": "activations",
    "GaLU": "activations",
    "MeLU": "activations",
    "SReLU": "activations",
    "activation_path": "activations",
    "make_activation": "activations",
    "reference_path": "activations",
    "register_activation": "activations",
    "replace_activations": "networks.replace",
    "load_dataset": "datasets.load",
    "Recipe": "training.recipe",
    "Study": "study.reader",
    "Findings": "study.findings",
    "Training": "study.training",
    "run": "study.batch",
    "fit": "study.model",
    "predict": "study.prediction",
    "resource": "resources",
    "check_parameters": "notebooks",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'melu_lib' has no attribute {name!r}")
    return getattr(import_module(f"melu_lib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
