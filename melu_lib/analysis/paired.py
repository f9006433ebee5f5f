"""What one dataset can say: an interval for an accuracy, and a paired test on the images."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import signal, stats


@dataclass(frozen=True)
class PairedTest:
    """Accuracy of a minus accuracy of b, its 95 % interval, and the two-sided p-value."""

    difference: float
    low: float
    high: float
    pvalue: float


def accuracy_interval(correct: ArrayLike, groups: ArrayLike | None = None) -> tuple[float, float]:
    """Wilson's 95 % interval for an accuracy, from one True or False for each image.

    Images of one group (a patient, a slide) are not independent. With `groups`, the variance comes from
    leaving out whole groups, and the interval is that of as many independent images as would have it.
    """
    hits = _as_hits(correct, "correct")
    accuracy, n, quantile = hits.mean(), float(len(hits)), stats.norm.ppf(0.975)
    if groups is not None:
        sums, sizes = _by_group(hits, groups)
        if len(sizes) < 2:
            return 0.0, 1.0
        variance, quantile = _jackknife(sums, sizes)
        if accuracy in (0, 1):
            n = len(sizes)  # Nothing shows how alike a group's images are, so assume the worst.
        elif variance > 0:
            n = min(n, accuracy * (1 - accuracy) / variance)
    pull = quantile**2 / n
    centre = (accuracy + pull / 2) / (1 + pull)
    half = np.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4) / (1 + pull)
    return float(np.clip(centre - half, 0, accuracy)), float(np.clip(centre + half, accuracy, 1))


def paired_test(correct_a: ArrayLike, correct_b: ArrayLike, groups: ArrayLike | None = None) -> PairedTest:
    """Compare two classifiers on the same images, from one True or False for each image.

    The p-value is exact: it counts every way of swapping a and b within whole groups, which without groups
    is McNemar's test. The interval is Bonett and Price's, widened to the variance between groups.
    """
    a, b = _as_hits(correct_a, "correct_a"), _as_hits(correct_b, "correct_b")
    if len(a) != len(b):
        raise ValueError(f"A paired test needs the same images twice, but got {len(a)} and {len(b)}.")
    gains, n = a - b, len(a) + 2
    # One imagined win for each side keeps the interval from collapsing when a and b rarely differ.
    centre = gains.sum() / n
    variance = ((np.abs(gains).sum() + 2) / n - centre**2) / n
    sums, quantile = gains, stats.norm.ppf(0.975)
    if groups is not None:
        sums, sizes = _by_group(gains, groups)
        if len(sizes) < 2:
            return PairedTest(float(gains.mean()), -1.0, 1.0, 1.0)
        between, quantile = _jackknife(sums, sizes)
        variance = max(variance, between)
    half = quantile * np.sqrt(variance)
    low, high = np.clip([centre - half, centre + half], -1, 1)
    return PairedTest(float(gains.mean()), float(low), float(high), sign_flip_pvalue(sums))


def sign_flip_pvalue(terms: np.ndarray) -> float:
    """The chance that these whole numbers, given random signs, sum at least as far from zero as they do."""
    terms = np.rint(terms[terms != 0]).astype(int)
    chance = np.ones(1)  # chance[s] is the probability that the positive terms add up to s
    for size, count in zip(*np.unique(np.abs(terms), return_counts=True), strict=True):
        step = np.zeros(size * count + 1)
        step[::size] = stats.binom.pmf(np.arange(count + 1), count, 0.5)
        chance = signal.convolve(chance, step)
    smaller = min(terms[terms > 0].sum(), -terms[terms < 0].sum())
    # Long convolutions go through an FFT, whose round-off can dip under the least possible value.
    pvalue = np.clip(2 * chance[: smaller + 1].sum(), 2.0 ** (1 - max(len(terms), 1)), 1)
    return float(f"{pvalue:.12g}")


def _as_hits(correct: ArrayLike, name: str) -> np.ndarray:
    hits = np.asarray(correct)
    if hits.ndim != 1 or len(hits) == 0 or not np.isin(hits, (0, 1)).all():
        raise ValueError(f"{name} must hold one True or False for each image, such as predicted == labels.")
    return hits.astype(int)


def _by_group(values: np.ndarray, groups: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    names = np.asarray(groups)
    if names.shape != values.shape:
        raise ValueError(f"groups must name a group for each of {len(values)} images, not {names.shape}.")
    index = pd.factorize(names)[0]
    if (index < 0).any():
        raise ValueError(f"groups is missing for {(index < 0).sum()} images.")
    return np.bincount(index, values), np.bincount(index)


def _jackknife(sums: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    """The variance of a mean over groups, and its t quantile. A bootstrap is too narrow with few groups."""
    left_out = (sums.sum() - sums) / (sizes.sum() - sizes)
    effective_groups = sizes.sum() ** 2 / (sizes**2).sum()  # a few large groups count as few
    return (len(sizes) - 1) * left_out.var(), stats.t.ppf(0.975, max(effective_groups - 1, 1))
