"""Which implementation runs the piecewise linear activations: a kernel, the fallback or the formulas."""

import importlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import torch

_KERNELS = {"cpu": ("llvm", "cpu"), "cuda": ("triton", "gpu")}  # device type: (path, module)
_reference_blocks = 0


def activation_path(device: str | torch.device = "cpu") -> str:
    """The implementation in use on a device: "llvm", "triton", "fallback" or "reference"."""
    if reference_forced():
        return "reference"
    device_type = torch.device(device).type
    return _KERNELS[device_type][0] if kernels(device_type) else "fallback"


@contextmanager
def reference_path() -> Iterator[None]:
    """Run the plain formulas inside this block. MELU_REFERENCE=1 does so for a whole process."""
    global _reference_blocks
    _reference_blocks += 1
    try:
        yield
    finally:
        _reference_blocks -= 1


def reference_forced() -> bool:
    return _reference_blocks > 0 or os.environ.get("MELU_REFERENCE", "").lower() not in ("", "0", "false")


@cache
def kernels(device_type: str) -> ModuleType | None:
    """The module that launches kernels on a kind of device, or None, with one warning, if it cannot."""
    try:
        if device_type not in _KERNELS:
            raise NotImplementedError("there are kernels for cpu and cuda only")
        module = importlib.import_module(f".{_KERNELS[device_type][1]}", __package__)
        # Importing proves little: the compiler may lack a driver, or the right to make executable memory.
        x = torch.ones(1, 1, dtype=torch.float32, device=device_type)
        module.launch("melu", 1.0, x, x, None, torch.empty_like(x), 1)
    except Exception as error:
        warnings.warn(
            f"The fused activation kernels cannot run on {device_type} ({type(error).__name__}: {error}). "
            "A slower fallback gives the same results.",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
    return module
