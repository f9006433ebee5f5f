"""Finds what is wrong with an activation, before any training."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from .kernels.paths import activation_path
from .modules import Piecewise
from .registry import canonical_name, make_activation

Level = Literal["ok", "note", "fault"]
_Outcome = tuple[Level, str]

_CHANNELS = 3
_USUAL_INPUT = 100  # Networks without batch norm reach this.
_RARE_INPUT = 10_000
# The long step suits a layer that computes in float32, the short one a sharp bend.
_STEPS = (1e-3, 1e-6)
_COLOURS = {"ok": "#2e8540", "note": "#b36b00", "fault": "#d62d20"}


class Finding(NamedTuple):
    """A `fault` would spoil a training. A `note` is worth knowing before one."""

    topic: str
    level: Level
    text: str


@dataclass(frozen=True, repr=False)
class ActivationCheck:
    """What `check_activation` found. It prints as a table."""

    activation: str
    findings: tuple[Finding, ...]

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "fault"]

    @property
    def passed(self) -> bool:
        return not self.faults

    @property
    def verdict(self) -> str:
        if self.passed:
            return f"{self.activation} is ready to train."
        topics = ", ".join(fault.topic for fault in self.faults)
        return f"{self.activation} is not ready to train. Mend: {topics}."

    def __repr__(self) -> str:
        width = max(len(finding.topic) for finding in self.findings)
        rows = [
            f"  {level:5}  {topic:{width}}  {text}"
            for topic, level, text in self.findings
        ]
        return "\n".join([self.verdict, *rows])

    def _repr_html_(self) -> str:
        cell = '<td style="text-align: left">'
        rows = [
            f'<tr>{cell}<b style="color: {_COLOURS[level]}">{level}</b></td>'
            f"{cell}{topic}</td>{cell}{escape(text)}</td></tr>"
            for topic, level, text in self.findings
        ]
        return f"<p><b>{escape(self.verdict)}</b></p><table>{''.join(rows)}</table>"


def check_activation(name: str) -> ActivationCheck:
    """What is wrong with an activation, from a second's work on small tensors.

    >>> from melu_lib import register_activation
    >>> _ = register_activation("soft", lambda x: torch.log(1 + torch.exp(x)))
    >>> [fault.topic for fault in check_activation("soft").faults]
    ['fp32', 'bf16']
    >>> check_activation("melu8").passed
    True
    """
    name = canonical_name(name)
    checks: dict[str, Callable[[nn.Module], _Outcome]] = {
        "shape": _keeps_shapes,
        "input": _leaves_its_input,
        "gradients": _gradients_are_true,
        "fp32": lambda layer: _stays_finite(layer, torch.float32),
        "bf16": lambda layer: _stays_finite(layer, torch.bfloat16),
        "parameters": _parameters_learn,
        "start": _starts_as_relu,
        "code": _code_that_runs,
    }
    findings = []
    with torch.random.fork_rng([]), torch.enable_grad():
        for topic, check in checks.items():
            torch.default_generator.manual_seed(0)
            try:
                layer = make_activation(name.replace("@auto", "@1"), _CHANNELS)
                level, text = check(layer)
            except Exception as error:  # The user's code may raise anything.
                said = " ".join(str(error).split())
                level, text = "fault", f"It raises {type(error).__name__}: {said}"
            findings.append(Finding(topic, level, text))
            if topic == "shape" and level == "fault":
                break  # Every other check would fail for the same cause.
    return ActivationCheck(name, tuple(findings))


def _as_images(values: Tensor) -> Tensor:
    """One image for each value, which every channel holds."""
    return values.reshape(-1, 1, 1, 1).repeat(1, _CHANNELS, 1, 1)


def _sample(layer: nn.Module) -> Tensor:
    """Inputs near zero, and as far as the layer's own bends reach."""
    near = torch.linspace(-4.5, 4.5, 24)
    far = near * float(getattr(layer, "max_input", 2))
    x = _as_images(torch.cat([near, far]))
    return (x + 0.1 * torch.randn_like(x)).reshape(-1, _CHANNELS, 2, 2)


def _learnable(layer: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in layer.named_parameters() if p.requires_grad}


