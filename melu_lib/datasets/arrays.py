"""Lists an `.npz` in MedMNIST's form: `train_images`, `train_labels` and so on."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from melu_lib.datasets.listing import Listing
from melu_lib.datasets.notes import Note
from melu_lib.datasets.splits import (
    TEST,
    fold_key,
    is_split_name,
    is_training,
    number_folds,
)
from melu_lib.support.memory import check_memory
from melu_lib.support.messages import some


def list_npz(path: Path) -> Listing:
    stored = _read(path)
    prefixes = [
        name.removesuffix("_images") for name in stored if name.endswith("_images")
    ]
    # Training, validation and test, in whatever order they were saved.
    splits = sorted(
        filter(is_split_name, prefixes),
        key=lambda name: (not is_training(name), fold_key(name) == TEST, name),
    )
    paths, labels, split_names, arrays = [], [], [], []
    for split in splits:
        images = stored.pop(f"{split}_images")
        targets = stored.pop(f"{split}_labels", np.empty(0))
        _check(path, split, images, targets)
        paths += [f"{split}/{index}" for index in range(len(images))]
        labels += [str(label) for label in targets.ravel()]
        split_names += [split] * len(images)
        arrays += [np.atleast_3d(image) for image in images]
    if not arrays:
        raise ValueError(
            f"{path.name} has no train_images, val_images or test_images. "
            f"Its arrays are: {some(stored, 12)}."
        )
    folds = number_folds(split_names) if len(set(split_names)) > 1 else None
    notes = [Note.of("unused_arrays", stored, most=12)] if stored else []
    return Listing(path, paths, labels, folds=folds, notes=notes, arrays=arrays)


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        with ZipFile(path) as archive:
            needed = sum(entry.file_size for entry in archive.infolist())
        check_memory(needed, f"Unpacking {path.name}")
        with np.load(path) as file:
            return dict(file)
    except BadZipFile as error:
        raise ValueError(f"{path.name} is not a readable .npz file: {error}") from error


def _check(path: Path, split: str, images: np.ndarray, targets: np.ndarray) -> None:
    if targets.shape not in ((len(images),), (len(images), 1)):
        raise ValueError(
            f"{path.name} needs {split}_labels with exactly one label for each image."
        )
    if not (images.ndim == 3 or (images.ndim == 4 and images.shape[3] <= 4)):
        raise ValueError(
            f"{split}_images is {images.shape}, not (N, H, W) or (N, H, W, C). "
            "Volumes are not read."
        )
