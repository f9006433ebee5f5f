"""Turns listed images into one tensor on one intensity scale."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from torch import Tensor
from torch.nn import functional as F

from melu_lib.datasets.images import Reading, read_image, select
from melu_lib.datasets.listing import Listing
from melu_lib.files import file_hash
from melu_lib.messages import bullets, some

Scaling = dict[str, list[float]]  # For each depth, the values that become 0 and 1.
_CHUNK = 64


@dataclass
class Decoded:
    images: Tensor  # (N, 1 or 3, size, size), float16
    files: pd.DataFrame  # path, width, height, channels, depth, format, low, high, pixel_hash, file_hash
    scaling: Scaling
    notes: list[str]


def check_memory(needed: int, task: str, advice: str = "") -> None:
    free = psutil.virtual_memory().available
    if needed > 0.8 * free:
        raise MemoryError(
            f"{task} needs {needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB are free. {advice}"
        )


def decode(listing: Listing, size: int, reading: Reading, scaling: Scaling | None = None) -> Decoded:
    """Names every file that cannot be read in one error. A model passes the `scaling` it was trained with."""
    count = len(listing.paths)
    images, rows, broken = torch.empty(count, 0, size, size), [], []

    def attempt(index: int) -> tuple[Tensor, dict[str, Any]] | str:
        try:
            return _decode_one(listing, index, size, reading)
        except Exception as error:  # Every codec has errors of its own.
            reason = "not a PNG, JPEG, BMP or TIFF image" if "cannot identify" in str(error) else error
            return f"{listing.paths[index]}: {reason}"

    _check_room(count, 1, size)
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        for start in range(0, count, _CHUNK):
            for index, result in enumerate(
                pool.map(attempt, range(start, min(count, start + _CHUNK))), start
            ):
                if isinstance(result, str):
                    broken.append(result)
                    continue
                image, row = result
                if len(image) > images.shape[1]:  # A grey set takes a third of the memory.
                    _check_room(count, len(image), size)
                    grey, images = images, torch.empty(count, len(image), size, size, dtype=torch.float16)
                    if grey.shape[1]:
                        images[:index] = grey[:index]
                images[index] = image
                rows.append(row)
    if broken:
        raise ValueError(bullets(f"{len(broken)} of {count} images cannot be used:", broken))
    files = pd.DataFrame(rows)
    scaling = _choose_scaling(files) if scaling is None else scaling
    return Decoded(images, files, scaling, _rescale(images, files, scaling))


def _check_room(count: int, channels: int, size: int) -> None:
    check_memory(
        count * channels * size**2 * 2, f"Keeping {count:,} images at {size} pixels", "Lower --size."
    )


def _decode_one(listing: Listing, index: int, size: int, reading: Reading) -> tuple[Tensor, dict[str, Any]]:
    path = listing.root / listing.paths[index]
    whole, kind = read_image(path, reading) if listing.arrays is None else (listing.arrays[index], "array")
    pixels = select(whole, reading)
    depth = "float" if pixels.dtype.kind == "f" else f"{pixels.dtype.itemsize * 8}-bit"
    low, high = (0.0, 255.0) if pixels.dtype == np.uint8 else (float(pixels.min()), float(pixels.max()))
    # Held on its own range until the set's is known, which keeps float16's precision for dim images.
    values = torch.from_numpy(pixels.astype(np.float32)).sub_(low).div_(high - low or 1)
    image = F.interpolate(values.permute(2, 0, 1)[None], (size, size), mode="bilinear", antialias=True)[0]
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
        "pixel_hash": pixel_hash,
        "file_hash": file_hash(path) if listing.arrays is None else pixel_hash,
    }


def _pixel_hash(pixels: np.ndarray) -> str:
    """The same for one picture in any lossless format, and for grey saved as colour."""
    if pixels.shape[2] == 3 and all(np.array_equal(pixels[..., 0], pixels[..., i]) for i in (1, 2)):
        pixels = pixels[..., :1]
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()


def _choose_scaling(files: pd.DataFrame) -> Scaling:
    """One range for all images of a depth, so that a brighter sample stays brighter."""
    scaling = {"8-bit": [0.0, 255.0]}
    for depth, same in files.groupby("depth"):
        low, high = min(0.0, same["low"].min()), same["high"].max()
        if depth != "float":
            high = 2 ** max(8, int(high).bit_length()) - 1
        elif low == 0 and 0.1 < high < 1:
            high = 1
        scaling[str(depth)] = [float(low), float(high if high > low else low + 1)]
    return scaling


def _rescale(images: Tensor, files: pd.DataFrame, scaling: Scaling) -> list[str]:
    if len(strange := files[~files["depth"].isin(list(scaling))]):
        raise ValueError(
            f"{some(strange['path'])}: {strange['depth'].iloc[0]} images, but the training images were "
            f"{' or '.join(scaling)}. Export them as those were."
        )
    too_bright = []
    for image, path, depth, low, high in zip(
        images, *(files[c] for c in ("path", "depth", "low", "high")), strict=True
    ):
        black, white = scaling[depth]
        if (low, high) != (black, white):
            image.copy_(((image.float() * (high - low) + low - black) / (white - black)).clamp(-2, 2))
        if high - black > 2 * (white - black):
            too_bright.append(path)
    return [f"Far brighter than any training image, and clipped: {some(too_bright)}."] if too_bright else []
