"""Deals images into stratified folds that keep groups and copies together."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from melu_lib.datasets.grouping import ways
from melu_lib.datasets.load import Dataset
from melu_lib.datasets.notes import Note
from melu_lib.datasets.splits import TRAIN_ONLY
from melu_lib.support.messages import some

_ATTEMPTS = 20


def make_folds(
    data: Dataset, count: int, seed: int, use_given: bool = True
) -> tuple[np.ndarray, list[Note]]:
    """The fold of each image, and what the user should know about the split."""
    notes, units = duplicate_notes(data), data.units
    if use_given and data.given_folds is not None:
        return data.given_folds, notes + _check_given(data, data.given_folds, units)

    sizes = np.zeros((units.max() + 1, len(data.classes)))
    np.add.at(sizes, (units, data.labels), 1)
    notes += _check_enough(data, sizes, count)
    for attempt in range(_ATTEMPTS):
        random = np.random.RandomState([seed % 2**32, attempt])
        folds = _deal(sizes, count, random, largest_first=not attempt)[units]
        if not (untrained := _untrained(data, folds)):
            return folds, notes
    raise ValueError(
        f"No split into {count} folds leaves {some(untrained)} in every training set. "
        "Raise --folds."
    )


def fold_sizes(data: Dataset, folds: np.ndarray) -> pd.DataFrame:
    classes = pd.Categorical.from_codes(data.labels, data.classes)
    return pd.crosstab(classes, folds, rownames=["class"], colnames=["fold"])


def _noun(data: Dataset) -> str:
    if data.groups is None:
        return "distinct image"
    return data.grouping.noun if data.grouping else "group"


def _doubt(
    data: Dataset, kind: str, names: Iterable[str], *first: Note, **facts: float | str
) -> ValueError:
    """Says how the groups were read, and how else they could be."""
    choices, origin = list(first), ""
    if data.groups is not None or data.ties is not None:
        choices += ways(data.other_groupings)
    if data.grouping and data.groups is not None:
        origin = data.grouping.sentence(len(set(data.groups))) + " "
    doubt = Note.of(kind, names, most=5, ways=choices, noun=_noun(data), **facts)
    return ValueError(f"{origin}{doubt}")


def _check_enough(data: Dataset, sizes: np.ndarray, count: int) -> list[Note]:
    """`sizes` has the images of each class in each unit. Returns notes, or raises."""
    noun, classes = _noun(data), np.array(data.classes)
    units = f"{noun}s"
    if data.groups is not None and len(sizes) < len(set(data.groups)):
        units += " (counting as one those that share a copy of an image)"
    images, spreads = sizes.sum(0).astype(int), (sizes > 0).sum(0)
    if images.min() < count:
        fewer = f"Use --folds {images.min()}, add" if images.min() > 1 else "Add"
        raise ValueError(
            f"Class {data.classes[images.argmin()]!r} has {images.min()} images, too "
            f"few for {count} folds. {fewer} images or leave it out."
        )
    if spreads.min() == 1:
        lonely = [repr(str(name)) for name in classes[spreads == 1]]
        raise _doubt(data, "class_in_one_group", lonely)
    if (has := len(sizes)) < count:
        way = Note.of("way_folds", folds=has)
        raise _doubt(
            data, "too_few", [data.name], way, folds=count, units=units, has=has
        )
    return [
        Note.of("few_groups", [name], groups=int(spread), units=units)
        for name, spread in zip(data.classes, spreads, strict=True)
        if spread < count
    ]


def _deal(
    sizes: np.ndarray, count: int, random: np.random.RandomState, largest_first: bool
) -> np.ndarray:
    """Each unit goes where its classes are scarcest, so no fold stays empty."""
    shares = sizes / sizes.sum(0)
    order = random.permutation(len(sizes))
    if largest_first:
        order = order[np.argsort(-shares[order].max(1).round(12), kind="stable")]
    filled = np.zeros((count, sizes.shape[1]))
    folds = np.empty(len(sizes), dtype=np.int64)
    weights = shares / sizes.sum(0)
    for unit in order:
        folds[unit] = np.lexsort((filled.sum(1), (filled * weights[unit]).sum(1)))[0]
        filled[folds[unit]] += sizes[unit]
    return folds


def _untrained(data: Dataset, folds: np.ndarray) -> list[str]:
    """Classes that some fold would have to recognise without having seen them."""
    spans = pd.Series(folds).groupby(data.labels).agg(["min", "max"])
    in_one_fold = (spans["min"] == spans["max"]) & (spans["min"] != TRAIN_ONLY)
    return [data.classes[label] for label in spans.index[in_one_fold]]


def _check_given(data: Dataset, folds: np.ndarray, units: np.ndarray) -> list[Note]:
    crossing = pd.Series(folds).groupby(units).transform("nunique").to_numpy() > 1
    if data.groups is not None and crossing.any():
        way = Note.of("way_own_folds", noun=_noun(data))
        raise _doubt(data, "groups_cross", sorted(set(data.groups[crossing])), way)
    if (folds == TRAIN_ONLY).all():
        problem = (
            "Every test image of the set's own split is a copy of a training image."
        )
        raise ValueError(f"{problem} Cross-validate with --no-given-folds.")
    if untrained := _untrained(data, folds):
        raise ValueError(
            f"The set's own split leaves no training image of {some(untrained)}. "
            "Change the split, or cross-validate with --no-given-folds."
        )
    notes = [Note.of("given_split")]
    if crossing.any():  # Only under --groups none, which takes the split as it is.
        notes.append(Note.of("duplicates_cross", np.array(data.paths)[crossing]))
    return notes


def duplicate_notes(data: Dataset) -> list[Note]:
    files = data.files.assign(label=data.labels)
    repeated = files[files.duplicated("pixel_hash", keep=False)]
    found: dict[str, list[str]] = {}
    for _, same in repeated.groupby("pixel_hash", sort=False):
        mixed = same["label"].nunique() > 1
        kind = "mislabelled_duplicates" if mixed else "duplicates"
        found.setdefault(kind, []).append(some(same["path"], 3).replace(", ", " = "))
    return [Note.of(kind, sets, most=10) for kind, sets in found.items()]
