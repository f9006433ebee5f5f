"""The results that lie in one backbone's folder, with the records above it."""

import json
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np

from melu_lib.datasets.grouping import Grouping
from melu_lib.datasets.manifest import Manifest
from melu_lib.datasets.sheets import TABLE_SUFFIXES
from melu_lib.datasets.splits import tested_folds
from melu_lib.members.names import Name
from melu_lib.members.protocol import Result
from melu_lib.networks.backbones import backbone_in, folder_name
from melu_lib.study.codes import CodeRecord
from melu_lib.study.records import DatasetRecord, RecipeRecord, SplitRecord
from melu_lib.support.files import atomic, file_hash, path_from
from melu_lib.support.version import __version__
from melu_lib.training.recipe import stored_recipe

_FILE_NAME = re.compile(r"repeat(\d+)-fold(\d+)\.npz")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    KeyError,
    NotImplementedError,
)


class Stored:
    """An experiment as it lies on disk. Users have `Experiment`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.study = folder, folder.parents[3]
        self.dataset = DatasetRecord.read(folder.parent.parent / "dataset.json")
        self.record = RecipeRecord.read(folder.parent / "recipe.json")
        self.split = SplitRecord.read(folder.parent / "split.json")
        self.code = CodeRecord.read(folder / "code.json")
        if len(self.split.folds) != len(self.dataset.paths):
            raise ValueError(
                f"{folder.parent / 'split.json'} is damaged: it has not one fold for "
                "each image."
            )
        backbone = backbone_in(folder.name)
        try:
            self.recipe = stored_recipe(self.record.settings | {"backbone": backbone})
        except ValueError:
            raise ValueError(
                f"{folder} is named after no backbone. If it is a copy, move it out of "
                "the study."
            ) from None
        self.planned_folds = len(tested_folds(self.split.folds))
        # What --groups must say to split the images in the same way again.
        self.groups_option = self.recipe.groups
        if "grouping" not in self.split.model_fields_set:
            self._upgrade_groups()

    @cached_property
    def manifest(self) -> Manifest:
        dataset, split = self.dataset, self.split
        return Manifest(
            name=self.folder.parts[-3],
            source=path_from(self.study, dataset.sources[-1]),
            fingerprint=dataset.fingerprint,
            classes=dataset.classes,
            scaling=self.record.scaling,
            paths=dataset.paths,
            hashes=dataset.hashes,
            labels=np.array(dataset.labels),
            groups=None if split.groups is None else np.array(split.groups),
            ties=np.array(split.ties) if split.ties else None,
            given_folds=np.array(split.folds) if split.given else None,
            folds=np.array(split.folds),
            grouping=split.grouping,
            remarks=split.notes,
        )

    @cached_property
    def results(self) -> dict[str, dict[int, Result]]:
        """By member and fold."""
        found: dict[Name, dict[int, Result]] = {}
        for path, repeat, fold in _result_files(self.folder):
            if result := load_result(path):
                name = Name.parse(path.parent.name)
                code = name.code or self.code.first.get(name.stem, "")
                if code == self.code.current.get(name.stem):
                    code = ""
                name = replace(name, code=code, repeat=repeat)
                found.setdefault(name, {})[fold] = result
        return {str(name): found[name] for name in sorted(found, key=lambda n: n.rank)}

    @cached_property
    def rows(self) -> np.ndarray:
        """The images of the folds that any member has finished."""
        finished = [fold for folds in self.results.values() for fold in folds]
        return np.flatnonzero(np.isin(self.split.folds, finished))

    @cached_property
    def recipes_tried(self) -> int:
        """How many experiments the study has on these images, this one included."""
        folders = self.folder.parents[1].glob("*/*/")
        return sum(any(folder.glob("*/repeat*.npz")) for folder in folders)

    def full_name(self, member: str) -> str:
        """`melu4` is stored as `melu4@1`."""
        name = Name.parse(member)
        at_one = str(Name(f"{name.stem}@1", name.unlabelled, name.code, name.repeat))
        return at_one if at_one in self.results else member

    def _upgrade_groups(self) -> None:
        """Before 1.2, a study had the groups that it was given, and stored no rule."""
        if self.split.groups is None:
            self.groups_option = "none"
            return
        is_table = self.dataset.sources[0].lower().endswith(tuple(TABLE_SUFFIXES))
        option = self.recipe.groups or ("group" if is_table else "folder")
        kind: Literal["folder", "column", "name"] = "name"
        if option == "folder":
            kind = "folder"
        elif is_table and not re.search(r"[\\(\[]", option):
            kind = "column"
        self.groups_option = option
        self.split.grouping = Grouping(
            kind=kind,
            option=option,
            example_path=self.dataset.paths[0],
            example_group=self.split.groups[0],
        )


def _result_files(folder: Path) -> Iterator[tuple[Path, int, int]]:
    """Each with its repeat and fold. Of two equal files, the shorter path counts."""
    originals: dict[str, Path] = {}
    paths = folder.glob("*/*.npz")
    for path in sorted(paths, key=lambda path: (len(path.parent.name), path)):
        if match := _FILE_NAME.fullmatch(path.name):
            original = originals.setdefault(file_hash(path), path)
            if original.parent == path.parent:
                yield path, int(match[1]), int(match[2])
            else:
                _warn_of_copy(path, original.parent.name)


def _warn_of_copy(path: Path, original: str) -> None:
    text = (
        f"{path.parent} holds copies of the results of {original}, which are left out."
    )
    warnings.warn(text, stacklevel=1)


def backbone_folder(recipe_folder: Path, backbone: str) -> Path:
    return recipe_folder / folder_name(backbone)


def result_path(folder: Path, name: Name, code: str, fold: int) -> Path:
    """The first code that a name had, recorded or not, keeps the bare name."""
    first = CodeRecord.read(folder / "code.json").first.get(name.stem, code)
    method = replace(name, code="" if code == first else code).method
    return folder / method / f"repeat{name.repeat}-fold{fold}.npz"


def save_result(result: Result, path: Path) -> None:
    about = {**result.about, "versions": library_versions(), "folder": path.parent.name}
    arrays: dict[str, Any] = result.arrays
    with atomic(path) as scratch, open(scratch, "wb") as file:
        encoded = np.frombuffer(json.dumps(about).encode(), np.uint8)
        np.savez_compressed(file, about=encoded, **arrays)


def load_result(path: Path) -> Result | None:
    """None unless the file is there, whole, and in the folder that it was saved in."""
    try:
        with open(path, "rb") as file, np.load(file) as stored:
            arrays = dict(stored)  # Reading every array checks the zip's checksums.
        about = json.loads(arrays.pop("about").tobytes())
    except FileNotFoundError:
        return None
    except _DAMAGE:
        warnings.warn(f"{path} is damaged, and counts as not trained.", stacklevel=2)
        return None
    saved_in = about.pop("folder", path.parent.name)
    if saved_in != path.parent.name:
        _warn_of_copy(path, saved_in)
        return None
    return Result(about, arrays)


def library_versions() -> dict[str, str]:
    others = {name: version(name) for name in ("torch", "torchvision", "numpy")}
    return {"melu-lib": __version__} | others
