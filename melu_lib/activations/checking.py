"""Finds what is wrong with an activation, by using it as training will."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from melu_lib.support.messages import unknown

from .differences import disagreements
from .findings import ActivationCheck, Finding, Level
from .kernels.paths import reference_path
from .modules import Channelwise
from .optimising import activation_penalty
from .precision import has_native_bf16
from .registry import canonical_name
from .trying import (
    NO_CURVE,
    gradients_of,
    is_pointwise,
    learnable,
    one_line,
    output_of,
    repeatably,
    trial_layer,
)

Shape = tuple[int, ...]
_Outcome = tuple[Level, str]

_RESNET18 = ((64, 48, 48), (128, 12, 12), (256, 6, 6), (512, 3, 3))  # at 96 pixels
_PRECISIONS = ("auto", "fp32", "bf16")
# In training, where gradients count, batch norm holds inputs in: under the default
# recipe the shipped study's largest is 31. On new images nothing holds them.
_USUAL_INPUT = {"gradient": 50, "value": 100}
_RARE_INPUT = 10_000


@dataclass(frozen=True)
class _Use:
    """An activation, and the inputs that a training will give it."""

    name: str
    shapes: Sequence[Shape]
    device: torch.device

    @property
    def small_shape(self) -> Shape:
        """A few images of the first layer's width, for the checks of many passes."""
        channels, *sides = self.shapes[0]
        return (3, channels, *(min(side, 4) for side in sides))

    def layer(self) -> nn.Module:
        """After one call, in which it may finish building itself."""
        layer = trial_layer(self.name, self.small_shape[1])
        output_of(layer, torch.randn(self.small_shape))
        return layer

    def sample(self, layer: nn.Module) -> Tensor:
        """Inputs near zero, and as far as the layer's own bends reach."""
        x = 9 * torch.rand(self.small_shape) - 4.5
        x[0] *= float(getattr(layer, "max_input", 2))
        return x

    def filled(self, values: Tensor) -> Tensor:
        """One input of a single pixel for each value, which every channel holds."""
        channels, *sides = self.shapes[0]
        return (
            values[:, None].repeat(1, channels).reshape(-1, channels, *[1] * len(sides))
        )


def check_activation(
    name: str,
    shapes: Sequence[Shape] = _RESNET18,
    precision: str = "auto",
    device: str | torch.device | None = None,
) -> ActivationCheck:
    """What is wrong with an activation, from a second's work on small tensors.

    `shapes` are those of its inputs, less the batch; the default is ResNet18's.
    `precision` and `device` are the training's.

    >>> from melu_lib import register_activation
    >>> _ = register_activation("soft", lambda x: torch.log(1 + torch.exp(x)))
    >>> [fault.topic for fault in check_activation("soft").faults]
    ['fp32', 'bf16']
    >>> check_activation("melu8", shapes=[(16, 32, 32), (100,)]).passed
    True
    """
    if precision not in _PRECISIONS:
        raise unknown("precision", precision, _PRECISIONS)
    if not shapes or not all(isinstance(shape, Sequence) and shape for shape in shapes):
        raise ValueError(f"shapes must be a list such as [(64, 8, 8)], not {shapes!r}.")
    if device in (None, "auto"):
        device = "cuda" if torch.cuda.is_available() else "cpu"
    use = _Use(canonical_name(name), shapes, torch.device(device))

    found = {"shape": _outcome(_takes_every_shape, use)}
    if found["shape"][0] != "fault":  # Else the others would fail for the same cause.
        found |= {topic: _outcome(check, use) for topic, check in _CHECKS.items()}
        in_bf16 = (
            has_native_bf16(use.device) if precision == "auto" else precision == "bf16"
        )
        if found["bf16"][0] == "fault" != found["fp32"][0] and not in_bf16:
            text = f"It fails in bf16, but this training is in fp32. {found['bf16'][1]}"
            found["bf16"] = "note", text
    findings = (Finding(topic, *outcome) for topic, outcome in found.items())
    return ActivationCheck(use.name, tuple(findings))


def _outcome(check: Callable[[_Use], _Outcome], use: _Use) -> _Outcome:
    with repeatably(), torch.enable_grad():
        try:
            return check(use)
        except Exception as error:
            # It failed on inputs of the check's own, which training never gives it.
            return "note", f"This could not be checked. {one_line(error)}"


