"""Faults of a set that do not stop training, but can make its accuracy mean little."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from torch import Tensor

from melu_lib.datasets.load import Dataset
from melu_lib.datasets.notes import Note

_SHRUNK_PAST_USE = 8
_UNBALANCED = 3
_TOO_DIM = 0.04
_BLANK = 0.002  # of white: half a step of an 8-bit image


def cautions(data: Dataset, size: int, crop: int) -> list[Note]:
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


def _not_pictures(data: Dataset) -> Iterator[Note]:
    paths, few_levels = np.array(data.paths), data.files["few_levels"].to_numpy()
    spans = data.images.amax((2, 3)) - data.images.amin((2, 3))
    # An 8-bit image of many levels is blank only from shrinking.
    deep = (data.files["depth"] != "8-bit").to_numpy()
    blank = (spans.amax(1) < _BLANK).numpy() & (few_levels | deep)
    if blank.any():
        yield Note.of("blank", paths[blank], images=len(data))
        lowest = data.files.loc[data.files["low"].idxmin()]
        if lowest["low"] < 0:
            yield Note.of("black", [lowest["path"]], value=float(lowest["low"]))
    drawn = few_levels & ~blank
    if drawn.any() and not (drawn | blank).all():
        yield Note.of("few_levels", paths[drawn])


def _shrunk(files: pd.DataFrame, size: int, crop: int) -> Iterator[Note]:
    side = files[["width", "height"]].max(axis=1).clip(upper=crop or None).median()
    if side > _SHRUNK_PAST_USE * size:
        yield Note.of("shrunk", side=side, times=side / size, crop=4 * size)


def _dim(data: Dataset) -> Iterator[Note]:
    whites = {depth: white for depth, (_, white) in data.scaling.items()}
    used = (data.files["peak"] / data.files["depth"].map(whites)).median()
    if used < _TOO_DIM:
        brightest = data.files["path"][data.files["peak"].idxmax()]
        yield Note.of("dim", [brightest], share=used)


def _unbalanced(data: Dataset) -> Iterator[Note]:
    counts = np.bincount(data.labels).tolist()
    if max(counts) > _UNBALANCED * min(counts):
        yield Note.of("unbalanced", smallest=min(counts), largest=max(counts))


def _shortcuts(data: Dataset) -> Iterator[Note]:
    files = data.files
    channels = files["channels"].astype(str) + "-channel"
    formats = files["format"] + " " + files["depth"] + " " + channels
    for kind, values, features in (
        ("size_tells", image_sizes(files), files[["width", "height"]]),
        ("format_tells", formats, pd.get_dummies(formats)),
    ):
        if values.nunique() == 1:
            continue
        if recall := _recall_from(features.to_numpy(), data.labels):
            value, mix = _example(values, data)
            chance = 1 / len(data.classes)
            yield Note.of(kind, mix, most=30, value=value, recall=recall, chance=chance)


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


def _example(values: pd.Series, data: Dataset) -> tuple[str, list[str]]:
    """The value whose mix of classes is furthest from the whole set's, and that mix."""
    from scipy.special import rel_entr

    table = pd.crosstab(values.to_numpy(), data.labels)
    expected = np.outer(table.sum(axis=1), table.sum()) / len(data)
    telling = table.iloc[rel_entr(table.to_numpy(), expected).sum(axis=1).argmax()]
    mix = [f"{n} {data.classes[label]}" for label, n in telling.items() if n]
    return str(telling.name), mix
