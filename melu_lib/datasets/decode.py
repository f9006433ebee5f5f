"""Turns listed images into one tensor on one intensity scale."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from melu_lib.datasets.images import clear_no_data, read_image, select
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.pixels import Reading
from melu_lib.support.files import file_hash
from melu_lib.support.memory import check_memory
from melu_lib.support.messages import bullets

Scaling = dict[str, list[float]]  # For each depth, the values that become 0 and 1.
_CHUNK = 64
_FEW_LEVELS = 8
HEADROOM = (
    8  # A new image may be brighter than all before it, but not on another scale.
)


@dataclass
class Decoded:
    """The images that could be read, and why the others could not."""

    images: Tensor  # (N, 1 or 3, size, size), float16
    files: (
        pd.DataFrame
    )  # indexed by place in the listing: path, size, depth, format, range and hashes
    scaling: Scaling
    broken: dict[str, str]

    @property
    def complaint(self) -> str:
        heading = f"{len(self.broken)} of {len(self.broken) + len(self.files)} images cannot be used:"
        return bullets(
            heading, (f"{path}: {reason}" for path, reason in self.broken.items())
        )

    def refuse_broken(self) -> None:
        if self.broken:
            raise ValueError(self.complaint)


def decode(
    listing: Listing, size: int, reading: Reading, scaling: Scaling | None = None
) -> Decoded:
    """A model passes the `scaling` that it was trained with; otherwise the images set their own."""
    count = len(listing.paths)
    images = torch.empty(count, 0, size, size, dtype=torch.float16)
    rows: dict[int, dict[str, Any]] = {}
    broken = {}

    def attempt(index: int) -> tuple[Tensor, dict[str, Any]] | str:
        try:
            image, row = _decode_one(listing, index, size, reading)
        except Exception as error:  # Every codec has errors of its own.
            return str(error) or type(error).__name__
        return (scaling and _misfit(row, scaling)) or (image, row)

    _check_room(count, 1, size)
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        for start in range(0, count, _CHUNK):
            for index, result in enumerate(
                pool.map(attempt, range(start, min(count, start + _CHUNK))), start
            ):
                if isinstance(result, str):
                    broken[listing.paths[index]] = result
                    continue
                image, row = result
                if (
                    len(image) > images.shape[1]
                ):  # A grey set takes a third of the memory.
                    _check_room(count, len(image), size)
                    grey, images = (
                        images,
                        images.new_empty(count, len(image), size, size),
                    )
                    if rows:
                        images[: len(rows)] = grey[: len(rows)]
                images[len(rows)], rows[index] = image, row
    files = pd.DataFrame.from_dict(rows, orient="index")
    scaling = scaling or (_choose_scaling(files) if rows else {})
    for image, row in zip(images, rows.values(), strict=False):
        (black, white), low, high = scaling[row["depth"]], row["low"], row["high"]
        if (low, high) != (black, white):
            image.copy_(
                ((image.float() * (high - low) + low - black) / (white - black)).clamp(
                    -1, HEADROOM
                )
            )
    return Decoded(images[: len(rows)], files, scaling, broken)


def _check_room(count: int, channels: int, size: int) -> None:
    needed = (
        count * channels * size**2 * 2.5
    )  # Two bytes a value, and a quarter more to work in.
    check_memory(needed, f"Keeping {count:,} images at {size} pixels", "Lower --size.")


def _decode_one(
    listing: Listing, index: int, size: int, reading: Reading
) -> tuple[Tensor, dict[str, Any]]:
    path = listing.root / listing.paths[index]
    whole, kind = (
        read_image(path, reading)
        if listing.arrays is None
        else (listing.arrays[index], "array")
    )
    pixels, no_data = clear_no_data(select(whole, reading))
    depth = "float" if pixels.dtype.kind == "f" else f"{pixels.dtype.itemsize * 8}-bit"
    low, high = (
        (0.0, 255.0)
        if pixels.dtype == np.uint8
        else (float(pixels.min()), float(pixels.max()))
    )
    # Held on its own range until the set's is known, which keeps float16's precision for dim images.
    values = torch.from_numpy(pixels.astype(np.float32)).sub_(low).div_(high - low or 1)
    image = F.interpolate(
        values.permute(2, 0, 1)[None], (size, size), mode="bilinear", antialias=True
    )[0]
    pixel_hash = _pixel_hash(whole)
    return image, {
        "path": listing.paths[index],
        "width": whole.shape[1],
        "height": whole.shape[0],
        "channels": whole.shape[2],
        "depth": depth,
        "format": kind,
        "low": low,
        "high": high,
        # Short of the very brightest values: one hot pixel must not set the scale of a whole set.
        "peak": high
        if pixels.dtype == np.uint8
        else float(np.quantile(pixels, 0.9999, method="lower")),
        "no_data": no_data,
        "few_levels": all(
            len(np.unique(part)) <= _FEW_LEVELS for part in (pixels[::16, ::16], pixels)
        ),
        "pixel_hash": pixel_hash,
        "file_hash": file_hash(path) if listing.arrays is None else pixel_hash,
    }


def _pixel_hash(pixels: np.ndarray) -> str:
    """The same for one picture in any lossless format, and for grey saved as colour."""
    if pixels.shape[2] == 3 and all(
        np.array_equal(pixels[..., 0], pixels[..., i]) for i in (1, 2)
    ):
        pixels = pixels[..., :1]
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()


def _choose_scaling(files: pd.DataFrame) -> Scaling:
    """One range for all images of a depth, so that a brighter sample stays brighter."""
    scaling = {}
    for depth, same in files.groupby("depth"):
        low, high = min(0.0, same["low"].min()), same["peak"].max()
        if depth != "float":
            high = 2 ** max(8, int(high).bit_length()) - 1
        elif low == 0 and 0.1 < high < 1:
            high = 1
        scaling[str(depth)] = [float(low), float(high if high > low else low + 1)]
    return scaling


def _misfit(row: dict[str, Any], scaling: Scaling) -> str | None:
    """Why an image cannot go on the scale that a model was trained with."""
    if row["depth"] not in scaling:
        return f"is {row['depth']}, and no training image was; export it as those were"
    black, white = scaling[row["depth"]]
    if row["peak"] - black > HEADROOM * (white - black):
        return f"reaches {row['peak']:g}, where white was {white:g} in training; export it as those images were"
    return None
