"""The learnable activations as layers: their parameters, initial values and argument checks."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from . import formulas, fused
from .checks import checked_count, checked_max_input


class _Channelwise(nn.Module):
    """An activation with its own parameters for each channel of an (N, C, ...) tensor."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = checked_count("channels", channels)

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
        return _piecewise(formulas.prelu, "melu", x, [self.slope])


class _HatSum(_Channelwise):
    def __init__(self, channels: int, k: int = 8, max_input: float = 1.0) -> None:
        super().__init__(channels)
        self.k = checked_count("k", k)
        self.max_input = checked_max_input(max_input)
        self.slope = nn.Parameter(torch.zeros(channels))
        self.coefficients = nn.Parameter(torch.zeros(k - 1, channels))


class MeLU(_HatSum):
    """Mexican ReLU: PReLU plus k - 1 fixed hats on [0, 4 max_input] with learnable weights. Starts as ReLU.

    `slope` is (C,) and `coefficients` is (k - 1, C), in the order of `hats(k, max_input)`.
    """

    def _activate(self, x: Tensor) -> Tensor:
        return _piecewise(formulas.melu, "melu", x, [self.slope, self.coefficients], self.max_input)


class GaLU(_HatSum):
    """Gaussian ReLU: MeLU with an up-and-down wave in place of each hat. Starts as ReLU."""

    def _activate(self, x: Tensor) -> Tensor:
        return _piecewise(formulas.galu, "galu", x, [self.slope, self.coefficients], self.max_input)


class SReLU(_Channelwise):
    """S-shaped ReLU: the identity between two learnable thresholds, with a learnable slope beyond each.

    Starts as ReLU, with the thresholds at 0 and `max_input`.
    """

    def __init__(self, channels: int, max_input: float = 1.0) -> None:
        super().__init__(channels)
        self.max_input = checked_max_input(max_input)
        self.left_threshold = nn.Parameter(torch.zeros(channels))
        self.left_slope = nn.Parameter(torch.zeros(channels))
        self.right_threshold = nn.Parameter(torch.full((channels,), self.max_input))
        self.right_slope = nn.Parameter(torch.ones(channels))

    def _activate(self, x: Tensor) -> Tensor:
        parameters = [self.left_threshold, self.left_slope, self.right_threshold, self.right_slope]
        return _piecewise(formulas.srelu, "srelu", x, parameters)


class APLU(_Channelwise):
    """Adaptive piecewise linear unit: ReLU plus hinges with learnable `slopes` and `locations` (hinges, C).

    Starts as ReLU, with the locations drawn from U(0, max_input).
    """

    def __init__(self, channels: int, max_input: float = 1.0, hinges: int = 3) -> None:
        super().__init__(channels)
        self.max_input = checked_max_input(max_input)
        self.hinges = checked_count("hinges", hinges)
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
        return _piecewise(formulas.aplu, "aplu", x, [self.slopes, self.locations])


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


def _piecewise(
    formula: Callable[..., Tensor], family: str, x: Tensor, parameters: Sequence[Tensor], *max_input: float
) -> Tensor:
    if fused.applies_to(x):
        return fused.activate(x, parameters, family, *max_input)
    return _widened(formula, x, *parameters, *max_input)


def _widened(formula: Callable[..., Tensor], x: Tensor, *arguments: Tensor | float) -> Tensor:
    """Computes in at least float32, and returns the dtype of x."""
    return formula(x.to(torch.promote_types(x.dtype, torch.float32)), *arguments).to(x.dtype)
