"""A fitted model on any number of images, a few at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from glob import glob
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from natsort import natsorted
from torch import Tensor

from melu_lib.analysis.ensembles import sum_rule
from melu_lib.datasets.cautions import traits
from melu_lib.datasets.decode import decode
from melu_lib.datasets.folders import find_images, list_folder
from melu_lib.datasets.images import IMAGE_SUFFIXES, VENDOR_SUFFIXES
from melu_lib.datasets.listing import Listing, unlabelled_listing
from melu_lib.datasets.load import list_source, resolve_source
from melu_lib.models.loading import Members
from melu_lib.support.messages import some
from melu_lib.training.inputs import reading_of
from melu_lib.training.scoring import in_batches

_CHUNK = 240


class Classified(NamedTuple):
    """A `table` row for each image. The rest is of those that could be read."""

    table: pd.DataFrame
    images: Tensor
    scores: np.ndarray  # (members, images, classes)


def classify(members: Members, listings: list[Listing]) -> Iterator[Classified]:
    record = members.record
    for chunk in _chunks(listings):
        decoded = decode(chunk, *reading_of(members.recipe), record.scaling)
        table = pd.DataFrame(
            {"path": [(chunk.root / path).as_posix() for path in chunk.paths]}
        )
        scores = np.empty((len(record.members), 0, len(record.classes)), np.float32)
        if len(files := decoded.files):
            scores = (
                in_batches(members, decoded.images, members.recipe)
                .transpose(0, 1)
                .numpy()
            )
            found = _verdicts(scores, record.classes).set_axis(files.index)
            found["unusual"] = _unlike_training(
                record.traits, traits(decoded.images, files)
            )
            found["seen"] = record.has_images(files)
            table = table.join(found).join(files[["width", "height"]])
        errors = [decoded.broken.get(path, "") for path in chunk.paths]
        table = table.assign(
            name=chunk.paths, label=chunk.labels, group=chunk.groups, error=errors
        )
        yield Classified(table, decoded.images, scores)


def list_images(
    images: str | Path | Sequence[str | Path],
    classes: list[str],
    groups: str | None = None,
) -> list[Listing]:
    given = [images] if isinstance(images, str | Path) else list(images)
    if not given:
        raise ValueError("No images were given.")
    # Windows shells leave wildcards to the program.
    return [
        _list(path, classes, groups or "none")
        for each in given
        for path in [each] * os.path.exists(each)
        or natsorted(glob(str(each)))
        or [each]
    ]


def _chunks(listings: list[Listing]) -> Iterator[Listing]:
    """Files that were named one by one are joined, so that they too go through the network in batches."""
    for loose, run in groupby(
        listings, lambda listing: listing.root == Path() and listing.labels == [""]
    ):
        same = list(run)
        for listing in (
            [unlabelled_listing(Path(), [each.paths[0] for each in same])]
            if loose
            else same
        ):
            for start in range(0, len(listing.paths), _CHUNK):
                yield listing.subset(
                    range(start, min(start + _CHUNK, len(listing.paths)))
                )


def _verdicts(scores: np.ndarray, classes: list[str]) -> pd.DataFrame:
    mean = sum_rule(scores)
    columns = {
        "prediction": np.array(classes)[mean.argmax(1)],
        "confidence": mean.max(1),
        "disagreement": (scores.argmax(2) != mean.argmax(1)).mean(0),
    }
    return pd.DataFrame(
        columns | {f"p_{name}": mean[:, i] for i, name in enumerate(classes)}
    )


def _unlike_training(
    ranges: dict[str, tuple[float, float]], measured: pd.DataFrame
) -> pd.Series:
    """For each image, the traits that lie more than twofold outside those of the training images."""
    low, high = (pd.DataFrame(ranges).iloc[end] for end in (0, 1))
    outside = (measured < low / 2 - 0.01) | (measured > 2 * high + 0.01)
    return outside.apply(lambda row: " ".join(row.index[row]), axis=1)


def _list(given: str | Path, classes: list[str], groups: str) -> Listing:
    source = resolve_source(given)
    path = Path(source)
    if path.suffix.lower() in IMAGE_SUFFIXES | VENDOR_SUFFIXES and path.is_file():
        return unlabelled_listing(Path(), [Path(given).expanduser().as_posix()])
    if not (path.is_absolute() and path.is_dir()):
        return list_source(source, groups, needs_labels=False)
    root = Path(given).expanduser()
    paths, skipped = find_images(root)
    if not paths:
        raise ValueError(f"{given} holds no PNG, JPEG, BMP or TIFF images.")
    listing = unlabelled_listing(root, paths)
    if skipped:
        listing.notes.append(
            f"Skipped {len(skipped)} that are not PNG, JPEG, BMP or TIFF images: {some(skipped)}."
        )
    with suppress(
        ValueError
    ):  # Any folder of images will do; it is labelled if its folders name classes.
        found = list_folder(root, "none")
        if set(found.labels) & set(classes):
            labels = {
                found.root / name: label
                for name, label in zip(found.paths, found.labels, strict=True)
            }
            listing.labels = [labels.get(root / name, "") for name in listing.paths]
        else:
            listing.notes.append(
                f"No folder in {given} is named as a class ({some(classes)}), so there are no metrics."
            )
    if groups != "none" and any(listing.labels):
        found = list_source(source, groups)
        named = {
            found.root / name: group
            for name, group in zip(found.paths, found.groups or (), strict=True)
        }
        listing.groups = [named.get(path / name, "") for name in listing.paths]
    return listing
