"""The shape of an activation as numbers, and the MeLU nearest to a function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from melu_lib.activations import MeLU, canonical_name, hats, reference_path
from melu_lib.activations.modules import Channelwise
from melu_lib.activations.trying import (
    NO_CURVE,
    is_pointwise,
    one_line,
    repeatably,
    trial_layer,
)

_WIDTHS = (1, 2, 4, 8, 16, 32, 64)  # A layer may divide its channels into groups.


def response(
    activation: nn.Module, x: ArrayLike, derivative: bool = False
) -> np.ndarray:
    """An activation's value or derivative at the points `x`, as (points, channels).

    >>> response(nn.LeakyReLU(0.5), [-2, 3]).tolist()
    [[-1.0], [3.0]]
    """
    parameter = next(activation.parameters(), torch.zeros(1))
    points = torch.tensor(np.asarray(x, dtype=float)).to(parameter).reshape(-1, 1)
    points = points.repeat(1, _channels(activation)).requires_grad_(derivative)
    with reference_path(), torch.set_grad_enabled(derivative):
        # A copy, since the activation may work in place.
        result = activation(_as_input(activation, points.clone()))
        result = result.reshape(points.shape)
        if derivative:
            (result,) = torch.autograd.grad(result.sum(), points)
    return result.cpu().numpy()


def curve_of(name: str) -> nn.Module:
    """The narrowest new layer that `response` takes. ValueError says why there is none.

    >>> response(curve_of("prelu"), [-1, 2]).shape
    (2, 1)
    """
    name = canonical_name(name)
    for channels in _WIDTHS:
        try:
            with repeatably():
                layer = trial_layer(name, channels).eval()
            vars(layer)["site_channels"] = channels
            # One channel shows nothing of how several are mixed.
            if has_curve := is_pointwise(layer, (2, channels, 4, 4)):
                with repeatably():
                    wide = trial_layer(name, _WIDTHS[-1]).eval()
                has_curve = is_pointwise(wide, (2, _WIDTHS[-1], 4, 4))
            if has_curve:
                response(layer, [-1, 1], derivative=True)
                return layer
        except Exception as error:  # The user's code may raise anything.
            cause = one_line(error)
        else:
            raise ValueError(f"{name} {NO_CURVE}")
    raise ValueError(f"{name} cannot be drawn. {cause}")


def _channels(activation: nn.Module) -> int:
    """A layer that does not say is taken to have as many as its longest axis."""
    lengths = [n for parameter in activation.parameters() for n in parameter.shape]
    own = getattr(activation, "channels", max(lengths, default=1))
    return getattr(activation, "site_channels", own)


def _as_input(activation: nn.Module, points: torch.Tensor) -> torch.Tensor:
    """A user's layer may be written for images alone, so it gets those of one pixel."""
    if isinstance(activation, Channelwise):
        return points
    return points[:, :, None, None].movedim(1, getattr(activation, "site_axis", 1))


def _basis(x: np.ndarray, k: int, max_input: float) -> np.ndarray:
    """What MeLU's k parameters multiply: the negative half-line, then the hats."""
    centres, half_widths = map(np.array, hats(k, max_input))
    heights = np.maximum(half_widths - np.abs(x[:, None] - centres), 0)
    return np.column_stack([np.minimum(x, 0), heights])


def build_melu(parameters: ArrayLike, max_input: float) -> MeLU:
    """A one-channel MeLU from its slope, followed by its coefficients."""
    vector = torch.tensor(parameters, dtype=torch.float32)
    melu = MeLU(1, len(vector), max_input)
    melu.load_state_dict({"slope": vector[:1], "coefficients": vector[1:, None]})
    return melu


def _values(target: Callable[[Any], Any], x: np.ndarray) -> ArrayLike:
    if isinstance(target, nn.Module):
        return response(target, x).squeeze()
    with torch.no_grad():
        try:
            values = target(x.copy())
        except (TypeError, AttributeError):
            # That is how torch's functions and a tensor's methods refuse an array.
            values = target(torch.tensor(x))
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else values


def fit_melu(target: Callable[[Any], Any], k: int = 8, max_input: float = 1.0) -> MeLU:
    """The one-channel MeLU nearest to `target`, by least squares.

    `target` is a function of a NumPy array or of a tensor, or a layer. It is fitted
    from -2 max_input to 4 max_input.

    >>> round(fit_melu(nn.LeakyReLU(0.25)).slope.item(), 3)
    0.25
    """
    MeLU(1, k, max_input)  # names a bad k or max_input before NumPy trips over it
    x = np.linspace(-2, 4, max(601, 12 * k)) * max_input
    wanted = np.asarray(_values(target, x), dtype=float)
    if wanted.shape != x.shape or not np.isfinite(wanted).all():
        raise ValueError(
            "target must give one finite number for each input "
            f"from {x[0]:g} to {x[-1]:g}."
        )
    parameters = np.linalg.lstsq(_basis(x, k, max_input), wanted - np.maximum(x, 0))[0]
    return build_melu(parameters, max_input)
