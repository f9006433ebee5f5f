"""Knows an activation by what it computes on fixed inputs.

Studies store these numbers, so nothing about how they are taken may ever change. They
are compared with a tolerance and never by a hash, since processors round differently.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from melu_lib.support.files import json_hash

from .kernels.paths import reference_path
from .optimising import activation_penalty, parameter_groups
from .registry import make_activation
from .trying import gradients_of, learnable, output_of, repeatably

_SHAPE = (2, 64, 8, 6)
_REACHES = (2**-8, 1, 4, 16, 256, 4096)  # of the inputs
_MOVES = (0, 0.3, 3, -3)  # of the parameters, since many start where they do nothing
_MAX_INPUT = 3  # for `@auto`. At 1, no power of it would show.
_TOLERANCE = 2e-6
_ADVICE = "Register it as it was, or give its plugin with --plugin."


def missing_code(name: object) -> ValueError:
    return ValueError(f"{name} was trained with code of your own. {_ADVICE}")


def other_code(name: object) -> ValueError:
    return ValueError(f"{name} was trained with other code than it has now. {_ADVICE}")


class Identity(BaseModel):
    """What a user's activation did, and a hash of its `source`.

    The source counts only if the layer is not `settled`: it could not be run, did not
    repeat itself, or keeps a state by which it may act otherwise later on.
    """

    name: str
    source: str
    settled: bool = False
    shapes: dict[str, list[int]] = {}  # of its state_dict
    outputs: list[float] = []  # in evaluation
    training: list[float] = []  # its outputs, gradients, penalty and learning rates

    @classmethod
    def of(cls, name: str, source: str = "") -> Self:
        """The identity that `name` has in this process."""
        for dtype in (torch.float64, torch.float32):
            try:
                first, second = _probe(name, dtype), _probe(name, dtype)
            except Exception:  # The user's code may raise anything, in float64 alone.
                continue
            repeats = _close(first.training, second.training)
            return cls(
                name=name,
                source=source,
                settled=repeats and not first.keeps_state,
                shapes=first.shapes,
                outputs=first.outputs if _close(first.outputs, second.outputs) else [],
                training=first.training if repeats else [],
            )
        return cls(name=name, source=source)

    @property
    def code(self) -> str:
        """A label for results of an identity that a study has not met."""
        return json_hash(self.model_dump())[:8]

    def predicts_as(self, other: "Identity") -> bool:
        """The same outputs from the same parameters, taken in order and not by name."""
        same_shapes = list(self.shapes.values()) == list(other.shapes.values())
        return same_shapes and _close(self.outputs, other.outputs)

    def trains_as(self, other: "Identity") -> bool:
        return (
            self.predicts_as(other)
            and _close(self.training, other.training)
            and ((self.settled and other.settled) or self.source == other.source)
        )


class _Probed(NamedTuple):
    shapes: dict[str, list[int]]
    outputs: list[float]
    training: list[float]
    keeps_state: bool


def _close(one: list[float], other: list[float]) -> bool:
    return len(one) == len(other) and np.allclose(one, other, 0, _TOLERANCE)


def _probe(name: str, dtype: torch.dtype) -> _Probed:
    stream = np.random.RandomState(0)  # NumPy keeps its numbers the same for ever.

    def draw(shape: tuple[int, ...]) -> Tensor:
        return torch.tensor(stream.uniform(-1, 1, shape), dtype=dtype)

    def gist(values: Tensor, reach: float) -> float:
        """One number, which moves by about the typical change of the values."""
        tame = values.detach().double().asinh().clamp(-50, 50).nan_to_num(60)
        total = (tame * draw(tame.shape)).sum().item() / max(1, tame.numel()) ** 0.5
        # Rounding errors grow with the inputs, as those of sin(a * x) do.
        return round(total / max(1, reach), 9)

    with _undisturbed():
        layer = make_activation(name.replace("@auto", f"@{_MAX_INPUT}"), _SHAPE[1])
        outputs, training, states = [], _learning_rates(layer), []
        with _borrowed(layer, dtype):
            starts = [(p, p.data, draw(p.shape)) for p in layer.parameters()]
            for move, reach in product(_MOVES, _REACHES):
                for parameter, start, way in starts:
                    parameter.data = start + move * (way + way.sign()) / 2
                x = reach * draw(_SHAPE)
                outputs.append(gist(output_of(layer.eval(), x), reach))
                results = _training_step(layer.train(), x, draw(_SHAPE))
                training += [gist(each, reach) for each in results]
                states.append(_state(layer))
    shapes = {key: list(value.shape) for key, value in layer.state_dict().items()}
    return _Probed(shapes, outputs, training, states[0] != states[-1])


def _training_step(layer: nn.Module, x: Tensor, upstream: Tensor) -> list[Tensor]:
    """The outputs, their gradient for the inputs, and that for the parameters."""
    y = output_of(layer, x.requires_grad_())
    loss = (y * upstream).sum()
    parameters = list(learnable(layer).values())
    slopes, *sums = gradients_of(loss, [x, *parameters])
    penalty = activation_penalty(layer)
    # Each sums over many inputs, and over their rounding errors.
    learning = [each.flatten() * (each.numel() / x.numel()) ** 0.5 for each in sums]
    return [y, slopes, torch.cat([penalty.reshape(1), *learning])]


def _learning_rates(layer: nn.Module) -> list[float]:
    groups = parameter_groups(layer, lr=1.0)
    rates = {id(each): group["lr"] for group in groups for each in group["params"]}
    return [float(rates[id(p)]) * p.requires_grad for p in layer.parameters()]


def _state(layer: nn.Module) -> list[str]:
    """The numbers by which a user's layer could count its steps."""
    numbers: list[Any] = []
    for module in layer.modules():
        if not type(module).__module__.startswith(("torch.", "melu_lib.")):
            numbers += [v for v in vars(module).values() if isinstance(v, int | float)]
            numbers += [buffer.tolist() for buffer in module.buffers(recurse=False)]
    return list(map(repr, numbers))  # As text, NaN equals itself.


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Whatever modes the caller is in, and with nothing said about strange inputs."""
    with (
        repeatably(),
        reference_path(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


@contextmanager
def _borrowed(layer: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Its tensors are put back afterwards, since other layers may share them."""
    tensors = [(each, each.data) for each in (*layer.parameters(), *layer.buffers())]
    try:
        for tensor, data in tensors:
            tensor.data = data.to(
                dtype if data.is_floating_point() else None, copy=True
            )
        yield
    finally:
        for tensor, data in tensors:
            tensor.data = data
