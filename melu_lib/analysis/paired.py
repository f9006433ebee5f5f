"""A paired test of two fixed classifiers on the same images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from melu_lib.analysis.intervals import Units, as_hits


@dataclass(frozen=True)
class PairedTest:
    """Accuracy of a minus that of b, its 95 % interval, and the two-sided p-value.

    >>> isinstance(compare([[1, 0]], [[0, 0]]), PairedTest)
    True
    """

    difference: float
    low: float
    high: float
    pvalue: float


def paired_test(
    correct_a: ArrayLike, correct_b: ArrayLike, groups: ArrayLike | None = None
) -> PairedTest:
    """Compare two fixed classifiers, from a True or False for each image.

    It leaves out the luck of training, so for trained networks use `compare`. The
    p-value is exact: it counts every way of swapping a and b within whole groups, which
    without groups is McNemar's test. The interval is Bonett and Price's, widened to the
    variance between groups.

    >>> test = paired_test([True] * 20, [True] * 14 + [False] * 6)
    >>> test.difference, test.pvalue
    (0.3, 0.03125)
    """
    a, b = as_hits(correct_a, "correct_a"), as_hits(correct_b, "correct_b")
    if len(a) != len(b):
        raise ValueError(
            f"A paired test needs the same images twice, but got {len(a)} and {len(b)}."
        )
    gains = a - b
    centre = gains.sum() / (len(gains) + 2)
    error, freedom = paired_error(gains, groups)
    half = stdtrit(freedom, 0.975) * error
    low, high = np.clip([centre - half, centre + half], -1, 1)
    pvalue = sign_flip_pvalue(Units(len(gains), groups).sums(gains))
    return PairedTest(float(gains.mean()), float(low), float(high), pvalue)


def paired_error(gains: np.ndarray, groups: ArrayLike | None) -> tuple[float, float]:
    """The standard error of a mean of -1, 0 and 1, and its degrees of freedom."""
    # An imagined win for each side keeps it above zero when the two rarely differ.
    images = len(gains) + 2
    differing, centre = (np.abs(gains).sum() + 2) / images, gains.sum() / images
    variance = (differing - centre**2) / images
    if groups is None:
        return float(np.sqrt(variance)), np.inf
    units = Units(len(gains), groups)
    if len(units) < 2:
        return np.inf, units.freedom
    return float(np.sqrt(max(variance, units.variance_of_mean(gains)))), units.freedom


def sign_flip_pvalue(terms: np.ndarray) -> float:
    """The chance that these whole numbers, with random signs, sum as far from zero."""
    # Slow to import, and a finished run does without them.
    from scipy import signal, stats

    terms = np.rint(terms[terms != 0]).astype(int)
    # chance[s] is the probability that the positive terms add up to s.
    chance = np.ones(1)
    for size, count in zip(*np.unique(np.abs(terms), return_counts=True), strict=True):
        step = np.zeros(size * count + 1)
        step[::size] = stats.binom.pmf(np.arange(count + 1), count, 0.5)
        chance = signal.convolve(chance, step)
    smaller = min(terms[terms > 0].sum(), -terms[terms < 0].sum())
    # Long convolutions use an FFT, whose round-off can dip under the least chance.
    least = 2.0 ** (1 - max(len(terms), 1))
    pvalue = np.clip(2 * chance[: smaller + 1].sum(), least, 1)
    return float(f"{pvalue:.12g}")
