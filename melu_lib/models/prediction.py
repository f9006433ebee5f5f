"""`melu predict`: a fitted model on any number of images, a few at a time."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from glob import glob
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted
from torch import Tensor

from melu_lib.analysis.ensembles import sum_rule
from melu_lib.analysis.metrics import class_metrics
from melu_lib.analysis.paired import accuracy_interval
from melu_lib.datasets.cautions import traits
from melu_lib.datasets.decode import decode
from melu_lib.datasets.folders import find_images, list_folder
from melu_lib.datasets.images import IMAGE_SUFFIXES, VENDOR_SUFFIXES
from melu_lib.datasets.listing import Listing, unlabelled_listing
from melu_lib.datasets.load import list_source, resolve_source
from melu_lib.messages import bullets, some
from melu_lib.models.loading import Members
from melu_lib.models.record import HASH_PREFIX
from melu_lib.progress import Progress
from melu_lib.tables import write_csv
from melu_lib.training.hardware import pick_device
from melu_lib.training.inputs import reading_of
from melu_lib.training.scoring import in_batches

_CHUNK = 240


def predict(
    model: str | Path,
    images: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    plugin: str | Path | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """A row for each image: its path, prediction, confidence, disagreement and class probabilities.

    `images` are files, folders or labelled sets; for labelled ones the metrics are printed. Disagreement
    is the share of members that would name another class. An image that cannot be read has only an `error`.

    >>> table = predict("model", ["new/a.png", "more-images"], "predictions.csv")  # doctest: +SKIP
    """
    members = Members(Path(model).expanduser(), plugin).to(pick_device(device))
    record = members.record
    if out is not None:
        _check_output(Path(out).expanduser())
    given = [images] if isinstance(images, str | Path) else list(images)
    # Windows shells leave wildcards to the program.
    sources = [
        path
        for each in given
        for path in [each] * os.path.exists(each) or natsorted(glob(str(each))) or [each]
    ]
    listings = [_list(source, record.classes) for source in sources]
    for note in (note for listing in listings for note in listing.notes):
        print(note)
    if not listings:
        raise ValueError("No images were given.")
    total = sum(len(listing.paths) for listing in listings)
    progress = Progress("Predicting", total)
    parts, seen, trained_on = [], 0, set(record.trained_on)
    for chunk in _chunks(listings):
        decoded = decode(chunk, *reading_of(members.recipe), record.scaling)
        part = pd.DataFrame({"path": [(chunk.root / path).as_posix() for path in chunk.paths]})
        if len(decoded.files):
            part = part.join(_classify(members, decoded.images).set_axis(decoded.files.index))
            part = part.join(_unlike_training(record.traits, traits(decoded.images, decoded.files)))
            seen += sum(digest[:HASH_PREFIX] in trained_on for digest in decoded.files["pixel_hash"])
        errors = [decoded.broken.get(path, "") for path in chunk.paths]
        parts.append(part.assign(label=chunk.labels, error=errors))
        progress.show(progress.done + len(part))
    progress.close()
    columns = ["path", "prediction", "confidence", "disagreement", *(f"p_{name}" for name in record.classes)]
    table = pd.concat(parts, ignore_index=True).reindex(columns=[*columns, "label", "unusual", "error"])
    table["unusual"] = table["unusual"].fillna("")

    if out is not None:
        write_csv(table.round(6), Path(out).expanduser())
    if record.simulated:
        print("This model was trained on simulated images.")
    _print_metrics(table, record.classes, seen)
    if len(odd := table[table["unusual"] != ""]):
        causes = some(odd["path"] + " (" + odd["unusual"] + ")")
        warnings.warn(
            f"{len(odd)} images are unlike any in training, so distrust them: {causes}.", stacklevel=2
        )
    if len(broken := table[table["error"] != ""]):
        faults = broken["path"] + ": " + broken["error"]
        warnings.warn(bullets(f"{len(broken)} of {total} images were not classified:", faults), stacklevel=2)
    return table


def predict_command(out: str, **options: Any) -> None:
    table = predict(out=out, **options)
    print(f"Predictions for {table['prediction'].count():,} images: {out}")
    if (table["error"] != "").any():
        raise ValueError("Some images were not classified; the column 'error' says why.")


def _check_output(path: Path) -> None:
    """Before the work, so that neither it nor another file is lost."""
    if path.suffix.lower() != ".csv":
        raise ValueError(f"Predictions are written as CSV, so {path.name} must end in .csv.")
    if path.exists():
        with open(path, "rb+") as file:  # For writing, which fails while a spreadsheet holds it.
            if (start := file.read(20)) and b"path,prediction" not in start:
                raise FileExistsError(f"{path} exists and does not hold predictions. Name a new file.")


def _chunks(listings: list[Listing]) -> Iterator[Listing]:
    """Files that were named one by one are joined, so that they too go through the network in batches."""
    for loose, run in groupby(listings, lambda listing: listing.root == Path() and listing.labels == [""]):
        same = list(run)
        for listing in [unlabelled_listing(Path(), [each.paths[0] for each in same])] if loose else same:
            for start in range(0, len(listing.paths), _CHUNK):
                yield listing.subset(range(start, min(start + _CHUNK, len(listing.paths))))


def _classify(members: Members, images: Tensor) -> pd.DataFrame:
    scores, classes = (
        in_batches(members, images, members.recipe).transpose(0, 1).numpy(),
        members.record.classes,
    )
    mean = sum_rule(scores)
    columns = {
        "prediction": np.array(classes)[mean.argmax(1)],
        "confidence": mean.max(1),
        "disagreement": (scores.argmax(2) != mean.argmax(1)).mean(0),
    }
    return pd.DataFrame(columns | {f"p_{name}": mean[:, i] for i, name in enumerate(classes)})


def _unlike_training(ranges: dict[str, tuple[float, float]], measured: pd.DataFrame) -> pd.Series:
    """For each image, the traits that lie more than twofold outside those of the training images."""
    low, high = (pd.DataFrame(ranges).iloc[end] for end in (0, 1))
    outside = (measured < low / 2 - 0.01) | (measured > 2 * high + 0.01)
    return outside.apply(lambda row: " ".join(row.index[row]), axis=1).rename("unusual")


def _list(given: str | Path, classes: list[str]) -> Listing:
    source = resolve_source(given)
    path = Path(source)
    if path.suffix.lower() in IMAGE_SUFFIXES | VENDOR_SUFFIXES and path.is_file():
        return unlabelled_listing(Path(), [Path(given).expanduser().as_posix()])
    if not (path.is_absolute() and path.is_dir()):
        return list_source(source, "none", needs_labels=False)
    root = Path(given).expanduser()
    paths, skipped = find_images(root)
    if not paths:
        raise ValueError(f"{given} holds no PNG, JPEG, BMP or TIFF images.")
    listing = unlabelled_listing(root, paths)
    if skipped:
        listing.notes.append(
            f"Skipped {len(skipped)} that are not PNG, JPEG, BMP or TIFF images: {some(skipped)}."
        )
    with suppress(ValueError):  # Any folder of images will do; it is labelled if its folders name classes.
        found = list_folder(root, "none")
        if set(found.labels) & set(classes):
            labels = {found.root / name: label for name, label in zip(found.paths, found.labels, strict=True)}
            listing.labels = [labels.get(root / name, "") for name in listing.paths]
        else:
            listing.notes.append(
                f"No folder in {given} is named as a class ({some(classes)}), so there are no metrics."
            )
    return listing


def _print_metrics(table: pd.DataFrame, classes: list[str], seen: int) -> None:
    labelled = table[(table["label"] != "") & (table["error"] == "")]
    known = labelled[labelled["label"].isin(classes)]
    if strangers := sorted(set(labelled["label"]) - set(classes)):
        print(f"Left out of the metrics, as the model has no such class: {some(strangers)}.")
    if known.empty:
        return
    right = (known["prediction"] == known["label"]).to_numpy(bool)
    scores = known[[f"p_{name}" for name in classes]].to_numpy(float)
    metrics = class_metrics(scores, pd.Index(classes).get_indexer(known["label"]), classes)
    low, high = accuracy_interval(right)
    print(
        f"Accuracy {right.mean():.1%} on {len(known):,} labelled images (95% interval {low:.1%} to "
        f"{high:.1%}, if they are independent); balanced accuracy {metrics['recall'].mean():.1%}."
    )
    print(metrics.to_string(float_format="{:.3f}".format, na_rep="-"))
    if seen:
        print(f"The model was trained on {seen:,} of these images, so these figures are too high.")
