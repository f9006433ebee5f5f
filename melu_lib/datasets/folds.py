"""Deals images into stratified folds that keep groups and duplicates together."""

import numpy as np
import pandas as pd

from melu_lib.datasets.listing import TRAIN_ONLY
from melu_lib.datasets.load import Dataset
from melu_lib.support.messages import some

_ATTEMPTS = 20


def make_folds(
    data: Dataset, count: int, seed: int, use_given: bool = True
) -> tuple[np.ndarray, list[str]]:
    """The fold of each image, and what the user should know about the split."""
    notes, units = duplicate_notes(data), _units(data)
    if use_given and data.given_folds is not None:
        return data.given_folds, notes + _check_given(data, data.given_folds, units)

    sizes = np.zeros((units.max() + 1, len(data.classes)))
    np.add.at(sizes, (units, data.labels), 1)
    kind = "distinct images" if data.groups is None else "groups"
    if data.groups is not None and len(sizes) < len(set(data.groups)):
        kind += " (counting as one those that share a duplicate image)"
    if len(sizes) < count:
        raise ValueError(
            f"{count} folds need {count} {kind}, and {data.name} has {len(sizes)}. Lower --folds."
        )
    for name, images, spread in zip(
        data.classes, sizes.sum(0), (sizes > 0).sum(0), strict=True
    ):
        if images < count:
            way_out = (
                f"Use --folds {images:.0f}, add images" if images > 1 else "Add images"
            )
            raise ValueError(
                f"Class {name!r} has {images:.0f} images, too few for {count} folds. "
                f"{way_out} or leave it out."
            )
        if spread == 1:
            raise ValueError(
                f"Class {name!r} lies in one group, or is one image copied, so it cannot be both trained "
                "on and tested. Add another, leave the class out, or split by image with --groups none."
            )
        if spread < count:
            notes.append(
                f"Class {name!r} comes from only {spread} {kind}: some folds do not test it, and its "
                "figures rest on very few independent samples."
            )
    for attempt in range(_ATTEMPTS):
        folds = _deal(
            sizes,
            count,
            np.random.RandomState([seed % 2**32, attempt]),
            largest_first=not attempt,
        )[units]
        if not (untrained := _untrained(data, folds)):
            return folds, notes
    raise ValueError(
        f"No split into {count} folds leaves {some(untrained)} in every training set. Raise --folds."
    )


def fold_sizes(data: Dataset, folds: np.ndarray) -> pd.DataFrame:
    classes = pd.Categorical.from_codes(data.labels, data.classes)
    return pd.crosstab(classes, folds, rownames=["class"], colnames=["fold"])


def _units(data: Dataset) -> np.ndarray:
    """Images that must share a fold get one number: a duplicate joins the groups that it lies in."""
    pictures = pd.factorize(data.files["pixel_hash"])[0]
    if data.groups is None:
        return pictures
    from scipy.sparse import coo_array, csgraph

    groups = pd.factorize(data.groups)[0] + len(data)
    links = coo_array(
        (np.ones(len(data)), (pictures, groups)), shape=(2 * len(data), 2 * len(data))
    )
    return pd.factorize(
        csgraph.connected_components(links, directed=False)[1][pictures]
    )[0]


def _deal(
    sizes: np.ndarray, count: int, random: np.random.RandomState, largest_first: bool
) -> np.ndarray:
    """Each unit goes where its classes are scarcest. An empty fold always wins, so none stays empty."""
    shares = sizes / sizes.sum(0)
    order = random.permutation(len(sizes))
    if largest_first:
        order = order[np.argsort(-shares[order].max(1).round(12), kind="stable")]
    filled, folds = (
        np.zeros((count, sizes.shape[1])),
        np.empty(len(sizes), dtype=np.int64),
    )
    weights = shares / sizes.sum(0)
    for unit in order:
        folds[unit] = np.lexsort((filled.sum(1), (filled * weights[unit]).sum(1)))[0]
        filled[folds[unit]] += sizes[unit]
    return folds


def _untrained(data: Dataset, folds: np.ndarray) -> list[str]:
    """Classes that some fold would have to recognise without having seen them."""
    spans = pd.Series(folds).groupby(data.labels).agg(["min", "max"])
    return [
        data.classes[label]
        for label in spans.index[
            (spans["min"] == spans["max"]) & (spans["min"] != TRAIN_ONLY)
        ]
    ]


def _check_given(data: Dataset, folds: np.ndarray, units: np.ndarray) -> list[str]:
    if untrained := _untrained(data, folds):
        raise ValueError(
            f"The set's own split leaves no training image of {some(untrained)}. "
            "Change the split, or cross-validate with --no-given-folds."
        )
    notes = ["The set's own split is used. --no-given-folds cross-validates instead."]
    crossing = pd.Series(folds).groupby(units).transform("nunique").to_numpy() > 1
    if crossing.any():
        notes.append(
            "The set's own split puts duplicates or images of one group on both sides, which can flatter the "
            f"accuracy: {some(np.array(data.paths)[crossing])}."
        )
    return notes


def duplicate_notes(data: Dataset) -> list[str]:
    frame = data.files.assign(label=data.labels)
    copies = frame[frame.duplicated("pixel_hash", keep=False)].groupby(
        "pixel_hash", sort=False
    )
    found: dict[str, list[str]] = {}
    for _, same in copies:
        kind = (
            "under different labels" if same["label"].nunique() > 1 else "in one class"
        )
        found.setdefault(kind, []).append(some(same["path"], 3).replace(", ", " = "))
    return [
        f"Duplicate images {kind} ({len(sets)}): {some(sets, 10)}."
        for kind, sets in found.items()
    ]
