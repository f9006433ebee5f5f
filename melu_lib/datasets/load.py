"""From any kind of source to decoded, labelled images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from melu_lib.datasets.archives import ARCHIVE_SUFFIXES
from melu_lib.datasets.arrays import list_npz
from melu_lib.datasets.catalogue import catalogue, list_catalogued, unpack_to_cache
from melu_lib.datasets.decode import Decoded, decode
from melu_lib.datasets.folders import list_folder
from melu_lib.datasets.groups import with_groups
from melu_lib.datasets.listing import Layout, Listing, without_companions
from melu_lib.datasets.manifest import Manifest, make_manifest, units
from melu_lib.datasets.notes import Note
from melu_lib.datasets.pixels import Reading
from melu_lib.datasets.sheets import TABLE_SUFFIXES
from melu_lib.datasets.simulated import SIMULATED, list_simulated
from melu_lib.datasets.suite import TASKS, is_suite, list_task
from melu_lib.datasets.table import list_table
from melu_lib.support.messages import some, unknown


@dataclass(eq=False, repr=False, kw_only=True)
class Dataset(Manifest):
    """Labelled images in memory, as `load_dataset` returns them.

    >>> data = load_dataset("simulated", size=16)
    >>> len(data), data.paths[0], data.classes[data.labels[0]]
    (360, 'filaments/0', 'filaments')
    """

    images: Tensor  # (N, 1 or 3, size, size), float16, 0 for black and 1 for white
    files: pd.DataFrame  # each image's size, depth, format and hashes

    @property
    def units(self) -> np.ndarray:
        """A number for each image, equal for all that must share a fold."""
        return units(self, self.files)


def resolve_source(source: str | Path) -> str:
    """An absolute path or a built-in name. What exists on disk wins over a name."""
    path = Path(source).expanduser()
    if str(source) and path.exists() and not (path / "study.json").exists():
        return str(path.resolve())
    names = [SIMULATED, *catalogue(), *TASKS]
    if str(source) in names:
        return str(source)
    if is_suite(source):
        raise ValueError(
            "The suite is three sets, for `melu run` or the bench. Here, name one: "
            f"{some(TASKS)}."
        )
    if path.exists() and str(source):
        raise ValueError(f"{source} is a study, not a set of images.")
    if path.suffix or len(path.parts) > 1:
        raise FileNotFoundError(f"There is no file or folder {source}.")
    raise unknown("folder or dataset", str(source), names)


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
    if source in TASKS:
        return list_task(source)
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
    # The suite's split is fixed, so that every result on it can be compared.
    by_image = by_image or source in TASKS
    manifest = make_manifest(source, listing, files, decoded.scaling, by_image=by_image)
    return Dataset(**vars(manifest), images=decoded.images, files=files)
