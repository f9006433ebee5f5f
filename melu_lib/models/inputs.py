"""Lists the images that a model is given, with any labels and groups."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from glob import glob
from itertools import compress, groupby
from pathlib import Path, PurePosixPath

from natsort import natsorted

from melu_lib.datasets.dicom import is_dicom
from melu_lib.datasets.folders import list_folder
from melu_lib.datasets.grouping import Grouping
from melu_lib.datasets.images import is_image_file
from melu_lib.datasets.listing import Layout, Listing, unlabelled_listing
from melu_lib.datasets.load import list_source, resolve_source
from melu_lib.datasets.notes import Note
from melu_lib.datasets.walk import find_images
from melu_lib.models.patients import (
    are_of_training_groups,
    namesakes_apart,
    with_new_groups,
)
from melu_lib.models.record import ModelRecord


@dataclass(frozen=True)
class NewImages:
    """Either every listing has groups, or none has."""

    sources: list[str]  # as `resolve_source` gives them
    listings: list[Listing]
    layout: Layout
    of_training_groups: set[str]  # those of `paths`

    def __len__(self) -> int:
        return sum(len(listing.paths) for listing in self.listings)

    @property
    def paths(self) -> list[str]:
        return [path for listing in self.listings for path in full_paths(listing)]

    @property
    def names(self) -> list[str]:
        """Each image's path within its source."""
        return [name for listing in self.listings for name in listing.paths]

    @property
    def grouping(self) -> Grouping | None:
        return self.listings[0].grouping


def list_images(
    given: list[str | Path],
    model: ModelRecord,
    layout: Layout,
    groups: str | None = None,
    new_groups: bool = False,
) -> NewImages:
    """`new_groups` says that no group is a training group, whatever its name."""
    places = [place for each in given for place in _expand(str(each))]
    skipped = dict.fromkeys(filter(_is_dicom_without_image, places))
    if not (places := [place for place in places if place not in skipped]):
        raise ValueError("No images were given.")
    sources = [resolve_source(place) for place in places]
    # A table may be laid out as in training, or in a way of its own.
    usual = Layout(
        layout.path_column or model.settings.get("path_column"),
        layout.label_column or model.settings.get("label_column"),
        layout.images,
    )
    listings = []
    origins: list[str | None] = []
    for loose, run in groupby(places, _is_one_image):
        if loose:  # Joined, so that they too go through the network in batches.
            listings.append(_list_files(list(run)))
            origins.append(None)
            continue
        for place in run:
            listings.append(_list_one(place, model.classes, usual, layout))
            origins.append(resolve_source(place))

    if skipped:
        listings[0].notes.append(Note.of("not_images", skipped))
    grouped = with_new_groups(listings, model, groups)
    related: set[str] = set()
    if model.trained_on_groups and not new_groups:
        for plain, listing in zip(listings, grouped, strict=True):
            known = are_of_training_groups(plain, listing.groups, model)
            related.update(compress(full_paths(plain), known))
    grouped = namesakes_apart(grouped, origins, model.classes, said=bool(groups))
    return NewImages(sources, grouped, usual, related)


def _list_one(
    place: str | Path, classes: list[str], layout: Layout, fallback: Layout
) -> Listing:
    """A folder or any other source of `melu run`, as yet without groups."""
    source = resolve_source(place)
    if os.path.isabs(source) and os.path.isdir(source):
        return _list_folder(Path(place).expanduser(), classes, layout, fallback)
    if layout != fallback:
        with suppress(ValueError):
            return list_source(source, "none", needs_labels=False, layout=layout)
    return list_source(source, "none", needs_labels=False, layout=fallback)


def full_paths(listing: Listing) -> list[str]:
    return [(listing.root / path).as_posix() for path in listing.paths]


def _expand(pattern: str) -> list[str]:
    """Windows shells leave wildcards to the program."""
    if os.path.exists(pattern):
        return [pattern]
    return natsorted(glob(pattern)) or [pattern]


def _is_one_image(place: str) -> bool:
    path = Path(place).expanduser()
    return path.is_file() and is_image_file(path)


def _is_dicom_without_image(place: str) -> bool:
    return os.path.isfile(place) and is_dicom(Path(place)) and not is_image_file(place)


def _list_files(files: list[str]) -> Listing:
    paths = [Path(file).expanduser().as_posix() for file in files]
    listing = unlabelled_listing(Path(), paths)
    listing.subfolders = [_if_numbered(Path(path).parent) for path in listing.paths]
    return listing


def _list_folder(
    root: Path, classes: list[str], layout: Layout, fallback: Layout
) -> Listing:
    """Any folder of images will do. It is labelled if its folders name classes."""
    paths, skipped = find_images(root)
    if not paths:
        raise ValueError(f"{root} holds no images that can be read.")
    listing = unlabelled_listing(root, paths)
    if skipped:
        listing.notes.append(Note.of("not_images", skipped))
    folders = [PurePosixPath(path).parts[:-1] for path in listing.paths]
    listing.subfolders = [
        parts[0] if parts else _if_numbered(root) for parts in folders
    ]
    cause = Note.of("no_class_folders", classes, folder=str(root))
    for each in dict.fromkeys([layout, fallback]):
        try:
            found = list_folder(root, each)
        except ValueError as error:
            if any(name in classes for parts in folders for name in parts):
                cause = Note.of("no_labels", cause=str(error))
            continue
        if set(found.labels) & set(classes):
            return _labelled_as(listing, found)
    if any(folders):
        listing.notes.append(cause)
    return listing


def _labelled_as(listing: Listing, found: Listing) -> Listing:
    """`found` lacks the images that lie in no class folder."""
    labels = dict(zip(full_paths(found), found.labels, strict=True))
    subfolders = dict(zip(full_paths(found), found.subfolders or (), strict=True))
    paths = full_paths(listing)
    return replace(
        listing,
        labels=[labels.get(path, "") for path in paths],
        subfolders=[subfolders.get(path, "") for path in paths],
    )


def _if_numbered(folder: Path) -> str:
    """A folder given as "patient7" may be a group, and one given as "new" is not."""
    name = folder.absolute().name
    return name if any(map(str.isdigit, name)) else ""
