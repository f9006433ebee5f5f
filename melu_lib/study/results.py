"""The results that lie in one backbone's folder, with the records above it."""

import json
import re
import warnings
import zipfile
import zlib
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from melu_lib.datasets.listing import TRAIN_ONLY
from melu_lib.members.names import Name
from melu_lib.members.protocol import Result
from melu_lib.study.records import CodeRecord, DatasetRecord, RecipeRecord, SplitRecord
from melu_lib.support.files import atomic
from melu_lib.support.version import __version__
from melu_lib.training.recipe import stored_recipe


class Stored:
    """An experiment as it lies on disk. The library reads this; users have `Experiment`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.study = folder, folder.parents[3]
        self.dataset = DatasetRecord.read(folder.parent.parent / "dataset.json")
        self.record = RecipeRecord.read(folder.parent / "recipe.json")
        self.split = SplitRecord.read(folder.parent / "split.json")
        self.code = CodeRecord.read(folder / "code.json")
        self.recipe = stored_recipe(
            self.record.settings | {"backbone": folder.name.replace("-", "/", 1)}
        )
        self.planned_folds = len(set(self.split.folds) - {TRAIN_ONLY})

    @cached_property
    def results(self) -> dict[str, dict[int, Result]]:
        """By member and fold."""
        found: dict[Name, dict[int, Result]] = {}
        for path in sorted(self.folder.glob("*/*.npz")):
            if (match := re.fullmatch(r"repeat(\d+)-fold(\d+)", path.stem)) and (
                result := load_result(path)
            ):
                name = Name.parse(path.parent.name)
                code = name.code or self.code.first.get(name.base, "")
                shown = "" if code == self.code.current.get(name.base) else code
                found.setdefault(replace(name, code=shown, repeat=int(match[1])), {})[
                    int(match[2])
                ] = result
        return {
            str(name): found[name] for name in sorted(found, key=lambda name: name.rank)
        }

    @cached_property
    def rows(self) -> np.ndarray:
        """The images of the folds that any member has finished."""
        return np.flatnonzero(
            np.isin(
                self.split.folds, [f for done in self.results.values() for f in done]
            )
        )

    def full_name(self, member: str) -> str:
        """`melu4` is stored as `melu4@1`."""
        name = Name.parse(member)
        at_one = str(replace(name, base=f"{name.base}@1"))
        return at_one if at_one in self.results else member


def backbone_folder(recipe_folder: Path, backbone: str) -> Path:
    """`timm/NAME` lies in `timm-NAME`."""
    return recipe_folder / backbone.replace("/", "-")


def result_path(folder: Path, name: Name, code: str, fold: int) -> Path:
    """The first code that a name had keeps the bare name, as do results from before any was recorded."""
    first = CodeRecord.read(folder / "code.json").first.get(name.base, code)
    method = replace(name, code="" if code == first else code).method
    return folder / method / f"repeat{name.repeat}-fold{fold}.npz"


def save_result(result: Result, path: Path) -> None:
    about = np.frombuffer(
        json.dumps(result.about | {"versions": library_versions()}).encode(), np.uint8
    )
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
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        KeyError,
        NotImplementedError,
    ):
        warnings.warn(f"{path} is damaged, and counts as not trained.", stacklevel=2)
        return None


def library_versions() -> dict[str, str]:
    return {"melu-lib": __version__} | {
        name: version(name) for name in ("torch", "torchvision", "numpy")
    }
