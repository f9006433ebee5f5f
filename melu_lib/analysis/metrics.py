"""How good one set of scores is, as a whole and class by class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from melu_lib.analysis.intervals import (
    Units,
    accuracy_interval,
    jackknife_variance,
    share_interval,
)

METRICS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "auc": "AUC",
}


@dataclass(frozen=True)
class Calibration:
    """Mean confidence and accuracy, and their mean gap in ten bins of confidence."""

    confidence: float
    accuracy: float
    error: float


def confusion(
    scores: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> pd.DataFrame:
    """Counts of images, with true classes as rows and predicted ones as columns.

    >>> confusion(np.eye(2)[[0, 1, 1]], [0, 0, 1], ["a", "b"]).to_numpy().tolist()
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
    """Each class's precision, recall and AUC against the rest; NaN where undefined.

    >>> class_metrics(np.eye(2)[[0, 1, 1]], [0, 0, 1], ["a", "b"])["recall"].tolist()
    [0.5, 1.0]
    """
    labels = np.asarray(labels)
    counts = confusion(scores, labels, classes)
    images, right = counts.sum(axis=1), np.diag(counts)
    units = Units(len(labels))
    columns = {
        "images": images,
        "precision": right / counts.sum(),
        "recall": right / images,
        "AUC": [_auc(scores[:, k], labels == k, units)[0] for k in range(len(classes))],
    }
    return pd.DataFrame(columns, counts.index.rename("class"))


def calibration(scores: np.ndarray, labels: np.ndarray, bins: int = 10) -> pd.DataFrame:
    """Mean confidence against accuracy, in the equal bins of confidence that have any.

    >>> calibration(np.array([[0.75, 0.25], [0.25, 0.75]]), [0, 0]).to_dict("records")
    [{'confidence': 0.75, 'accuracy': 0.5, 'images': 2}]
    """
    confidence = scores.max(axis=1)
    frame = pd.DataFrame(
        {"confidence": confidence, "accuracy": scores.argmax(axis=1) == labels}
    )
    binned = frame.groupby(np.minimum(confidence * bins, bins - 1).astype(int))
    return binned.mean().assign(images=binned.size())


def calibration_summary(scores: np.ndarray, labels: np.ndarray) -> Calibration:
    """How sure the scores are, how often right, and the expected calibration error.

    >>> calibration_summary(np.array([[0.75, 0.25], [0.25, 0.75]]), [0, 0])
    Calibration(confidence=0.75, accuracy=0.5, error=0.25)
    """
    bins = calibration(scores, labels)
    shares = bins["images"] / bins["images"].sum()
    gaps = (bins["confidence"] - bins["accuracy"]).abs()
    return Calibration(
        confidence=float(shares @ bins["confidence"]),
        accuracy=float(shares @ bins["accuracy"]),
        error=float(shares @ gaps),
    )


def overall_metrics(
    scores: np.ndarray, labels: np.ndarray, groups: ArrayLike | None = None
) -> pd.DataFrame:
    """Accuracy, balanced accuracy, macro F1 and macro AUC, with 95 % intervals.

    Each class that has images counts alike in the last three. Their intervals come from
    leaving out each group in turn, or each image if there are no `groups`.

    >>> overall_metrics(np.eye(2)[[0, 0, 1, 1]], [0, 0, 0, 1]).round(2)
                       value   low  high
    accuracy            0.75  0.30  0.95
    ...
    """
    labels, predicted = np.asarray(labels), scores.argmax(axis=1)
    units = Units(len(labels), groups)
    right = predicted == labels
    rows = {"accuracy": (right.mean(), *accuracy_interval(right, groups))}

    present, counts = np.unique(labels, return_counts=True)
    by_class = [
        _ratios(scores[:, k], labels == k, predicted == k, units) for k in present
    ]
    # The smallest classes set the precision of a mean over classes.
    trials = len(present) ** 2 / (1 / counts).sum()
    for metric in ("balanced_accuracy", "macro_f1", "auc"):
        means = np.mean([ratios[metric] for ratios in by_class], axis=0)
        value, variance = means[0], jackknife_variance(means[1:])
        if np.isnan(value):
            rows[metric] = (np.nan, np.nan, np.nan)
        else:
            # An AUC counts pairs of images, and so can be surer than they are.
            interval = share_interval(value, variance, units, trials, metric != "auc")
            rows[metric] = (value, *interval)
    return pd.DataFrame.from_dict(rows, "index", columns=["value", "low", "high"])


def _ratios(
    scores: np.ndarray, true: np.ndarray, called: np.ndarray, units: Units
) -> dict[str, np.ndarray]:
    """One class's part in each metric: of all images, and then without each unit."""
    right, images = _counts(true & called, units), _counts(true, units)
    return {
        "balanced_accuracy": _divide(right, images),
        "macro_f1": _divide(2 * right, images + _counts(called, units)),
        "auc": _auc(scores, true, units),
    }


def _counts(flags: np.ndarray, units: Units) -> np.ndarray:
    return np.append(flags.sum(), units.sums_without(flags))


def _divide(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Where leaving out a unit takes the whole class away, the first ratio stands."""
    whole = above[0] / below[0] if below[0] else np.nan
    return np.divide(above, below, out=np.full(len(above), whole), where=below > 0)


def _auc(scores: np.ndarray, true: np.ndarray, units: Units) -> np.ndarray:
    """The share of pairs in which the class's image outscores another class's."""
    ranks = np.unique(scores, return_inverse=True)[1]
    wins = np.where(
        true, _below(ranks, ranks[~true]), true.sum() - _below(ranks, ranks[true])
    )
    # A pair inside one unit is in `wins` at both ends, and must be taken away once.
    start = units.index * len(ranks)
    rivals = (start + ranks)[~true]
    inside = np.where(
        true, _below(start + ranks, rivals) - _below(start - 0.5, rivals), 0
    )
    won = wins[true].sum() - np.append(0, units.sums(wins - inside))
    return _divide(won, _counts(true, units) * _counts(~true, units))


def _below(keys: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """How many rivals lie under each key. A tie counts half."""
    ordered = np.sort(rivals)
    return (ordered.searchsorted(keys) + ordered.searchsorted(keys, "right")) / 2
