"""Where an experiment lies in a study, and entering it there. See docs/format.md."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from melu_lib.datasets.load import Dataset
from melu_lib.networks.backbones import is_weights_file
from melu_lib.study.records import (
    CodeRecord,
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


def recipe_folders(study: Path, data: Dataset) -> list[Path]:
    """Those that the study has for these very images."""
    splits = []
    for folder in _dataset_folders(study, data):
        splits += sorted(folder.glob("*/split.json"))
    return [split.parent for split in splits]


def locate(study: Path, data: Dataset, recipe: Recipe, hashes: dict[str, str]) -> Path:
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
    study: Path,
    data: Dataset,
    recipe: Recipe,
    hashes: dict[str, str],
    folds: np.ndarray,
    notes: list[str],
) -> Path:
    """Describes the dataset, the recipe and the folds. Returns the recipe's folder."""
    with lock(study, study):
        if not (study / "study.json").exists():
            Marker().write(study / "study.json")
        folder = locate(study, data, recipe, hashes)
        _describe_dataset(study, data, folder.parent / "dataset.json")
        if (folder / "split.json").exists():
            return folder
        settings = _with_found_groups(recipe, data).model_dump(
            mode="json", exclude={"backbone", "plugin"}
        )
        record = RecipeRecord(settings=settings, hashes=hashes, scaling=data.scaling)
        record.write(folder / "recipe.json")
        split = SplitRecord(
            fingerprint=_split_hash(data),
            given=recipe.given_folds and data.given_folds is not None,
            notes=notes,
            folds=folds.tolist(),
            groups=None if data.groups is None else data.groups.tolist(),
            grouping=data.grouping,
        )
        split.write(folder / "split.json")
    return folder


def register_code(study: Path, folder: Path, codes: dict[str, str]) -> None:
    """Makes these hashes the current code of their members, in a backbone's folder."""
    with lock(study, study):
        known = CodeRecord.read(folder / "code.json")
        if not codes.items() <= known.current.items():
            now = CodeRecord(first=codes | known.first, current=known.current | codes)
            now.write(folder / "code.json")


def source_hints(source: str, study: Path) -> list[str]:
    """Two ways to find the images, for a study that moves with them or without."""
    if os.path.isabs(source):
        return [source, relative_path(source, study)]
    return [source]


def _dataset_folders(study: Path, data: Dataset) -> list[Path]:
    """Where these images lie or may lie. Other images or splits need a longer name."""
    fingerprint = data.fingerprint
    with_split = json_hash([fingerprint, _split_hash(data)])
    folders = []
    for ending in ("", f"-{fingerprint[:8]}", f"-{with_split[:8]}"):
        record = study / "datasets" / f"{data.name}{ending}" / "dataset.json"
        if not record.exists() or DatasetRecord.read(record).fingerprint == fingerprint:
            folders.append(record.parent)
    return folders


def _describe_dataset(study: Path, data: Dataset, path: Path) -> None:
    described = DatasetRecord(
        fingerprint=data.fingerprint,
        sources=source_hints(data.source, study),
        simulated=data.simulated,
        classes=data.classes,
        paths=data.paths,
        labels=data.labels.tolist(),
    )
    if not path.exists() or DatasetRecord.read(path) != described:
        described.write(path)


def _with_found_groups(recipe: Recipe, data: Dataset) -> Recipe:
    """So that the stored recipe says what was done, whatever a later version finds."""
    return recipe.replace(groups=data.grouping.option) if data.grouping else recipe


def _split_hash(data: Dataset) -> str:
    columns = [data.groups, data.given_folds]
    if data.ties is not None:
        columns.append(data.ties)
    return json_hash([None if each is None else each.tolist() for each in columns])
