"""Published activations, each written as a user would write it in a plugin.

An argument whose default is a number, or a tuple of numbers, is learned for each
channel and starts at that default. One after a `*` stays fixed.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Learned = Any  # a number by default, and in a layer a tensor of one for each channel


def sigmoid(x: Tensor) -> Tensor:
    """The logistic unit of Rumelhart, Hinton and Williams (Nature 323, 1986)."""
    return torch.sigmoid(x)


def tanh(x: Tensor) -> Tensor:
    """As in Glorot and Bengio (AISTATS 2010), without LeCun's scale factors."""
    return torch.tanh(x)


def softplus(x: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + e^x), of Dugas et al. (NIPS 2000). The arguments are PyTorch's."""
    return F.softplus(x, beta, threshold)


def hardswish(x: Tensor) -> Tensor:
    """x ReLU6(x + 3) / 6, of Howard et al. (MobileNetV3, arXiv 1905.02244)."""
    return F.hardswish(x)


def squared_relu(x: Tensor) -> Tensor:
    """So et al. (Primer, arXiv 2109.08668)."""
    return torch.relu(x) ** 2


def swish(x: Tensor, beta: Learned = 1.0) -> Tensor:
    """Ramachandran, Zoph and Le (arXiv 1710.05941)."""
    return x * torch.sigmoid(beta * x)


def mish(x: Tensor, beta: Learned = 1.0) -> Tensor:
    """Mish with a learned beta, as in the MeLU authors' later ensembles."""
    return x * torch.tanh(F.softplus(beta * x))


def mish_fixed(x: Tensor) -> Tensor:
    """x tanh(softplus(x)): Mish as Misra published it (arXiv 1908.08681)."""
    return F.mish(x)


def snake(x: Tensor, a: Learned = 0.5) -> Tensor:
    """Ziyin, Hartwig and Ueda (arXiv 2006.08195), with their default for images."""
    return x + torch.sin(a * x) ** 2 / a


def aconc(
    x: Tensor, p1: Learned = 1.0, p2: Learned = 0.0, beta: Learned = 1.0
) -> Tensor:
    """ACON-C of Ma et al. (arXiv 2009.04759): a smooth maximum of p1 x and p2 x.

    It starts as SiLU. The authors' code draws p1 and p2 at random instead.
    """
    gap = (p1 - p2) * x
    return gap * torch.sigmoid(beta * gap) + p2 * x


def pau(
    x: Tensor,
    numerator: Sequence[Learned] = (
        0.02979246,
        0.61837738,
        2.32335207,
        3.05202660,
        1.48548002,
        0.25103717,
    ),
    denominator: Sequence[Learned] = (1.14201226, 4.39322834, 0.87154450, 0.34720652),
) -> Tensor:
    """The Padé unit of Molina et al. (arXiv 1907.06732), at their fit to leaky ReLU.

    The denominator is 1 + sum |b x^k|, their version A, which these numbers fit. Their
    channels share one set of numbers, which is `pau-shared=all`.
    """
    sizes = [abs(b) for b in denominator]
    return _polynomial(x, numerator) / _polynomial(x.abs(), [1, *sizes])


def _polynomial(x: Tensor, coefficients: Sequence[Learned]) -> Tensor:
    """The constant term comes first."""
    *lower, total = coefficients
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total


def spline(
    x: Tensor, heights: Sequence[Learned] = (0, 0, 0, 0, 0, 1, 2, 3, 4)
) -> Tensor:
    """The linear spline of Bohra et al. (IEEE Open J. Signal Processing 1, 2020).

    It joins its heights at x = -4, -3, ... 4, and runs straight on beyond them. It
    starts as ReLU. Their example has 51 knots, and a penalty on bends.
    """
    y = heights[0] + (heights[1] - heights[0]) * (x + 4)
    for j in range(1, len(heights) - 1):
        bend = heights[j - 1] - 2 * heights[j] + heights[j + 1]
        y = y + bend * torch.relu(x - (j - 4))
    return y
