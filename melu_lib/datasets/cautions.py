"""Faults of a set that do not stop training, but can make its accuracy mean little."""

import re

import numpy as np
import pandas as pd
from torch import Tensor

from melu_lib.datasets.listing import groups_from_pattern, likely_group_pattern
from melu_lib.datasets.load import Dataset
from melu_lib.support.messages import some

_SHRUNK_PAST_USE = 8
_UNBALANCED = 3
_TOO_DIM = 0.04
_BLANK = 0.002  # of white: half a step of an 8-bit image
_MASK_NAME = re.compile(
    r"([-_. ](mask|seg|segmentation|gt)[_\d]*\.\w+$)|(^|/)masks/", re.IGNORECASE
)


def cautions(
    data: Dataset, size: int, crop: int, class_weights: bool = False
) -> list[str]:
    files, found = data.files, [*_ungrouped(data), *_not_pictures(data)]
    side = files[["width", "height"]].max(axis=1).clip(upper=crop or None).median()
    if side > _SHRUNK_PAST_USE * size:
        found.append(
            f"Images of about {side:.0f} pixels are shrunk {side / size:.0f} times, which erases detail. "
            f"Try --crop {4 * size} to keep the centre, or a larger --size."
        )
    whites = files["depth"].map(
        {depth: white for depth, (_, white) in data.scaling.items()}
    )
    if (used := (files["peak"] / whites).median()) < _TOO_DIM:
        found.append(
            f"The typical image reaches only {used:.1%} of the set's white, and will look black. "
            f"The brightest is {files['path'][files['peak'].idxmax()]}: is it on another scale?"
        )
    counts = np.bincount(data.labels)
    if counts.max() > _UNBALANCED * counts.min():
        found.append(
            f"Classes have from {counts.min()} to {counts.max()} images. Read the balanced accuracy"
            + ("." if class_weights else ", and consider --class-weights.")
        )
    sizes = files["width"].astype(str) + " x " + files["height"].astype(str)
    formats = (
        files["format"]
        + " "
        + files["depth"]
        + " "
        + files["channels"].astype(str)
        + "-channel"
    )
    for trait, values, features in (
        ("Image size", sizes, files[["width", "height"]]),
        ("File format", formats, pd.get_dummies(formats)),
    ):
        if values.nunique() > 1 and (
            recall := _recall_from(features.to_numpy(), data.labels)
        ):
            found.append(
                f"{trait} alone predicts the class ({recall:.0%} balanced accuracy, against "
                f"{1 / len(counts):.0%} by chance), and a network may learn that. {_example(values, data)}"
            )
    return found


def traits(images: Tensor, files: pd.DataFrame) -> pd.DataFrame:
    """Coarse measures of each image, by which a model can tell that it is unlike those it trained on."""
    means = np.concatenate(
        [batch.float().mean((2, 3)) for batch in images.split(64)]
    ).astype(float)
    columns = {"brightness": means.mean(1), "colour": np.ptp(means, axis=1)}
    return files[["width", "height"]].astype(float).assign(**columns)


def _ungrouped(data: Dataset) -> list[str]:
    if data.groups is not None or not (
        pattern := likely_group_pattern(data.paths, data.labels.tolist())
    ):
        return []
    groups = sorted(set(groups_from_pattern(data.paths, pattern)))
    return [
        f"The file names seem to number {len(groups)} slides or patients ({some(groups, 3)}). If so, "
        f"a split by image flatters the accuracy. Keep each in one fold with --groups '{pattern}'"
    ]


def _not_pictures(data: Dataset) -> list[str]:
    paths, few_levels, found = (
        np.array(data.paths),
        data.files["few_levels"].to_numpy(),
        [],
    )
    blank = (
        (data.images.amax((2, 3)) - data.images.amin((2, 3))).amax(1) < _BLANK
    ).numpy()
    blank &= (
        few_levels | (data.files["depth"] != "8-bit").to_numpy()
    )  # Not if only by shrinking.
    if blank.any():
        found.append(
            f"{blank.sum()} of {len(data)} images are blank as read: {some(paths[blank])}."
        )
        if (lowest := data.files.loc[data.files["low"].idxmin()])["low"] < 0:
            found[0] += (
                f" Black is set by the value {lowest['low']:g} in {lowest['path']}."
            )
    masks = (few_levels & ~blank) | [bool(_MASK_NAME.search(p)) for p in data.paths]
    if masks.any() and not (masks | blank).all():
        found.append(
            f"{masks.sum()} files look like masks, by their names or their few grey levels, and would be "
            f"trained on as images: {some(paths[masks])}. If they are masks, move them out."
        )
    return found


def _recall_from(features: np.ndarray, labels: np.ndarray) -> float | None:
    """A small tree's cross-validated balanced accuracy, if it is clearly above chance."""
    from scipy.stats import chi2_contingency
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(max_depth=5, min_samples_leaf=2, random_state=0)
    guesses = cross_val_predict(
        tree,
        features,
        labels,
        cv=KFold(min(5, len(labels)), shuffle=True, random_state=0),
    )
    recalls = pd.Series(guesses == labels).groupby(labels).mean()
    clear = chi2_contingency(pd.crosstab(labels, guesses)).pvalue < 0.005
    return (
        float(recalls.mean())
        if clear and recalls.mean() > 1 / len(recalls) + 0.03
        else None
    )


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
