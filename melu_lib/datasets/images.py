"""Decodes one image file at its native depth, for training and prediction alike."""

import os
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageSequence

from melu_lib.datasets.dicom import is_dicom, is_other_object, read_dicom
from melu_lib.datasets.pixels import (
    INCOMPLETE,
    TOO_LARGE,
    Picture,
    Reading,
    check_size,
    on_white,
    project,
    refuse_stack,
    upright,
)
from melu_lib.datasets.tiff import is_tiff, read_tiff

_VENDOR_SUFFIXES = {".czi", ".nd2", ".lif"}  # listed, so that they are refused by name
_SLIDE_SUFFIXES = {".svs", ".ndpi", ".scn", ".bif", ".qptiff", ".btf"}
_DICOM_SUFFIXES = {".dcm", ".dicom", ".ima"}
# Pillow only recognises these, or would run another program on them.
_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
_ANIMATED = ("GIF", "WEBP", "AVIF", "FLI", "DCX", "SPIDER")


@cache
def _pillow_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_DECODED)


@cache
def _picture_suffixes() -> set[str]:
    known = Image.registered_extensions().items()
    pillows = {suffix for suffix, name in known if name in (*_pillow_formats(), "MPO")}
    return pillows | _SLIDE_SUFFIXES | _VENDOR_SUFFIXES


def is_image_file(path: str | Path) -> bool:
    """By its suffix. DICOM files often have none, or end in a number."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _picture_suffixes():
        return True
    if suffix in _DICOM_SUFFIXES:
        return not is_other_object(Path(path))
    if suffix[1:].isalpha() or not os.path.isfile(path):
        return False
    return is_dicom(Path(path)) and not is_other_object(Path(path))


def read_image(path: Path, reading: Reading, as_viewed: bool = False) -> Picture:
    """`as_viewed` gives a DICOM file in 8 bits, and not in its modality's units."""
    if path.suffix.lower() in _VENDOR_SUFFIXES:
        raise ValueError(
            f"{path.suffix[1:].upper()} files are not read; export OME-TIFF, for "
            "example with Fiji"
        )
    if is_dicom(path):
        return read_dicom(path, reading, as_viewed)
    if is_tiff(path):
        return Picture(read_tiff(path, reading), "TIFF")
    try:
        opened = Image.open(path, formats=_pillow_formats())
    except Image.DecompressionBombError:
        raise ValueError(TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        if path.suffix.lower() in _DICOM_SUFFIXES:
            raise ValueError("lacks a DICOM file's preamble; export it anew") from None
        raise ValueError("not an image, or of a format that is not read") from None
    with opened as image:
        pixels = _read_opened(image, path.read_bytes(), reading)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return Picture(upright(pixels, orientation), str(image.format))


def select(pixels: np.ndarray, reading: Reading) -> np.ndarray:
    """The chosen channels and crop, as one or three channels of finite numbers."""
    count = pixels.shape[2]
    if reading.channels:
        if max(reading.channels) >= count:
            raise ValueError(
                f"has no channel {max(reading.channels)}; its {count} are counted "
                "from 0"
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
    """Sets to 0, and returns, a value such as -9999 that can be no measurement."""
    if pixels.dtype.kind == "u":
        return pixels, None
    low, high = float(pixels.min()), float(pixels.max())
    marker = high if high >= 1e20 else low
    if abs(marker) < 99 or 0 < marker < 1e20:
        return pixels, None
    rest = pixels[pixels != marker].astype(float)
    # With two levels, such as -1000 and 0, there is only the value's size to go by.
    varied = abs(marker) >= 9999 or (rest.size and np.ptp(rest))
    if varied and abs(marker) > 4 * abs(rest).max(initial=0):
        return np.where(pixels == marker, 0, pixels), marker
    return pixels, None


def _read_opened(image: Image.Image, content: bytes, reading: Reading) -> np.ndarray:
    frames = getattr(image, "n_frames", 1) if image.format in _ANIMATED else 1
    check_size(*image.size, 4 * image.width * image.height * frames)
    refuse_stack(frames, reading)
    if _ends_in_zeros(content, image.format):
        raise ValueError(INCOMPLETE)
    if image.format == "PNG" and content[24] == 16:  # Pillow cuts its colour to 8 bits.
        pixels = np.atleast_3d(imagecodecs.png_decode(content))
        return on_white(pixels) if pixels.shape[2] in (2, 4) else pixels
    if frames == 1:
        return _from_pillow(image)
    planes = [_from_pillow(frame) for frame in ImageSequence.Iterator(image)]
    return project(np.stack(np.broadcast_arrays(*planes)), reading)


def _from_pillow(image: Image.Image) -> np.ndarray:
    # Converting would turn these white. Pillow widens a 16-bit PGM to the mode "I".
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return np.atleast_3d(np.asarray(image).astype(np.uint16))
    if image.mode in ("I", "F"):
        return np.atleast_3d(np.asarray(image))
    if image.has_transparency_data:
        return on_white(np.asarray(image.convert("RGBA")))
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return np.atleast_3d(np.asarray(image.convert(mode)))


def _ends_in_zeros(content: bytes, kind: str | None) -> bool:
    """A copy that broke off in space reserved for it. Decoders would draw the zeros."""
    if kind not in ("PNG", "JPEG", "MPO") or not content.endswith(bytes(16)):
        return False
    data, end = (b"IDAT", b"IEND") if kind == "PNG" else (b"\xff\xda", b"\xff\xd9")
    return content.rfind(end) < content.rfind(data)
