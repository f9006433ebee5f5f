"""How sure an accuracy is, when the images may come in groups."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit

# The weight, in groups, of one that is imagined to be all wrong or all right. With
# less, simulated sets in which one group in ten fails are covered too seldom.
_UNSEEN_GROUP = 0.3


class Units:
    """What varies from one sample to the next: the groups, or else single images."""

    def __init__(self, images: int, groups: ArrayLike | None = None) -> None:
        self.index = np.arange(images)
        if groups is not None:
            self.index = _number_groups(groups, images)
        self.sizes = np.bincount(self.index)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def effective(self) -> float:
        """Kish's number of equal units. A few large groups count as few."""
        return float(self.sizes.sum() ** 2 / (self.sizes**2).sum())

    @property
    def freedom(self) -> float:
        """The degrees of freedom of a variance between these units."""
        return max(self.effective - 1, 1)

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.index, values)

    def sums_without(self, values: np.ndarray) -> np.ndarray:
        """The sum of the images' values, with each unit left out in turn."""
        return values.sum() - self.sums(values)

    def variance_of_mean(self, values: np.ndarray) -> float:
        """How much the mean of the images' values would vary between samples."""
        images_left = np.maximum(len(values) - self.sizes, 1)
        return jackknife_variance(self.sums_without(values) / images_left)


def jackknife_variance(left_out: np.ndarray) -> float:
    """From a statistic's values without each unit. A bootstrap is too narrow."""
    return float((len(left_out) - 1) * left_out.var())


def accuracy_interval(
    correct: ArrayLike, groups: ArrayLike | None = None
) -> tuple[float, float]:
    """Wilson's 95 % interval for an accuracy, from a True or False for each image.

    Images of one group (a patient, a slide) are not independent. With `groups`, the
    interval allows for how the groups differ, and for a kind that the sample missed.

    >>> np.round(accuracy_interval([True] * 90 + [False] * 10), 2).tolist()
    [0.83, 0.94]
    """
    hits = as_hits(correct, "correct")
    if groups is None:
        return _wilson(hits.mean(), len(hits), ndtri(0.975))
    units = Units(len(hits), groups)
    return share_interval(hits.mean(), units.variance_of_mean(hits), units, len(hits))


def share_interval(
    share: float, variance: float, units: Units, trials: float, capped: bool = True
) -> tuple[float, float]:
    """Wilson's interval for as many trials as would have this `variance`.

    `trials` is what the images would be worth if they were independent. If `capped`,
    they are never worth more.
    """
    if len(units) < 2:
        return 0.0, 1.0
    if share in (0, 1):
        # Nothing shows how alike a group's images are, so assume the worst.
        trials = min(trials, len(units))
    elif variance > 1e-20:
        equivalent = share * (1 - share) / variance
        trials = min(trials, equivalent) if capped else equivalent
    low, high = _wilson(share, trials, stdtrit(units.freedom, 0.975))
    if units.sizes.max() == 1:
        return low, high
    variance = share * (1 - share) / trials
    return (
        min(low, _limit_with_a_failed_group(share, variance, units.effective)),
        max(high, 1 - _limit_with_a_failed_group(1 - share, variance, units.effective)),
    )


def as_hits(correct: ArrayLike, name: str) -> np.ndarray:
    hits = np.asarray(correct)
    if hits.ndim != 1 or len(hits) == 0 or not np.isin(hits, (0, 1)).all():
        raise ValueError(
            f"{name} must hold one True or False for each image, "
            "such as predicted == labels."
        )
    return hits.astype(int)


def _wilson(share: float, trials: float, quantile: float) -> tuple[float, float]:
    pull = quantile**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)
    return float(low), float(high)


def _limit_with_a_failed_group(share: float, variance: float, groups: float) -> float:
    """The lower limit if the sample also held part of a group that is all wrong.

    Hard groups are rare, so a few groups often include none, and then look both better
    and more alike than they are. The limit is that of a beta distribution with the mean
    and variance of the enlarged sample, as Jeffreys' interval is for single images.
    """
    if share == 0:
        return 0.0
    weight = _UNSEEN_GROUP / (groups + _UNSEEN_GROUP)
    mean = (1 - weight) * share
    added = weight * (1 - weight) * share**2 / (groups + _UNSEEN_GROUP + 1)
    trials = mean * (1 - mean) / ((1 - weight) ** 2 * variance + added) - 1
    trials = max(trials, 1)
    return float(betaincinv(mean * trials, (1 - mean) * trials, 0.025))


def _number_groups(groups: ArrayLike, images: int) -> np.ndarray:
    names = np.asarray(groups)
    if names.shape != (images,):
        raise ValueError(
            f"groups must name a group for each of {images} images, not {names.shape}."
        )
    index = pd.factorize(names)[0]
    if (index < 0).any():
        raise ValueError(f"groups is missing for {(index < 0).sum()} images.")
    return index
