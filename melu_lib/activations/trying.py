"""Trying out a user's layer: repeatably, and with its errors put in one line."""

import random
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from .kernels.paths import reference_path
from .registry import canonical_name, make_activation

NO_CURVE = "mixes channels or pixels, so it has no curve to draw."
_LIBRARIES = ("torch", "numpy", "melu_lib")
_LONGEST_ERROR = 160
# By the words in which PyTorch refuses each.
_MISTAKES = {
    "Boolean value of Tensor": (
        "Python's if, and, or, max and min take one number, and x holds many. "
        "Write torch.where(x > 0, a, b) or x.clamp(min=0)."
    ),
    "numpy()": (
        "NumPy carries no gradient. Use torch's function, as in torch.exp(x) or "
        "x.clamp(min=0)."
    ),
    "converted to Python scalars": (
        "The math module, float() and item() take one number, and x holds many. "
        "Use torch's function, as in torch.exp(x)."
    ),
    "view size is not compatible": (
        "Training lays tensors out with their channels last, which x.view() cannot "
        "follow. Write x.reshape()."
    ),
    "must match the size of tensor": (
        "Two shapes do not broadcast. Beside images, a parameter for each channel "
        "needs the shape (C, 1, 1)."
    ),
    "uninitialized parameter": (
        "Training places a layer's parameters before its first call, so they cannot "
        "be lazy. Take the number of channels as the first argument of __init__."
    ),
    "modified by an inplace operation": (
        "It changes in place a tensor that the backward pass needs. "
        "Write x = x + y, not x += y."
    ),
    "through the graph a second time": (
        "It keeps a tensor that it computed from a parameter. "
        "Compute that in forward(), anew at each call."
    ),
}


@contextmanager
def repeatably(seed: int = 0) -> Iterator[None]:
    """The same random numbers every time, and none taken from the caller."""
    with ExitStack() as undo, torch.random.fork_rng([]):
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        yield


def trial_layer(name: str, channels: int) -> nn.Module:
    """With no network, there is nothing from which to measure a maxInput."""
    return make_activation(canonical_name(name).replace("@auto", "@1"), channels)


def learnable(layer: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in layer.named_parameters() if p.requires_grad}


def gradients_of(loss: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    """Zero for a tensor on which the loss does not depend."""
    if not loss.requires_grad:
        return [torch.zeros_like(tensor) for tensor in tensors]
    return list(torch.autograd.grad(loss, tensors, materialize_grads=True))


def output_of(layer: nn.Module, x: Tensor) -> Tensor:
    """Refuses what the next layer of a network could not take."""
    y = layer(x.clone())  # A copy, since the layer may work in place.
    if y is None:
        raise TypeError("It returns nothing. Is a `return` missing?")
    if not isinstance(y, Tensor):
        raise TypeError(f"It returns a {type(y).__name__}, not a tensor.")
    if y.shape != x.shape:
        raise ValueError(f"Its input comes out as {tuple(y.shape)}.")
    return y


@torch.no_grad()
def is_pointwise(layer: nn.Module, shape: tuple[int, ...]) -> bool:
    """Whether each output depends on its own input alone, so that it has a curve."""
    dtype = next(layer.parameters(), torch.zeros(0)).dtype
    with repeatably(), reference_path():
        x, other = 3 * torch.randn(2, *shape, dtype=dtype)
        kept = torch.rand(shape) < 0.5
        output_of(layer, x)  # It may draw parameters at its first call.
    outputs = []
    for inputs in (x, torch.where(kept, x, 1 + 2 * other)):
        with repeatably(), reference_path():
            outputs.append(output_of(layer, inputs)[kept])
    return torch.allclose(outputs[0], outputs[1], rtol=1e-4, atol=1e-6, equal_nan=True)


def one_line(error: Exception) -> str:
    """The mistake behind an error, and the user's own line of code that made it."""
    said = " ".join(str(error).split())
    advice = [text for words, text in _MISTAKES.items() if words in said]
    if len(said) > _LONGEST_ERROR:
        said = f"{said[:_LONGEST_ERROR]}..."
    frames = list(traceback.walk_tb(error.__traceback__))
    homes = [
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames
    ]
    if advice:
        said = advice[0]
    elif homes[-1] != "melu_lib":
        said = f"It raises {type(error).__name__}: {said.removesuffix('.')}."
    lines = traceback.extract_tb(error.__traceback__)
    own = [
        line.line
        for line, home in zip(lines, homes, strict=True)
        if home not in _LIBRARIES and line.line
    ]
    return f"{said} See `{own[-1]}`." if own else said
