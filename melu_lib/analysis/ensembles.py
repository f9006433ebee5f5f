"""Combining the scores of several members, and how far the members differ."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

Scores = Mapping[str, np.ndarray] | Sequence[np.ndarray] | np.ndarray


def stack(scores: Scores) -> np.ndarray:
    """The members' scores as one checked (members, images, classes) array."""
    if isinstance(scores, Mapping):
        named = dict(scores)
    else:
        named = {str(index): member for index, member in enumerate(scores)}
    if not named:
        raise ValueError("An ensemble needs at least one member.")
    shapes = {np.shape(member) for member in named.values()}
    if len(shapes) > 1 or len(next(iter(shapes))) != 2:
        raise ValueError(
            "Every member needs scores of one shape (images, classes), "
            f"not {sorted(shapes)}."
        )
    broken = [name for name, member in named.items() if not np.isfinite(member).all()]
    if broken:
        raise ValueError(
            f"The scores of member {', '.join(broken)} hold NaN or infinity."
        )
    return np.array(list(named.values()), dtype=float)


def sum_rule(scores: Scores, weights: ArrayLike | None = None) -> np.ndarray:
    """The mean of the members' (images, classes) scores.

    >>> sum_rule([np.array([[1.0, 0.0]]), np.array([[0.4, 0.6]])])
    array([[0.7, 0.3]])
    """
    stacked = stack(scores)
    if weights is None:
        return stacked.mean(axis=0)
    weights = np.asarray(weights, dtype=float)
    if (
        weights.shape != (len(stacked),)
        or not (weights >= 0).all()
        or not 0 < weights.sum() < np.inf
    ):
        raise ValueError(
            f"weights must be {len(stacked)} numbers, none negative and not all zero."
        )
    return np.tensordot(weights / weights.sum(), stacked, axes=1)


def disagreement(scores: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """For each pair of members, the share of images that they class differently.

    >>> shares = disagreement({"a": np.eye(2), "b": np.array([[1, 0], [1, 0]])})
    >>> float(shares.loc["a", "b"])
    0.5
    """
    predicted = stack(scores).argmax(axis=2)
    shares = [(predicted != row).mean(axis=1) for row in predicted]
    return pd.DataFrame(shares, index=list(scores), columns=list(scores))
