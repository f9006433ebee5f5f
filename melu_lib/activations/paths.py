"""Which implementation runs the piecewise linear activations."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def activation_path(device: str | torch.device = "cpu") -> str:
    """The implementation in use on a device."""
    return "reference"


@contextmanager
def reference_path() -> Iterator[None]:
    """Run the plain formulas inside this block."""
    yield
