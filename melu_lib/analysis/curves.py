"""Accuracy against the size of the ensemble, never scored on the images that chose its members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from melu_lib.analysis import selection
from melu_lib.analysis.ensembles import stack
from melu_lib.analysis.paired import accuracy_interval
from melu_lib.members.names import STOCHASTIC, Name

if TYPE_CHECKING:
    from melu_lib.study.experiment import Experiment

_CHOOSERS = {"learned": selection.learned, "forward": selection.forward}
_DRAWS, _PARTS = 200, 5


@dataclass(frozen=True)
class Pool:
    """The members to choose from: their (images, classes) probabilities on one dataset's scored images.

    >>> list(Pool({"relu": np.eye(2), "elu": np.full((2, 2), 0.5)}, labels=np.array([0, 1])).scores)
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
            if (column := getattr(self, name)) is not None and np.shape(column) != (
                images,
            ):
                raise ValueError(
                    f"{name} must have one entry for each of {images} images."
                )
        if not np.isin(self.labels, range(classes)).all():
            raise ValueError(f"labels must be class numbers from 0 to {classes - 1}.")


def ensemble_pools(experiment: "Experiment") -> dict[str, Pool]:
    """The pools of the paper's Figure 2 that have two members or more.

    "ACT ENS" has one network for each activation, and "RELU ENS" has ReLU networks that differ by seed.

    >>> pools = ensemble_pools(Study.open(resource("data/study")).experiment("cho", "laptop"))
    >>> len(pools["ACT ENS"].scores)
    12
    """
    scores = experiment.scores()
    networks = [Name.parse(member) for member in scores if experiment.losses(member)]
    members = {
        "ACT ENS": [
            str(name)
            for name in networks
            if not (name.repeat or name.code or name.base == STOCHASTIC)
        ],
        "RELU ENS": [str(name) for name in networks if name.base == "relu"],
    }
    return {
        pool: Pool(
            {name: scores[name] for name in names},
            experiment.labels,
            experiment.folds,
            experiment.groups,
        )
        for pool, names in members.items()
        if len(names) > 1
    }


def size_curve(
    pools: Pool | Sequence[Pool], method: str = "random", seed: int = 0
) -> pd.DataFrame:
    """The `accuracy` at each `size`, with a band from `low` to `high` that `.attrs["band"]` describes.

    "random" sums random members. "learned" (the paper's sparse weights) and "forward" choose on the other
    datasets, or on the other folds if there is one pool. They add the columns `weights`, a table of what
    was chosen for each part left out, and `used`, the mean number of members whose weight is not negligible.

    >>> pool = Pool({"right": np.eye(2), "unsure": np.full((2, 2), 0.5)}, labels=np.array([0, 1]))
    >>> size_curve(pool).accuracy.tolist()
    [0.75, 1.0]
    """
    pools = [pools] if isinstance(pools, Pool) else list(pools)
    if method != "random" and method not in _CHOOSERS:
        raise ValueError(
            f"method must be 'random', 'learned' or 'forward', not {method!r}."
        )
    if not pools:
        raise ValueError("size_curve needs at least one pool.")
    members = list(pools[0].scores)
    for pool in pools:
        if odd := sorted(set(pool.scores) ^ set(members)):
            raise ValueError(
                f"Every dataset needs the same members, but some lack {', '.join(odd)}."
            )
    scores = [stack([pool.scores[name] for name in members]) for pool in pools]
    rng = np.random.default_rng(seed)
    curve = (
        _random(pools, scores, rng)
        if method == "random"
        else _chosen(pools, scores, method, rng)
    )
    curve.insert(0, "size", range(1, len(members) + 1))
    return curve


def _random(
    pools: list[Pool], scores: list[np.ndarray], rng: np.random.Generator
) -> pd.DataFrame:
    members = len(scores[0])
    accuracy = []
    for _ in range(_DRAWS // members + 1):
        shuffled = rng.permutation(members)
        for shift in range(
            members
        ):  # rotating uses every member equally often at every size
            predicted = [
                s[np.roll(shuffled, shift)].cumsum(axis=0).argmax(axis=2)
                for s in scores
            ]
            hits = [
                guess == pool.labels
                for guess, pool in zip(predicted, pools, strict=True)
            ]
            accuracy.append(np.mean([h.mean(axis=1) for h in hits], axis=0))
    low, high = np.quantile(accuracy, [0.05, 0.95], axis=0)
    curve = pd.DataFrame(
        {"accuracy": np.mean(accuracy, axis=0), "low": low, "high": high}
    )
    curve.attrs["band"] = "middle 90 % of random ensembles"
    return curve


def _chosen(
    pools: list[Pool], scores: list[np.ndarray], method: str, rng: np.random.Generator
) -> pd.DataFrame:
    sizes = [len(pool.labels) for pool in pools]
    dataset = np.repeat(range(len(pools)), sizes)
    parts = dataset if len(pools) > 1 else _parts(pools[0], rng)
    labels = [np.asarray(pool.labels, dtype=int) for pool in pools]
    truth = np.concatenate(
        [s[:, range(len(y)), y].T for s, y in zip(scores, labels, strict=True)]
    )
    truth = np.maximum(truth, 1e-12)  # a stored score of 0 would make the loss infinite
    importance = 1 / np.repeat(
        sizes, sizes
    )  # every dataset counts alike, whatever its size

    members = list(pools[0].scores)
    correct, chosen = np.zeros((len(members), len(parts)), dtype=bool), {}
    for part in np.unique(parts):
        out = parts == part
        weights = _CHOOSERS[method](
            truth[~out], importance[~out] / importance[~out].sum()
        )
        d = dataset[out][0]
        images = out[dataset == d]
        correct[:, out] = (
            np.tensordot(weights, scores[d][:, images], 1).argmax(axis=2)
            == labels[d][images]
        )
        chosen[part] = weights

    rows = []
    for index, hits in enumerate(correct):
        each = [hits[dataset == d] for d in range(len(pools))]
        means = np.array([h.mean() for h in each])
        bounds = np.array(
            [
                accuracy_interval(h, pool.groups)
                for h, pool in zip(each, pools, strict=True)
            ]
        )
        # The datasets are independent, so their margins add in squares.
        below, above = np.linalg.norm(bounds - means[:, None], axis=0) / len(pools)
        table = pd.DataFrame(
            [w[index] for w in chosen.values()],
            pd.Index(chosen, name="left out"),
            members,
        )
        used = (table >= selection.DROPPED_BELOW).sum(axis=1).mean()
        rows.append(
            (means.mean(), means.mean() - below, means.mean() + above, used, table)
        )
    curve = pd.DataFrame(rows, columns=["accuracy", "low", "high", "used", "weights"])
    curve.attrs["band"] = "95 % interval over the images"
    return curve


def _parts(pool: Pool, rng: np.random.Generator) -> np.ndarray:
    """The folds; or, where only one was scored, a random split of it that keeps each group whole."""
    if pool.folds is not None and len(np.unique(pool.folds)) > 1:
        return np.asarray(pool.folds)
    units = (
        np.arange(len(pool.labels))
        if pool.groups is None
        else pd.factorize(np.asarray(pool.groups))[0]
    )
    if units.max() < 1:
        raise ValueError(
            "Members cannot be chosen and scored on different images: all are in one group."
        )
    return rng.permutation(units.max() + 1)[units] % _PARTS
