"""Faults of a set that do not stop training, but can make its accuracy mean little."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from torch import Tensor

from melu_lib.datasets.load import Dataset
from melu_lib.support.messages import some

_SHRUNK_PAST_USE = 8
_UNBALANCED = 3
_TOO_DIM = 0.04
_BLANK = 0.002  # of white: half a step of an 8-bit image


def cautions(data: Dataset, size: int, crop: int) -> list[str]:
    return [
        *_not_pictures(data),
        *_shrunk(data.files, size, crop),
        *_dim(data),
        *_unbalanced(data),
        *_shortcuts(data),
    ]


def traits(images: Tensor, files: pd.DataFrame) -> pd.DataFrame:
    """Coarse measures, by which a model tells an image unlike those it trained on."""
    batches = [batch.float().mean((2, 3)) for batch in images.split(64)]
    means = np.concatenate(batches).astype(float)
    columns = {"brightness": means.mean(1), "colour": np.ptp(means, axis=1)}
    return files[["width", "height"]].astype(float).assign(**columns)


def image_sizes(files: pd.DataFrame) -> pd.Series:
    return files["width"].astype(str) + " x " + files["height"].astype(str)


def _not_pictures(data: Dataset) -> Iterator[str]:
    paths, few_levels = np.array(data.paths), data.files["few_levels"].to_numpy()
    spans = data.images.amax((2, 3)) - data.images.amin((2, 3))
    # An 8-bit image of many levels is blank only from shrinking.
    deep = (data.files["depth"] != "8-bit").to_numpy()
    blank = (spans.amax(1) < _BLANK).numpy() & (few_levels | deep)
    if blank.any():
        names = some(paths[blank])
        text = f"{blank.sum()} of {len(data)} images are blank as read: {names}."
        lowest = data.files.loc[data.files["low"].idxmin()]
        if lowest["low"] < 0:
            text += f" Black is set by the value {lowest['low']:g} in {lowest['path']}."
        yield text
    drawn = few_levels & ~blank
    if drawn.any() and not (drawn | blank).all():
        yield (
            f"{drawn.sum()} images have very few grey levels, unlike the rest, though "
            f"their names are not those of masks: {some(paths[drawn])}."
        )


def _shrunk(files: pd.DataFrame, size: int, crop: int) -> Iterator[str]:
    side = files[["width", "height"]].max(axis=1).clip(upper=crop or None).median()
    if side > _SHRUNK_PAST_USE * size:
        yield (
            f"Images of about {side:.0f} pixels are shrunk {side / size:.0f} times, "
            f"which erases detail. Try --crop {4 * size} to keep the centre, or a "
            "larger --size."
        )


def _dim(data: Dataset) -> Iterator[str]:
    whites = {depth: white for depth, (_, white) in data.scaling.items()}
    used = (data.files["peak"] / data.files["depth"].map(whites)).median()
    if used < _TOO_DIM:
        brightest = data.files["path"][data.files["peak"].idxmax()]
        yield (
            f"The typical image reaches only {used:.1%} of the set's white, and will "
            f"look black. The brightest is {brightest}: is it on another scale?"
        )


def is_unbalanced(data: Dataset) -> bool:
    counts = np.bincount(data.labels)
    return bool(counts.max() > _UNBALANCED * counts.min())


def _unbalanced(data: Dataset) -> Iterator[str]:
    counts = np.bincount(data.labels)
    if is_unbalanced(data):
        yield (
            f"Classes have from {counts.min()} to {counts.max()} images. Read the "
            "balanced accuracy."
        )


def _shortcuts(data: Dataset) -> Iterator[str]:
    files = data.files
    channels = files["channels"].astype(str) + "-channel"
    formats = files["format"] + " " + files["depth"] + " " + channels
    for trait, values, features in (
        ("Image size", image_sizes(files), files[["width", "height"]]),
        ("File format", formats, pd.get_dummies(formats)),
    ):
        if values.nunique() == 1:
            continue
        if recall := _recall_from(features.to_numpy(), data.labels):
            yield (
                f"{trait} alone predicts the class ({recall:.0%} balanced accuracy, "
                f"against {1 / len(data.classes):.0%} by chance), and a network may "
                f"learn that. {_example(values, data)}"
            )


def _recall_from(features: np.ndarray, labels: np.ndarray) -> float | None:
    """A small tree's cross-validated balanced accuracy, if clearly above chance."""
    from scipy.stats import chi2_contingency
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(max_depth=5, min_samples_leaf=2, random_state=0)
    folds = KFold(min(5, len(labels)), shuffle=True, random_state=0)
    guesses = cross_val_predict(tree, features, labels, cv=folds)
    recalls = pd.Series(guesses == labels).groupby(labels).mean()
    clear = chi2_contingency(pd.crosstab(labels, guesses)).pvalue < 0.005
    if clear and recalls.mean() > 1 / len(recalls) + 0.03:
        return float(recalls.mean())
    return None


def _example(values: pd.Series, data: Dataset) -> str:
    """The value whose mix of classes is furthest from the whole set's."""
    from scipy.special import rel_entr

    table = pd.crosstab(values.to_numpy(), data.labels)
    expected = np.outer(table.sum(axis=1), table.sum()) / len(data)
    telling = table.iloc[rel_entr(table.to_numpy(), expected).sum(axis=1).argmax()]
    mix = ", ".join(
        f"{count} {data.classes[label]}" for label, count in telling.items() if count
    )
    return f"The images that are {telling.name}: {mix}."
