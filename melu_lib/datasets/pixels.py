"""What the readers of all image formats share."""

from dataclasses import dataclass

import numpy as np

MAX_PLANE_PIXELS = 170_000_000
TOO_LARGE = f"is past the limit of {MAX_PLANE_PIXELS:,} pixels; cut it into tiles"
INCOMPLETE = "lacks pixels that it declares, as a half-copied file does"


@dataclass(frozen=True)
class Reading:
    """The user's choices for turning a file into one picture."""

    channels: tuple[int, ...] = ()
    projection: str | None = None
    crop: int = 0


def full_value(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def on_white(pixels: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """The picture in front of a white page, where the last channel is alpha."""
    full = full_value(pixels.dtype)
    colour, alpha = pixels[..., :-1], pixels[..., -1:].astype(np.float32) / full
    behind = full * (1 - alpha)
    shown = (
        np.minimum(colour + behind, full) if premultiplied else colour * alpha + behind
    )
    return shown.astype(pixels.dtype)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[
        :: -1 if orientation in (3, 4, 7, 8) else 1,
        :: -1 if orientation in (2, 3, 6, 7) else 1,
    ]
