"""From pooled hinges to the features of a MeLU, with its hats placed for each channel."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.activations import hats
from melu_lib.readout.pooling import GRID, Pooled

_COVERED = (
    0.02,
    0.98,
)  # the quantiles of a channel's inputs between which its hats lie
_CLIP = 5  # standard deviations
_STEP = (GRID[1] - GRID[0]).item()
_CHUNK = 64


class Features(nn.Module):
    """Each function of each channel, averaged over an image, standardised, clipped and weighted."""

    basis: Tensor  # (channels, pooled values, functions)
    mean: Tensor  # this and the next two are (channels, functions)
    scale: Tensor
    weight: Tensor

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name in ("basis", "mean", "scale", "weight"):
            self.register_buffer(name, buffers[name])

    def forward(self, pooled: Tensor) -> Tensor:
        return self.standardise(_combine(pooled, self.basis))

    def standardise(self, values: Tensor) -> Tensor:
        return (
            ((values - self.mean) / self.scale).clamp(-_CLIP, _CLIP) * self.weight
        ).flatten(1)


def fit_features(
    pooled: Pooled, rows: np.ndarray, k: int, layers: Sequence[int] | None = None
) -> tuple[Features, Tensor]:
    """The features that suit these rows, and the rows' own. `k` is MeLU's: 1 is PReLU, and 0 ReLU alone."""
    parts = chunks(rows)
    basis, heights = _basis(sum(pooled[part].sum(0) for part in parts) / len(rows), k)  # type: ignore[arg-type]
    values = torch.empty(len(rows), len(basis), k + 1)
    for part, into in zip(parts, values.split(_CHUNK), strict=True):
        into.copy_(_combine(pooled[part], basis))
    mean = values.mean(0)
    deviation = (
        sum((part - mean).square().sum(0) for part in values.split(_CHUNK)) / len(rows)
    ) ** 0.5
    # The floor keeps a hat that hardly any input reaches from being magnified into noise.
    scale = deviation + 0.05 * deviation.median(0).values + 1e-6
    # A hat counts by its height. A layer counts less the wider it is, which favours the early ones.
    shares = [
        torch.full((width,), (layers is None or i in layers) / width)
        for i, width in enumerate(pooled.widths)
    ]
    weight = torch.cat(shares)[:, None] * heights
    features = Features(
        basis=basis, mean=mean, scale=scale, weight=weight / weight.norm()
    )
    for part in values.split(_CHUNK):
        part.copy_(features.standardise(part).view_as(part))
    return features, values.flatten(1)


def chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


def _combine(pooled: Tensor, basis: Tensor) -> Tensor:
    return torch.einsum("ncp,cpf->ncf", pooled, basis)


def _basis(average: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """ReLU, PReLU's negative half and k - 1 hats as sums of the pooled values, and a weight for each."""
    x, relu = torch.eye(average.shape[1])[:2, None].expand(-1, len(average), -1)
    start, end = (_quantile(average[:, 2:], share) for share in _COVERED)

    def hinge(position: float) -> Tensor:
        """At a position from 0 to 4 along the hats' span: a mix of the two nearest knots."""
        knot = start + (end - start) * position / 4
        return nn.functional.pad(
            (1 - (knot[:, None] - GRID).abs() / _STEP).relu(), (2, 0)
        )

    centres, widths = hats(max(k, 1))
    bumps = [
        hinge(c - w) - 2 * hinge(c) + hinge(c + w)
        for c, w in zip(centres, widths, strict=True)
    ]
    heights = torch.tensor([1, 1, *(width / 2 for width in widths)])
    return torch.stack([relu, x - relu, *bumps][: k + 1], 2), heights[: k + 1]


def _quantile(hinges: Tensor, share: float) -> Tensor:
    """A hinge's mean falls, as its knot moves up, by the share of inputs that lie above the knot."""
    below = 1 + hinges.diff(dim=1) / _STEP  # halfway between the knots
    passed = ((share - below[:, :-1]) / below.diff(dim=1).clamp(min=1e-6)).clamp(0, 1)
    return GRID[0] + _STEP * (0.5 + passed.sum(1))
