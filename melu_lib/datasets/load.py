"""From any kind of source to decoded, labelled images."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from natsort import natsorted
from torch import Tensor

from melu_lib.datasets.archives import ARCHIVE_SUFFIXES
from melu_lib.datasets.arrays import list_npz
from melu_lib.datasets.catalogue import catalogue, list_catalogued, unpack_to_cache
from melu_lib.datasets.decode import Decoded, Scaling, decode
from melu_lib.datasets.folders import list_folder
from melu_lib.datasets.grouping import Grouping
from melu_lib.datasets.listing import Listing, groups_from_pattern, without_companions
from melu_lib.datasets.pixels import Reading
from melu_lib.datasets.simulated import SIMULATED, list_simulated
from melu_lib.datasets.table import TABLE_SUFFIXES, list_table
from melu_lib.support.files import json_hash
from melu_lib.support.messages import some, unknown


@dataclass(eq=False)
class Dataset:
    """Labelled images in memory, as `load_dataset` returns them.

    >>> data = load_dataset("simulated", size=16)
    >>> len(data), data.paths[0], data.classes[data.labels[0]]
    (360, 'filaments/0', 'filaments')
    """

    name: str
    source: str  # an absolute path, or a built-in name
    images: Tensor  # (N, 1 or 3, size, size), float16, 0 for black and 1 for white
    labels: np.ndarray  # indices into classes
    classes: list[str]
    paths: list[str]
    groups: np.ndarray | None
    given_folds: np.ndarray | None
    files: pd.DataFrame  # each image's size, depth, format and hashes
    scaling: Scaling
    notes: list[str]
    grouping: Grouping | None = None
    # Equal for turned copies and for channel files of one field. None where that
    # ties no more images than the groups and identical pictures do.
    ties: np.ndarray | None = None

    @property
    def simulated(self) -> bool:
        return self.source == SIMULATED

    @property
    def fingerprint(self) -> str:
        """Of the files' bytes, not the pixels: JPEG decoders differ between machines."""
        return json_hash(
            [
                self.paths,
                list(self.files["file_hash"]),
                self.classes,
                self.labels.tolist(),
            ]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"{self.name}: {len(self):,} images of {len(self.classes)} classes ({some(self.classes, 10)})"


def resolve_source(source: str | Path) -> str:
    """An absolute path, or a built-in name. Something that exists on disk wins over a name."""
    path = Path(source).expanduser()
    if str(source) and path.exists() and not (path / "study.json").exists():
        return str(path.resolve())
    names = [SIMULATED, *catalogue()]
    if str(source) in names:
        return str(source)
    if path.exists() and str(source):
        raise ValueError(f"{source} is a study, not a set of images.")
    if path.suffix or len(path.parts) > 1:
        raise FileNotFoundError(f"There is no file or folder {source}.")
    raise unknown("folder or dataset", str(source), names)


def list_source(
    source: str, groups: str | None = None, needs_labels: bool = True
) -> Listing:
    """`source` comes from `resolve_source`."""
    path = Path(source)
    if not path.is_absolute():
        listing = (
            list_simulated() if source == SIMULATED else list_catalogued(source, groups)
        )
    elif path.is_dir():
        listing = list_folder(path, groups)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        listing = list_table(path, groups, needs_labels)
    elif path.suffix.lower() == ".npz":
        listing = list_npz(path)
    elif path.name.lower().endswith(ARCHIVE_SUFFIXES):
        listing = list_folder(unpack_to_cache(path), groups)
    else:
        raise ValueError(
            f"{path.name} is not a folder, a CSV, TSV or xlsx table, an .npz, a zip or a tar archive."
        )
    listing = without_companions(listing)
    if groups == "none":
        listing.groups = None
    elif groups and listing.groups is None:
        listing.groups = groups_from_pattern(listing.paths, groups)
    return listing


def load_dataset(
    source: str | Path,
    size: int = 224,
    *,
    groups: str | None = None,
    channels: tuple[int, ...] = (),
    projection: str | None = None,
    crop: int = 0,
) -> Dataset:
    """Reads a folder of class folders, a table of labels, an `.npz`, an archive or a catalogue set.

    The keyword arguments are the fields of `Recipe` with the same names.

    >>> data = load_dataset("kather_sample", size=16, groups=r"CRC-Prim-HE-(\\d+)")
    >>> tuple(data.images.shape), data.classes[0], len(set(data.groups))
    ((400, 3, 16, 16), '01_TUMOR', 10)
    """
    if size < 1:
        raise ValueError(f"size must be at least 1, not {size}.")
    source = resolve_source(source)
    listing = list_source(source, groups)
    decoded = decode(listing, size, Reading(tuple(channels or ()), projection, crop))
    decoded.refuse_broken()
    return assemble(source, listing, decoded)


def assemble(source: str, listing: Listing, decoded: Decoded) -> Dataset:
    """The dataset of the images that could be read."""
    listing = listing.subset(decoded.files.index)
    classes = natsorted(sorted(set(listing.labels)))
    if len(classes) < 2:
        raise ValueError(
            f"{source} has only the class {some(classes)}; a classifier needs two or more."
        )
    for kind, names in (
        ("classes", classes),
        ("groups", sorted(set(listing.groups or ()))),
    ):
        spellings = Counter(name.casefold() for name in names)
        if alike := [name for name in names if spellings[name.casefold()] > 1]:
            listing.notes.append(
                f"These {kind} differ only in capitals, and are kept apart: {some(alike, 10)}."
            )
    if len(marked := decoded.files.dropna(subset="no_data")):
        values = (f"{row.path} ({row.no_data:g})" for row in marked.itertuples())
        listing.notes.append(
            f"A value far from all others was taken for missing data and read as 0: {some(values)}."
        )
    numbers = {name: number for number, name in enumerate(classes)}
    path = Path(source)
    return Dataset(
        name=path.stem.removesuffix(".tar") if path.is_file() else path.name,
        source=source,
        images=decoded.images,
        labels=np.array([numbers[label] for label in listing.labels], dtype=np.int64),
        classes=classes,
        paths=listing.paths,
        groups=None if listing.groups is None else np.array(listing.groups),
        given_folds=None if listing.folds is None else np.array(listing.folds),
        files=decoded.files.reset_index(drop=True),
        scaling=decoded.scaling,
        notes=listing.notes,
    )
