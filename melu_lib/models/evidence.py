"""Where in an image a model finds the evidence for a class."""

from itertools import product
from typing import cast

import numpy as np
from torch import Tensor, nn

from melu_lib.members.evidence import exact_evidence
from melu_lib.models.loading import Members
from melu_lib.training.scoring import in_batches

_CELLS = 8  # along each side; a square of 2 x 2 of them is hidden at a time


def evidence(members: Members, image: Tensor, label: int) -> np.ndarray:
    """A map over a decoded image, in log odds: exact if it can be, or by occlusion."""
    maps = None
    if members.record.has_exact_maps:
        readout = cast(nn.Sequential, members.members[0])
        maps = exact_evidence(readout.eval(), image[None])
    if maps is None:
        return _by_occlusion(members, image, label)
    return (maps[0, label] - maps[0].mean(0)).cpu().numpy()


def _by_occlusion(members: Members, image: Tensor, label: int) -> np.ndarray:
    """How far the log odds of `label` fall when each cell is hidden.

    After Zeiler and Fergus, ECCV 2014. It needs only the model's output.
    """
    edges = np.linspace(0, image.shape[-1], _CELLS + 1).round().astype(int)
    corners = list(product(range(_CELLS - 1), repeat=2))
    hidden = image.repeat(len(corners) + 1, 1, 1, 1)  # The last stays whole.
    # The image's own mean colour: black would be a sight of its own in stained tissue.
    blank = image.float().mean((1, 2), keepdim=True)
    for copy, (row, column) in zip(hidden, corners, strict=False):
        copy[:, edges[row] : edges[row + 2], edges[column] : edges[column + 2]] = blank
    scores = in_batches(members, hidden, members.recipe).mean(1).double().numpy()
    # Log odds still move where a probability is too near 1 to.
    scores += 1e-38
    odds = np.log(scores[:, label] / np.delete(scores, label, 1).sum(1))
    falls, counts = np.zeros((2, _CELLS, _CELLS))
    for fall, (row, column) in zip(odds[-1] - odds, corners, strict=False):
        falls[row : row + 2, column : column + 2] += fall
        counts[row : row + 2, column : column + 2] += 1
    return falls / counts
