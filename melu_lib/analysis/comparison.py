"""Is one method better than another, allowing for the luck of images and of seeds?"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from melu_lib.analysis.intervals import Units
from melu_lib.analysis.paired import PairedTest, paired_error, paired_test

LEVEL, POWER = 0.05, 0.8
# Seeds of the baseline in a default run. Fewer leave their spread too uncertain, and
# each further one narrows an interval by less than a tenth.
BASELINE_SEEDS = 5
# Fewer seeds do not show their own spread, and one activation can be three times as
# unsteady as another. So n seeds are taken to vary at least 3 / n times as much.
ENOUGH_SEEDS = 3


class Basis(StrEnum):
    """What a comparison knows of the luck of training.

    >>> print(compare([[1, 1, 0]], [[1, 0, 0], [0, 1, 0]]).basis)
    borrowed spread
    """

    SEEDS = "own seeds"
    BORROWED = "borrowed spread"  # A lone seed's is taken from repeated ones.
    IMAGES = "images alone"  # Read-outs and ELMs have no such luck.
    # These allow no verdict.
    NONE = "no repeated seed"
    DIVERGED = "diverged seeds"  # Those that survived flatter their method.
    GUESSING = "no better than guessing"


class Verdict(StrEnum):
    """What a comparison says of a method.

    >>> compare([[1, 1, 0]], [[1, 0, 0]]).verdict is Verdict.NONE
    True
    """

    BASELINE = "baseline"
    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "cannot be told apart"
    NONE = "no verdict"
    DIVERGED = "diverged"

    @classmethod
    def of(cls, difference: float, pvalue: float) -> "Verdict":
        if np.isnan(pvalue):
            return cls.NONE
        if pvalue >= LEVEL:
            return cls.UNCLEAR
        return cls.BETTER if difference > 0 else cls.WORSE

    def against(self, rival: str) -> str:
        """The words that follow a method's name."""
        return {
            Verdict.BETTER: f"is better than {rival}",
            Verdict.WORSE: f"is worse than {rival}",
            Verdict.UNCLEAR: f"cannot be told apart from {rival}",
        }.get(self, f"has no verdict against {rival}")


@dataclass(frozen=True)
class Comparison(PairedTest):
    """A `PairedTest` with its standard error. Without a basis, those are NaN."""

    basis: Basis
    error: float
    freedom: float

    @classmethod
    def withheld(cls, difference: float, basis: Basis) -> Self:
        return cls(difference, np.nan, np.nan, np.nan, basis, np.nan, np.nan)

    @classmethod
    def by_student(
        cls, difference: float, error: float, freedom: float, basis: Basis
    ) -> Self:
        half = stdtrit(freedom, 1 - LEVEL / 2) * error
        low, high = np.clip([difference - half, difference + half], -1, 1).tolist()
        pvalue = float(2 * stdtr(freedom, -abs(difference) / error))
        return cls(difference, low, high, pvalue, basis, error, freedom)

    @property
    def verdict(self) -> Verdict:
        if self.basis == Basis.DIVERGED:
            return Verdict.DIVERGED
        return Verdict.of(self.difference, self.pvalue)

    def detectable(self, level: float = LEVEL) -> float:
        """The true difference that such a study would find four times in five."""
        quantiles = stdtrit(self.freedom, [1 - level / 2, POWER])
        return float(np.minimum(quantiles.sum() * self.error, 1))


@dataclass(frozen=True)
class Spread:
    """How the accuracy of one trained network varies from seed to seed."""

    variance: float
    scatter: float  # what it would be if a seed's errors fell on each unit by chance
    freedom: int

    @classmethod
    def of(cls, right: np.ndarray, units: Units) -> Self:
        """`right` is (seeds, images), with two seeds or more."""
        freedom = len(right) - 1
        deviations = right - right.mean(axis=0)
        scatter = sum(map(units.variance_of_mean, deviations)) / freedom
        # A few seeds can score alike by chance. Their scatter shows when they did.
        variance = max(right.mean(axis=1).var(ddof=1), scatter)
        return cls(variance, scatter, freedom)


def compare(
    right_a: ArrayLike,
    right_b: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    seeded: tuple[int, int] = (True, True),
    lender: ArrayLike | None = None,
) -> Comparison:
    """Is a better than b, on other images and when trained again?

    Each is (seeds, images) of True or False. A side with one seed is taken to vary
    three times as much as the other side's seeds, or failing that the `lender`'s. With
    nothing to borrow, the interval and p-value are NaN. `seeded` is False for a side
    whose fit has no luck, such as a read-out, and an ensemble's number of networks.

    >>> chance = np.random.default_rng(0).random((2, 3, 400))
    >>> test = compare(chance[0] < 0.9, chance[1] < 0.8)
    >>> round(test.difference, 2), str(test.verdict)
    (0.1, 'better')
    """
    a = _as_seeds(right_a, "right_a")
    b = _as_seeds(right_b, "right_b", a.shape[1])
    units = Units(a.shape[1], groups)
    gains = a.mean(axis=0) - b.mean(axis=0)
    trained = [(side, int(n)) for side, n in zip((a, b), seeded, strict=True) if n]
    if not trained:
        return _over_images(a[0], b[0], groups)

    can_lend = lender is not None and len(np.atleast_2d(lender)) > 1
    lent = _as_seeds(np.asarray(lender), "lender", a.shape[1]) if can_lend else None
    if not (luck := _luck(trained, lent, units)):
        return Comparison.withheld(float(gains.mean()), Basis.NONE)
    has_lone = any(len(side) == 1 for side, _ in trained)
    return weigh_gains(gains, units, luck, Basis.BORROWED if has_lone else Basis.SEEDS)


