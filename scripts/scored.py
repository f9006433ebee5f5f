"""An experiment's right and wrong answers, and how the tables of results print and compare them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import stats

from melu_lib.analysis import accuracy_interval, paired_test, paper_table, sum_rule
from melu_lib.datasets.catalogue import catalogue
from melu_lib.study.experiment import Experiment

Column = dict[str, str]


class Scored:
    """For each image, whether a sum of members is right, or the share of some networks that are."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.pools = experiment, experiment.ensembles()
        self.scores = {views: experiment.scores(views) for views in (True, False)}
        self.seeds = self.pools.get("relu seeds", [])
        self.title = f"`{experiment.dataset}`, `{experiment.settings['preset']}`"
        slides = pd.Series(experiment.paths).str.extract(r"CRC-Prim-HE-(\d+)")[0]
        self.slides = slides.to_numpy() if slides.notna().all() else None

    def summed(self, members: Iterable[str], views: bool = True) -> np.ndarray:
        return (
            sum_rule([self.scores[views][m] for m in members]).argmax(axis=1)
            == self.experiment.labels
        )

    def average(self, members: Iterable[str], views: bool = True) -> np.ndarray:
        return np.mean([self.summed([member], views) for member in members], axis=0)

    def each(self, members: Iterable[str]) -> np.ndarray:
        return np.array([self.summed([member]).mean() for member in members])


def percent(right: np.ndarray) -> str:
    return f"{100 * right.mean():.2f}"


def interval(right: np.ndarray, groups: np.ndarray | None = None) -> str:
    low, high = accuracy_interval(right, groups)
    return f"{100 * low:.1f} to {100 * high:.1f}"


def points(difference: float, low: float, high: float, pvalue: float) -> str:
    p = "p < 0.001" if pvalue < 0.001 else f"p = {pvalue:.2g}"
    return f"{100 * difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f}), {p}"


def gain(a: np.ndarray, b: np.ndarray, groups: np.ndarray | None = None) -> str:
    """Paired on the images: McNemar's test for two classifiers, a t test where a side is an average."""
    if a.dtype == b.dtype == bool:
        return points(**vars(paired_test(a, b, groups)))
    if groups is not None:
        return "needs one network on each side"
    test = stats.ttest_rel(a.astype(float), b.astype(float))
    return points(a.mean() - b.mean(), *test.confidence_interval(), test.pvalue)


def gain_over_seeds(members: np.ndarray, seeds: np.ndarray) -> str:
    """The network is the unit, so this asks whether other seeds would show the gain too."""
    if len(members) == len(seeds) == 1:
        return "one network each"
    test = stats.ttest_ind(members, seeds)
    return points(
        members.mean() - seeds.mean(), *test.confidence_interval(), test.pvalue
    )


def papers_best(dataset: str) -> float:
    """The better of the paper's two eENS, in percent."""
    return max(
        paper_table(number).loc["eENS", catalogue()[dataset].code] for number in (4, 5)
    )


def having(everything: list[Scored], **settings: object) -> list[Scored]:
    """The experiments that have these settings."""
    return [s for s in everything if settings.items() <= s.experiment.settings.items()]


def by_dataset(everything: list[Scored], **settings: object) -> dict[str, Scored]:
    return {s.experiment.dataset: s for s in having(everything, **settings)}
