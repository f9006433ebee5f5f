"""The learnable activations as layers: their parameters and where those start."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from . import formulas, published
from .arguments import checked_count, checked_max_input
from .bases import base_function, rebased
from .kernels import fused
from .kernels.paths import activation_path
from .kernels.recording import Fuser


class Channelwise(nn.Module):
    """An activation with parameters for each channel along `axis`.

    One channel means that all share them.
    """

    _shown: tuple[str, ...] = ()  # the settings that printing the layer shows

    def __init__(self, channels: int, *, axis: int = 1) -> None:
        super().__init__()
        self.channels = checked_count("channels", channels)
        if isinstance(axis, bool) or not isinstance(axis, int):
            raise ValueError(
                f"axis must be a whole number, such as 1 or -1, got {axis!r}"
            )
        self.axis = axis
        self._fuser = Fuser()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_fuser": Fuser()})  # A copy finds out anew.

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, fx.Proxy):
            return self._as_one_node(x)
        self._check(x)
        if x.ndim < 2:
            return self._activate(x.reshape(1, -1)).reshape(x.shape)
        if self.axis in (1, 1 - x.ndim):
            return self._activate(x)
        return self._activate(x.movedim(self.axis, 1)).movedim(1, self.axis)

    def _activate(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _by_formula(
        self, formula: Callable[..., Tensor], x: Tensor, parameters: Sequence[Tensor]
    ) -> Tensor:
        """`formula` of x and of each parameter: a tensor, or a tuple of its rows."""
        if (y := self._fuser(formula, x, parameters)) is not None:
            return y
        learned = [
            formulas.per_channel(parameter, x)
            if parameter.ndim == 1
            else tuple(formulas.per_channel(row, x) for row in parameter)
            for parameter in parameters
        ]
        return formula(widened(x), *learned).to(x.dtype)

    def why_unfused(self) -> str | None:
        """What keeps the layer from a fused kernel, as in "it uses mean", or None."""
        like = next(self.parameters(), torch.empty(0))
        if (path := activation_path(like.device)) not in ("llvm", "triton"):
            return f"the path here is {path!r}"
        if like.dtype == torch.float64:
            return "its parameters are float64"
        if not self._fuser.obstacle:
            with torch.enable_grad():
                self._activate(like.new_ones(2, self.channels, 4, 4))
        return self._fuser.obstacle

    def _as_one_node(self, x: Any) -> Any:
        """In a torch.fx graph the layer is called whole, as PyTorch's own are."""
        path = x.tracer.path_of_module(self)
        if not path:
            raise ValueError("To trace this layer alone, put it in an nn.Sequential.")
        return x.tracer.create_proxy("call_module", path, (x,), {})

    def _check(self, x: Tensor) -> None:
        name = type(self).__name__
        has_axis = -x.ndim <= self.axis < x.ndim
        if self.channels > 1 and not (has_axis and x.shape[self.axis] == self.channels):
            usual = {1: f"(N, {self.channels}, ...)", -1: f"(..., {self.channels})"}
            shape = usual.get(self.axis, f"{self.channels} on axis {self.axis}")
            raise ValueError(
                f"{name} expects a tensor of shape {shape}, got {tuple(x.shape)}. "
                "Set `axis` to the axis of the channels."
            )
        if not x.is_floating_point():
            raise TypeError(f"{name} expects a floating-point tensor, got {x.dtype}")

    def extra_repr(self) -> str:
        parts = [str(self.channels)]
        parts += [f"{name}={getattr(self, name):g}" for name in self._shown]
        if self.axis != 1:
            parts.append(f"axis={self.axis}")
        return ", ".join(parts)


class Based(Channelwise):
    """An activation that is written for ReLU, and can have `base` in ReLU's place."""

    def __init__(self, channels: int, *, axis: int = 1, base: str = "relu") -> None:
        super().__init__(channels, axis=axis)
        base_function(base)  # refuses an unknown one
        self.base = base

    def extra_repr(self) -> str:
        if self.base == "relu":
            return super().extra_repr()
        return f"{super().extra_repr()}, base={self.base!r}"


class Piecewise(Based):
    """An activation that adds straight pieces to its base. These run fused."""

    def _pieces(
        self,
        formula: Callable[..., Tensor],
        family: str,
        x: Tensor,
        parameters: Sequence[Tensor],
        *m: float,
    ) -> Tensor:
        if fused.applies_to(x):
            return fused.activate(x, parameters, f"{family} on {self.base}", *m)
        wide = widened(x)
        return rebased(formula(wide, *parameters, *m), wide, self.base).to(x.dtype)


class PReLU(Piecewise):
    """ReLU with a learnable `slope` (C,) left of zero. Starts as ReLU."""

    def __init__(self, channels: int, *, axis: int = 1, base: str = "relu") -> None:
        super().__init__(channels, axis=axis, base=base)
        self.slope = nn.Parameter(torch.zeros(channels))

    def _activate(self, x: Tensor) -> Tensor:
        return self._pieces(formulas.prelu, "melu", x, [self.slope])


