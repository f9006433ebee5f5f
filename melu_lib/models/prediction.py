"""A fitted model on any number of images, whole or in tiles."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from melu_lib.models.classifying import (
    BATCH,
    Classified,
    batches,
    classify,
    probability_columns,
)
from melu_lib.models.inputs import NewImages
from melu_lib.models.loading import Members
from melu_lib.models.record import ModelRecord
from melu_lib.models.tiles import TiledImage, Tiling, classify_tiles
from melu_lib.support.progress import Progress


@dataclass(frozen=True)
class Predictions:
    """`table` has a row for each image or tile, with the columns of `classify`.

    Its `trained_on` is "image" for a training image or a copy of one, "group" for
    another image of a training group, and otherwise empty.
    """

    model: ModelRecord
    table: pd.DataFrame
    scores: np.ndarray | None = None  # of whole images: (members, those read, classes)
    areas: pd.DataFrame | None = None  # of tiles: each class's pixels, by image
    background: int = 0  # tiles that were skipped

    @property
    def tiled(self) -> bool:
        return self.areas is not None

    @property
    def read(self) -> pd.DataFrame:
        return self.table[self.table["error"] == ""]

    @property
    def labelled(self) -> pd.DataFrame:
        """The rows that were read, and whose label is one of the model's classes."""
        return self.read[self.read["label"].isin(self.model.classes)]

    @property
    def unseen(self) -> pd.DataFrame:
        """The labelled rows that are a fair test of the model."""
        return self.labelled[self.labelled["trained_on"] == ""]


def predict_whole(
    members: Members, new: NewImages, on_batch: Callable[[Classified], None]
) -> Predictions:
    progress = Progress("Predicting", len(new))
    tables, scores = [], []
    for batch in batches(new.listings, BATCH):
        classified = classify(members, batch)
        on_batch(classified)
        tables.append(classified.table)
        scores.append(classified.scores)
        progress.show(progress.done + len(batch.paths))
    progress.close()
    table = _joined(tables, members.record, new)
    return Predictions(members.record, table, scores=np.concatenate(scores, 1))


def predict_tiles(
    members: Members,
    new: NewImages,
    tiling: Tiling,
    on_batch: Callable[[Classified], None],
    on_image: Callable[[int, TiledImage], None],
) -> Predictions:
    """`on_image` gets each image that could be read, and its place among them all."""
    progress = Progress("Predicting", len(new))
    tables: list[pd.DataFrame] = []
    areas, background = {}, 0

    def on_tiles(classified: Classified, share: float) -> None:
        on_batch(classified)
        progress.show(len(tables) + share)

    for place, image in enumerate(batches(new.listings, 1)):
        tiled = classify_tiles(members, image, tiling, on_tiles)
        tables.append(tiled.table)
        if tiled.areas is not None:
            areas[tiled.table["path"][0]] = tiled.areas
            background += tiled.background
            on_image(place, tiled)
        progress.show(len(tables))
    progress.close()
    return Predictions(
        members.record,
        _joined(tables, members.record, new),
        areas=pd.DataFrame(areas, members.record.classes).T,
        background=background,
    )


def _joined(
    tables: list[pd.DataFrame], model: ModelRecord, new: NewImages
) -> pd.DataFrame:
    """One table, which has every column even if no image could be read."""
    table = pd.concat(tables, ignore_index=True)
    numbers = ["x", "y", "side", "confidence", "disagreement"]
    texts = ["unusual", "trained_on", "map"]
    wanted = ["prediction", *numbers, *texts, *probability_columns(model.classes)]
    table = table.reindex(columns=table.columns.union(wanted))
    table[texts] = table[texts].astype(object).fillna("").astype(str)
    related = table["path"].isin(new.of_training_groups) & (table["trained_on"] == "")
    table.loc[related, "trained_on"] = "group"
    return table
