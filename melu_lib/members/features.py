"""From pooled hinges to MeLU's features, with the hats placed for each channel."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.activations import hats
from melu_lib.members.pooling import GRID, Pooled

CLIP = 5  # standard deviations
_COVERED = (0.02, 0.98)  # the quantiles of a channel's inputs that its hats span
_STEP = (GRID[1] - GRID[0]).item()
_CHUNK = 64


class Features(nn.Module):
    """Each function of each channel: its mean, standardised, clipped and weighted."""

    basis: Tensor  # (channels, pooled values, functions)
    mean: Tensor  # this and the next two are (channels, functions)
    scale: Tensor
    weight: Tensor

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name in ("basis", "mean", "scale", "weight"):
            self.register_buffer(name, buffers[name])

    def forward(self, pooled: Tensor) -> Tensor:
        return self.weigh(combine(pooled, self.basis))

    def standardise(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale

    def weigh(self, values: Tensor) -> Tensor:
        return (self.standardise(values).clamp(-CLIP, CLIP) * self.weight).flatten(1)


def fit_features(
    pooled: Pooled, rows: np.ndarray, k: int, layers: Sequence[int] | None = None
) -> tuple[Features, Tensor]:
    """The features that suit these rows, and the rows' own.

    `k` is MeLU's: 1 is PReLU, and 0 ReLU alone. All goes chunk by chunk and in place,
    since the result may fill most of the memory.
    """
    parts = chunks(rows)
    total = pooled[parts[0]].sum(0)
    for part in parts[1:]:
        total += pooled[part].sum(0)
    basis, heights = _basis(total / len(rows), k)

    values = torch.empty(len(rows), len(basis), k + 1)
    for part, chunk in zip(parts, values.split(_CHUNK), strict=True):
        # As `combine`, but NumPy follows the strides, and so is four times as fast.
        by_channel = pooled[part].transpose(0, 1).numpy()
        np.matmul(by_channel, basis.numpy(), out=chunk.transpose(0, 1).numpy())
    mean, squares = values.mean(0), torch.zeros(values.shape[1:])
    for chunk in values.split(_CHUNK):
        squares += (chunk - mean).square().sum(0)
    deviation = (squares / len(rows)) ** 0.5
    # The floor keeps a hat that hardly any input reaches from being magnified to noise.
    scale = deviation + 0.05 * deviation.median(0).values + 1e-6

    weight = _channel_weights(pooled.widths, layers)[:, None] * heights
    weight /= weight.norm()
    features = Features(basis=basis, mean=mean, scale=scale, weight=weight)
    for chunk in values.split(_CHUNK):
        chunk.copy_(features.weigh(chunk).view_as(chunk))
    return features, values.flatten(1)


def chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


def combine(pooled: Tensor, basis: Tensor) -> Tensor:
    """The mean of each function: (images, channels, functions)."""
    return torch.einsum("ncp,cpf->ncf", pooled, basis)


def _channel_weights(widths: list[int], layers: Sequence[int] | None) -> Tensor:
    """A layer counts less the wider it is, which favours the early ones."""
    weights = []
    for layer, width in enumerate(widths):
        is_read = layers is None or layer in layers
        weights.append(torch.full((width,), 1 / width if is_read else 0.0))
    return torch.cat(weights)


def _basis(average: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """ReLU, the negative half and k - 1 hats as sums of pooled values; and heights."""
    x, relu = torch.eye(average.shape[1])[:2, None].expand(-1, len(average), -1)
    start, end = (_quantile(average[:, 2:], share) for share in _COVERED)

    def hinge(position: float) -> Tensor:
        """At a position from 0 to 4 along the hats: a mix of the two nearest knots."""
        knot = start + (end - start) * position / 4
        return F.pad((1 - (knot[:, None] - GRID).abs() / _STEP).relu(), (2, 0))

    functions, heights = [relu, x - relu], [1.0, 1.0]
    for centre, width in zip(*hats(max(k, 1)), strict=True):
        hat = hinge(centre - width) - 2 * hinge(centre) + hinge(centre + width)
        functions.append(hat)
        heights.append(width / 2)
    return torch.stack(functions[: k + 1], 2), torch.tensor(heights[: k + 1])


def _quantile(hinges: Tensor, share: float) -> Tensor:
    """As its knot moves up, a hinge's mean falls by the share of inputs above it."""
    below = 1 + hinges.diff(dim=1) / _STEP  # halfway between the knots
    passed = ((share - below[:, :-1]) / below.diff(dim=1).clamp(min=1e-6)).clamp(0, 1)
    return GRID[0] + _STEP * (0.5 + passed.sum(1))
