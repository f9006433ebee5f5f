"""Lists a MedMNIST-style `.npz`: `train_images`, `train_labels`, and the same for `val` and `test`."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from melu_lib.datasets.listing import Listing, number_folds
from melu_lib.support.memory import check_memory


def list_npz(path: Path) -> Listing:
    try:
        with ZipFile(path) as archive:
            check_memory(
                sum(entry.file_size for entry in archive.infolist()),
                f"Unpacking {path.name}",
            )
        with np.load(path) as file:
            stored = dict(file)
    except BadZipFile as error:
        raise ValueError(f"{path.name} is not a readable .npz file: {error}") from error
    paths, labels, splits, arrays = [], [], [], []
    for split in ("train", "val", "test"):
        if f"{split}_images" not in stored:
            continue
        images, targets = stored[f"{split}_images"], stored.get(f"{split}_labels")
        if targets is None or targets.shape not in ((len(images),), (len(images), 1)):
            raise ValueError(
                f"{path.name} needs {split}_labels with exactly one label for each image."
            )
        if not (images.ndim == 3 or (images.ndim == 4 and images.shape[3] <= 4)):
            raise ValueError(
                f"{split}_images is {images.shape}, not (N, H, W) or (N, H, W, C). Volumes are not read."
            )
        paths += [f"{split}/{index}" for index in range(len(images))]
        labels += [str(label) for label in targets.ravel()]
        splits += [split] * len(images)
        arrays += [np.atleast_3d(image) for image in images]
    if not arrays:
        raise ValueError(f"{path.name} has no train_images, val_images or test_images.")
    return Listing(
        path,
        paths,
        labels,
        folds=number_folds(splits) if len(set(splits)) > 1 else None,
        arrays=arrays,
    )
