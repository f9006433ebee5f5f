"""Bases: the fixed functions of networks, which a learnable activation can start as.

A variant follows the plain name of a base, as in `gelu-tanh` and `leaky_relu-0.2`.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "gelu": F.gelu,
    "gelu-tanh": partial(F.gelu, approximate="tanh"),
    "gelu-quick": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": F.silu,
    "hardswish": F.hardswish,
    "mish": F.mish,
}
PLAIN_NAMES = tuple(base for base in _FUNCTIONS if "-" not in base)


def plain_name(base: str) -> str:
    return base.partition("-")[0]


def base_function(base: str) -> Callable[[Tensor], Tensor]:
    if base.startswith("leaky_relu-"):
        return partial(F.leaky_relu, negative_slope=float(base.partition("-")[2]))
    if base not in _FUNCTIONS:
        raise ValueError(f"base must be one of {', '.join(_FUNCTIONS)}, got {base!r}")
    return _FUNCTIONS[base]


def rebased(y: Tensor, x: Tensor, base: str) -> Tensor:
    """`base` of x, plus the amount by which y differs from ReLU of x."""
    return y if base == "relu" else base_function(base)(x) + (y - F.relu(x))


class Fixed(nn.Module):
    """A base as a layer."""

    def __init__(self, base: str) -> None:
        super().__init__()
        self.base = base

    def forward(self, x: Tensor) -> Tensor:
        return base_function(self.base)(x)
