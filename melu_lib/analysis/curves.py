"""Accuracy against the size of an ensemble, never scored on what chose its members."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from melu_lib.analysis import selection
from melu_lib.analysis.ensembles import stack
from melu_lib.analysis.intervals import accuracy_interval
from melu_lib.analysis.pools import Pool, every_ensemble

Chooser = Callable[[np.ndarray, np.ndarray], np.ndarray]

_CHOOSERS: dict[str, Chooser] = {
    "learned": selection.learned,
    "forward": selection.forward,
}


def size_curve(
    pools: Pool | Sequence[Pool], method: str = "random", seed: int = 0
) -> pd.DataFrame:
    """The `accuracy` at each `size`, with a band from `low` to `high`.

    "random" is the mean over every ensemble of that size. "learned" (the paper's sparse
    weights) and "forward" choose on the other datasets, or on the other folds if there
    is one pool. They add the columns `weights`, a table of what was chosen for each
    part left out, and `used`, the mean number of members with a weight that counts.
    `.attrs["band"]` says what the band is.

    >>> pool = Pool({"right": np.eye(2), "unsure": np.full((2, 2), 0.5)}, labels=[0, 1])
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
    for pool in pools:
        if odd := sorted(set(pool.scores) ^ set(pools[0].scores)):
            raise ValueError(
                f"Every dataset needs the same members, but some lack {', '.join(odd)}."
            )
    if method == "random":
        curve = _random(pools, seed)
    else:
        curve = _chosen(pools, _CHOOSERS[method], seed)
    curve.insert(0, "size", range(1, len(curve) + 1))
    return curve


def _random(pools: list[Pool], seed: int) -> pd.DataFrame:
    rows = []
    for size in range(1, len(pools[0].scores) + 1):
        by_dataset = [every_ensemble(pool, size, seed).mean(axis=1) for pool in pools]
        accuracies = np.mean(by_dataset, axis=0)
        low, high = np.quantile(accuracies, [0.05, 0.95], method="inverted_cdf")
        rows.append((accuracies.mean(), low, high))
    curve = pd.DataFrame(rows, columns=["accuracy", "low", "high"])
    curve.attrs["band"] = "middle 90 % of random ensembles"
    return curve


def _chosen(pools: list[Pool], choose: Chooser, seed: int) -> pd.DataFrame:
    members = list(pools[0].scores)
    scores = [stack([pool.scores[name] for name in members]) for pool in pools]
    labels = [np.asarray(pool.labels, dtype=int) for pool in pools]
    if len(pools) == 1:
        parts = [selection.parts(len(labels[0]), pools[0].folds, pools[0].groups, seed)]
    else:
        parts = [np.full(len(each), index) for index, each in enumerate(labels)]
    weights = _weights_without_each_part(scores, labels, np.concatenate(parts), choose)

    # For each dataset, (sizes, images).
    right = []
    for its_scores, its_labels, its_parts in zip(scores, labels, parts, strict=True):
        predicted = np.empty((len(members), len(its_labels)), dtype=int)
        for part in np.unique(its_parts):
            inside = its_parts == part
            summed = np.tensordot(weights[part], its_scores[:, inside], axes=1)
            predicted[:, inside] = summed.argmax(axis=2)
        right.append(predicted == its_labels)

    rows = []
    for index in range(len(members)):
        table = pd.DataFrame(
            [chosen[index] for chosen in weights.values()],
            index=pd.Index(weights, name="left out"),
            columns=members,
        )
        used = (table >= selection.DROPPED_BELOW).sum(axis=1).mean()
        accuracy = _mean_over_datasets([each[index] for each in right], pools)
        rows.append((*accuracy, used, table))
    curve = pd.DataFrame(rows, columns=["accuracy", "low", "high", "used", "weights"])
    curve.attrs["band"] = "95 % interval over the images"
    return curve


def _weights_without_each_part(
    scores: list[np.ndarray],
    labels: list[np.ndarray],
    parts: np.ndarray,
    choose: Chooser,
) -> dict[int, np.ndarray]:
    """For each part, the (sizes, members) weights that the other parts choose."""
    truths = []
    for its_scores, its_labels in zip(scores, labels, strict=True):
        truths.append(its_scores[:, range(len(its_labels)), its_labels].T)
    # A stored score of 0 would make the loss infinite.
    truth = np.maximum(np.concatenate(truths), 1e-12)
    # Every dataset counts alike, whatever its size.
    importance = np.concatenate([np.full(len(each), 1 / len(each)) for each in labels])
    weights = {}
    for part in np.unique(parts):
        rest = parts != part
        weights[part] = choose(truth[rest], importance[rest] / importance[rest].sum())
    return weights


def _mean_over_datasets(
    right: list[np.ndarray], pools: list[Pool]
) -> tuple[float, float, float]:
    """The mean accuracy and its interval. Independent margins add in squares."""
    means = np.array([each.mean() for each in right])
    bounds = np.array(list(map(accuracy_interval, right, [p.groups for p in pools])))
    below, above = np.linalg.norm(bounds - means[:, None], axis=0) / len(pools)
    return means.mean(), means.mean() - below, means.mean() + above
