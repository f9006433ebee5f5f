"""How good one set of scores is, as a whole and class by class."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from melu_lib.analysis.paired import (
    accuracy_interval,
    jackknife_interval,
    number_groups,
)

METRICS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "auc": "AUC",
}


def confusion(
    scores: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> pd.DataFrame:
    """Counts of images, with true classes as rows and predicted ones as columns.

    >>> confusion(np.eye(2)[[0, 1, 1]], np.array([0, 0, 1]), ["a", "b"]).to_numpy().tolist()
    [[1, 1], [0, 1]]
    """
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, (labels, scores.argmax(axis=1)), 1)
    return pd.DataFrame(
        counts, pd.Index(classes, name="true"), pd.Index(classes, name="predicted")
    )


def class_metrics(
    scores: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> pd.DataFrame:
    """Precision, recall and AUC against the rest; NaN where undefined. Mean recall is balanced accuracy.

    >>> class_metrics(np.eye(2)[[0, 1, 1]], np.array([0, 0, 1]), ["a", "b"])["recall"].tolist()
    [0.5, 1.0]
    """
    from sklearn.metrics import (
        roc_auc_score,  # Slow to import, and a finished run does without it.
    )

    counts = confusion(scores, labels, classes)
    images, right = counts.sum(axis=1), np.diag(counts)
    auc = [
        roc_auc_score(labels == index, scores[:, index])
        if 0 < count < len(labels)
        else np.nan
        for index, count in enumerate(images)
    ]
    columns = {
        "images": images,
        "precision": right / counts.sum(),
        "recall": right / images,
        "AUC": auc,
    }
    return pd.DataFrame(columns, counts.index.rename("class"))


def calibration(scores: np.ndarray, labels: np.ndarray, bins: int = 10) -> pd.DataFrame:
    """Mean confidence against accuracy, in equal bins of confidence. Empty bins are left out.

    >>> calibration(np.array([[0.75, 0.25], [0.25, 0.75]]), np.array([0, 0])).to_dict("records")
    [{'confidence': 0.75, 'accuracy': 0.5, 'images': 2}]
    """
    confidence = scores.max(axis=1)
    frame = pd.DataFrame(
        {"confidence": confidence, "accuracy": scores.argmax(axis=1) == labels}
    )
    binned = frame.groupby(np.minimum(confidence * bins, bins - 1).astype(int))
    return binned.mean().assign(images=binned.size())


def overall_metrics(
    scores: np.ndarray, labels: np.ndarray, groups: ArrayLike | None = None
) -> pd.DataFrame:
    """Accuracy, balanced accuracy, macro F1 and macro AUC: each `value`, and its 95 % `low` and `high`.

    Each class that has images counts alike in the last three. Their intervals come from leaving out each
    group in turn, or each image if there are no `groups`.

    >>> overall_metrics(np.eye(2)[[0, 0, 1, 1]], np.array([0, 0, 0, 1]))["value"].round(2).to_dict()
    {'accuracy': 0.75, 'balanced_accuracy': 0.83, 'macro_f1': 0.73, 'auc': 0.83}
    """
    labels, predicted = np.asarray(labels), scores.argmax(axis=1)
    units = (
        np.arange(len(labels)) if groups is None else number_groups(groups, len(labels))
    )
    present, counts = np.unique(labels, return_counts=True)
    means = np.zeros(
        (3, units.max() + 2)
    )  # of all the images, and then without each unit
    for label in present:
        true, called = labels == label, predicted == label
        right, images, calls = (
            _without_each(units, each) for each in (true & called, true, called)
        )
        pairs = images * _without_each(units, ~true)
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = np.array(
                [
                    right / images,
                    2 * right / (images + calls),
                    _wins(scores[:, label], true, units) / pairs,
                ]
            )
        means += np.where(
            np.isfinite(ratios), ratios, ratios[:, :1]
        )  # A unit may hold a whole class.
    means /= len(present)
    worth = (
        len(present) ** 2 / (1 / counts).sum()
    )  # The smallest classes set the precision of such a mean.
    rows = [
        (np.mean(predicted == labels), *accuracy_interval(predicted == labels, groups))
    ]
    for mean, capped in zip(
        means, (True, True, False), strict=True
    ):  # An AUC counts pairs, so can be surer.
        interval = jackknife_interval(
            mean[0], mean[1:], np.bincount(units), worth, capped
        )
        rows.append(
            (mean[0], *(interval if np.isfinite(mean[0]) else (np.nan, np.nan)))
        )
    return pd.DataFrame(rows, list(METRICS), ["value", "low", "high"])


def _without_each(units: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.bincount(units, values)
    return sums.sum() - np.r_[0, sums]


def _wins(scores: np.ndarray, true: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Pairs in which the class's image outscores another class's: of all, and then without each unit."""

    def below(keys: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        ordered = np.sort(rivals)
        return (
            ordered.searchsorted(keys) + ordered.searchsorted(keys, "right")
        ) / 2  # A tie is half.

    ranks = np.unique(scores, return_inverse=True)[1]
    wins = np.where(
        true, below(ranks, ranks[~true]), true.sum() - below(ranks, ranks[true])
    )
    # A pair inside one unit is in `wins` at both its ends, and must be taken away only once.
    first = units * len(ranks)
    rivals = (first + ranks)[~true]
    inside = true * (below(first + ranks, rivals) - below(first - 0.5, rivals))
    return wins[true].sum() - np.r_[0, np.bincount(units, wins - inside)]
