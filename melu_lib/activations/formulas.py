"""The activations as the papers write them: slow, readable, and the reference.

`x` is (N, C, ...) and the last axis of every parameter is the channel. At a kink,
autograd gives the slope on the left, as it does for `torch.relu`.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .arguments import checked_count, checked_max_input

Rows = Tensor | Sequence[Tensor]


def hats(k: int, max_input: float = 1.0) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Centres and half-widths of MeLU's k - 1 hats, as in the paper's Table 1.

    The first covers [0, 4 max_input]. Each later level halves the one before.
    """
    k, max_input = checked_count("k", k), checked_max_input(max_input)
    centres, half_widths = [], []
    count = 1
    for j in range(1, k):
        if j == 2 * count:
            count = j
        half_width = 2 * max_input / count
        centres.append((2 * (j - count) + 1) * half_width)
        half_widths.append(half_width)
    return tuple(centres), tuple(half_widths)


def hat(x: Tensor, centre: float, half_width: float) -> Tensor:
    """max(half_width - |x - centre|, 0), by cases so that a kink has its left slope."""
    start, end = centre - half_width, centre + half_width
    return torch.where(
        x <= centre,
        torch.where(x > start, x - start, 0),
        torch.where(x <= end, end - x, 0),
    )


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x > 0, 1, per_channel(slope, x)) * x


def melu(
    x: Tensor, slope: Tensor, coefficients: Rows, max_input: float = 1.0
) -> Tensor:
    """PReLU plus a weighted sum of hats (Eq. 15)."""
    y = prelu(x, slope)
    centres, half_widths = hats(len(coefficients) + 1, max_input)
    for j, (centre, half_width) in enumerate(zip(centres, half_widths, strict=True)):
        y = y + per_channel(coefficients[j], x) * hat(x, centre, half_width)
    return y


def galu(
    x: Tensor, slope: Tensor, coefficients: Rows, max_input: float = 1.0
) -> Tensor:
    """MeLU with a wave for each hat: up on its left half, and down on its right."""
    y = prelu(x, slope)
    centres, half_widths = hats(len(coefficients) + 1, max_input)
    for j, (centre, half_width) in enumerate(zip(centres, half_widths, strict=True)):
        quarter = half_width / 2
        wave = hat(x, centre - quarter, quarter) - hat(x, centre + quarter, quarter)
        y = y + per_channel(coefficients[j], x) * wave
    return y


def srelu(
    x: Tensor,
    left_threshold: Tensor,
    left_slope: Tensor,
    right_threshold: Tensor,
    right_slope: Tensor,
) -> Tensor:
    """The identity between two thresholds, and a line beyond each (Eq. 6)."""
    t_l, a_l = per_channel(left_threshold, x), per_channel(left_slope, x)
    t_r, a_r = per_channel(right_threshold, x), per_channel(right_slope, x)
    # t + a (x - t) is expanded so that a slope of 1 returns x to the last bit.
    slope = torch.where(x > t_l, torch.where(x > t_r, a_r, 1), a_l)
    return slope * x + (1 - slope) * torch.where(x > t_l, t_r, t_l)


def aplu(x: Tensor, slopes: Rows, locations: Rows) -> Tensor:
    """ReLU plus a weighted sum of hinges that open to the left (Eq. 10)."""
    y = F.relu(x)
    for j in range(len(slopes)):
        a, b = per_channel(slopes[j], x), per_channel(locations[j], x)
        y = y + a * torch.where(x > b, 0, b - x)
    return y


def per_channel(parameter: Tensor, x: Tensor) -> Tensor:
    return parameter.reshape(-1, *[1] * (x.ndim - 2))