def _rehearse(use: _Use, shape: Shape, dtype: torch.dtype) -> str:
    """The error of two training steps and of scoring a last batch of one, if any."""
    layout = torch.channels_last if len(shape) == 3 else torch.contiguous_format
    in_bf16 = dtype == torch.bfloat16

    def forward(batch: int) -> Tensor:
        x = torch.randn(batch, *shape).to(use.device, dtype, memory_format=layout)
        with torch.autocast(use.device.type, torch.bfloat16, enabled=in_bf16):
            y = output_of(layer, x.requires_grad_())
        if y.dtype not in (dtype, torch.float32):
            raise TypeError(f"It turns {dtype} into {y.dtype}. End with .to(x.dtype).")
        return y

    try:
        layer: Any = trial_layer(use.name, shape[0])
        layer.to(use.device, memory_format=torch.channels_last)
        for _ in range(2):
            y = forward(2)
            loss = (y * torch.ones_like(y)).sum() + activation_penalty(layer)
            if loss.requires_grad:
                loss.backward()
        layer.eval()
        with torch.no_grad():
            forward(1)
    except Exception as error:  # The user's code may raise anything.
        return f"{one_line(error)} The input was {(2, *shape)}."
    return ""


def _takes_every_shape(use: _Use) -> _Outcome:
    for shape in use.shapes:
        if error := _rehearse(use, shape, torch.float32):
            return "fault", error
    if _rehearse(use, use.shapes[0][:1], torch.float32):
        return "note", "It takes images, but not the (N, C) of a linear layer."
    widths = ", ".join(map(str, sorted({shape[0] for shape in use.shapes})))
    return "ok", f"It keeps its input's shape, at widths of {widths}."


def _leaves_its_input(use: _Use) -> _Outcome:
    layer = use.layer()
    x = use.sample(layer)
    given = x.clone()
    layer(given)
    if not torch.equal(given, x):
        return "note", (
            "It changes its input in place, as torchvision's ReLU does. That is wrong "
            "in a network that uses the input again."
        )
    return "ok", "It leaves its input as it was."


def _gradients_are_true(use: _Use) -> _Outcome:
    layer = use.layer()
    x = use.sample(layer).requires_grad_()
    (slopes,) = gradients_of((output_of(layer, x) * torch.randn_like(x)).sum(), [x])
    if not slopes.isfinite().all():
        return "note", "They cannot be compared, since some are NaN or infinite."
    with reference_path():
        wrong = next(disagreements(layer, x.detach()), None)
    if wrong is None and not slopes.any():
        return "fault", "Its slope is zero everywhere, so no earlier layer can learn."
    if wrong is None:
        return "ok", "They agree with finite differences."
    place = f"At {wrong.name} = {wrong.value:.3g}"
    if wrong.is_flat:
        return "note", (
            f"{place} it is flat and yet passes a gradient, as a straight-through "
            "estimator does. If that is meant, all is well."
        )
    return "fault", (
        f"{place}, the gradient of {wrong.name} differs from finite differences. "
        "Look for detach(), .data, item() or a wrong backward()."
    )


def _stays_finite(use: _Use, dtype: torch.dtype) -> _Outcome:
    if error := _rehearse(use, use.shapes[0], dtype):
        return "fault", error
    layer = use.layer()

    def what_breaks(inputs: Tensor) -> str:
        inputs = inputs.to(dtype).clone().requires_grad_()
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            y = output_of(layer, inputs)
        if not y.isfinite().all():
            return "value"
        gradients = gradients_of(y.sum(), [inputs, *learnable(layer).values()])
        return "" if all(each.isfinite().all() for each in gradients) else "gradient"

    if is_pointwise(layer, use.small_shape):
        size, broken = _first_bad_input(use, what_breaks)
        place = f"at x = {size:.4g}"
    else:
        size, broken = _first_bad_range(use, what_breaks)
        place = f"on inputs up to {size:g}"
    if not broken:
        return "ok", f"Values and gradients are finite for |x| up to {_RARE_INPUT:,}."
    text = f"Its {broken} is NaN or infinite {place}"
    if abs(size) > _USUAL_INPUT[broken]:
        return "note", f"{text}, which inputs seldom reach."
    if broken == "gradient":
        return "fault", (
            f"{text}. The unused branch of a torch.where counts too: clamp its input."
        )
    return "fault", f"{text}."


