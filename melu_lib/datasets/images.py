"""Decodes one image file at its native depth. Training and prediction both read through here."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from melu_lib.datasets.pixels import (
    INCOMPLETE,
    MAX_PLANE_PIXELS,
    TOO_LARGE,
    Reading,
    on_white,
    upright,
)
from melu_lib.datasets.tiff import is_tiff, read_tiff

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"}
VENDOR_SUFFIXES = {".czi", ".nd2", ".lif"}


def read_image(path: Path, reading: Reading) -> tuple[np.ndarray, str]:
    """Pixels as (height, width, channels), and the format that the file really has."""
    if path.suffix.lower() in VENDOR_SUFFIXES:
        raise ValueError(
            f"{path.suffix[1:].upper()} files are not read; export OME-TIFF, for example with Fiji"
        )
    if is_tiff(path):
        return read_tiff(path, reading), "TIFF"
    try:
        opened = Image.open(path, formats=("PNG", "JPEG", "BMP"))
    except Image.DecompressionBombError:
        raise ValueError(TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        raise ValueError("not a PNG, JPEG, BMP or TIFF image") from None
    with opened as image:
        if image.width * image.height > MAX_PLANE_PIXELS:
            raise ValueError(TOO_LARGE)
        if _ends_in_zeros(content := path.read_bytes(), image.format):
            raise ValueError(INCOMPLETE)
        if (
            image.format == "PNG" and content[24] == 16
        ):  # Pillow cuts 16-bit colour to 8 bits.
            pixels = np.atleast_3d(imagecodecs.png_decode(content))
            pixels = on_white(pixels) if pixels.shape[2] in (2, 4) else pixels
        else:
            pixels = _from_pillow(image)
        return upright(pixels, image.getexif().get(ExifTags.Base.Orientation, 1)), str(
            image.format
        )


def select(pixels: np.ndarray, reading: Reading) -> np.ndarray:
    """The chosen channels and crop, as one or three channels of finite numbers."""
    count = pixels.shape[2]
    if reading.channels:
        if max(reading.channels) >= count:
            raise ValueError(
                f"has no channel {max(reading.channels)}; its {count} are counted from 0"
            )
        pixels = pixels[:, :, list(reading.channels)]
    elif count > 3:
        raise ValueError(
            f"has {count} channels; choose up to three with --channels, counted from 0"
        )
    if pixels.shape[2] == 2:
        pixels = np.dstack([pixels, np.zeros_like(pixels[:, :, 0])])
    if reading.crop:
        top, left = (max(0, (side - reading.crop) // 2) for side in pixels.shape[:2])
        pixels = pixels[top : top + reading.crop, left : left + reading.crop]
    if pixels.dtype == bool:
        return pixels.astype(np.uint8) * 255
    if pixels.dtype.kind not in "uif":
        raise ValueError(f"holds {pixels.dtype} values, not intensities")
    if pixels.dtype.kind == "f":
        if np.isinf(pixels).any():
            raise ValueError("holds infinite values")
        return np.nan_to_num(pixels)  # Fiji marks background as NaN.
    return pixels


def clear_no_data(pixels: np.ndarray) -> tuple[np.ndarray, float | None]:
    """Sets to 0, and returns, a value such as -9999 that lies too far from the others to be a measurement."""
    if pixels.dtype.kind == "u":
        return pixels, None
    low, high = float(pixels.min()), float(pixels.max())
    marker = high if high >= 1e20 else low
    if abs(marker) < 99 or 0 < marker < 1e20:
        return pixels, None
    rest = pixels[pixels != marker].astype(float)
    # An image of two levels, such as -1000 and 0, has nothing but the size of the value to go by.
    varied = abs(marker) >= 9999 or (rest.size and np.ptp(rest))
    if varied and abs(marker) > 4 * abs(rest).max(initial=0):
        return np.where(pixels == marker, 0, pixels), marker
    return pixels, None


def _from_pillow(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data:
        return on_white(np.asarray(image.convert("RGBA")))
    return np.atleast_3d(
        np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))
    )


def _ends_in_zeros(content: bytes, kind: str | None) -> bool:
    """A copy that broke off in space reserved for it. Decoders would make a picture of the zeros."""
    data, end = (b"IDAT", b"IEND") if kind == "PNG" else (b"\xff\xda", b"\xff\xd9")
    return (
        kind != "BMP"
        and content.endswith(bytes(16))
        and content.rfind(end) < content.rfind(data)
    )
