"""The images of a source and what is known of them, before any is decoded."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from melu_lib.datasets.grouping import Grouping
from melu_lib.datasets.masks import find_masks, masks_note
from melu_lib.datasets.notes import Note
from melu_lib.datasets.tiff import companions


@dataclass(frozen=True)
class Layout:
    """Where the user says that the images and their labels are."""

    path_column: str | None = None
    label_column: str | None = None  # of a folder: the level of its classes, 1 or 2
    images: str | Path | None = None


@dataclass
class Listing:
    root: Path
    paths: list[str]  # relative to root, with forward slashes
    labels: list[str]
    groups: list[str] | None = None
    folds: list[int] | None = None
    notes: list[Note] = field(default_factory=list)
    # For a source that holds pixels, not files.
    arrays: Sequence[np.ndarray] | None = None
    depth: str = ""  # of the arrays, where their type does not tell
    # A table's other columns, by their headings.
    columns: dict[str, list[str]] = field(default_factory=dict)
    # The folder that an image lies in besides its class and its split, or "".
    subfolders: list[str] | None = None
    # The further files of each OME image that spans several.
    parts: dict[str, list[str]] = field(default_factory=dict)
    grouping: Grouping | None = None
    other_groupings: list[Grouping] = field(default_factory=list)
    # Why the groups or the classes could not be decided, and the ways on.
    doubt: Note | None = None

    def subset(self, rows: Iterable[int]) -> "Listing":
        kept = list(rows)

        def pick(column: Sequence[Any] | None) -> Any:
            return None if column is None else [column[row] for row in kept]

        names = ("paths", "labels", "groups", "folds", "arrays", "subfolders")
        return replace(
            self,
            columns={name: pick(column) for name, column in self.columns.items()},
            **{name: pick(getattr(self, name)) for name in names},
        )


def unlabelled_listing(root: Path, paths: list[str]) -> Listing:
    return without_companions(without_masks(Listing(root, paths, [""] * len(paths))))


def without_masks(listing: Listing) -> Listing:
    masks = find_masks(listing.root, listing.paths)
    if masks:
        listing.notes.append(masks_note(masks))
    rows = enumerate(listing.paths)
    return listing.subset(row for row, path in rows if path not in masks)


def without_companions(listing: Listing) -> Listing:
    """Lists an OME image of several files once, under the first that describes it."""
    files = {
        row: os.path.realpath(listing.root / path)
        for row, path in enumerate(listing.paths)
        if path.lower().endswith((".tif", ".tiff"))
    }
    # Under another label a part stays, and is reported as a duplicate.
    taken: set[tuple[str, str]] = set()
    for row, file in files.items():
        label = listing.labels[row]
        if (file, label) not in taken and (parts := companions(file)):
            listing.parts[listing.paths[row]] = sorted(parts)
            taken |= {(part, label) for part in parts}
    further = {row for row in files if (files[row], listing.labels[row]) in taken}
    if further:
        listing.notes.append(Note.of("ome_parts", further, most=0))
    rows = range(len(listing.paths))
    return listing.subset(row for row in rows if row not in further)
