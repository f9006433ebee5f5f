"""Finds again the images of a stored manifest."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from melu_lib.datasets.catalogue import needs_download
from melu_lib.datasets.decode import decode, files_hash
from melu_lib.datasets.listing import Layout, Listing, without_companions
from melu_lib.datasets.load import Dataset, list_source, resolve_source
from melu_lib.datasets.manifest import HASH_DIGITS, fingerprint, with_ties
from melu_lib.datasets.ties import pixel_hash
from melu_lib.study.results import Stored
from melu_lib.support.files import path_from
from melu_lib.training.inputs import layout_of, reading_of

Source = str | Path | None


def read_dataset(stored: Stored, source: Source = None, only: bool = False) -> Dataset:
    """The manifest with its pixels, on the scale that the study stored."""
    manifest = stored.manifest
    listing = find_listing(stored, range(len(manifest)), source, only)
    decoded = decode(listing, *reading_of(stored.recipe), manifest.scaling)
    decoded.refuse_broken()
    if stored.split.ties is None and stored.groups_option != "none":
        # An older study kept its copies together, but did not store them.
        manifest = replace(manifest, ties=with_ties(manifest, decoded.files).ties)
    return Dataset(**vars(manifest), images=decoded.images, files=decoded.files)


def find_listing(
    stored: Stored, rows: Iterable[int], source: Source = None, only: bool = False
) -> Listing:
    """These rows of the manifest, at `source` or where the study last saw them.

    With `only`, the place must hold no further image, and the same labels. Nothing is
    decoded or downloaded. FileNotFoundError says what became of them.
    """
    rows, fault = list(rows), "are not there"
    last_seen = [path_from(stored.study, hint) for hint in stored.dataset.sources]
    for place in [str(source)] if source else last_seen:
        if needs_download(place):
            continue
        try:
            listing = _list(stored, resolve_source(place))
            found = _unchanged(stored, listing, rows)
        except FileNotFoundError:
            continue
        except ValueError as error:
            fault = f"cannot be read ({error})"
            continue
        if found and (not only or _is_the_set(stored, listing, place)):
            return found
        fault = "have changed"
    raise FileNotFoundError(
        f"The images of {stored.manifest.name} at {source or last_seen[0]} {fault}. "
        "Name their source with --data."
    )


def _list(stored: Stored, source: str) -> Listing:
    """Without a look for groups. An outside set is listed as `predict` listed it."""
    layout, paths = layout_of(stored.recipe), stored.manifest.paths
    if not stored.split.model_dataset:
        return list_source(source, "none", layout=layout)
    if os.path.isabs(source) and os.path.isdir(source):
        return without_companions(Listing(Path(source), paths, [""] * len(paths)))
    with suppress(ValueError):
        return list_source(source, "none", needs_labels=False, layout=layout)
    return list_source(source, "none", False, Layout(images=layout.images))


def _unchanged(stored: Stored, listing: Listing, rows: list[int]) -> Listing | None:
    manifest = stored.manifest
    # An older study has one hash for all its files, and an older outside set has none.
    checked = rows if manifest.hashes else list(range(len(manifest)))
    places = {path: place for place, path in enumerate(listing.paths)}
    if not all(manifest.paths[row] in places for row in checked):
        return None
    hashes = [_hash(listing, places[manifest.paths[row]]) for row in checked]
    if manifest.hashes:
        short = [each[:HASH_DIGITS] for each in hashes]
        same = short == [manifest.hashes[row] for row in rows]
    else:
        whole = fingerprint(manifest.paths, hashes, manifest.classes, manifest.labels)
        same = whole == manifest.fingerprint or bool(stored.split.model_dataset)
    return listing.subset(places[manifest.paths[row]] for row in rows) if same else None


def _hash(listing: Listing, row: int) -> str:
    if listing.arrays is None:
        return files_hash(listing, listing.paths[row])
    return pixel_hash(listing.arrays[row])


def _is_the_set(stored: Stored, listing: Listing, place: str) -> bool:
    manifest = stored.manifest
    labels = [manifest.classes[label] for label in manifest.labels]
    # The labels of a folder are in its paths.
    labelled = os.path.isdir(place) or listing.labels == labels
    return labelled and listing.paths == manifest.paths
