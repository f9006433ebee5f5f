"""Each image's facts, settled once: its hash, class, group, copies and fold."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from natsort import natsorted

from melu_lib.datasets.decode import Scaling
from melu_lib.datasets.grouping import Grouping
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.notes import Note
from melu_lib.datasets.simulated import SIMULATED, SIMULATED_CELLS
from melu_lib.datasets.ties import copies, fields_of_view, identical, joined
from melu_lib.support.files import json_hash
from melu_lib.support.messages import some

HASH_DIGITS = 8  # enough to notice that a file has changed


@dataclass(eq=False, repr=False, kw_only=True)
class Manifest:
    """A row for each image. `check`, `run` and `predict` make one, for all to read."""

    name: str
    source: str  # an absolute path, or a built-in name
    fingerprint: str  # of the paths, files and labels together
    classes: list[str]
    scaling: Scaling

    paths: list[str]
    hashes: list[str]  # of the files' bytes, as JPEG decoders differ in their pixels
    labels: np.ndarray  # indices into classes
    groups: np.ndarray | None = None
    # Equal for turned copies and for channel files of one field. None where that
    # ties no more images than the groups and identical pictures do.
    ties: np.ndarray | None = None
    given_folds: np.ndarray | None = None  # the set's own
    folds: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # once dealt

    grouping: Grouping | None = None  # the rule that gave the groups
    other_groupings: list[Grouping] = field(default_factory=list)
    remarks: list[Note] = field(default_factory=list)

    @property
    def simulated(self) -> bool:
        return self.source in (SIMULATED, SIMULATED_CELLS)

    @property
    def notes(self) -> list[str]:
        """The remarks in words."""
        return [str(remark) for remark in self.remarks]

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        classes = f"{len(self.classes)} classes ({some(self.classes, 10)})"
        return f"{self.name}: {len(self):,} images of {classes}"


def make_manifest(
    source: str,
    listing: Listing,
    files: pd.DataFrame,
    scaling: Scaling,
    *,
    by_image: bool = False,
    classes: list[str] | None = None,
) -> Manifest:
    """`files` has the decoder's row for each image of the listing.

    `by_image` ties none but identical pictures. A model passes its own `classes`.
    """
    classes = classes or natsorted(sorted(set(listing.labels)))
    if len(classes) < 2:
        raise ValueError(
            f"{source} has only the class {some(classes)}; a classifier needs two or "
            "more."
        )
    labels = pd.Index(classes).get_indexer(listing.labels).astype(np.int64)
    hashes = list(files["file_hash"])
    manifest = Manifest(
        name=source_name(source),
        source=source,
        fingerprint=fingerprint(listing.paths, hashes, classes, labels),
        classes=classes,
        scaling=scaling,
        paths=listing.paths,
        hashes=[each[:HASH_DIGITS] for each in hashes],
        labels=labels,
        groups=None if listing.groups is None else np.array(listing.groups),
        given_folds=None if listing.folds is None else np.array(listing.folds),
        grouping=listing.grouping,
        other_groupings=listing.other_groupings,
        remarks=[*listing.notes, *_alike_notes(classes), *_no_data_notes(files)],
    )
    if by_image:
        return manifest
    return _mend_given_split(with_ties(manifest, files), files)


def source_name(source: str) -> str:
    path = Path(source)
    return path.stem.removesuffix(".tar") if path.is_file() else path.name


def fingerprint(
    paths: list[str], hashes: list[str], classes: list[str], labels: np.ndarray
) -> str:
    return json_hash([paths, hashes, classes, labels.tolist()])


def units(manifest: Manifest, files: pd.DataFrame) -> np.ndarray:
    """A number for each image, equal for all that must share a fold."""
    same = identical(files, "pixel_hash", manifest.groups is not None)
    return joined(same, manifest.groups, manifest.ties)


def with_ties(manifest: Manifest, files: pd.DataFrame) -> Manifest:
    found = {
        "copies": copies(files, manifest.groups is not None),
        "fields": fields_of_view(manifest.paths, manifest.labels.tolist()),
    }
    for kind, ties in found.items():
        tied = replace(manifest, ties=joined(ties, manifest.ties))
        if units(tied, files).max() < units(manifest, files).max():
            distinct = files.assign(tie=ties).drop_duplicates(["tie", "pixel_hash"])
            sets = distinct[distinct.duplicated("tie", keep=False)].groupby("tie")
            examples = [" = ".join(same["path"][:3]) for _, same in sets]
            images = int(distinct.duplicated("tie").sum())
            note = Note.of(kind, examples, most=2, images=images)
            manifest = replace(tied, remarks=[*manifest.remarks, note])
    return manifest


def _mend_given_split(manifest: Manifest, files: pd.DataFrame) -> Manifest:
    """Copies go to the first fold that has one. Groups that cross are refused later."""
    given = manifest.given_folds
    if given is None or manifest.groups is not None:
        return manifest
    first = pd.Series(given).groupby(units(manifest, files)).transform("min").to_numpy()
    moved = np.array(manifest.paths)[first != given]
    if not len(moved):
        return manifest
    remarks = [*manifest.remarks, Note.of("moved_copies", moved)]
    return replace(manifest, given_folds=first, remarks=remarks)


def _alike_notes(names: list[str]) -> list[Note]:
    spellings = Counter(name.casefold() for name in names)
    alike = [name for name in names if spellings[name.casefold()] > 1]
    return [Note.of("alike_classes", alike, most=10)] if alike else []


def _no_data_notes(files: pd.DataFrame) -> list[Note]:
    marked = files.dropna(subset="no_data").itertuples()
    values = [f"{row.path} ({row.no_data:g})" for row in marked]
    return [Note.of("no_data", values)] if values else []
