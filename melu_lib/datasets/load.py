"""From any kind of source to decoded, labelled images."""

from collections import Counter
from dataclasses import dataclass, field, replace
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
from melu_lib.datasets.groups import with_groups
from melu_lib.datasets.listing import Layout, Listing, without_companions
from melu_lib.datasets.notes import Note
from melu_lib.datasets.pixels import Reading
from melu_lib.datasets.sheets import TABLE_SUFFIXES
from melu_lib.datasets.simulated import SIMULATED, list_simulated
from melu_lib.datasets.table import list_table
from melu_lib.datasets.ties import copies, fields_of_view, joined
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
    other_groupings: list[Grouping] = field(default_factory=list)

    @property
    def simulated(self) -> bool:
        return self.source == SIMULATED

    @property
    def fingerprint(self) -> str:
        """Of the files' bytes, since JPEG decoders give slightly different pixels."""
        hashes = list(self.files["file_hash"])
        return json_hash([self.paths, hashes, self.classes, self.labels.tolist()])

    @property
    def units(self) -> np.ndarray:
        """A number for each image, equal for all that must share a fold."""
        return joined(self.files["pixel_hash"], self.groups, self.ties)

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        classes = f"{len(self.classes)} classes ({some(self.classes, 10)})"
        return f"{self.name}: {len(self):,} images of {classes}"


def resolve_source(source: str | Path) -> str:
    """An absolute path or a built-in name. What exists on disk wins over a name."""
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


def source_name(source: str) -> str:
    path = Path(source)
    return path.stem.removesuffix(".tar") if path.is_file() else path.name


def list_source(
    source: str,
    groups: str | None = None,
    needs_labels: bool = True,
    layout: Layout | None = None,
) -> Listing:
    """`source` comes from `resolve_source`."""
    listing = without_companions(_list(source, layout or Layout(), needs_labels))
    listing = with_groups(listing, groups)
    found, entry = listing.grouping, catalogue().get(source)
    if found and found.automatic and entry and entry.group_noun:
        listing.grouping = found.model_copy(update={"noun": entry.group_noun})
    if groups and needs_labels and found and len(set(listing.groups or ())) == 1:
        raise ValueError(
            f"{found.flag} finds {found.example_group!r} for every image. In a "
            r"pattern, put the part that varies in brackets, as in 'patient(\d+)'."
        )
    if listing.columns and not (groups or found or listing.doubt):
        listing.notes.append(Note.of("unused_columns", listing.columns))
    return listing


def _list(source: str, layout: Layout, needs_labels: bool) -> Listing:
    path = Path(source)
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return list_table(path, layout, needs_labels)
    if needs_labels and (layout.path_column or layout.images):
        raise ValueError(f"--path-column and --images are for a table, not {source}.")
    if source == SIMULATED:
        return list_simulated()
    if not path.is_absolute():
        return list_catalogued(source, layout)
    if path.is_dir():
        return list_folder(path, layout)
    if path.suffix.lower() == ".npz":
        return list_npz(path)
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        return list_folder(unpack_to_cache(path), layout)
    raise ValueError(
        f"{path.name} is not a folder, a CSV, TSV or xlsx table, an .npz, a zip or a "
        "tar archive."
    )


def load_dataset(
    source: str | Path,
    size: int = 224,
    *,
    groups: str | None = None,
    channels: tuple[int, ...] = (),
    projection: str | None = None,
    crop: int = 0,
    path_column: str | None = None,
    label_column: str | int | None = None,
    images: str | Path | None = None,
) -> Dataset:
    """Reads a folder of class folders, a table, an `.npz`, an archive or a named set.

    The keyword arguments are the fields of `Recipe` with the same names.

    >>> data = load_dataset("kather_sample", size=16)
    >>> tuple(data.images.shape), data.classes[0]
    ((400, 3, 16, 16), '01_TUMOR')
    >>> data.grouping.noun, len(set(data.groups))
    ('slide', 10)
    """
    if size < 1:
        raise ValueError(f"size must be at least 1, not {size}.")
    source = resolve_source(source)
    layout = Layout(path_column, str(label_column) if label_column else None, images)
    listing = list_source(source, groups, layout=layout)
    if listing.doubt:
        raise ValueError(str(listing.doubt))
    decoded = decode(listing, size, Reading(tuple(channels or ()), projection, crop))
    decoded.refuse_broken()
    return assemble(source, listing, decoded, by_image=groups == "none")


