"""Decodes one image file at its native depth. Training and prediction both read through here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"}
VENDOR_SUFFIXES = {".czi", ".nd2", ".lif"}
MAX_PLANE_PIXELS = 170_000_000
MAX_STACK_BYTES = 4 * 2**30

_TOO_LARGE = f"is past the limit of {MAX_PLANE_PIXELS:,} pixels; cut it into tiles"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PHOTOMETRIC = tifffile.PHOTOMETRIC


@dataclass(frozen=True)
class Reading:
    """The user's choices for turning a file into one picture."""

    channels: tuple[int, ...] = ()
    projection: str | None = None
    crop: int = 0


def read_image(path: Path, reading: Reading) -> tuple[np.ndarray, str]:
    """Pixels as (height, width, channels), and the format that the file really has."""
    if path.suffix.lower() in VENDOR_SUFFIXES:
        raise ValueError(
            f"{path.suffix[1:].upper()} files are not read; export OME-TIFF, for example with Fiji"
        )
    with open(path, "rb") as file:
        start = file.read(26)
    if start[:4] in _TIFF_SIGNATURES:
        return _read_tiff(path, reading), "TIFF"
    try:
        opened = Image.open(path, formats=("PNG", "JPEG", "BMP"))
    except Image.DecompressionBombError:
        raise ValueError(_TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        raise ValueError("not a PNG, JPEG, BMP or TIFF image") from None
    with opened as image:
        _check_size(*image.size)
        if image.format == "PNG" and start[24] == 16:  # Pillow cuts 16-bit colour to 8 bits.
            pixels = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
            pixels = _on_white(pixels) if pixels.shape[2] in (2, 4) else pixels
        else:
            pixels = _from_pillow(image)
        return _upright(pixels, image.getexif().get(ExifTags.Base.Orientation, 1)), str(image.format)


def select(pixels: np.ndarray, reading: Reading) -> np.ndarray:
    """The chosen channels and crop, as one or three channels of finite numbers."""
    count = pixels.shape[2]
    if reading.channels:
        if max(reading.channels) >= count:
            raise ValueError(f"has no channel {max(reading.channels)}; its {count} are counted from 0")
        pixels = pixels[:, :, list(reading.channels)]
    elif count > 3:
        raise ValueError(f"has {count} channels; choose up to three with --channels, counted from 0")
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


def _check_size(width: int, height: int, stack_bytes: int = 0) -> None:
    if width * height > MAX_PLANE_PIXELS:
        raise ValueError(_TOO_LARGE)
    if stack_bytes > MAX_STACK_BYTES:
        raise ValueError(f"the stack is past the limit of {MAX_STACK_BYTES >> 30} GiB; project it first")


def _from_pillow(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data:
        return _on_white(np.asarray(image.convert("RGBA")))
    return np.atleast_3d(np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB")))


def _on_white(pixels: np.ndarray) -> np.ndarray:
    full = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    colour, alpha = pixels[..., :-1], pixels[..., -1:].astype(np.float32) / full
    return (colour * alpha + full * (1 - alpha)).astype(pixels.dtype)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _read_tiff(path: Path, reading: Reading) -> np.ndarray:
    with tifffile.TiffFile(path) as tiff:
        if not tiff.series:
            raise ValueError("the TIFF holds no image; it may be cut short")
        series = [each for each in tiff.series if not each.keyframe.is_reduced] or tiff.series[:1]
        first, page = series[0], series[0].keyframe
        _check_size(page.imagewidth, page.imagelength, sum(each.nbytes for each in series))
        if any(each.shape != first.shape for each in series):
            raise ValueError(f"holds {len(series)} images of different sizes; save each in a file of its own")
        if tiff.is_ome and len(series) > 1:
            raise ValueError(f"holds {len(series)} images, such as stage positions; export one a file")
        stack, axes = np.stack([each.asarray() for each in series]), "I" + first.axes
        if "S" not in axes:
            stack, axes = stack[..., None], axes + "S"
        stack, axes = np.moveaxis(stack, axes.index("S"), -1), axes.replace("S", "") + "S"
        # ImageJ's tables only colour the display, and tifffile labels any fourth channel as alpha.
        if not tiff.is_imagej:
            stack = _as_shown(stack, page, may_have_alpha=first.axes == "YXS" and not reading.channels)
        return _upright(_flatten(stack, axes, reading), page.tags.valueof("Orientation", 1))


def _as_shown(stack: np.ndarray, page: Any, may_have_alpha: bool) -> np.ndarray:
    if page.photometric == _PHOTOMETRIC.PALETTE:
        return (page.colormap.T[stack[..., 0]] >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
    if page.photometric == _PHOTOMETRIC.MINISWHITE and stack.dtype.kind in "ub":
        return ~stack if stack.dtype == bool else 2**page.bitspersample - 1 - stack
    if page.photometric in (_PHOTOMETRIC.SEPARATED, _PHOTOMETRIC.CIELAB):
        raise ValueError("is a CMYK or Lab TIFF; save it as RGB")
    if page.extrasamples and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED and may_have_alpha:
        return _on_white(stack) if stack.dtype == np.uint8 or np.ptp(stack[..., -1]) == 0 else stack
    return stack


def _flatten(stack: np.ndarray, axes: str, reading: Reading) -> np.ndarray:
    """From any of TIFF's axes to (height, width, channels)."""
    sizes = dict(zip(axes, stack.shape, strict=True))
    depth = [i for i, axis in enumerate(axes) if axis not in "YXCS" and stack.shape[i] > 1]
    if sizes.get("T", 1) > 1 and len(depth) > 1:
        raise ValueError(f"has both time points and planes (axes {axes[1:]}); export one time point a file")
    colour = [i for i, axis in enumerate(axes) if axis in "CS"]
    unnamed = depth and axes[depth[-1]] not in "ZT" and all(stack.shape[i] == 1 for i in colour)
    if unnamed and reading.channels and (not reading.projection or len(depth) > 1):
        colour.insert(0, depth.pop())
    plane = [axes.index("Y"), axes.index("X"), *colour]
    stack = np.moveaxis(stack, plane, range(-len(plane), 0))
    stack = stack.reshape(-1, sizes["Y"], sizes["X"], int(np.prod(stack.shape[-len(colour) :])))
    if len(stack) == 1 or reading.projection == "middle":
        return stack[len(stack) // 2]
    if reading.projection == "max":
        return stack.max(0)
    if reading.projection == "mean":
        mean = stack.mean(0, dtype=np.float32)
        return mean if stack.dtype.kind == "f" else mean.round().astype(stack.dtype)
    other = ", or --channels if the pages are channels" if unnamed else ""
    raise ValueError(f"is a stack of {len(stack)} planes; choose --projection max, mean or middle{other}")
