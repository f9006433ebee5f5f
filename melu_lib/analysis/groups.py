"""Results for each patient or slide, and not for each image."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from natsort import index_natsorted
from numpy.typing import ArrayLike

from melu_lib.analysis.intervals import Units, as_hits
from melu_lib.analysis.metrics import overall_metrics


@dataclass(frozen=True)
class PooledGroups:
    """A row for each group, in the natural order of their names."""

    names: np.ndarray
    scores: np.ndarray  # (groups, classes): the mean of its images' probabilities
    images: np.ndarray
    agreeing: np.ndarray  # how many of its images name the group's class


def pool_groups(scores: ArrayLike, groups: ArrayLike) -> PooledGroups:
    """One answer for each group, from its images' (images, classes) probabilities.

    >>> pooled = pool_groups([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]], ["a", "a", "b"])
    >>> pooled.scores.argmax(axis=1).tolist(), pooled.agreeing.tolist()
    ([0, 1], [1, 1])
    """
    scores = np.asarray(scores, dtype=float)
    if scores.ndim != 2:
        raise ValueError(f"scores must be (images, classes), not {scores.shape}.")
    units = Units(len(scores), groups)
    means = np.column_stack([units.sums(column) for column in scores.T])
    means = means / units.sizes[:, None]
    agrees = scores.argmax(axis=1) == means.argmax(axis=1)[units.index]
    agreeing = units.sums(agrees).astype(int)

    names = pd.unique(np.asarray(groups))
    order = index_natsorted(names)
    return PooledGroups(names[order], means[order], units.sizes[order], agreeing[order])


def group_accuracies(correct: ArrayLike, groups: ArrayLike) -> pd.DataFrame:
    """The `images` and `accuracy` of each group, the worst first.

    >>> group_accuracies([1, 1, 1, 0], ["a", "a", "b", "b"])["accuracy"].to_dict()
    {'b': 0.5, 'a': 1.0}
    """
    pooled = pool_groups(as_hits(correct, "correct")[:, None], groups)
    table = pd.DataFrame(
        {"images": pooled.images, "accuracy": pooled.scores[:, 0]},
        index=pd.Index(pooled.names, name="group"),
    )
    return table.sort_values(["accuracy", "images"], ascending=[True, False])


def group_metrics(
    scores: ArrayLike, labels: ArrayLike, groups: ArrayLike
) -> pd.DataFrame | None:
    """`overall_metrics` with each group as one case. None if a group has two labels.

    >>> scores = [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]]
    >>> float(group_metrics(scores, [0, 0, 1], ["a", "a", "b"])["value"]["accuracy"])
    1.0
    """
    pooled = pool_groups(scores, groups)
    by_group = pd.Series(np.asarray(labels)).groupby(np.asarray(groups))
    if by_group.nunique().max() > 1:
        return None
    return overall_metrics(pooled.scores, by_group.first().loc[pooled.names].to_numpy())
