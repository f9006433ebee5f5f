"""A model's scores on an outside set, stored as a study of one fold for the report."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from melu_lib.datasets.listing import Layout, Listing
from melu_lib.datasets.load import list_source
from melu_lib.datasets.simulated import SIMULATED
from melu_lib.members.names import Name
from melu_lib.members.protocol import About, Result
from melu_lib.models.inputs import NewImages, list_one
from melu_lib.models.loading import Members
from melu_lib.models.prediction import Predictions
from melu_lib.study.experiment import Experiment
from melu_lib.study.origin import find_dataset
from melu_lib.study.records import DatasetRecord, Marker, RecipeRecord, SplitRecord
from melu_lib.study.results import backbone_folder, result_path, save_result
from melu_lib.study.storage import source_hints
from melu_lib.support.files import file_hash, json_hash
from melu_lib.support.outputs import filling
from melu_lib.training.inputs import layout_of


def store_outside(
    study: Path,
    members: Members,
    new: NewImages,
    predictions: Predictions,
    notes: list[str],
) -> None:
    """Of the whole, labelled images of one source that are new to the model."""
    model, table, source = members.record, predictions.unseen, new.sources[0]
    if table.empty or predictions.scores is None:
        raise ValueError(
            "No labelled image is new to the model, so there is no report."
        )
    scores = predictions.scores[:, predictions.read.index.get_indexer(table.index)]
    fingerprint = json_hash(table[["name", "label", "group"]].to_numpy().tolist())
    recipe_name = f"model-{file_hash(members.folder / 'model.json')[:8]}"
    with filling(study) as scratch:
        Marker().write(scratch / "study.json")
        recipe = scratch / "datasets" / Path(source).stem / recipe_name
        DatasetRecord(
            fingerprint=fingerprint,
            sources=source_hints(source, study),
            simulated=source == SIMULATED,
            classes=model.classes,
            paths=list(table["name"]),
            labels=pd.Index(model.classes).get_indexer(table["label"]).tolist(),
        ).write(recipe.parent / "dataset.json")
        # The layout is the outside set's own, by which a report finds its images.
        settings = model.settings | vars(new.layout)
        RecipeRecord(settings=settings, hashes={}, scaling=model.scaling).write(
            recipe / "recipe.json"
        )
        SplitRecord(
            fingerprint=fingerprint,
            given=True,
            notes=notes,
            folds=[0] * len(table),
            groups=list(table["group"]) if new.grouping else None,
            grouping=new.grouping,
            model_dataset="simulated images" if model.simulated else model.dataset,
        ).write(recipe / "split.json")
        folder = backbone_folder(recipe, members.recipe.backbone)
        for member, own in zip(model.members, scores, strict=True):
            path = result_path(folder, Name.parse(member), "", 0)
            save_result(Result(About(diverged=False), {"scores": own}), path)


def find_listing(experiment: Experiment, source: str | Path | None = None) -> Listing:
    """The scored images of a study or an outside set, or else FileNotFoundError."""
    stored = experiment.stored
    layout = layout_of(stored.recipe)
    if not experiment.outside:
        found = find_dataset(experiment, 1, source).source
        return list_source(found, "none", layout=layout).subset(stored.rows)
    hints, plain = stored.dataset.sources, Layout(images=layout.images)
    for hint in [source] if source else [str(stored.study / hints[-1]), hints[0]]:
        with suppress(FileNotFoundError, ValueError, KeyError):
            listing = list_one(hint, experiment.classes, layout, plain)
            rows = {path: row for row, path in enumerate(listing.paths)}
            return listing.subset(rows[path] for path in experiment.paths)
    raise FileNotFoundError(
        f"The images of {experiment.dataset} have moved. Name their source with --data."
    )
