"""What the readers of all image formats share."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MAX_PLANE_PIXELS = 170_000_000
MAX_STACK_BYTES = 4 * 2**30
TOO_LARGE = (
    f"is past the limit of {MAX_PLANE_PIXELS:,} pixels; cut it into tiles to train on "
    "it, or classify a slide with melu predict --tile"
)
INCOMPLETE = "lacks pixels that it declares, as a half-copied file does"
_FEW_LEVELS = 8


@dataclass(frozen=True)
class Reading:
    """The user's choices for turning a file into one picture."""

    channels: tuple[int, ...] = ()
    projection: str | None = None
    crop: int = 0


class Picture(NamedTuple):
    pixels: np.ndarray  # (height, width, channels)
    format: str  # that the file really has
    depth: str = ""  # the name of its scale, where the type of its pixels does not tell


def check_size(width: int, height: int, all_bytes: int = 0) -> None:
    if width * height > MAX_PLANE_PIXELS:
        raise ValueError(TOO_LARGE)
    if all_bytes > MAX_STACK_BYTES:
        limit = f"{MAX_STACK_BYTES >> 30} GiB"
        raise ValueError(f"the stack is past the limit of {limit}; project it first")


def refuse_stack(planes: int, reading: Reading, other_way: str = "") -> None:
    if planes > 1 and not reading.projection:
        raise ValueError(
            f"is a stack of {planes} planes; choose --projection max, mean or middle"
            + other_way
        )


def project(stack: np.ndarray, reading: Reading) -> np.ndarray:
    """One picture of planes that are (height, width, channels) each."""
    if len(stack) == 1 or reading.projection == "middle":
        return stack[len(stack) // 2]
    if reading.projection == "max":
        return stack.max(0)
    mean = stack.mean(0, dtype=np.float32)
    return mean if stack.dtype.kind == "f" else mean.round().astype(stack.dtype)


def has_few_levels(pixels: np.ndarray) -> bool:
    parts = (pixels[::16, ::16], pixels)  # The first settles it for most pictures.
    return all(len(np.unique(part)) <= _FEW_LEVELS for part in parts)


def full_value(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def on_white(pixels: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """The picture in front of a white page, where the last channel is alpha."""
    full = full_value(pixels.dtype)
    colour, alpha = pixels[..., :-1], pixels[..., -1:].astype(np.float32) / full
    behind = full * (1 - alpha)
    if premultiplied:
        return np.minimum(colour + behind, full).astype(pixels.dtype)
    return (colour * alpha + behind).astype(pixels.dtype)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels
