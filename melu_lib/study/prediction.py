"""`melu predict`: a fitted model on any number of images, a few at a time."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from melu_lib.analysis.metrics import class_metrics
from melu_lib.analysis.paired import accuracy_interval
from melu_lib.datasets.cautions import traits
from melu_lib.datasets.decode import decode
from melu_lib.datasets.folders import find_images, list_folder
from melu_lib.datasets.images import IMAGE_SUFFIXES, VENDOR_SUFFIXES
from melu_lib.datasets.listing import Listing, unlabelled_listing
from melu_lib.datasets.load import list_source, resolve_source
from melu_lib.elm.member import Head
from melu_lib.messages import bullets, some
from melu_lib.networks.backbones import build_backbone
from melu_lib.study.model import HASH_PREFIX
from melu_lib.study.parameters import run_checked_plugin
from melu_lib.study.progress import Progress
from melu_lib.study.storage import read_versioned
from melu_lib.study.trainer import reading_of
from melu_lib.tables import write_csv
from melu_lib.training.features import frozen_features
from melu_lib.training.hardware import pick_device
from melu_lib.training.loop import probabilities
from melu_lib.training.member import install, relu_network
from melu_lib.training.recipe import Recipe

_CHUNK = 240


class _Model:
    def __init__(self, folder: Path, plugin: str | Path | None, device: str | None) -> None:
        self.described = read_versioned(folder / "model.json")
        self.classes: list[str] = self.described["classes"]
        self.recipe = Recipe(**self.described["settings"])
        run_checked_plugin(plugin, self.described["hashes"].get("plugin"), "model")
        where = pick_device(device)
        self._networks, self._heads = [], []
        for name, member in self.described["members"].items():
            tensors = _load(folder / f"{name}.safetensors")
            if "elm" in member:
                self._heads.append(
                    Head(member["elm"], {key: value.numpy() for key, value in tensors.items()})
                )
            else:
                network = install(
                    relu_network(self.recipe, len(self.classes), None)[0], member["layers"], where
                )
                network.load_state_dict(tensors)
                self._networks.append(network)
        if self._heads:
            self._backbone = build_backbone(
                self.recipe.backbone, 0, _load(folder / "backbone.safetensors")
            ).to(where)

    def classify(self, images: Tensor) -> pd.DataFrame:
        scores = [probabilities(network, images, self.recipe) for network in self._networks]
        if self._heads:
            features = frozen_features(images, self.recipe, self._backbone)
            scores += [head.probabilities(features) for head in self._heads]
        mean = np.mean(scores, axis=0, dtype=float)
        columns = {
            "prediction": np.array(self.classes)[mean.argmax(1)],
            "confidence": mean.max(1),
            "disagreement": (np.argmax(scores, 2) != mean.argmax(1)).mean(0),
        }
        return pd.DataFrame(columns | {f"p_{name}": mean[:, i] for i, name in enumerate(self.classes)})

    def unlike_training(self, measured: pd.DataFrame) -> pd.Series:
        """For each image, the traits that lie more than twofold outside those of the training images."""
        low, high = (pd.DataFrame(self.described["traits"]).iloc[end] for end in (0, 1))
        outside = (measured < low / 2 - 0.01) | (measured > 2 * high + 0.01)
        return outside.apply(lambda row: " ".join(row.index[row]), axis=1).rename("unusual")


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
    """
    loaded = _Model(Path(model).expanduser(), plugin, device)
    if out is not None:
        _check_output(Path(out).expanduser())
    given = [images] if isinstance(images, str | Path) else list(images)
    # Windows shells leave wildcards to the program.
    sources = [
        path
        for each in given
        for path in [each] * os.path.exists(each) or natsorted(glob(str(each))) or [each]
    ]
    listings = [_list(source, loaded.classes) for source in sources]
    for note in (note for listing in listings for note in listing.notes):
        print(note)
    if not listings:
        raise ValueError("No images were given.")
    trained_on, seen = set(loaded.described["trained_on"]), 0
    total = sum(len(listing.paths) for listing in listings)
    progress = Progress("Predicting", total)
    parts = []
    for listing in listings:
        for start in range(0, len(listing.paths), _CHUNK):
            chunk = listing.subset(range(start, min(start + _CHUNK, len(listing.paths))))
            decoded = decode(chunk, *reading_of(loaded.recipe), loaded.described["scaling"])
            part = pd.DataFrame({"path": [(chunk.root / path).as_posix() for path in chunk.paths]})
            if len(decoded.files):
                part = part.join(loaded.classify(decoded.images).set_axis(decoded.files.index))
                part = part.join(loaded.unlike_training(traits(decoded.images, decoded.files)))
                seen += sum(digest[:HASH_PREFIX] in trained_on for digest in decoded.files["pixel_hash"])
            parts.append(
                part.assign(label=chunk.labels, error=[decoded.broken.get(path, "") for path in chunk.paths])
            )
            progress.show(progress.done + len(part))
    progress.close()
    columns = ["path", "prediction", "confidence", "disagreement", *(f"p_{name}" for name in loaded.classes)]
    table = pd.concat(parts, ignore_index=True).reindex(columns=[*columns, "label", "unusual", "error"])
    table["unusual"] = table["unusual"].fillna("")

    if out is not None:
        write_csv(table.round(6), Path(out).expanduser())
    if loaded.described["simulated"]:
        print("This model was trained on simulated images.")
    _print_metrics(table, loaded.classes, seen)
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


def _load(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _list(given: str | Path, classes: list[str]) -> Listing:
    source = resolve_source(given)
    path = Path(source)
    if path.suffix.lower() in IMAGE_SUFFIXES | VENDOR_SUFFIXES and path.is_file():
        return unlabelled_listing(Path(given).expanduser().parent, [Path(given).name])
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
            listing.labels = [labels.get(root / name, "") for name in paths]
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
