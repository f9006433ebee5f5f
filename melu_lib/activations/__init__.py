"""Learnable activations: the formulas, the layers, their names, and fused kernels."""

from .formulas import hats
from .modules import APLU, GaLU, MeLU, Mish, PReLU, SReLU, Swish
from .paths import activation_path, reference_path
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
    "GaLU",
    "MeLU",
    "Mish",
    "PReLU",
    "SReLU",
    "Swish",
    "activation_names",
    "activation_path",
    "canonical_name",
    "hats",
    "make_activation",
    "reference_path",
    "register_activation",
    "registered_factory",
    "registrations",
]
