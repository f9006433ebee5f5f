"""Three small tasks with fixed training, validation and test images."""

import gzip
import hashlib
from pathlib import Path

import numpy as np
import pooch
from PIL import Image

from melu_lib.datasets.catalogue import data_home
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.notes import Note
from melu_lib.datasets.simulated import SIMULATED_CELLS, simulate_cells
from melu_lib.datasets.splits import TRAIN_ONLY, VALIDATION
from melu_lib.support.resources import resource

SUITE, SIDE = "suite", 28
FASHION, KATHER = "fashion_mnist", "kather_by_tile"
# The images for training, validation and testing, which stand in that order.
TASKS = {
    FASHION: (12_000, 3_000, 10_000),
    KATHER: (2_000, 1_000, 2_000),
    SIMULATED_CELLS: (7_200, 2_400, 6_000),
}

_NOTES = {FASHION: "fashion", KATHER: "small_tiles", SIMULATED_CELLS: "simulated"}
_TISSUES = "tumor stroma complex lympho debris mucosa adipose empty"
_GARMENTS = "top trouser pullover dress coat sandal shirt sneaker bag boot"
_FASHION_ADDRESS = (
    "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/"
)
_DEBIANS_COPY = Path("/usr/share/datasets/fashion-mnist")
# The start of the SHA-256 of each file's contents, since Debian compresses them anew.
_FASHION_FILES = {
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc8",
    "train-labels-idx1-ubyte.gz": "bad3541b69d91243",
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91e",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663",
}


def list_task(task: str) -> Listing:
    training, validation, test = TASKS[task]
    if task == FASHION:
        images, labels = _fashion(training + validation)
    elif task == KATHER:
        images, labels = _kather()
    else:
        images, labels = simulate_cells(training + validation + test, SIDE)
    return Listing(
        Path(),
        paths=[str(number) for number in range(len(labels))],
        labels=labels,
        folds=[TRAIN_ONLY] * training + [VALIDATION] * validation + [0] * test,
        notes=[Note.of(_NOTES[task])],
        arrays=list(images),
    )


def is_suite(source: str | Path | None) -> bool:
    """Images of the user's that have this name come first, and a study does not."""
    is_study = Path(SUITE, "study.json").exists()
    return str(source) == SUITE and (is_study or not Path(SUITE).exists())


def available_tasks() -> list[str]:
    """Says so if Fashion-MNIST cannot be had, and goes on with the other two."""
    try:
        _fashion_files()
    except OSError as error:
        print(f"{FASHION} is left out of the suite. {error}", flush=True)
        return [task for task in TASKS if task != FASHION]
    return list(TASKS)


def _kather() -> tuple[np.ndarray, list[str]]:
    """The sheet's tiles, row by row. data/suite/README.md describes it."""
    with Image.open(resource("data/suite/kather.webp")) as picture:
        sheet = 4 * np.asarray(picture.convert("RGB")) + 2
    rows = sheet.reshape(-1, SIDE, sheet.shape[1] // SIDE, SIDE, 3)
    tiles = rows.swapaxes(1, 2).reshape(-1, SIDE, SIDE, 3)
    tissues = _TISSUES.split()
    return tiles, tissues * (len(tiles) // len(tissues))


def _fashion(first: int) -> tuple[np.ndarray, list[str]]:
    """The `first` of its training images, and all of its test images."""
    train, train_labels, test, test_labels = map(_contents, _fashion_files())
    # An IDX file has a header of 16 bytes before images, and of 8 before labels.
    pixels = np.concatenate([train[16:][: first * SIDE**2], test[16:]])
    numbers = np.concatenate([train_labels[8:][:first], test_labels[8:]])
    garments = _GARMENTS.split()
    return pixels.reshape(-1, SIDE, SIDE, 1), [garments[number] for number in numbers]


def _fashion_files() -> list[Path]:
    folder = _DEBIANS_COPY if _DEBIANS_COPY.is_dir() else data_home() / FASHION
    for name in _FASHION_FILES:
        if (folder / name).exists():
            continue
        try:
            pooch.retrieve(_FASHION_ADDRESS + name, None, name, folder)
        except OSError as error:
            raise OSError(
                f"Cannot download {_FASHION_ADDRESS}{name} ({type(error).__name__}). "
                f"Put the four files of that folder in {folder}."
            ) from error
    return [folder / name for name in _FASHION_FILES]


def _contents(path: Path) -> np.ndarray:
    try:
        contents = gzip.decompress(path.read_bytes())
    except (gzip.BadGzipFile, EOFError):
        contents = b""
    if not hashlib.sha256(contents).hexdigest().startswith(_FASHION_FILES[path.name]):
        raise ValueError(f"{path} is not Fashion-MNIST's. Delete it, and run again.")
    return np.frombuffer(contents, np.uint8)
