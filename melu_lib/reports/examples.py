"""The few images that a report shows: errors, and maps of where a classifier looks."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from melu_lib.datasets.decode import decode
from melu_lib.models.evidence import evidence
from melu_lib.models.loading import Members
from melu_lib.study.experiment import Experiment
from melu_lib.study.origin import Source, find_listing
from melu_lib.training.hardware import pick_device
from melu_lib.training.inputs import reading_of

_PICTURE_SIZE = 160
_MAPS, _MAPS_OF_ERRORS = 8, 4


class Evidence(NamedTuple):
    pictures: np.ndarray
    maps: list[np.ndarray]
    answers: pd.DataFrame


def answers(experiment: Experiment, scores: np.ndarray) -> pd.DataFrame:
    """Each image's path and label, and the prediction and confidence of `scores`."""
    classes = np.array(experiment.classes)
    return pd.DataFrame(
        {
            "path": experiment.paths,
            "label": classes[experiment.labels],
            "prediction": classes[scores.argmax(1)],
            "confidence": scores.max(1),
        }
    )


def errors_among(table: pd.DataFrame) -> pd.DataFrame:
    """The most confident of each confusion, then the second of each, and so on."""
    errors = table[table["label"] != table["prediction"]]
    errors = errors.sort_values("confidence", ascending=False, kind="stable")
    turn = errors.groupby(["label", "prediction"]).cumcount()
    return errors.loc[turn.sort_values(kind="stable").index]


def pictures_of(experiment: Experiment, rows: pd.Index, source: Source) -> np.ndarray:
    listing = find_listing(experiment.stored, experiment.stored.rows[rows], source)
    reading = reading_of(experiment.stored.recipe)[1]
    scaling = experiment.stored.record.scaling
    return decode(listing, _PICTURE_SIZE, reading, scaling).images.numpy()


def stored_maps(experiment: Experiment, member: str) -> dict[int, np.ndarray]:
    """By scored image. A linear read-out keeps a few with each fold that it scores."""
    maps: dict[int, np.ndarray] = {}
    for result in experiment.stored.results[member].values():
        if "evidence" in result.arrays:
            rows = experiment.stored.rows.searchsorted(result.arrays["evidence_rows"])
            maps |= dict(
                zip(rows, result.arrays["evidence"].astype(float), strict=True)
            )
    return maps


def stored_evidence(experiment: Experiment, member: str, source: Source) -> Evidence:
    maps = stored_maps(experiment, member)
    table = _examples(answers(experiment, experiment.scores()[member]).loc[list(maps)])
    pictures = pictures_of(experiment, table.index, source)
    chosen = [maps[row] for row in table.index]
    return Evidence(pictures, chosen, table.reset_index(drop=True))


def model_evidence(
    experiment: Experiment,
    scores: np.ndarray,
    model: str | Path,
    source: Source,
    plugin: Source,
) -> Evidence:
    """The model's maps for the classes that `scores` name."""
    members = Members(model, plugin, views=False).to(pick_device())
    if members.record.classes != experiment.classes:
        raise LookupError("The model has other classes.")
    table = _examples(answers(experiment, scores))
    stored = experiment.stored
    listing = find_listing(stored, stored.rows[table.index], source)
    decoded = decode(listing, *reading_of(members.recipe), members.record.scaling)
    decoded.refuse_broken()
    named = scores[table.index].argmax(1)
    maps = [
        evidence(members, image, label)
        for image, label in zip(decoded.images, named, strict=True)
    ]
    return Evidence(decoded.images.numpy(), maps, table.reset_index(drop=True))


def _examples(table: pd.DataFrame) -> pd.DataFrame:
    """A few errors, and then the most confident right answer of each class."""
    right = table[table["label"] == table["prediction"]]
    best = right.sort_values("confidence", ascending=False).drop_duplicates("label")
    return pd.concat([errors_among(table)[:_MAPS_OF_ERRORS], best])[:_MAPS]
