"""Which implementation runs the piecewise linear activations: a kernel, the fallback or the formulas."""

import importlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import torch

KERNELS = {
    "cpu": ("llvm", "cpu"),
    "cuda": ("triton", "gpu"),
}  # device type: (path, module)
_reference_blocks = 0


def activation_path(device: str | torch.device = "cpu") -> str:
    """The implementation in use on a device: "llvm", "triton", "fallback" or "reference".

    >>> activation_path("cpu"), activation_path("mps")
    ('llvm', 'reference')
    """
    device = torch.device(device)
    if reference_forced() or device.type not in KERNELS:
        return "reference"
    return KERNELS[device.type][0] if kernels(device) else "fallback"


@contextmanager
def reference_path() -> Iterator[None]:
    """Run the plain formulas inside this block. MELU_REFERENCE=1 does so for a whole process.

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
    return _reference_blocks > 0 or os.environ.get(
        "MELU_REFERENCE", ""
    ).lower() not in ("", "0", "false")


@cache
def kernels(device: torch.device) -> ModuleType | None:
    """The module that launches kernels on a device, or None, with one warning, if it cannot."""
    try:
        module = importlib.import_module(f".{KERNELS[device.type][1]}", __package__)
        # Importing proves little: the compiler may lack a driver, or the right to make executable memory.
        x = torch.ones(1, 1, dtype=torch.float32, device=device)
        module.launch("melu", 1.0, x, x, None, torch.empty_like(x), 1)
    except Exception as error:
        warnings.warn(
            f"The fused activation kernels cannot run on {device} ({type(error).__name__}: {error}). "
            "A slower fallback gives the same results.",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
    return module
