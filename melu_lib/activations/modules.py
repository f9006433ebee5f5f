"""The learnable activations as layers: their parameters, initial values and argument checks."""

import math
from collections.abc import Callable
from numbers import Integral, Real

import torch
from torch import Tensor, nn

from . import formulas, fused


class _Channelwise(nn.Module):
    """An activation with its own parameters for each channel of an (N, C, ...) tensor."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = _count("channels", channels)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim < 2 or x.shape[1] != self.channels:
            raise ValueError(
                f"{type(self).__name__} expects a tensor of shape (N, {self.channels}, ...), "
                f"got {tuple(x.shape)}"
            )
        if not x.is_floating_point():
            raise TypeError(f"{type(self).__name__} expects a floating-point tensor, got {x.dtype}")
        return self._activate(x)

    def _activate(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def extra_repr(self) -> str:
        settings = (name for name in ("k", "max_input", "hinges") if hasattr(self, name))
        return ", ".join([str(self.channels), *(f"{name}={getattr(self, name):g}" for name in settings)])


class PReLU(_Channelwise):
    """ReLU with a learnable `slope` (C,) left of zero. Starts as ReLU."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.slope = nn.Parameter(torch.zeros(channels))

    def _activate(self, x: Tensor) -> Tensor:
        if fused.applies_to(x):
            return fused.activate(x, [self.slope], "melu")
        return _widened(formulas.prelu, x, self.slope)


class _HatSum(_Channelwise):
    def __init__(self, channels: int, k: int = 8, max_input: float = 1.0) -> None:
        super().__init__(channels)
        self.k = _count("k", k)
        self.max_input = _scale(max_input)
        self.slope = nn.Parameter(torch.zeros(channels))
        self.coefficients = nn.Parameter(torch.zeros(k - 1, channels))


class MeLU(_HatSum):
    """Mexican ReLU: PReLU plus k - 1 fixed hats on [0, 4 max_input] with learnable weights. Starts as ReLU.

    `slope` is (C,) and `coefficients` is (k - 1, C), in the order of `hats(k, max_input)`.
    """

    def _activate(self, x: Tensor) -> Tensor:
        if fused.applies_to(x):
            return fused.activate(x, [self.slope, self.coefficients], "melu", self.max_input)
        return _widened(formulas.melu, x, self.slope, self.coefficients, self.max_input)


class GaLU(_HatSum):
    """Gaussian ReLU: MeLU with an up-and-down wave in place of each hat. Starts as ReLU."""

    def _activate(self, x: Tensor) -> Tensor:
        if fused.applies_to(x):
            return fused.activate(x, [self.slope, self.coefficients], "galu", self.max_input)
        return _widened(formulas.galu, x, self.slope, self.coefficients, self.max_input)


class SReLU(_Channelwise):
    """S-shaped ReLU: the identity between two learnable thresholds, with a learnable slope beyond each.

    Starts as ReLU, with the thresholds at 0 and `max_input`.
    """

    def __init__(self, channels: int, max_input: float = 1.0) -> None:
        super().__init__(channels)
        self.max_input = _scale(max_input)
        self.left_threshold = nn.Parameter(torch.zeros(channels))
        self.left_slope = nn.Parameter(torch.zeros(channels))
        self.right_threshold = nn.Parameter(torch.full((channels,), self.max_input))
        self.right_slope = nn.Parameter(torch.ones(channels))

    def _activate(self, x: Tensor) -> Tensor:
        parameters = [self.left_threshold, self.left_slope, self.right_threshold, self.right_slope]
        if fused.applies_to(x):
            return fused.activate(x, parameters, "srelu")
        return _widened(formulas.srelu, x, *parameters)


class APLU(_Channelwise):
    """Adaptive piecewise linear unit: ReLU plus hinges with learnable `slopes` and `locations` (hinges, C).

    Starts as ReLU, with the locations drawn from U(0, max_input).
    """

    def __init__(self, channels: int, max_input: float = 1.0, hinges: int = 3) -> None:
        super().__init__(channels)
        self.max_input = _scale(max_input)
        self.hinges = _count("hinges", hinges)
        self.slopes = nn.Parameter(torch.zeros(hinges, channels))
        self.locations = nn.Parameter(torch.rand(hinges, channels) * self.max_input)

    @property
    def learning_rate_scales(self) -> dict[str, float]:
        """Factors on the learning rate, by parameter: the gradient of a slope grows with `max_input`."""
        return {"slopes": 1 / self.max_input}

    def penalty(self) -> Tensor:
        """The term that the paper adds to the loss to keep the slopes small."""
        return 0.001 * self.slopes.square().sum()

    def _activate(self, x: Tensor) -> Tensor:
        if fused.applies_to(x):
            return fused.activate(x, [self.slopes, self.locations], "aplu")
        return _widened(formulas.aplu, x, self.slopes, self.locations)


class _Gated(_Channelwise):
    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.beta = nn.Parameter(torch.ones(channels))


class Swish(_Gated):
    """x sigmoid(beta x), with a learnable `beta` (C,) that starts at 1."""

    def _activate(self, x: Tensor) -> Tensor:
        return _widened(formulas.swish, x, self.beta)


class Mish(_Gated):
    """x tanh(softplus(beta x)), with a learnable `beta` (C,) that starts at 1."""

    def _activate(self, x: Tensor) -> Tensor:
        return _widened(formulas.mish, x, self.beta)


def _widened(formula: Callable[..., Tensor], x: Tensor, *arguments: Tensor | float) -> Tensor:
    return formula(x.to(torch.promote_types(x.dtype, torch.float32)), *arguments).to(x.dtype)


def _count(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}")
    return int(value)


def _scale(value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < value < math.inf:
        raise ValueError(f"max_input must be a finite number above 0, got {value!r}")
    return float(value)
