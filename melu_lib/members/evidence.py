"""Where in an image a linear read-out found its evidence, exactly.

Its score is a weighted sum of means over positions. So it is also a mean over positions
of weighted sums, and those sums are the map.
"""

from math import isqrt

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.members.features import CLIP, combine
from melu_lib.members.head import Readout
from melu_lib.members.pooling import Pooling
from melu_lib.training.hardware import exact_convolutions

CELLS = 28  # along each side of a map
_MOST_EXTRA_TOKENS = 8  # a transformer's class token and registers, which come first


@torch.no_grad()
@exact_convolutions()
def exact_evidence(member: nn.Sequential, images: Tensor) -> Tensor | None:
    """(images, classes, CELLS, CELLS), or None unless `member` is a linear read-out.

    A map's mean is its class's score before the softmax. A class that had no training
    image has a map of zeros.
    """
    pooling, readout = member
    if not isinstance(readout, Readout) or readout.kernel != "linear":
        return None
    assert isinstance(pooling, Pooling)
    images = images.to(pooling.centres.device)
    pooled = pooling(images).to(readout.centres.device)
    maps = []
    for image, row in zip(images, pooled, strict=True):
        slopes, constant = _as_linear(readout, row)
        varying = _weighted_sums(pooling, image[None], slopes.to(image.device))
        maps.append(varying.to(constant.device) + constant[:, None, None])
    return torch.stack(maps)


def _as_linear(readout: Readout, pooled: Tensor) -> tuple[Tensor, Tensor]:
    """One image's scores, as slopes (channels, pooled values, classes) and constants.

    Clipping is not linear, but for one image it is a factor on each feature.
    """
    features = readout.features
    standardised = features.standardise(combine(pooled[None], features.basis)[0])
    clipping = (CLIP / standardised.abs()).clamp(max=1)
    to_classes = readout.columns / readout.settings["temperature"]
    weights = readout.centres.T @ readout.coef @ to_classes
    weights = weights.view(*features.weight.shape, -1)
    weights = weights * (clipping * features.weight / features.scale)[..., None]
    offset = torch.einsum("cf,cfk->k", features.mean, weights)
    return features.basis @ weights, readout.bias @ to_classes - offset


def _weighted_sums(pooling: Pooling, image: Tensor, slopes: Tensor) -> Tensor:
    """The part of the maps that varies, summed over layers and averaged over views."""
    site_knots = pooling.knots().split(pooling.widths, 1)
    site_slopes = (slopes / pooling.spreads[:, None, None]).split(pooling.widths)

    def map_of(site: int, x: Tensor) -> Tensor:
        of_input, *of_hinges = site_slopes[site].unbind(1)
        sums = x @ of_input
        for knot, slope in zip(site_knots[site], of_hinges, strict=True):
            sums += (x - knot).relu_() @ slope
        return _on_cells(sums)

    maps = [
        torch.stack(pooling.at_sites(view, map_of)).sum(0)
        for view in pooling.views(image)
    ]
    if pooling.flip:
        return (maps[0] + maps[1].transpose(1, 2)) / 2
    return maps[0]


def _on_cells(sums: Tensor) -> Tensor:
    """From (1, positions..., classes) to (classes, CELLS, CELLS). Means are kept."""
    means = sums.flatten(0, -2).mean(0)[:, None, None]
    grid = _as_grid(sums)
    if grid is None:  # What belongs to no place counts everywhere alike.
        return means.expand(-1, CELLS, CELLS)
    cells = F.interpolate(grid.movedim(-1, 1), CELLS, mode="bilinear", antialias=True)[
        0
    ]
    return cells - cells.mean((1, 2), keepdim=True) + means


def _as_grid(sums: Tensor) -> Tensor | None:
    """(1, rows, columns, classes), if the positions lie on a grid over the image."""
    if len(sums) != 1:  # The network has cut the image into windows.
        return None
    if sums.ndim == 4:
        return sums
    if sums.ndim == 3:
        side = isqrt(sums.shape[1])
        extra = sums.shape[1] - side**2
        if extra <= _MOST_EXTRA_TOKENS:
            return sums[:, extra:].unflatten(1, (side, side))
    return None
