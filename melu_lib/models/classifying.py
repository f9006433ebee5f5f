"""A fitted model on a batch of images: a table with a row for each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from melu_lib.analysis.ensembles import sum_rule
from melu_lib.datasets.cautions import traits
from melu_lib.datasets.decode import decode
from melu_lib.datasets.listing import Listing
from melu_lib.models.inputs import full_paths
from melu_lib.models.loading import Members
from melu_lib.training.inputs import reading_of
from melu_lib.training.scoring import in_batches

BATCH = 240  # images in memory at a time


class Classified(NamedTuple):
    """A `table` row for each image. The rest is of those that could be read."""

    table: pd.DataFrame
    images: Tensor
    scores: np.ndarray  # (members, images, classes)


def batches(listings: list[Listing], size: int) -> Iterator[Listing]:
    for listing in listings:
        rows = range(len(listing.paths))
        for start in rows[::size]:
            yield listing.subset(rows[start : start + size])


def classify(members: Members, batch: Listing, tiles: bool = False) -> Classified:
    """`tiles` says that the images were cut out, so a model's crop has been applied."""
    record = members.record
    decoded = decode(batch, *reading_of(members.recipe), record.scaling)
    table, files = described(batch), decoded.files
    table["error"] = [decoded.broken.get(path, "") for path in batch.paths]
    if files.empty:
        scores = np.empty((len(record.members), 0, len(record.classes)), np.float32)
        return Classified(table, decoded.images, scores)

    scores = in_batches(members, decoded.images, members.recipe).transpose(0, 1).numpy()
    usual = pd.DataFrame(record.traits, ["low", "high"])
    if tiles and members.recipe.crop:
        sides = ["width", "height"]
        usual[sides] = usual[sides].clip(upper=members.recipe.crop)
    found = _verdicts(scores, record.classes).set_axis(files.index)
    found["unusual"] = _unlike(usual, traits(decoded.images, files))
    # A slide has too many tiles to hold each against every training picture.
    known = record.has_images(files.assign(sketch=b"") if tiles else files)
    found["trained_on"] = np.where(known, "image", "")
    found["side"] = files[["width", "height"]].min(axis=1)
    if not tiles:  # An outside set's manifest is made of these.
        found = found.join(files[["file_hash", "no_data"]])
    return Classified(table.join(found), decoded.images, scores)


def described(listing: Listing) -> pd.DataFrame:
    """What is known of each image before it is read. `name` is its path in its set."""
    return pd.DataFrame(
        {
            "path": full_paths(listing),
            "name": listing.paths,
            "label": listing.labels,
            "group": listing.groups,
        }
    )


def probability_columns(classes: list[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def probabilities(table: pd.DataFrame, classes: list[str]) -> np.ndarray:
    return table[probability_columns(classes)].to_numpy(float)


def _verdicts(scores: np.ndarray, classes: list[str]) -> pd.DataFrame:
    mean = sum_rule(scores)
    return pd.DataFrame(mean, columns=probability_columns(classes)).assign(
        prediction=np.array(classes)[mean.argmax(1)],
        confidence=mean.max(1),
        disagreement=(scores.argmax(2) != mean.argmax(1)).mean(0),
    )


def _unlike(usual: pd.DataFrame, measured: pd.DataFrame) -> list[str]:
    """For each image, the traits that lie more than twofold outside the usual range."""
    too_low = measured < usual.loc["low"] / 2 - 0.01
    too_high = measured > 2 * usual.loc["high"] + 0.01
    return [" ".join(measured.columns[row]) for row in (too_low | too_high).to_numpy()]
