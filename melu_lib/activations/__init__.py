"""Learnable activations: their formulas, layers, names and fused kernels."""

from .checking import check_activation
from .findings import ActivationCheck
from .formulas import hats
from .kernels.paths import activation_path, reference_path
from .modules import APLU, GaLU, MeLU, Mish, PReLU, SReLU, Swish
from .optimising import activation_penalty, parameter_groups
from .registry import (
    activation_names,
    canonical_name,
    make_activation,
    register_activation,
    registered_factory,
    registrations,
)

__all__ = [
    "APLU",
    "ActivationCheck",
    "GaLU",
    "MeLU",
    "Mish",
    "PReLU",
    "SReLU",
    "Swish",
    "activation_names",
    "activation_path",
    "activation_penalty",
    "canonical_name",
    "check_activation",
    "hats",
    "make_activation",
    "parameter_groups",
    "reference_path",
    "register_activation",
    "registered_factory",
    "registrations",
]
