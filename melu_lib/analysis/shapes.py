"""The shape of an activation as numbers, and the MeLU that comes closest to a function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from melu_lib.activations import MeLU, hats, reference_path


def response(
    activation: nn.Module, x: ArrayLike, derivative: bool = False
) -> np.ndarray:
    """An activation's value, or its derivative, at the points `x`, as (points, channels).

    >>> response(nn.LeakyReLU(0.5), [-2, 3]).tolist()
    [[-1.0], [3.0]]
    """
    parameter = next(activation.parameters(), torch.zeros(1))
    channels = getattr(
        activation,
        "channels",
        max((p.numel() for p in activation.parameters()), default=1),
    )
    points = torch.tensor(
        np.asarray(x, dtype=float), dtype=parameter.dtype, device=parameter.device
    )
    points = points.reshape(-1, 1).repeat(1, channels).requires_grad_(derivative)
    with reference_path(), torch.set_grad_enabled(derivative):
        result = activation(
            points.clone()
        )  # a copy, since the activation may work in place
        if derivative:
            (result,) = torch.autograd.grad(result.sum(), points)
    return result.cpu().numpy()


def _basis(x: np.ndarray, k: int, max_input: float) -> np.ndarray:
    """What each of MeLU's k parameters multiplies, as (points, k): the negative half-line, then the hats."""
    centres, half_widths = map(np.array, hats(k, max_input))
    return np.column_stack(
        [np.minimum(x, 0), np.maximum(half_widths - np.abs(x[:, None] - centres), 0)]
    )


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
        except (
            TypeError,
            AttributeError,
        ):  # how torch's functions and a tensor's methods refuse an array
            values = target(torch.tensor(x))
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else values


def fit_melu(target: Callable[[Any], Any], k: int = 8, max_input: float = 1.0) -> MeLU:
    """The one-channel MeLU nearest to `target` from -2 max_input to 4 max_input, by least squares.

    `target` is a function of a NumPy array or of a tensor, or a layer.

    >>> round(fit_melu(nn.LeakyReLU(0.25)).slope.item(), 3)
    0.25
    """
    MeLU(1, k, max_input)  # names a bad k or max_input before NumPy trips over it
    x = np.linspace(-2, 4, max(601, 12 * k)) * max_input
    wanted = np.asarray(_values(target, x), dtype=float)
    if wanted.shape != x.shape or not np.isfinite(wanted).all():
        raise ValueError(
            f"target must give one finite number for each input from {x[0]:g} to {x[-1]:g}."
        )
    return build_melu(
        np.linalg.lstsq(_basis(x, k, max_input), wanted - np.maximum(x, 0))[0],
        max_input,
    )
