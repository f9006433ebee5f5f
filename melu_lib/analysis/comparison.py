"""Is one method better than another, allowing for the luck of images and of seeds?"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from melu_lib.analysis.intervals import Units
from melu_lib.analysis.paired import PairedTest, paired_error, paired_test

LEVEL, POWER = 0.05, 0.8
# Seeds of the baseline in a default run. Fewer leave their spread too uncertain, and
# each further one narrows an interval by less than a tenth.
BASELINE_SEEDS = 5


class Basis(StrEnum):
    """What a comparison knows of the luck of training.

    >>> print(compare([[1, 1, 0]], [[1, 0, 0], [0, 1, 0]]).basis)
    borrowed spread
    """

    SEEDS = "own seeds"
    BORROWED = "borrowed spread"  # A lone seed is taken to vary as repeated ones do.
    IMAGES = "images alone"  # Read-outs and ELMs have no such luck.
    NONE = "no repeated seed"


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


@dataclass(frozen=True)
class Comparison(PairedTest):
    """A `PairedTest` with its standard error. Without a basis, those are NaN."""

    basis: Basis
    error: float
    freedom: float

    @property
    def verdict(self) -> Verdict:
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
    seeded: tuple[bool, bool] = (True, True),
    lender: ArrayLike | None = None,
) -> Comparison:
    """Is a better than b, on other images and when trained again?

    Each is (seeds, images) of True or False. A side with one seed borrows the spread of
    the other side's seeds, or failing that of the `lender`'s. With nothing to borrow,
    the interval and p-value are NaN. `seeded` is False for a side whose fit has no
    luck, such as a read-out.

    >>> chance = np.random.default_rng(0).random((2, 3, 400))
    >>> test = compare(chance[0] < 0.9, chance[1] < 0.8)
    >>> round(test.difference, 2), str(test.verdict)
    (0.1, 'better')
    """
    a = _as_seeds(right_a, "right_a")
    b = _as_seeds(right_b, "right_b", a.shape[1])
    units = Units(a.shape[1], groups)
    gains = a.mean(axis=0) - b.mean(axis=0)
    trained = [side for side, lucky in zip((a, b), seeded, strict=True) if lucky]
    if not trained:
        return _over_images(a[0], b[0], groups)

    repeated = [side for side in trained if len(side) > 1]
    lone = len(trained) - len(repeated)
    if len(repeated) == 2:
        luck = _luck_of_both(a, b, units)
    elif repeated:
        luck = [(Spread.of(repeated[0], units), 1 / len(repeated[0]) + lone)]
    elif lender is not None and len(np.atleast_2d(lender)) > 1:
        luck = [(Spread.of(_as_seeds(lender, "lender", a.shape[1]), units), lone)]
    else:
        unknown = np.nan
        return Comparison(
            float(gains.mean()), unknown, unknown, unknown, Basis.NONE, unknown, unknown
        )
    return weigh_gains(gains, units, luck, Basis.BORROWED if lone else Basis.SEEDS)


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

    half = stdtrit(freedom, 1 - LEVEL / 2) * error
    low, high = np.clip([difference - half, difference + half], -1, 1).tolist()
    pvalue = float(2 * stdtr(freedom, -abs(difference) / error))
    return Comparison(difference, low, high, pvalue, basis, error, freedom)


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


def comparison_table(
    right: Mapping[Any, np.ndarray],
    tests: Mapping[Any, Comparison],
    baselines: Collection[Hashable],
    diverged: Collection[Hashable],
) -> pd.DataFrame:
    """A row for each key of `right`. The verdicts allow for the number of `tests`."""
    pvalues = {key: t.pvalue for key, t in tests.items() if t.basis != Basis.NONE}
    corrected = dict(zip(pvalues, holm(list(pvalues.values())), strict=True))
    rows = []
    for key, seeds in right.items():
        accuracies = pd.Series(seeds.mean(axis=1))
        row = {"seeds": len(seeds), "mean": accuracies.mean(), "sd": accuracies.std()}
        row |= {"basis": Basis.NONE, "verdict": Verdict.NONE}
        if key in tests:
            test, p_holm = tests[key], corrected.get(key, np.nan)
            row |= {
                "difference": test.difference,
                "low": test.low,
                "high": test.high,
                "p": test.pvalue,
                "p_holm": p_holm,
                "detectable": test.detectable(LEVEL / max(len(pvalues), 1)),
                "basis": test.basis,
                "verdict": Verdict.of(test.difference, p_holm),
            }
        if key in baselines:
            row |= {"basis": None, "verdict": Verdict.BASELINE}
        elif key in diverged:
            # The seeds that survived flatter it, so their test is no verdict.
            row["verdict"] = Verdict.DIVERGED
        rows.append(row)

    numbers = ["mean", "sd", "difference", "low", "high", "p", "p_holm", "detectable"]
    columns = ["seeds", *numbers, "basis", "verdict"]
    # As objects, so that pandas keeps the enums and does not turn them into strings.
    table = pd.DataFrame(rows, pd.Index(list(right)), columns, dtype=object)
    return table.astype({"seeds": int} | dict.fromkeys(numbers, float))


def _luck_of_both(
    a: np.ndarray, b: np.ndarray, units: Units
) -> list[tuple[Spread, float]]:
    """Each side's own spread, unless the side with fewer seeds seems the steadier.

    Two or three seeds often agree by chance, so they then take the other's variance.
    """
    few, many = sorted((a, b), key=len)
    of_few, of_many = Spread.of(few, units), Spread.of(many, units)
    factors = 1 / len(few), 1 / len(many)
    if len(few) == len(many) or of_few.variance > of_many.variance:
        return [(of_few, factors[0]), (of_many, factors[1])]
    scatter = np.average([of_few.scatter, of_many.scatter], weights=factors)
    return [(replace(of_many, scatter=scatter), sum(factors))]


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
