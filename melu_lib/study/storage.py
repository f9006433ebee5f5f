"""The files of a study. docs/format.md describes them."""

import json
import os
import warnings
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from filelock import BaseFileLock, FileLock

from melu_lib import __version__
from melu_lib.datasets.load import Dataset
from melu_lib.files import atomic, file_hash, json_hash, read_json, write_json
from melu_lib.members import split_repeat
from melu_lib.networks.backbones import is_weights_file
from melu_lib.training.recipe import Recipe

FORMAT = 1
_TOP_LEVEL = {"datasets", "executed", "summary.csv", "report.html"}


def read_versioned(marker: Path) -> dict[str, Any]:
    """The contents of a `study.json` or `model.json`, if this version can open that format."""
    if not marker.is_file():
        raise FileNotFoundError(f"{marker.parent} is not a {marker.stem}: it has no {marker.name}.")
    stored = read_json(marker)
    if stored.get("format") != FORMAT:
        raise ValueError(
            f"{marker} has format {stored.get('format')}, and this melu-lib reads {FORMAT}. Upgrade it."
        )
    return stored


def check_destination(study: Path) -> None:
    present = set(os.listdir(study)) if study.exists() else set()
    if "study.json" in present:
        read_versioned(study / "study.json")
    elif clashes := present & _TOP_LEVEL:
        raise FileExistsError(
            f"{study} is not a study, and already holds {min(clashes)}. Choose another --out."
        )


def lock(study: Path, subject: Path) -> BaseFileLock:
    """Held by the operating system, so a killed run leaves nothing to clear."""
    return FileLock(study / ".locks" / json_hash(subject.relative_to(study).parts)[:16])


def file_hashes(recipe: Recipe) -> dict[str, str]:
    """A recipe's files count by their contents, not by where they lie."""
    hashes = {}
    for field in ("plugin", "weights"):
        if (path := getattr(recipe, field)) and (field == "plugin" or is_weights_file(path)):
            if not os.path.isfile(path):
                raise FileNotFoundError(f"There is no {field} file {path}.")
            hashes[field] = file_hash(path)
    return hashes


def recipe_name(recipe: Recipe, hashes: dict[str, str]) -> str:
    changed = recipe.model_dump(mode="json", exclude_defaults=True, exclude={"preset", "backbone"})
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
        checks = ((folder / "dataset.json", fingerprint), (folder / recipe / "split.json", split))
        if all(not path.exists() or read_json(path)["fingerprint"] == wanted for path, wanted in checks):
            break
    return folder / recipe


def register(
    study: Path, data: Dataset, recipe: Recipe, hashes: dict[str, str], folds: np.ndarray, notes: list[str]
) -> Path:
    """Describes the dataset, the recipe and the folds in the study, and returns the recipe's folder."""
    with lock(study, study):
        if not (study / "study.json").exists():
            write_json({"format": FORMAT}, study / "study.json")
        folder = locate(study, data, recipe_name(recipe, hashes))
        described = {
            "fingerprint": data.fingerprint,
            "sources": source_hints(data.source, study),
            "simulated": data.simulated,
            "classes": data.classes,
            "paths": data.paths,
            "labels": data.labels.tolist(),
        }
        if not (path := folder.parent / "dataset.json").exists() or read_json(path) != described:
            write_json(described, path)
        if not (folder / "split.json").exists():
            settings = recipe.model_dump(mode="json", exclude={"backbone"})
            write_json(
                {"settings": settings, "hashes": hashes, "scaling": data.scaling}, folder / "recipe.json"
            )
            split = {
                "fingerprint": _split_hash(data),
                "given": recipe.given_folds and data.given_folds is not None,
                "notes": notes,
                "folds": folds.tolist(),
                "groups": None if data.groups is None else data.groups.tolist(),
            }
            write_json(split, folder / "split.json")
    return folder


def source_hints(source: str, study: Path) -> list[str]:
    """Two ways to find the images again, for a study that moves with them or without them."""
    hints = [source]
    if os.path.isabs(source):
        with suppress(ValueError):  # Another drive, on Windows.
            hints.append("./" + Path(os.path.relpath(source, study)).as_posix())
    return hints


def _split_hash(data: Dataset) -> str:
    return json_hash(
        [None if column is None else column.tolist() for column in (data.groups, data.given_folds)]
    )


@dataclass(frozen=True)
class Result:
    """One member on one fold."""

    about: dict[str, Any]
    arrays: dict[str, np.ndarray]


def result_path(backbone_folder: Path, member: str, fold: int) -> Path:
    name, repeat = split_repeat(member)
    return backbone_folder / name / f"repeat{repeat}-fold{fold}.npz"


def save_result(result: Result, path: Path) -> None:
    about = np.frombuffer(json.dumps(result.about | {"versions": library_versions()}).encode(), np.uint8)
    arrays: dict[str, Any] = result.arrays
    with atomic(path) as scratch, open(scratch, "wb") as file:
        np.savez_compressed(file, about=about, **arrays)


def load_result(path: Path) -> Result | None:
    """None unless the file is there and whole. Reading every array checks the zip's checksums."""
    try:
        with open(path, "rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        return Result(json.loads(arrays.pop("about").tobytes()), arrays)
    except FileNotFoundError:
        return None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, NotImplementedError):
        warnings.warn(f"{path} is damaged, and counts as not trained.", stacklevel=2)
        return None


def library_versions() -> dict[str, str]:
    return {"melu-lib": __version__} | {
        each.__name__: str(each.__version__) for each in (torch, torchvision, np)
    }
