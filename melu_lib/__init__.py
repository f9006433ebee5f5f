"""Learnable activation functions and their ensembles."""

from importlib import import_module
from typing import TYPE_CHECKING

from melu_lib.support.version import __version__ as __version__

# Names load on first use, so that `from melu_lib import MeLU` costs torch alone.
_HOMES = {
    "APLU": "activations",
    "GaLU": "activations",
    "MeLU": "activations",
    "SReLU": "activations",
    "activation_path": "activations",
    "activation_penalty": "activations",
    "check_activation": "activations",
    "parameter_groups": "activations",
    "make_activation": "activations",
    "reference_path": "activations",
    "register_activation": "activations",
    "run": "batch",
    "Bench": "bench",
    "Dataset": "datasets.load",
    "load_dataset": "datasets.load",
    "fit": "fitting",
    "load_model": "models.loading",
    "predict": "predicting",
    "activation_cost": "networks.cost",
    "replace_activations": "networks.replace",
    "check_parameters": "runs.notebooks",
    "Findings": "reports.findings",
    "Page": "reports.layout",
    "write_report": "reporting",
    "resource": "support.resources",
    "Training": "runs.crossvalidation",
    "Experiment": "study.experiment",
    "Layer": "networks.learned",
    "league": "study.league",
    "league_ensembles": "study.league",
    "league_layers": "study.league",
    "Study": "study.reader",
    "Recipe": "training.recipe",
}

if TYPE_CHECKING:
    from melu_lib.activations import APLU as APLU
    from melu_lib.activations import GaLU as GaLU
    from melu_lib.activations import MeLU as MeLU
    from melu_lib.activations import SReLU as SReLU
    from melu_lib.activations import activation_path as activation_path
    from melu_lib.activations import activation_penalty as activation_penalty
    from melu_lib.activations import check_activation as check_activation
    from melu_lib.activations import make_activation as make_activation
    from melu_lib.activations import parameter_groups as parameter_groups
    from melu_lib.activations import reference_path as reference_path
    from melu_lib.activations import register_activation as register_activation
    from melu_lib.batch import run as run
    from melu_lib.bench import Bench as Bench
    from melu_lib.datasets.load import Dataset as Dataset
    from melu_lib.datasets.load import load_dataset as load_dataset
    from melu_lib.fitting import fit as fit
    from melu_lib.models.loading import load_model as load_model
    from melu_lib.networks.cost import activation_cost as activation_cost
    from melu_lib.networks.learned import Layer as Layer
    from melu_lib.networks.replace import replace_activations as replace_activations
    from melu_lib.predicting import predict as predict
    from melu_lib.reporting import write_report as write_report
    from melu_lib.reports.findings import Findings as Findings
    from melu_lib.reports.layout import Page as Page
    from melu_lib.runs.crossvalidation import Training as Training
    from melu_lib.runs.notebooks import check_parameters as check_parameters
    from melu_lib.study.experiment import Experiment as Experiment
    from melu_lib.study.league import league as league
    from melu_lib.study.league import league_ensembles as league_ensembles
    from melu_lib.study.league import league_layers as league_layers
    from melu_lib.study.reader import Study as Study
    from melu_lib.support.resources import resource as resource
    from melu_lib.training.recipe import Recipe as Recipe
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'melu_lib' has no attribute {name!r}")
        return getattr(import_module(f"melu_lib.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
