"""Which code runs an activation: kernel, fallback or formula."""

import importlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import torch

from .elementwise import program

# For each type of device, the name of its path and the module that launches it.
KERNELS = {"cpu": ("llvm", "cpu"), "cuda": ("triton", "gpu")}
_reference_blocks = 0


def activation_path(device: str | torch.device = "cpu") -> str:
    """The code in use on a device: "llvm", "triton", "fallback" or "reference".

    >>> activation_path("cpu"), activation_path("mps")
    ('llvm', 'reference')
    """
    device = torch.device(device)
    if reference_forced() or device.type not in KERNELS:
        return "reference"
    return KERNELS[device.type][0] if kernels(device) else "fallback"


@contextmanager
def reference_path() -> Iterator[None]:
    """Run the plain formulas inside this block, as MELU_REFERENCE=1 does always.

    >>> with reference_path():
    ...     activation_path()
    'reference'
    """
    global _reference_blocks
    _reference_blocks += 1
    try:
        yield
    finally:
        _reference_blocks -= 1


def reference_forced() -> bool:
    variable = os.environ.get("MELU_REFERENCE", "").lower()
    return _reference_blocks > 0 or variable not in ("", "0", "false")


@cache
def kernels(device: torch.device) -> ModuleType | None:
    """The module that launches kernels on a device, or else None and one warning."""
    try:
        module = importlib.import_module(f".{KERNELS[device.type][1]}", __package__)
        # Importing proves little: a driver or executable memory may still be lacking.
        x = torch.ones(1, 1, dtype=torch.float32, device=device)
        module.launch(program("melu", 1), (1.0,), x, x, None, torch.empty_like(x), 1)
    except Exception as error:
        warnings.warn(
            f"The fused activation kernels cannot run on {device} "
            f"({type(error).__name__}: {error}). "
            "A slower fallback gives the same results.",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
    return module
