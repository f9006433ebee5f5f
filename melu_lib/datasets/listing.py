"""The images of a source and what is known of them, before any is decoded."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from melu_lib.messages import some

TRAIN_ONLY = -1
_TEST = -2
_SPLITS = dict.fromkeys(["train", "training", "val", "valid", "validation", "-1"], TRAIN_ONLY)
_SPLITS |= dict.fromkeys(["test", "testing"], _TEST)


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
    """Of a folder, where a bare number is a class."""
    return name[0].isalpha() and _fold_key(name) is not None


def number_folds(names: Sequence[str]) -> list[int] | None:
    """Test folds count from 0 in their own order; training and validation images are never tested."""
    keys = {name: _fold_key(name) for name in names}
    if strange := [repr(name) for name, key in keys.items() if key is None]:
        raise ValueError(f"A fold is a number, or train, val or test, and not {some(strange)}.")
    tested = sorted({key for key in keys.values() if key is not None and key != TRAIN_ONLY})
    if _TEST in tested and len(tested) > 1:
        raise ValueError("The set has both numbered folds and a test split. Keep one of the two.")
    numbers = {
        name: TRAIN_ONLY if key == TRAIN_ONLY else tested.index(key or 0) for name, key in keys.items()
    }
    return [numbers[name] for name in names] if tested else None


def _fold_key(name: str) -> int | None:
    numbered = re.fullmatch(r"(?:fold[\s_-]*)?(\d+)(?:[.,]0+)?", name, re.IGNORECASE)
    return int(numbered[1]) if numbered else _SPLITS.get(name.lower())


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
    groups = [match[min(1, expression.groups)] or match[0] for match in matches if match]
    if len(set(groups)) == 1:
        raise ValueError(
            f"--groups {pattern!r} finds {groups[0]!r} in every name. Put the part that varies in brackets, "
            r"as in 'patient(\d+)'."
        )
    return groups