class _HatSum(Piecewise):
    _shown = ("k", "max_input")

    def __init__(
        self,
        channels: int,
        k: int = 8,
        max_input: float = 1.0,
        *,
        axis: int = 1,
        base: str = "relu",
    ) -> None:
        super().__init__(channels, axis=axis, base=base)
        self.k = checked_count("k", k)
        self.max_input = checked_max_input(max_input)
        self.slope = nn.Parameter(torch.zeros(channels))
        self.coefficients = nn.Parameter(torch.zeros(k - 1, channels))


class MeLU(_HatSum):
    """Mexican ReLU: PReLU plus k - 1 hats of learnable height. Starts as ReLU.

    The hats lie on [0, 4 max_input]. `slope` is (C,) and `coefficients` is (k - 1, C),
    in the order of `hats(k, max_input)`. `axis` is the axis of the channels: -1 for
    (batch, tokens, features). With a `base` such as "gelu", the slope and the hats are
    added to that function instead of ReLU.

    >>> layer = MeLU(1, k=2)  # one hat, on [0, 4]
    >>> _ = nn.init.constant_(layer.coefficients, 0.5)
    >>> layer(torch.tensor([-1.0, 2.0, 5.0])).tolist()
    [0.0, 3.0, 5.0]
    """

    def _activate(self, x: Tensor) -> Tensor:
        return self._pieces(
            formulas.melu, "melu", x, [self.slope, self.coefficients], self.max_input
        )


class GaLU(_HatSum):
    """Gaussian ReLU: MeLU with an up-and-down wave for each hat. Starts as ReLU.

    >>> GaLU(64, k=4).coefficients.shape
    torch.Size([3, 64])
    """

    def _activate(self, x: Tensor) -> Tensor:
        return self._pieces(
            formulas.galu, "galu", x, [self.slope, self.coefficients], self.max_input
        )


class SReLU(Piecewise):
    """S-shaped ReLU: the identity between two thresholds, and a slope beyond each.

    All four are learned. It starts as ReLU, with the thresholds at 0 and `max_input`.

    >>> SReLU(2, max_input=255).right_threshold.tolist()
    [255.0, 255.0]
    """

    _shown = ("max_input",)

    def __init__(
        self,
        channels: int,
        max_input: float = 1.0,
        *,
        axis: int = 1,
        base: str = "relu",
    ) -> None:
        super().__init__(channels, axis=axis, base=base)
        self.max_input = checked_max_input(max_input)
        self.left_threshold = nn.Parameter(torch.zeros(channels))
        self.left_slope = nn.Parameter(torch.zeros(channels))
        self.right_threshold = nn.Parameter(torch.full((channels,), self.max_input))
        self.right_slope = nn.Parameter(torch.ones(channels))

    def _activate(self, x: Tensor) -> Tensor:
        parameters = [
            self.left_threshold,
            self.left_slope,
            self.right_threshold,
            self.right_slope,
        ]
        return self._pieces(formulas.srelu, "srelu", x, parameters)


class APLU(Piecewise):
    """Adaptive piecewise linear unit: ReLU plus learnable hinges.

    `slopes` and `locations` are (hinges, C). It starts as ReLU, with the locations
    drawn from U(0, max_input).

    >>> APLU(64, hinges=5).slopes.shape
    torch.Size([5, 64])
    """

    PENALTY = 0.001
    _shown = ("max_input", "hinges")

    def __init__(
        self,
        channels: int,
        max_input: float = 1.0,
        hinges: int = 3,
        *,
        axis: int = 1,
        base: str = "relu",
    ) -> None:
        super().__init__(channels, axis=axis, base=base)
        self.max_input = checked_max_input(max_input)
        self.hinges = checked_count("hinges", hinges)
        self.slopes = nn.Parameter(torch.zeros(hinges, channels))
        self.locations = nn.Parameter(torch.rand(hinges, channels) * self.max_input)

    @property
    def learning_rate_scales(self) -> dict[str, float]:
        """Factors on the learning rate. A slope's gradient grows with `max_input`."""
        return {"slopes": 1 / self.max_input}

    def penalty(self) -> Tensor:
        """The term that the paper adds to the loss to keep the slopes small."""
        return self.PENALTY * self.slopes.square().sum()

    def _activate(self, x: Tensor) -> Tensor:
        return self._pieces(formulas.aplu, "aplu", x, [self.slopes, self.locations])


class _Gated(Channelwise):
    def __init__(self, channels: int, *, axis: int = 1) -> None:
        super().__init__(channels, axis=axis)
        self.beta = nn.Parameter(torch.ones(channels))


class Swish(_Gated):
    """x sigmoid(beta x), with a learnable `beta` (C,) that starts at 1."""

    def _activate(self, x: Tensor) -> Tensor:
        return self._by_formula(published.swish, x, [self.beta])


class Mish(_Gated):
    """x tanh(softplus(beta x)), with a learnable `beta` (C,) that starts at 1.

    Mish as it was published learns nothing. Its name is `mish_fixed`.
    """

    def _activate(self, x: Tensor) -> Tensor:
        return self._by_formula(published.mish, x, [self.beta])


def widened(x: Tensor) -> Tensor:
    """The formulas compute in at least float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
