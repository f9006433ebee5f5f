"""Reads a TIFF as one picture: which axes are planes or channels, and what it shows."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPageSeries

from melu_lib.datasets.pixels import (
    Reading,
    check_size,
    full_value,
    on_white,
    project,
    refuse_stack,
    upright,
)
from melu_lib.datasets.tiff_damage import check_whole, refusing_logged_damage

_JPEG = (
    COMPRESSION.JPEG,
    COMPRESSION.OJPEG,
    COMPRESSION.JPEG_LOSSY,
    COMPRESSION.ALT_JPEG,
)
# By PhotometricInterpretation.
_NOT_RGB = {5: "CMYK", 6: "YCbCr", 8: "Lab", 9: "Lab", 10: "Lab"}
# What scanners store beside a slide, as tifffile names it.
_BESIDE_A_SLIDE = {"thumbnail", "label", "macro", "overview", "map", "probability"}


def is_tiff(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def companions(path: str) -> set[str]:
    """The other files that hold planes of the same OME image."""
    try:
        with refusing_logged_damage(), TiffFile(path) as tiff:
            pages = tiff.series[0] if tiff.is_ome and len(tiff.series) == 1 else []
            return {
                os.path.realpath(page.parent.filehandle.path)
                for page in pages
                if page is not None
            } - {path}
    except Exception:  # Reading the file will say what is wrong with it.
        return set()


def read_tiff(path: Path, reading: Reading) -> np.ndarray:
    """Pixels as (height, width, channels). A pyramid is read at its finest level."""
    with refusing_logged_damage(), TiffFile(path) as tiff:
        series = _main_series(tiff)
        first, page = series[0], series[0].keyframe
        # One worker, so that what tifffile logs is logged in this thread.
        planes = [each.asarray(maxworkers=1).reshape(first.shape) for each in series]
        picture = as_picture(np.stack(planes), tiff, first, reading)
        return upright(picture, page.tags.valueof("Orientation", 1))


def as_picture(
    stack: np.ndarray,
    tiff: TiffFile,
    series: TiffPageSeries,
    reading: Reading,
    sample: np.ndarray | None = None,
) -> np.ndarray:
    """`stack` holds arrays like the series, or like a piece of it.

    All pieces must agree on what is alpha, so one `sample` of pixels decides it.
    """
    page, from_array = series.keyframe, series.kind == "shaped"
    guessed = from_array and '"axes"' not in (page.shaped_description or "")
    stack, axes = _name_axes(stack, "I" + series.axes, reading, guessed)
    if not tiff.is_imagej:  # Its tables only colour the display.
        stack = _as_shown(stack, axes, page)
        if series.axes == "YXS" and not reading.channels:
            judged = stack if sample is None else sample
            stack = _without_alpha(stack, judged, page, from_array or tiff.is_ome)
    return _flatten(stack, axes, reading)


def _main_series(tiff: TiffFile) -> list[TiffPageSeries]:
    """Those that make up the picture. Raises unless they are one picture, and whole."""
    if not tiff.series:
        raise ValueError("the TIFF holds no image; it may be cut short")
    series = [each for each in tiff.series if not _is_beside(each)] or tiff.series[:1]
    first, page = series[0], series[0].keyframe
    check_size(page.imagewidth, page.imagelength, sum(each.nbytes for each in series))
    check_whole(tiff, series)
    if any(each.shape != first.shape for each in series):
        raise ValueError(
            f"holds {len(series)} images of different sizes; save each in a file of "
            "its own"
        )
    if tiff.is_ome and len(series) > 1:
        raise ValueError(
            f"holds {len(series)} images, such as stage positions; export one a file"
        )
    if tiff.is_ome and "BinaryOnly" in page.description:
        raise ValueError(
            "is a part of an OME image that another file describes; export it as one "
            "file"
        )
    return series


def _is_beside(series: TiffPageSeries) -> bool:
    name = series.name.lower().removesuffix(" image")
    return series.keyframe.is_reduced or name in _BESIDE_A_SLIDE


def _name_axes(
    stack: np.ndarray, axes: str, reading: Reading, guessed: bool
) -> tuple[np.ndarray, str]:
    """Orders the axes as planes, Y, X, channels (C) and samples (S).

    Only S may have length 1. `guessed` says that tifffile saved a bare array, and made
    up the axes from its shape.
    """
    kept = [i for i, axis in enumerate(axes) if axis in "YX" or stack.shape[i] > 1]
    stack = stack.reshape([stack.shape[i] for i in kept])
    axes = "".join(axes[i] for i in kept)
    if guessed and axes.endswith("QYX"):
        last, side = stack.shape[-1], min(stack.shape[-3:-1])
        # Too narrow for a picture, so the array is (H, W, channels).
        if last < side and last <= max(16, side // 4):
            axes = axes[:-3] + "YXQ"
    elif guessed and axes == "SYX" and reading.projection and not reading.channels:
        axes = "QYX"  # Three or four planes, which tifffile stores as RGB.
    depth = [i for i, axis in enumerate(axes) if axis not in "YXCS"]
    if "T" in axes and len(depth) > 1:
        raise ValueError(
            f"has both time points and planes (axes {axes}); export one time point a "
            "file"
        )
    unnamed = depth and axes[depth[-1]] not in "ZT" and not set("CS") & set(axes)
    if unnamed and reading.channels and (not reading.projection or len(depth) > 1):
        axes = f"{axes[: depth[-1]]}C{axes[depth[-1] + 1 :]}"
    elif unnamed and axes.count("Q") > 1:
        raise ValueError(
            f"is an array of shape {stack.shape}; choose both --channels and "
            "--projection"
        )
    if "S" not in axes:
        stack, axes = stack[..., None], axes + "S"
    order = sorted(range(len(axes)), key=lambda i: "YXCS".find(axes[i]))
    return stack.transpose(order), "".join(axes[i] for i in order)


def _as_shown(stack: np.ndarray, axes: str, page: Any) -> np.ndarray:
    meaning = page.tags.valueof("PhotometricInterpretation", PHOTOMETRIC.MINISBLACK)
    decoded_to_rgb = (
        meaning == PHOTOMETRIC.YCBCR
        and page.compression in _JPEG
        and page.planarconfig == 1
    )
    if meaning in _NOT_RGB and not decoded_to_rgb:
        raise ValueError(f"is a {_NOT_RGB[meaning]} TIFF; save it as RGB")
    if meaning == PHOTOMETRIC.PALETTE:
        # Measurements, which the palette only displays.
        if page.bitspersample > 8 or "C" in axes:
            return stack
        colours = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        return colours.astype(np.uint8)[stack[..., 0].astype(np.uint8)]
    if meaning == PHOTOMETRIC.MINISWHITE:
        if stack.dtype.kind in "if" and (np.nanmin(stack) < 0 or np.nanmax(stack) > 1):
            raise ValueError(
                "says that white is zero, but not what is black; save it with black "
                "as zero"
            )
        black = 2**page.bitspersample - 1 if stack.dtype.kind == "u" else 1
        stack = ~stack if stack.dtype == bool else black - stack
    if page.bitspersample in (2, 4):
        return stack * (255 // (2**page.bitspersample - 1))
    return stack


def _without_alpha(
    stack: np.ndarray, judged: np.ndarray, page: Any, from_array: bool
) -> np.ndarray:
    """Writers call any fourth channel alpha. One that looks otherwise is kept."""
    if not page.extrasamples or page.extrasamples[-1] == EXTRASAMPLE.UNSPECIFIED:
        return stack
    alpha, full = judged[..., -1], full_value(stack.dtype)
    premultiplied = (
        page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA
        and (judged[..., :-1] <= judged[..., -1:]).all()
    )
    mostly_opaque = 2 * np.count_nonzero(alpha == full) > np.count_nonzero(alpha)
    drawn = (
        stack.dtype == np.uint8
        and alpha.max() > 127
        and not (from_array and stack.shape[-1] == 4)
    )
    if premultiplied or mostly_opaque or drawn:
        return on_white(stack, bool(premultiplied))
    return stack


def _flatten(stack: np.ndarray, axes: str, reading: Reading) -> np.ndarray:
    depth = axes.index("Y")
    channels = int(np.prod(stack.shape[depth + 2 :]))
    stack = stack.reshape(-1, *stack.shape[depth : depth + 2], channels)
    are_planes = axes[depth - 1] in "ZT"
    other_way = "" if are_planes else ", or --channels if they are channels"
    refuse_stack(len(stack), reading, other_way)
    return project(stack, reading)
