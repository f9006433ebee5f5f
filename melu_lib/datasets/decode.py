"""Turns listed images into one tensor on one intensity scale."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from melu_lib.datasets import ties
from melu_lib.datasets.dicom import shared_window
from melu_lib.datasets.images import clear_no_data, read_image, select
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.pixels import Picture, Reading, has_few_levels
from melu_lib.support.files import file_hash, json_hash
from melu_lib.support.memory import check_memory
from melu_lib.support.messages import bullets

Scaling = dict[str, list[float]]  # For each depth, the values that become 0 and 1.
WINDOWED = "windowed "  # starts a depth whose values are cut off at black and white
_CHUNK = 64
# A new image may be brighter than all before it, but not on another scale.
HEADROOM = 8
_Row = dict[str, Any]


@dataclass
class Decoded:
    """The images that could be read, and why the others could not."""

    images: Tensor  # (N, 1 or 3, size, size), float16
    # Indexed by place in the listing: path, size, depth, format, range and hashes.
    files: pd.DataFrame
    scaling: Scaling
    broken: dict[str, str]

    @property
    def complaint(self) -> str:
        count = len(self.broken) + len(self.files)
        heading = f"{len(self.broken)} of {count} images cannot be used:"
        reasons = (f"{path}: {reason}" for path, reason in self.broken.items())
        return bullets(heading, reasons)

    def refuse_broken(self) -> None:
        if self.broken:
            raise ValueError(self.complaint)


def decode(
    listing: Listing, size: int, reading: Reading, scaling: Scaling | None = None
) -> Decoded:
    """A model passes the `scaling` of its training. Else the images set their own."""
    count = len(listing.paths)
    _check_room(count, 1, size)
    images = torch.empty(count, 0, size, size, dtype=torch.float16)
    rows: dict[int, _Row] = {}
    broken = {}
    for index, result in enumerate(_decode_all(listing, size, reading, scaling)):
        if isinstance(result, str):
            broken[listing.paths[index]] = result
            continue
        image, row = result
        if len(image) > images.shape[1]:  # A grey set takes a third of the memory.
            images = _with_channels(images, len(image), filled=len(rows))
        images[len(rows)] = image
        rows[index] = row

    files = pd.DataFrame.from_dict(rows, orient="index")
    scaling = scaling or (_choose_scaling(files) if rows else {})
    for image, row in zip(images, rows.values(), strict=False):
        _rescale(image, row, *scaling[row["depth"]])
    return Decoded(images[: len(rows)], files, scaling, broken)


def reads_as_viewed(scaling: Scaling | None) -> bool:
    """What was trained on no DICOM file in its units gets each as a viewer shows it."""
    return bool(scaling) and not any("DICOM" in depth for depth in scaling or ())


def _decode_all(
    listing: Listing, size: int, reading: Reading, scaling: Scaling | None
) -> Iterator[tuple[Tensor, _Row] | str]:
    """Each image with its row, or the reason why it cannot be used."""
    window, as_viewed = _window(listing, scaling), reads_as_viewed(scaling)

    def attempt(index: int) -> tuple[Tensor, _Row] | str:
        path, content = listing.paths[index], ""
        try:
            if listing.arrays is None:
                picture = read_image(listing.root / path, reading, as_viewed)
                content = files_hash(listing, path)
            else:
                picture = Picture(listing.arrays[index], "array", listing.depth)
            image, row = _decode_one(picture, size, reading, window)
        except Exception as error:  # Every codec has errors of its own.
            return str(error) or type(error).__name__
        row |= {"path": path, "file_hash": content or row["pixel_hash"]}
        return (scaling and _misfit(row, scaling)) or (image, row)

    count = len(listing.paths)
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        for start in range(0, count, _CHUNK):
            yield from pool.map(attempt, range(start, min(count, start + _CHUNK)))


def _window(listing: Listing, scaling: Scaling | None) -> list[float] | None:
    """The one DICOM window of the set. One for each file could give its class away."""
    if scaling:
        return next((scaling[each] for each in scaling if WINDOWED in each), None)
    files = listing.paths if listing.arrays is None else []
    return shared_window(listing.root / path for path in files)


def _with_channels(images: Tensor, channels: int, filled: int) -> Tensor:
    count, _, size, _ = images.shape
    _check_room(count, channels, size)
    wider = images.new_empty(count, channels, size, size)
    if filled:
        wider[:filled] = images[:filled]
    return wider


def _rescale(image: Tensor, row: _Row, black: float, white: float) -> None:
    low, high = row["low"], row["high"]
    if (low, high) != (black, white):
        values = image.float() * (high - low) + low
        image.copy_(((values - black) / (white - black)).clamp(-1, HEADROOM))


def _check_room(count: int, channels: int, size: int) -> None:
    # Two bytes a value, and a quarter more to work in.
    needed = count * channels * size**2 * 2.5
    check_memory(needed, f"Keeping {count:,} images at {size} pixels", "Lower --size.")


def _decode_one(
    picture: Picture, size: int, reading: Reading, window: list[float] | None
) -> tuple[Tensor, _Row]:
    whole, depth = picture.pixels, picture.depth
    pixels, no_data = select(whole, reading), None
    if not depth:  # In DICOM's units, -1000 is air.
        pixels, no_data = clear_no_data(pixels)
        depth = "float" if pixels.dtype.kind == "f" else f"{pixels.itemsize * 8}-bit"
    values = torch.from_numpy(pixels.astype(np.float32))
    if picture.depth and window:
        depth, (low, high), peak = WINDOWED + depth, window, window[1]
        values.clamp_(low, high)
    else:
        low, high, peak = _range(pixels)
    # On its own range until the set's is known: float16 would blur a dim image.
    values.sub_(low).div_(high - low or 1)
    image = F.interpolate(
        values.permute(2, 0, 1)[None], (size, size), mode="bilinear", antialias=True
    )[0]
    return image, {
        "width": whole.shape[1],
        "height": whole.shape[0],
        "channels": whole.shape[2],
        "depth": depth,
        "integers": pixels.dtype.kind != "f",
        "format": picture.format,
        "low": low,
        "high": high,
        "peak": peak,
        "no_data": no_data,
        "few_levels": has_few_levels(pixels),
        "blank": bool((whole[0] == whole[0, 0]).all() and (whole == whole[0]).all()),
        "pixel_hash": ties.pixel_hash(whole),
        "turned_hash": ties.turned_hash(whole),
        "sketch": ties.sketch(whole),
    }


def _range(pixels: np.ndarray) -> tuple[float, float, float]:
    """The lowest value, the highest, and a peak that one hot pixel does not set."""
    if pixels.dtype == np.uint8:
        return 0.0, 255.0, 255.0
    peak = np.quantile(pixels, 0.9999, method="lower")
    return float(pixels.min()), float(pixels.max()), float(peak)


def files_hash(listing: Listing, path: str) -> str:
    own = file_hash(listing.root / path)
    parts = listing.parts.get(path)
    return json_hash([own, *map(file_hash, parts)]) if parts else own


def _choose_scaling(files: pd.DataFrame) -> Scaling:
    """One range for all images of a depth, so that a brighter sample stays brighter."""
    scaling = {}
    for depth, same in files.groupby("depth"):
        low, high = same["low"].min(), same["peak"].max()
        if WINDOWED not in str(depth):
            if same["integers"].all():
                high = 2 ** max(8, int(high).bit_length()) - 1
            elif low >= 0 and 0.1 < high < 1:
                high = 1
            # Where white is lowest, a file's unused bits leave all its values high.
            if not (depth == "DICOM" and low > high / 2):
                low = min(0, low)
        scaling[str(depth)] = [float(low), float(high if high > low else low + 1)]
    return scaling


def _misfit(row: _Row, scaling: Scaling) -> str | None:
    """Why an image cannot go on the scale that a model was trained with."""
    if row["depth"] not in scaling:
        return f"is {row['depth']}, and no training image was; export it as those were"
    black, white = scaling[row["depth"]]
    if row["peak"] - black > HEADROOM * (white - black):
        return (
            f"reaches {row['peak']:g}, where white was {white:g} in training; "
            "export it as those images were"
        )
    return None
