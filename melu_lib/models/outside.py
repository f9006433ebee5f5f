"""A model's scores on an outside set, stored as a study of one fold for the report."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from melu_lib.datasets.manifest import make_manifest
from melu_lib.datasets.notes import Note
from melu_lib.members.names import Name
from melu_lib.members.protocol import About, Result
from melu_lib.models.inputs import NewImages
from melu_lib.models.loading import Members
from melu_lib.models.prediction import Predictions
from melu_lib.study.records import Marker, RecipeRecord
from melu_lib.study.results import backbone_folder, result_path, save_result
from melu_lib.study.storage import dataset_record, split_record
from melu_lib.support.files import file_hash
from melu_lib.support.outputs import filling


def store_outside(
    study: Path,
    members: Members,
    new: NewImages,
    predictions: Predictions,
    notes: list[str],
) -> None:
    """Of the whole, labelled images of one source that are new to the model."""
    model, rows, source = members.record, predictions.unseen.index, new.sources[0]
    if rows.empty or predictions.scores is None:
        raise ValueError(
            "No labelled image is new to the model, so there is no report."
        )
    scores = predictions.scores[:, predictions.read.index.get_indexer(rows)]
    listing = replace(new.listings[0].subset(rows), folds=None)
    manifest = make_manifest(
        source,
        listing,
        predictions.unseen.assign(path=listing.paths),
        model.scaling,
        by_image=True,
        classes=model.classes,
    )
    manifest.folds = np.zeros(len(rows), int)
    manifest.remarks = [Note.of("worded", text=note) for note in notes]
    trained_on = "simulated images" if model.simulated else model.dataset
    recipe_name = f"model-{file_hash(members.folder / 'model.json')[:8]}"
    with filling(study) as scratch:
        Marker().write(scratch / "study.json")
        recipe = scratch / "datasets" / manifest.name / recipe_name
        dataset_record(manifest, study).write(recipe.parent / "dataset.json")
        # The layout is the outside set's own, by which a report finds its images.
        settings = model.settings | vars(new.layout)
        RecipeRecord(settings=settings, hashes={}, scaling=model.scaling).write(
            recipe / "recipe.json"
        )
        split_record(manifest, True, trained_on).write(recipe / "split.json")
        folder = backbone_folder(recipe, members.recipe.backbone)
        for member, own in zip(model.members, scores, strict=True):
            path = result_path(folder, Name.parse(member), "", 0)
            save_result(Result(About(diverged=False), {"scores": own}), path)