def _first_bad_input(
    use: _Use, what_breaks: Callable[[Tensor], str]
) -> tuple[float, str]:
    sizes = torch.cat([torch.arange(0, 100, 0.25), torch.logspace(-6, 4, 41)])
    values = torch.stack([sizes, -sizes], 1)[sizes.argsort()].flatten()
    x = use.filled(values)
    if not what_breaks(x):
        return 0, ""
    # A parameter's gradient sums over the inputs, so halving finds the first bad one.
    good, bad = 1, len(x)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if what_breaks(x[:middle]) else (middle, bad)
    return values[bad - 1].item() + 0.0, what_breaks(x[:bad])  # never -0


def _first_bad_range(
    use: _Use, what_breaks: Callable[[Tensor], str]
) -> tuple[float, str]:
    """A layer that mixes its inputs may rightly fail on images of one value."""
    for size in (1, 10, *_USUAL_INPUT.values(), _RARE_INPUT):
        if broken := what_breaks(size * (2 * torch.rand(use.small_shape) - 1)):
            return size, broken
    return 0, ""


def _parameters_learn(use: _Use) -> _Outcome:
    layer = trial_layer(use.name, use.small_shape[1])
    optimised = {id(each) for each in layer.parameters()}  # before the first call
    x = use.sample(layer)
    if any(id(leaf) not in optimised for leaf in _leaves(output_of(layer, x))):
        return "fault", (
            "It uses a parameter that no optimiser will see. Assign each nn.Parameter "
            "to self in __init__: not in forward(), in a plain list, or after view()."
        )
    parameters = learnable(layer)
    if not parameters:
        return "ok", "It has none to learn."
    idle = dict(parameters)
    # Some get a gradient only once others have moved, so a few steps are taken.
    for _ in range(len(parameters) + 1):
        loss = (output_of(layer, x) * torch.randn_like(x)).sum()
        gradients = gradients_of(loss, list(parameters.values()))
        for (name, parameter), gradient in zip(
            parameters.items(), gradients, strict=True
        ):
            parameter.data -= 0.01 * gradient.sign()
            if gradient.any():
                idle.pop(name, None)
    if not idle:
        return "ok", f"Each gets a gradient: {', '.join(parameters)}."
    # If nothing learns, a race would score a fixed function as a learned one.
    return "fault" if len(idle) == len(parameters) else "note", (
        f"No gradient reaches {', '.join(idle)}. Is it unused, only compared with x, "
        "or multiplied by another parameter that also starts at zero?"
    )


def _leaves(y: Tensor) -> Iterator[Tensor]:
    """The tensors that a backward pass from `y` would give a gradient."""
    waiting, seen = [y.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


@torch.no_grad()
def _starts_as_relu(use: _Use) -> _Outcome:
    layer = use.layer().eval()
    if not is_pointwise(layer, use.small_shape):
        return "note", f"It {NO_CURVE}"
    x = use.filled(torch.linspace(-8, 8, 161))
    gaps = (output_of(layer, x) - x.relu()).abs().flatten()
    if gaps.max() < 1e-5:
        return "ok", "It starts as ReLU, so a pretrained ReLU network stays intact."
    where = x.flatten()[gaps.argmax()].item()
    return "note", (
        f"It starts away from ReLU, by {gaps.max():.3g} at x = {round(where, 1):g}. "
        "A pretrained ReLU network must first recover from the change."
    )


def _code_that_runs(use: _Use) -> _Outcome:
    layer = use.layer()
    if type(layer).__module__.startswith("torch.nn."):
        return "ok", "It runs as PyTorch's own layer."
    cause = "it is a class, not a formula"
    if isinstance(layer, Channelwise):
        cause = layer.to(use.device).why_unfused() or ""
    if not cause:
        return "ok", "It runs as a fused kernel."
    return "note", f"It is not fused, and so slower, because {cause}."


_CHECKS: dict[str, Callable[[_Use], _Outcome]] = {
    "input": _leaves_its_input,
    "gradients": _gradients_are_true,
    "fp32": partial(_stays_finite, dtype=torch.float32),
    "bf16": partial(_stays_finite, dtype=torch.bfloat16),
    "parameters": _parameters_learn,
    "start": _starts_as_relu,
    "code": _code_that_runs,
}
