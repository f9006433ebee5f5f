"""The images of a source and what is known of them, before any is decoded."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from melu_lib.messages import some

TRAIN_ONLY = -1
_TRAIN_NAMES = {"train", "training", "val", "valid", "validation", str(TRAIN_ONLY)}
_TEST_NAMES = {"test", "testing"}


@dataclass
class Listing:
    root: Path
    paths: list[str]  # relative to root, with forward slashes
    labels: list[str]
    groups: list[str] | None = None
    folds: list[int] | None = None
    notes: list[str] = field(default_factory=list)
    arrays: Sequence[np.ndarray] | None = None  # for a source that holds pixels, not files

    def subset(self, rows: Iterable[int]) -> "Listing":
        def pick(column: Any) -> Any:
            return None if column is None else [column[row] for row in kept]

        kept = list(rows)
        columns = ("paths", "labels", "groups", "folds", "arrays")
        return replace(self, **{name: pick(getattr(self, name)) for name in columns})


def unlabelled_listing(root: Path, paths: list[str]) -> Listing:
    return Listing(root, paths, [""] * len(paths))


def is_split_name(name: str) -> bool:
    return name.lower() in _TRAIN_NAMES | _TEST_NAMES or bool(re.fullmatch(r"fold[\s_-]*\d+", name, re.I))


def number_folds(names: Sequence[str]) -> list[int] | None:
    """Test folds count from 0 in natural order; training and validation images are never tested."""
    keys = [name.lower() for name in names]
    keys = [
        "test" if key in _TEST_NAMES else re.sub(r"^(?:fold[\s_-]*)?0*(\d+)(\.0+)?$", r"\1", key)
        for key in keys
    ]
    tested = natsorted(set(keys) - _TRAIN_NAMES)
    if "test" in tested and (strange := [key for key in tested if key != "test"]):
        raise ValueError(
            f"Folds are numbers, or else train, val and test; this set mixes test with {some(strange)}."
        )
    numbers = {key: number for number, key in enumerate(tested)}
    return [numbers.get(key, TRAIN_ONLY) for key in keys] if tested else None


def groups_from_pattern(paths: Sequence[str], pattern: str) -> list[str]:
    """The first bracket of a regular expression, or its whole match, in the file name or else the path."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"--groups {pattern!r} is not a regular expression: {error}.") from None
    matches = [expression.search(path.rpartition("/")[2]) or expression.search(path) for path in paths]
    if missed := [path for path, match in zip(paths, matches, strict=True) if not match]:
        raise ValueError(
            f"--groups {pattern!r} is no column, and as a pattern it does not match {some(missed)}."
        )
    return [match[min(1, expression.groups)] or match[0] for match in matches if match]
