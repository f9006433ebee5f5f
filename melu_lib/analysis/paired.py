"""What one dataset can say: an interval for an accuracy, and a paired test on the images."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit


@dataclass(frozen=True)
class PairedTest:
    """Accuracy of a minus accuracy of b, its 95 % interval, and the two-sided p-value."""

    difference: float
    low: float
    high: float
    pvalue: float


def accuracy_interval(
    correct: ArrayLike, groups: ArrayLike | None = None
) -> tuple[float, float]:
    """Wilson's 95 % interval for an accuracy, from one True or False for each image.

    Images of one group (a patient, a slide) are not independent. With `groups`, the variance comes from
    leaving out whole groups, and the interval is that of as many independent images as would have it.

    >>> np.round(accuracy_interval([True] * 90 + [False] * 10), 2).tolist()
    [0.83, 0.94]
    """
    hits = _as_hits(correct, "correct")
    if groups is None:
        return wilson(hits.mean(), len(hits), ndtri(0.975))
    sums, sizes = _by_group(hits, groups)
    return jackknife_interval(hits.mean(), _left_out(sums, sizes), sizes, len(hits))


def wilson(share: float, n: float, quantile: float) -> tuple[float, float]:
    pull = quantile**2 / n
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return float(np.clip(centre - half, 0, share)), float(
        np.clip(centre + half, share, 1)
    )


def jackknife_interval(
    share: float,
    left_out: np.ndarray,
    sizes: np.ndarray,
    worth: float,
    capped: bool = True,
) -> tuple[float, float]:
    """Wilson's interval for as many trials as would vary like `share` when each group is left out.

    `worth` is the number of trials that the images would be if they were independent.
    """
    if len(sizes) < 2:
        return 0.0, 1.0
    variance, quantile = _jackknife(left_out, sizes)
    if share in (0, 1):
        worth = min(
            worth, len(sizes)
        )  # Nothing shows how alike a group's images are, so assume the worst.
    elif variance > 1e-20:
        worth = min(worth if capped else np.inf, share * (1 - share) / variance)
    return wilson(share, worth, quantile)


def paired_test(
    correct_a: ArrayLike, correct_b: ArrayLike, groups: ArrayLike | None = None
) -> PairedTest:
    """Compare two classifiers on the same images, from one True or False for each image.

    The p-value is exact: it counts every way of swapping a and b within whole groups, which without groups
    is McNemar's test. The interval is Bonett and Price's, widened to the variance between groups.

    >>> test = paired_test([True] * 20, [True] * 14 + [False] * 6)
    >>> test.difference, test.pvalue
    (0.3, 0.03125)
    """
    a, b = _as_hits(correct_a, "correct_a"), _as_hits(correct_b, "correct_b")
    if len(a) != len(b):
        raise ValueError(
            f"A paired test needs the same images twice, but got {len(a)} and {len(b)}."
        )
    gains, n = a - b, len(a) + 2
    # One imagined win for each side keeps the interval from collapsing when a and b rarely differ.
    centre = gains.sum() / n
    variance = ((np.abs(gains).sum() + 2) / n - centre**2) / n
    sums, quantile = gains, ndtri(0.975)
    if groups is not None:
        sums, sizes = _by_group(gains, groups)
        if len(sizes) < 2:
            return PairedTest(float(gains.mean()), -1.0, 1.0, 1.0)
        between, quantile = _jackknife(_left_out(sums, sizes), sizes)
        variance = max(variance, between)
    half = quantile * np.sqrt(variance)
    low, high = np.clip([centre - half, centre + half], -1, 1)
    return PairedTest(
        float(gains.mean()), float(low), float(high), sign_flip_pvalue(sums)
    )


def sign_flip_pvalue(terms: np.ndarray) -> float:
    """The chance that these whole numbers, given random signs, sum at least as far from zero as they do."""
    from scipy import (  # Slow to import, and a finished run does without them.
        signal,
        stats,
    )

    terms = np.rint(terms[terms != 0]).astype(int)
    chance = np.ones(
        1
    )  # chance[s] is the probability that the positive terms add up to s
    for size, count in zip(*np.unique(np.abs(terms), return_counts=True), strict=True):
        step = np.zeros(size * count + 1)
        step[::size] = stats.binom.pmf(np.arange(count + 1), count, 0.5)
        chance = signal.convolve(chance, step)
    smaller = min(terms[terms > 0].sum(), -terms[terms < 0].sum())
    # Long convolutions go through an FFT, whose round-off can dip under the least possible value.
    pvalue = np.clip(
        2 * chance[: smaller + 1].sum(), 2.0 ** (1 - max(len(terms), 1)), 1
    )
    return float(f"{pvalue:.12g}")


def _as_hits(correct: ArrayLike, name: str) -> np.ndarray:
    hits = np.asarray(correct)
    if hits.ndim != 1 or len(hits) == 0 or not np.isin(hits, (0, 1)).all():
        raise ValueError(
            f"{name} must hold one True or False for each image, such as predicted == labels."
        )
    return hits.astype(int)


def number_groups(groups: ArrayLike, images: int) -> np.ndarray:
    names = np.asarray(groups)
    if names.shape != (images,):
        raise ValueError(
            f"groups must name a group for each of {images} images, not {names.shape}."
        )
    index = pd.factorize(names)[0]
    if (index < 0).any():
        raise ValueError(f"groups is missing for {(index < 0).sum()} images.")
    return index


def _by_group(values: np.ndarray, groups: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    index = number_groups(groups, len(values))
    return np.bincount(index, values), np.bincount(index)


def _left_out(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return (sums.sum() - sums) / np.maximum(sizes.sum() - sizes, 1)


def _jackknife(left_out: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    """The variance over groups, and its t quantile. A bootstrap is too narrow with few groups."""
    effective_groups = (
        sizes.sum() ** 2 / (sizes**2).sum()
    )  # a few large groups count as few
    return (len(sizes) - 1) * left_out.var(), stdtrit(
        max(effective_groups - 1, 1), 0.975
    )
