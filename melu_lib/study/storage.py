"""Where an experiment lies in a study, and entering it there. docs/format.md describes the files."""

import os
from contextlib import AbstractContextManager, suppress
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
from melu_lib.support.files import file_hash, json_hash, locked, read_json
from melu_lib.training.recipe import Recipe

_TOP_LEVEL = {"datasets", "executed", "summary.csv", "report.html"}
# These show elsewhere: in a folder's name, a member's code or the dataset's fingerprint.
_UNHASHED = {"preset", "backbone", "plugin", "path_column", "label_column", "images"}


def check_destination(study: Path) -> None:
    present = set(os.listdir(study)) if study.exists() else set()
    if "study.json" in present:
        Marker.read(study / "study.json")
    elif clashes := present & _TOP_LEVEL:
        raise FileExistsError(
            f"{study} is not a study, and already holds {min(clashes)}. Choose another --out."
        )


def lock(study: Path, subject: Path, wait: bool = True) -> AbstractContextManager[None]:
    return locked(
        study / ".locks" / json_hash(subject.relative_to(study).parts)[:16], wait
    )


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


def locate(study: Path, data: Dataset, recipe: str) -> Path:
    """The folder of a recipe. Changed images, groups or given folds get a dataset of a longer name."""
    fingerprint, split = data.fingerprint, _split_hash(data)
    for name in (
        data.name,
        f"{data.name}-{fingerprint[:8]}",
        f"{data.name}-{json_hash([fingerprint, split])[:8]}",
    ):
        folder = study / "datasets" / name
        checks = (
            (folder / "dataset.json", fingerprint),
            (folder / recipe / "split.json", split),
        )
        if all(
            not path.exists() or read_json(path)["fingerprint"] == wanted
            for path, wanted in checks
        ):
            break
    return folder / recipe


def register(
    study: Path,
    data: Dataset,
    recipe: Recipe,
    hashes: dict[str, str],
    folds: np.ndarray,
    notes: list[str],
) -> Path:
    """Describes the dataset, the recipe and the folds in the study, and returns the recipe's folder."""
    with lock(study, study):
        if not (study / "study.json").exists():
            Marker().write(study / "study.json")
        folder = locate(study, data, recipe_name(recipe, hashes))
        described = DatasetRecord(
            fingerprint=data.fingerprint,
            sources=source_hints(data.source, study),
            simulated=data.simulated,
            classes=data.classes,
            paths=data.paths,
            labels=data.labels.tolist(),
        )
        if (
            not (path := folder.parent / "dataset.json").exists()
            or DatasetRecord.read(path) != described
        ):
            described.write(path)
        if not (folder / "split.json").exists():
            settings = recipe.model_dump(mode="json", exclude={"backbone", "plugin"})
            RecipeRecord(settings=settings, hashes=hashes, scaling=data.scaling).write(
                folder / "recipe.json"
            )
            SplitRecord(
                fingerprint=_split_hash(data),
                given=recipe.given_folds and data.given_folds is not None,
                notes=notes,
                folds=folds.tolist(),
                groups=None if data.groups is None else data.groups.tolist(),
            ).write(folder / "split.json")
    return folder


def register_code(study: Path, folder: Path, codes: dict[str, str]) -> None:
    """Makes these hashes the current code of their members, in a backbone's folder."""
    with lock(study, study):
        known = CodeRecord.read(folder / "code.json")
        if not codes.items() <= known.current.items():
            CodeRecord(first=codes | known.first, current=known.current | codes).write(
                folder / "code.json"
            )


def source_hints(source: str, study: Path) -> list[str]:
    """Two ways to find the images again, for a study that moves with them or without them."""
    hints = [source]
    if os.path.isabs(source):
        with suppress(ValueError):  # Another drive, on Windows.
            hints.append("./" + Path(os.path.relpath(source, study)).as_posix())
    return hints


def _split_hash(data: Dataset) -> str:
    return json_hash(
        [
            None if column is None else column.tolist()
            for column in (data.groups, data.given_folds)
        ]
    )
