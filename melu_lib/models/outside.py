"""A model's scores on a labelled outside set, stored as a study of one fold, which any report can read."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from melu_lib.datasets.listing import Listing
from melu_lib.datasets.load import list_source
from melu_lib.datasets.simulated import SIMULATED
from melu_lib.members.names import Name
from melu_lib.members.protocol import About, Result
from melu_lib.models.loading import Members
from melu_lib.models.prediction import list_images
from melu_lib.study.experiment import Experiment
from melu_lib.study.origin import find_dataset
from melu_lib.study.records import DatasetRecord, Marker, RecipeRecord, SplitRecord
from melu_lib.study.results import backbone_folder, result_path, save_result
from melu_lib.study.storage import source_hints
from melu_lib.support.files import atomic, file_hash, json_hash


def store_outside(
    study: Path,
    members: Members,
    source: str,
    table: pd.DataFrame,
    scores: np.ndarray,
    notes: list[str],
) -> None:
    """`table` and `scores` are those of `classify`, for the images whose label the model knows."""
    model, fingerprint = (
        members.record,
        json_hash(table[["name", "label", "group"]].to_numpy().tolist()),
    )
    with atomic(study) as scratch:
        Marker().write(scratch / "study.json")
        recipe = (
            scratch
            / "datasets"
            / Path(source).stem
            / f"model-{file_hash(members.folder / 'model.json')[:8]}"
        )
        DatasetRecord(
            fingerprint=fingerprint,
            sources=source_hints(source, study),
            simulated=source == SIMULATED,
            classes=model.classes,
            paths=list(table["name"]),
            labels=pd.Index(model.classes).get_indexer(table["label"]).tolist(),
        ).write(recipe.parent / "dataset.json")
        RecipeRecord(settings=model.settings, hashes={}, scaling=model.scaling).write(
            recipe / "recipe.json"
        )
        SplitRecord(
            fingerprint=fingerprint,
            given=True,
            notes=notes,
            folds=[0] * len(table),
            groups=list(table["group"]) if table["group"].notna().all() else None,
            model_dataset="simulated images" if model.simulated else model.dataset,
        ).write(recipe / "split.json")
        folder = backbone_folder(recipe, members.recipe.backbone)
        for member, own in zip(model.members, scores, strict=True):
            path = result_path(folder, Name.parse(member), "", 0)
            save_result(Result(About(diverged=False), {"scores": own}), path)


def find_listing(experiment: Experiment, source: str | Path | None = None) -> Listing:
    """The scored images, of a study or an outside set. Raises FileNotFoundError if they are gone."""
    stored = experiment.stored
    if not experiment.outside:
        return list_source(find_dataset(experiment, 1, source).source, "none").subset(
            stored.rows
        )
    hints = stored.dataset.sources
    for hint in [source] if source else [str(stored.study / hints[-1]), hints[0]]:
        with suppress(FileNotFoundError, ValueError, KeyError):
            listing = list_images(hint, experiment.classes)[0]
            rows = {path: row for row, path in enumerate(listing.paths)}
            return listing.subset(rows[path] for path in experiment.paths)
    raise FileNotFoundError(
        f"The images of {experiment.dataset} have moved. Name their source with --data."
    )