def assemble(
    source: str, listing: Listing, decoded: Decoded, by_image: bool
) -> Dataset:
    """The images that could be read. `by_image` ties none but identical ones."""
    listing = listing.subset(decoded.files.index)
    files = decoded.files.reset_index(drop=True)
    classes = natsorted(sorted(set(listing.labels)))
    if len(classes) < 2:
        raise ValueError(
            f"{source} has only the class {some(classes)}; a classifier needs two or "
            "more."
        )
    numbers = {name: number for number, name in enumerate(classes)}
    data = Dataset(
        name=source_name(source),
        source=source,
        images=decoded.images,
        labels=np.array([numbers[label] for label in listing.labels], dtype=np.int64),
        classes=classes,
        paths=listing.paths,
        groups=None if listing.groups is None else np.array(listing.groups),
        given_folds=None if listing.folds is None else np.array(listing.folds),
        files=files.drop(columns="sketch"),
        scaling=decoded.scaling,
        notes=[
            *map(str, listing.notes),
            *_alike_notes(classes),
            *_no_data_notes(files),
        ],
        grouping=listing.grouping,
        other_groupings=listing.other_groupings,
    )
    return data if by_image else _mend_given_split(_tie(data, files))


def _tie(data: Dataset, files: pd.DataFrame) -> Dataset:
    found = {
        "flipped, turned or newly saved copies of others": copies(files),
        "further channels or magnifications of a field": fields_of_view(
            data.paths, data.labels.tolist()
        ),
    }
    for kind, ties in found.items():
        tied = replace(data, ties=joined(ties, data.ties))
        if tied.units.max() < data.units.max():
            distinct = files.assign(tie=ties).drop_duplicates(["tie", "pixel_hash"])
            sets = distinct[distinct.duplicated("tie", keep=False)].groupby("tie")
            examples = [" = ".join(same["path"][:3]) for _, same in sets]
            note = (
                f"{distinct.duplicated('tie').sum():,} images are {kind}, and share a "
                f"fold with them: {some(examples, 2)}."
            )
            data = replace(tied, notes=[*data.notes, note])
    return data


def _mend_given_split(data: Dataset) -> Dataset:
    """Copies go to the first fold that has one. Groups that cross are refused later."""
    if data.given_folds is None or data.groups is not None:
        return data
    first = pd.Series(data.given_folds).groupby(data.units).transform("min").to_numpy()
    moved = np.array(data.paths)[first != data.given_folds]
    if not len(moved):
        return data
    note = (
        f"The set's own split has copies of one picture on both sides. {len(moved):,} "
        f"were moved to the training part or the first fold with one: {some(moved)}."
    )
    return replace(data, given_folds=first, notes=[*data.notes, note])


def _alike_notes(names: list[str]) -> list[str]:
    spellings = Counter(name.casefold() for name in names)
    alike = some((name for name in names if spellings[name.casefold()] > 1), 10)
    if not alike:
        return []
    return [f"These classes differ only in capitals, and are kept apart: {alike}."]


def _no_data_notes(files: pd.DataFrame) -> list[str]:
    marked = files.dropna(subset="no_data").itertuples()
    values = some(f"{row.path} ({row.no_data:g})" for row in marked)
    if not values:
        return []
    return [
        "A value far from all others was taken for missing data and read as 0: "
        f"{values}."
    ]
