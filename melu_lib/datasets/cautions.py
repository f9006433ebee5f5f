"""Faults of a set that do not stop training, but can make its accuracy mean little."""

import numpy as np
import pandas as pd
from scipy.special import rel_entr
from scipy.stats import chi2_contingency
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor

from melu_lib.datasets.load import Dataset

_SHRUNK_PAST_USE = 8
_UNBALANCED = 3
_TOO_DIM = 0.04


def cautions(data: Dataset, size: int, crop: int) -> list[str]:
    files, found = data.files, []
    side = files[["width", "height"]].max(axis=1).clip(upper=crop or None).median()
    if side > _SHRUNK_PAST_USE * size:
        found.append(
            f"Images of about {side:.0f} pixels are shrunk {side / size:.0f} times, which erases detail. "
            f"Try --crop {4 * size} to keep the centre, or a larger --size."
        )
    whites = files["depth"].map({depth: white for depth, (_, white) in data.scaling.items()})
    if (used := (files["peak"] / whites).median()) < _TOO_DIM:
        found.append(
            f"The typical image reaches only {used:.1%} of the set's white, and will look black. "
            f"The brightest is {files['path'][files['peak'].idxmax()]}: is it on another scale?"
        )
    counts = np.bincount(data.labels)
    if counts.max() > _UNBALANCED * counts.min():
        found.append(
            f"Classes have from {counts.min()} to {counts.max()} images. Read the balanced accuracy, "
            "and consider --class-weights."
        )
    sizes = files["width"].astype(str) + " x " + files["height"].astype(str)
    formats = files["format"] + " " + files["depth"] + " " + files["channels"].astype(str) + "-channel"
    for trait, values, features in (
        ("Image size", sizes, files[["width", "height"]]),
        ("File format", formats, pd.get_dummies(formats)),
    ):
        if values.nunique() > 1 and (recall := _recall_from(features.to_numpy(), data.labels)):
            found.append(
                f"{trait} alone predicts the class ({recall:.0%} balanced accuracy, against "
                f"{1 / len(counts):.0%} by chance), and a network may learn that. {_example(values, data)}"
            )
    return found


def traits(images: Tensor, files: pd.DataFrame) -> pd.DataFrame:
    """Coarse measures of each image, by which a model can tell that it is unlike those it trained on."""
    means = np.concatenate([batch.float().mean((2, 3)) for batch in images.split(64)]).astype(float)
    columns = {"brightness": means.mean(1), "colour": np.ptp(means, axis=1)}
    return files[["width", "height"]].astype(float).assign(**columns)


def _recall_from(features: np.ndarray, labels: np.ndarray) -> float | None:
    """A small tree's cross-validated balanced accuracy, if it is clearly above chance."""
    tree = DecisionTreeClassifier(max_depth=5, min_samples_leaf=2, random_state=0)
    guesses = cross_val_predict(
        tree, features, labels, cv=KFold(min(5, len(labels)), shuffle=True, random_state=0)
    )
    recalls = pd.Series(guesses == labels).groupby(labels).mean()
    clear = chi2_contingency(pd.crosstab(labels, guesses)).pvalue < 0.005
    return float(recalls.mean()) if clear and recalls.mean() > 1 / len(recalls) + 0.03 else None


def _example(values: pd.Series, data: Dataset) -> str:
    """The value whose mix of classes is furthest from the whole set's."""
    table = pd.crosstab(values.to_numpy(), data.labels)
    expected = np.outer(table.sum(axis=1), table.sum()) / len(data)
    telling = table.iloc[rel_entr(table.to_numpy(), expected).sum(axis=1).argmax()]
    mix = ", ".join(f"{count} {data.classes[label]}" for label, count in telling.items() if count)
    return f"The images that are {telling.name}: {mix}."
