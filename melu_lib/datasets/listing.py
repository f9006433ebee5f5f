"""The images of a source and what is known of them, before any is decoded."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from melu_lib.datasets.tiff import companions
from melu_lib.support.messages import some

TRAIN_ONLY = -1
_TEST = -2
_SPLITS = dict.fromkeys(
    ["train", "training", "val", "valid", "validation", "-1"], TRAIN_ONLY
)
_SPLITS |= dict.fromkeys(["test", "testing"], _TEST)
_SUBJECT = re.compile(r"slide|patient|case|subject|animal|mouse|donor", re.IGNORECASE)
_POSITION = re.compile(
    r"(\b|_)([xyzt]|ch|channel|row|col|tile|patch|crop|frame|slice|aug|v)[-_ ]?$",
    re.IGNORECASE,
)


@dataclass
class Listing:
    root: Path
    paths: list[str]  # relative to root, with forward slashes
    labels: list[str]
    groups: list[str] | None = None
    folds: list[int] | None = None
    notes: list[str] = field(default_factory=list)
    arrays: Sequence[np.ndarray] | None = (
        None  # for a source that holds pixels, not files
    )

    def subset(self, rows: Iterable[int]) -> "Listing":
        def pick(column: Any) -> Any:
            return None if column is None else [column[row] for row in kept]

        kept = list(rows)
        columns = ("paths", "labels", "groups", "folds", "arrays")
        return replace(self, **{name: pick(getattr(self, name)) for name in columns})


def unlabelled_listing(root: Path, paths: list[str]) -> Listing:
    return without_companions(Listing(root, paths, [""] * len(paths)))


def without_companions(listing: Listing) -> Listing:
    """An OME image that spans several files is listed once, under the first that describes it."""
    files = [
        os.path.realpath(listing.root / path)
        if path.lower().endswith((".tif", ".tiff"))
        else ""
        for path in listing.paths
    ]
    parts: set[tuple[str, str]] = (
        set()
    )  # Under another label a part stays, and is reported as a duplicate.
    for file, label in zip(files, listing.labels, strict=True):
        if file and (file, label) not in parts:
            parts |= {(other, label) for other in companions(file)}
    kept = [
        row
        for row, part in enumerate(zip(files, listing.labels, strict=True))
        if part not in parts
    ]
    if len(kept) < len(files):
        listing.notes.append(
            f"{len(files) - len(kept)} files are further parts of OME images, read with them."
        )
    return listing.subset(kept)


def is_split_name(name: str) -> bool:
    """Of a folder, where a bare number is a class."""
    return name[0].isalpha() and _fold_key(name) is not None


def number_folds(names: Sequence[str]) -> list[int] | None:
    """Test folds count from 0 in their own order; training and validation images are never tested."""
    keys = {name: _fold_key(name) for name in names}
    if strange := [repr(name) for name, key in keys.items() if key is None]:
        raise ValueError(
            f"A fold is a number, or train, val or test, and not {some(strange)}."
        )
    tested = sorted(
        {key for key in keys.values() if key is not None and key != TRAIN_ONLY}
    )
    if _TEST in tested and len(tested) > 1:
        raise ValueError(
            "The set has both numbered folds and a test split. Keep one of the two."
        )
    numbers = {
        name: TRAIN_ONLY if key == TRAIN_ONLY else tested.index(key or 0)
        for name, key in keys.items()
    }
    return [numbers[name] for name in names] if tested else None


def _fold_key(name: str) -> int | None:
    numbered = re.fullmatch(r"(?:fold[\s_-]*)?(\d+)(?:[.,]0+)?", name, re.IGNORECASE)
    return int(numbered[1]) if numbered else _SPLITS.get(name.lower())


def likely_group_pattern(paths: Sequence[str], labels: Sequence[object]) -> str | None:
    """A pattern for the part of the file names that looks like a slide's or a patient's number.

    Such a number recurs within a class, which a serial number does not, and is not a tile's position.
    """
    names = [path.rpartition("/")[2] for path in paths]
    prefixes = re.findall(r"([A-Za-z]+(?:-[A-Za-z]+)*[-_ ]?)\d", names[0])
    numbered = [
        prefix + r"(\d+)" for prefix in prefixes if not _POSITION.search(prefix)
    ]
    first_field = (
        [] if _POSITION.search(re.split(r"\d", names[0])[0]) else [r"^([^_]*\d[^_]*)_"]
    )
    places = [
        (path.rpartition("/")[0], label)
        for path, label in zip(paths, labels, strict=True)
    ]
    for pattern in [*filter(_SUBJECT.search, numbered), *first_field, *numbered]:
        found = [match[1] for name in names if (match := re.search(pattern, name))]
        if len(found) == len(names):
            distinct = len(set(zip(places, found, strict=True)))
            if len(set(places)) < distinct <= len(names) / 2:
                return pattern
    return None


def groups_from_pattern(paths: Sequence[str], pattern: str) -> list[str]:
    """The first bracket of a regular expression, or its whole match, in the file name or else the path."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ValueError(
            f"--groups {pattern!r} is not a regular expression: {error}."
        ) from None
    matches = [
        expression.search(path.rpartition("/")[2]) or expression.search(path)
        for path in paths
    ]
    if missed := [
        path for path, match in zip(paths, matches, strict=True) if not match
    ]:
        raise ValueError(
            f"--groups {pattern!r} is no column, and as a pattern it does not match {some(missed)}."
        )
    groups = [
        match[min(1, expression.groups)] or match[0] for match in matches if match
    ]
    if len(set(groups)) == 1:
        raise ValueError(
            f"--groups {pattern!r} finds {groups[0]!r} in every name. Put the part that varies in brackets, "
            r"as in 'patient(\d+)'."
        )
    return groups
