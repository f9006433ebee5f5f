"""Pools of members, and whether different activations beat different seeds."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import Protocol

import numpy as np

from melu_lib.analysis.comparison import Basis, Comparison, Spread, weigh_gains
from melu_lib.analysis.ensembles import stack
from melu_lib.analysis.intervals import Units

# Enough for every ensemble of any size from the paper's twelve members.
_MOST_ENSEMBLES = 1000


class Trained(Protocol):
    """What this module needs of an `Experiment`."""

    @property
    def labels(self) -> np.ndarray: ...
    @property
    def folds(self) -> np.ndarray: ...
    @property
    def groups(self) -> np.ndarray | None: ...
    @property
    def baseline(self) -> str: ...
    def scores(self) -> dict[str, np.ndarray]: ...
    def methods(self) -> dict[str, list[str]]: ...
    def activation_members(self) -> list[str]: ...


@dataclass(frozen=True)
class Pool:
    """Members to choose from: their (images, classes) probabilities on one dataset.

    >>> list(Pool({"relu": np.eye(2), "elu": np.eye(2)}, labels=[0, 1]).scores)
    ['relu', 'elu']
    """

    scores: Mapping[str, np.ndarray]
    labels: np.ndarray
    folds: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __post_init__(self) -> None:
        stacked = stack(self.scores)
        _, images, classes = stacked.shape
        if (stacked < 0).any():
            raise ValueError(
                "A pool's scores must be probabilities; apply softmax to logits first."
            )
        for name in ("labels", "folds", "groups"):
            column = getattr(self, name)
            if column is not None and np.shape(column) != (images,):
                raise ValueError(
                    f"{name} must have one entry for each of {images} images."
                )
        if not np.isin(self.labels, range(classes)).all():
            raise ValueError(f"labels must be class numbers from 0 to {classes - 1}.")


@dataclass(frozen=True)
class Control:
    """The mean accuracy of ensembles of `size` of each kind, and the test between."""

    size: int
    activations: float
    seeds: float
    test: Comparison


def ensemble_pools(experiment: Trained) -> dict[str, Pool]:
    """The pools of the paper's Figure 2 that have two members or more.

    "ACT ENS" has one network for each activation, and "RELU ENS" the baseline's seeds.

    >>> study = Study.open(resource("data/study"))
    >>> len(ensemble_pools(study.experiment("lymphoma", "laptop"))["RELU ENS"].scores)
    12
    """
    members = {
        "ACT ENS": experiment.activation_members(),
        f"{experiment.baseline.upper()} ENS": experiment.methods().get(
            experiment.baseline, []
        ),
    }
    scores = experiment.scores()
    images = experiment.labels, experiment.folds, experiment.groups
    return {
        pool: Pool({name: scores[name] for name in names}, *images)
        for pool, names in members.items()
        if len(names) > 1
    }


def activations_against_seeds(experiment: Trained) -> Control | None:
    """Do networks with different activations sum better than the baseline's seeds?

    Both ensembles have as many members as the smaller pool, and the larger pool gives
    the mean over every choice of that many. None unless each pool has two members.

    >>> study = Study.open(resource("data/study"))
    >>> activations_against_seeds(study.experiment("lymphoma", "laptop")).size
    12
    """
    pools = list(ensemble_pools(experiment).values())
    if len(pools) < 2:
        return None
    seeds = pools[1]
    size = min(len(pool.scores) for pool in pools)
    mixed, control = (every_ensemble(pool, size).mean(axis=0) for pool in pools)

    # An ensemble inherits the mean of its networks' luck. Each activation has one seed,
    # so all the spread between them is counted as luck.
    units = Units(len(seeds.labels), seeds.groups)
    luck = [
        (Spread.of(every_ensemble(pool, 1), units), 1 / len(pool.scores))
        for pool in pools
    ]
    test = weigh_gains(mixed - control, units, luck, Basis.SEEDS)
    return Control(size, float(mixed.mean()), float(control.mean()), test)


def every_ensemble(pool: Pool, size: int, seed: int = 0) -> np.ndarray:
    """Where each ensemble of `size` members is right, as (ensembles, images)."""
    scores = stack([pool.scores[name] for name in sorted(pool.scores)])
    labels = np.asarray(pool.labels)
    # A sum is right wherever all of its members are, which is most images.
    contested = (scores.argmax(axis=2) != labels).any(axis=0)
    scores, truth = scores[:, contested], labels[contested]

    choices = _choices(len(scores), size, seed)
    right = np.ones((len(choices), len(labels)), dtype=bool)
    for row, chosen in zip(right, choices, strict=True):
        row[contested] = scores[chosen].sum(axis=0).argmax(axis=1) == truth
    return right


def _choices(members: int, size: int, seed: int) -> np.ndarray:
    """Every choice, or if there are too many a sample that uses all members alike."""
    if comb(members, size) <= _MOST_ENSEMBLES:
        return np.array(list(combinations(range(members), size)))
    random = np.random.default_rng(seed)
    choices: list[np.ndarray] = []
    while len(choices) < _MOST_ENSEMBLES:
        order = random.permutation(members)
        choices += [np.roll(order, shift)[:size] for shift in range(members)]
    return np.array(choices)