def _gradients(loss: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    if not loss.requires_grad:
        return [torch.zeros_like(tensor) for tensor in tensors]
    return list(torch.autograd.grad(loss, tensors, materialize_grads=True))


def _keeps_shapes(layer: nn.Module) -> _Outcome:
    for shape in ((2, _CHANNELS, 4, 5), (2, _CHANNELS, 4, _CHANNELS)):
        if (got := tuple(layer(torch.randn(shape)).shape)) != shape:
            return "fault", f"An input of shape {shape} comes out as {got}."
    shape_of_rows = (2, _CHANNELS)
    try:
        takes_rows = layer(torch.randn(shape_of_rows)).shape == shape_of_rows
    except (RuntimeError, ValueError, IndexError):
        takes_rows = False
    if not takes_rows:
        return "note", "It takes images, but not the (N, C) of a linear layer."
    return "ok", "Its output has the shape of its input."


def _leaves_its_input(layer: nn.Module) -> _Outcome:
    x = _sample(layer)
    given = x.clone()
    layer(given)
    if not torch.equal(given, x):
        return "fault", (
            "It changes its input in place, which a skip connection or the backward "
            "pass may still need. Write x = x + y, not x += y."
        )
    return "ok", "It leaves its input as it was."


def _gradients_are_true(layer: nn.Module) -> _Outcome:
    x = _sample(layer).double().requires_grad_()
    layer.double()
    with torch.no_grad():  # At a start of zero, a wrong term would not show.
        for parameter in _learnable(layer).values():
            scale = torch.where(parameter == 0, 1, parameter)
            parameter.add_(scale * (0.05 + 0.1 * torch.rand_like(parameter)))
    mixture = torch.randn_like(x)

    def loss() -> Tensor:
        # A layer may draw random numbers, or keep running statistics.
        torch.default_generator.manual_seed(0)
        for buffer, start in zip(layer.buffers(), starts, strict=True):
            buffer.copy_(start)
        return (layer(x.clone()) * mixture).sum()

    starts = copy.deepcopy(list(layer.buffers()))
    if not loss().isfinite():
        return "fault", "They cannot be compared, since some values are not finite."
    tensors: dict[str, Tensor] = {"x": x, **_learnable(layer)}
    gradients = _gradients(loss(), list(tensors.values()))
    for (name, tensor), gradient in zip(tensors.items(), gradients, strict=True):
        if (wrong := _first_disagreement(loss, tensor, gradient)) is not None:
            return "fault", (
                f"At {name} = {tensor.flatten()[wrong]:.3g}, the gradient of {name} "
                "differs from finite differences. Look for detach(), .data, item() "
                "or a wrong backward()."
            )
    if not gradients[0].any():
        return "fault", "Its slope is zero everywhere, so no earlier layer can learn."
    return "ok", "They agree with finite differences."


@torch.no_grad()
def _first_disagreement(
    loss: Callable[[], Tensor], tensor: Tensor, gradient: Tensor
) -> int | None:
    """At a kink, any gradient between the slopes on its two sides is right."""
    values, here = tensor.view(-1), loss().item()

    def slope(index: int, step: float) -> float:
        start = values[index].item()
        step *= max(1, abs(start))
        values[index] = start + step
        there = loss().item()
        values[index] = start
        return (there - here) / step

    def agrees(index: int, step: float) -> bool:
        low, high = sorted([slope(index, -step), slope(index, step)])
        slack = 2e-3 * (1 + max(abs(low), abs(high)))
        return low - slack <= gradient.flatten()[index].item() <= high + slack

    for index in torch.randperm(len(values))[:100].tolist():
        if not any(agrees(index, step) for step in _STEPS):
            return index
    return None


def _stays_finite(layer: nn.Module, dtype: torch.dtype) -> _Outcome:
    sizes = torch.cat([torch.arange(0, _USUAL_INPUT, 0.25), torch.logspace(-6, 4, 41)])
    values = torch.stack([sizes, -sizes], 1)[sizes.argsort()].flatten()
    x = _as_images(values).to(dtype)

    def is_finite(inputs: Tensor) -> bool:
        inputs = inputs.clone().requires_grad_()
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            y = layer(inputs.clone())
        gradients = _gradients(y.sum(), [inputs, *_learnable(layer).values()])
        return all(tensor.isfinite().all() for tensor in (y, *gradients))

    if is_finite(x):
        return "ok", f"Values and gradients are finite for |x| up to {_RARE_INPUT:,}."
    # A parameter's gradient sums over the inputs, so halving finds the first bad one.
    good, bad = 1, len(x)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if is_finite(x[:middle]) else (good, middle)
    first = values[bad - 1].item() + 0.0  # never -0
    text = f"A value or a gradient is NaN or infinite at x = {first:.4g}"
    if abs(first) > _USUAL_INPUT:
        return "note", f"{text}, which inputs seldom reach."
    return "fault", f"{text}."


def _parameters_learn(layer: nn.Module) -> _Outcome:
    """Some get a gradient only once others have moved, so a few steps are taken."""
    parameters = _learnable(layer)
    if not parameters:
        return "ok", "It has none to learn."
    x, idle = _sample(layer), dict(parameters)
    for _ in range(len(parameters) + 1):
        loss = (layer(x.clone()) * torch.randn_like(x)).sum()
        gradients = _gradients(loss, list(parameters.values()))
        for (name, parameter), gradient in zip(
            parameters.items(), gradients, strict=True
        ):
            parameter.data -= 0.01 * gradient.sign()
            if gradient.any():
                idle.pop(name, None)
    if idle:
        return "fault", (
            f"No gradient reaches {', '.join(idle)}. Is it unused, or multiplied by "
            "another parameter that also starts at zero?"
        )
    return "ok", f"Each gets a gradient: {', '.join(parameters)}."


def _starts_as_relu(layer: nn.Module) -> _Outcome:
    x = _as_images(torch.linspace(-8, 8, 161))
    gaps = (layer.eval()(x.clone()) - x.relu()).detach().abs().flatten()
    if gaps.max() < 1e-5:
        return "ok", "It starts as ReLU, so a pretrained ReLU network stays intact."
    where = x.flatten()[gaps.argmax()].item()
    return "note", (
        f"It starts away from ReLU, by {gaps.max():.3g} at x = {round(where, 1):g}. "
        "A pretrained ReLU network must first recover from the change."
    )


def _code_that_runs(layer: nn.Module) -> _Outcome:
    if type(layer).__module__.startswith("torch.nn."):
        return "ok", "It runs as PyTorch's own layer."
    if not isinstance(layer, Piecewise):
        return "note", "It is not fused: each operation makes a pass over the tensor."
    path = activation_path()
    if path == "llvm":
        return "ok", "It runs as a fused kernel."
    return "note", f"It is not fused here: it takes the slower path {path!r}."