def weigh_gains(
    gains: np.ndarray, units: Units, luck: Sequence[tuple[Spread, float]], basis: Basis
) -> Comparison:
    """Student's t test of the images' mean gain, with Satterthwaite's freedom.

    `luck` pairs each spread with the factor by which it enters that mean's variance.
    """
    difference = float(gains.mean())
    if len(units) < 2:
        return Comparison(difference, -1.0, 1.0, 1.0, basis, np.inf, 1.0)

    # Groups never count for more than their images. An imagined image on which the two
    # differ keeps the variance above zero.
    of_images = max(units.variance_of_mean(gains), gains.var(ddof=1) / len(gains))
    of_images += 1 / len(gains) ** 2
    # The seeds' scatter is in both variances, and must be counted once.
    shared = sum(spread.scatter * factor for spread, factor in luck)
    of_seeds = sum(spread.variance * factor for spread, factor in luck)
    variance = max(of_images - shared, 0) + of_seeds

    doubt = of_images**2 / units.freedom
    for spread, factor in luck:
        doubt += (spread.variance * factor) ** 2 / spread.freedom
    freedom, error = float(max(variance**2 / doubt, 1)), float(np.sqrt(variance))
    return Comparison.by_student(difference, error, freedom, basis)


def holm(pvalues: ArrayLike) -> np.ndarray:
    """Holm's p-values, raised so that the level holds for all the tests together.

    >>> holm([0.01, 0.04, 0.03])
    array([0.03, 0.06, 0.06])
    """
    raw = np.asarray(pvalues, dtype=float)
    if raw.ndim != 1 or not ((raw >= 0) & (raw <= 1)).all():
        raise ValueError("pvalues must be a list of numbers from 0 to 1.")
    order = np.argsort(raw)
    adjusted = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]


def _luck(
    sides: list[tuple[np.ndarray, int]], lender: np.ndarray | None, units: Units
) -> list[tuple[Spread, float]]:
    """For the (right, networks) of each trained side. Empty if no seed was repeated.

    A few seeds can agree by chance. So the side with fewer takes its spread from the
    other's, unless its own is the larger.
    """
    *few, (many, networks) = sorted(sides, key=lambda side: len(side[0]))
    if len(many) > 1:
        known, share = Spread.of(many, units), 1 / len(many)
    elif lender is not None:
        known, share = Spread.of(lender, units), 0.0
        few.append((many, networks))
    else:
        return []

    variance, scatter = share * known.variance, share * known.scatter
    freedom = known.freedom
    for right, networks in few:
        seeds = len(right)
        own = Spread.of(right, units) if seeds > 1 else None
        # An ensemble's luck is the mean of its networks'.
        taken = known.variance * max(1, (ENOUGH_SEEDS / seeds) ** 2 / networks)
        if own and (seeds == len(many) or own.variance > taken):
            return [(own, 1 / seeds), (known, share)]
        variance += taken / seeds
        scatter += (own or known).scatter / seeds
        if own:  # The other side's many seeds cannot vouch for this side's few.
            freedom = min(freedom, 2 * seeds - 1)
    return [(Spread(variance, scatter, freedom), 1)]


def _over_images(a: np.ndarray, b: np.ndarray, groups: ArrayLike | None) -> Comparison:
    test = paired_test(a, b, groups)
    error, freedom = paired_error(a - b, groups)
    if 2.0 ** (1 - len(Units(len(a), groups))) >= LEVEL:
        error = np.inf  # With so few units, the exact test can find nothing.
    return Comparison(**vars(test), basis=Basis.IMAGES, error=error, freedom=freedom)


def _as_seeds(right: ArrayLike, name: str, images: int | None = None) -> np.ndarray:
    seeds = np.atleast_2d(right)
    if seeds.ndim != 2 or seeds.size == 0 or not np.isin(seeds, (0, 1)).all():
        raise ValueError(
            f"{name} must be (seeds, images) of True or False, "
            "with a row such as predicted == labels for each seed."
        )
    if images not in (None, seeds.shape[1]):
        raise ValueError(
            f"A comparison needs the same images on both sides, but right_a has "
            f"{images} and {name} has {seeds.shape[1]}. Each row is a seed."
        )
    return seeds.astype(float)
