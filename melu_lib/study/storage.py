"""Where an experiment lies in a study, and entering it there. See docs/format.md."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from melu_lib.datasets.manifest import Manifest
from melu_lib.networks.backbones import is_weights_file
from melu_lib.study.records import (
    DatasetRecord,
    Marker,
    RecipeRecord,
    SplitRecord,
)
from melu_lib.support.files import file_hash, json_hash, locked, relative_path
from melu_lib.support.outputs import is_marked
from melu_lib.training.recipe import Recipe

# A folder with one of these holds other work, unless it is a study.
_TOP_LEVEL = {"datasets", "executed", "summary.csv", "report.html", "model.json"}
# These show elsewhere: in a folder's name, a member's code or the set's fingerprint.
_UNHASHED = {"preset", "backbone", "plugin", "path_column", "label_column", "images"}


def check_destination(study: Path) -> None:
    """It is a study, or can become one."""
    if is_marked(study, "study.json", _TOP_LEVEL):
        Marker.read(study / "study.json")


def lock(study: Path, subject: Path, wait: bool = True) -> AbstractContextManager[None]:
    name = json_hash(subject.relative_to(study).parts)[:16]
    return locked(study / ".locks" / name, wait)


def weights_hash(recipe: Recipe) -> dict[str, str]:
    """A file of weights counts by its contents, not by where it lies."""
    if not is_weights_file(recipe.weights):
        return {}
    if not os.path.isfile(recipe.weights):
        raise FileNotFoundError(f"There is no weights file {recipe.weights}.")
    return {"weights": file_hash(recipe.weights)}


def recipe_name(recipe: Recipe, hashes: dict[str, str]) -> str:
    changed = recipe.model_dump(mode="json", exclude_defaults=True, exclude=_UNHASHED)
    return f"{recipe.preset}-{json_hash(changed | hashes)[:8]}"


def recipe_folders(study: Path, data: Manifest) -> list[Path]:
    """Those that the study has for these very images."""
    splits = []
    for folder in _dataset_folders(study, data):
        splits += sorted(folder.glob("*/split.json"))
    return [split.parent for split in splits]


def locate(study: Path, data: Manifest, recipe: Recipe, hashes: dict[str, str]) -> Path:
    """The folder of a recipe, whether or not it is there yet.

    Groups count by what they are, and not by how `--groups` found them.
    """
    split = _split_hash(data)
    for folder in recipe_folders(study, data):
        spelling = RecipeRecord.read(folder / "recipe.json").settings.get("groups")
        same_name = folder.name == recipe_name(recipe.replace(groups=spelling), hashes)
        if same_name and SplitRecord.read(folder / "split.json").fingerprint == split:
            return folder
    name = recipe_name(_with_found_groups(recipe, data), hashes)
    places = [folder / name for folder in _dataset_folders(study, data)]
    return next(place for place in places if not (place / "split.json").exists())


def register(
    study: Path, data: Manifest, recipe: Recipe, hashes: dict[str, str]
) -> Path:
    """Enters the manifest and the recipe in the study. Returns the recipe's folder."""
    with lock(study, study):
        if not (study / "study.json").exists():
            Marker().write(study / "study.json")
        folder = locate(study, data, recipe, hashes)
        described = dataset_record(data, study)
        path = folder.parent / "dataset.json"
        if not path.exists() or DatasetRecord.read(path) != described:
            described.write(path)
        if (folder / "split.json").exists():
            return folder
        settings = _with_found_groups(recipe, data).model_dump(
            mode="json", exclude={"backbone", "plugin"}
        )
        record = RecipeRecord(settings=settings, hashes=hashes, scaling=data.scaling)
        record.write(folder / "recipe.json")
        given = recipe.given_folds and data.given_folds is not None
        split_record(data, given).write(folder / "split.json")
    return folder


def dataset_record(data: Manifest, study: Path) -> DatasetRecord:
    """The columns that all recipes share.

    Its sources find the images whether the study moves with them or without.
    """
    sources = [data.source]
    if os.path.isabs(data.source):
        sources.append(relative_path(data.source, study))
    return DatasetRecord(
        fingerprint=data.fingerprint,
        sources=sources,
        simulated=data.simulated,
        classes=data.classes,
        paths=data.paths,
        hashes=data.hashes,
        labels=data.labels.tolist(),
    )


def split_record(data: Manifest, given: bool, model_dataset: str = "") -> SplitRecord:
    return SplitRecord(
        fingerprint=_split_hash(data),
        given=given,
        notes=data.remarks,
        folds=data.folds.tolist(),
        groups=None if data.groups is None else data.groups.tolist(),
        ties=[] if data.ties is None else data.ties.tolist(),
        grouping=data.grouping,
        model_dataset=model_dataset,
    )


def _dataset_folders(study: Path, data: Manifest) -> list[Path]:
    """Where these images lie or may lie. Other images or splits need a longer name."""
    fingerprint = data.fingerprint
    with_split = json_hash([fingerprint, _split_hash(data)])
    folders = []
    for ending in ("", f"-{fingerprint[:8]}", f"-{with_split[:8]}"):
        record = study / "datasets" / f"{data.name}{ending}" / "dataset.json"
        if not record.exists() or DatasetRecord.read(record).fingerprint == fingerprint:
            folders.append(record.parent)
    return folders


def _with_found_groups(recipe: Recipe, data: Manifest) -> Recipe:
    """So that the stored recipe says what was done, whatever a later version finds."""
    return recipe.replace(groups=data.grouping.option) if data.grouping else recipe


def _split_hash(data: Manifest) -> str:
    columns = [data.groups, data.given_folds]
    if data.ties is not None:
        columns.append(data.ties)
    return json_hash([None if each is None else each.tolist() for each in columns])
