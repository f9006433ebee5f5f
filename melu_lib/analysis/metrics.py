"""How good one set of scores is, class by class."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score


def confusion(scores: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> pd.DataFrame:
    """Counts of images, with true classes as rows and predicted ones as columns."""
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, (labels, scores.argmax(axis=1)), 1)
    return pd.DataFrame(counts, pd.Index(classes, name="true"), pd.Index(classes, name="predicted"))


def class_metrics(scores: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> pd.DataFrame:
    """Precision, recall and AUC against the rest; NaN where undefined. Mean recall is balanced accuracy."""
    counts = confusion(scores, labels, classes)
    images, right = counts.sum(axis=1), np.diag(counts)
    auc = [
        roc_auc_score(labels == index, scores[:, index]) if 0 < count < len(labels) else np.nan
        for index, count in enumerate(images)
    ]
    columns = {"images": images, "precision": right / counts.sum(), "recall": right / images, "AUC": auc}
    return pd.DataFrame(columns, counts.index.rename("class"))


def calibration(scores: np.ndarray, labels: np.ndarray, bins: int = 10) -> pd.DataFrame:
    """Mean confidence against accuracy, in equal bins of confidence. Empty bins are left out."""
    confidence = scores.max(axis=1)
    frame = pd.DataFrame({"confidence": confidence, "accuracy": scores.argmax(axis=1) == labels})
    binned = frame.groupby(np.minimum(confidence * bins, bins - 1).astype(int))
    return binned.mean().assign(images=binned.size())
