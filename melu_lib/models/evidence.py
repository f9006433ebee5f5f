"""Where a model looks, by occlusion (Zeiler and Fergus, ECCV 2014). It needs only the model's output."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from melu_lib.models.loading import Members
from melu_lib.training.scoring import in_batches

_CELLS = 8  # along each side; a square of 2 x 2 of them is hidden at a time


def evidence(members: Members, image: Tensor, label: int) -> np.ndarray:
    """For each cell of a decoded image, how far the log odds of `label` fall when the cell is hidden."""
    edges = np.linspace(0, image.shape[-1], _CELLS + 1).round().astype(int)
    corners = list(product(range(_CELLS - 1), repeat=2))
    hidden = image.repeat(len(corners) + 1, 1, 1, 1)  # The last stays whole.
    # The image's own mean colour: black or grey would be a sight of its own in a stained tissue.
    blank = image.float().mean((1, 2), keepdim=True)
    for copy, (row, column) in zip(hidden, corners, strict=False):
        copy[:, edges[row] : edges[row + 2], edges[column] : edges[column + 2]] = blank
    scores = in_batches(members, hidden, members.recipe).mean(1).double() + 1e-38
    # Log odds still move where a probability is too near 1 to.
    odds = (
        (scores[:, label] / scores[:, torch.arange(scores.shape[1]) != label].sum(1))
        .log()
        .numpy()
    )
    falls, counts = np.zeros((2, _CELLS, _CELLS))
    for fall, (row, column) in zip(odds[-1] - odds, corners, strict=False):
        falls[row : row + 2, column : column + 2] += fall
        counts[row : row + 2, column : column + 2] += 1
    return falls / counts
