"""A large image, classified tile by tile, and the tiles' classes as a map."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice, product
from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL.Image import DecompressionBombWarning

from melu_lib.datasets.decode import decode, reads_as_viewed
from melu_lib.datasets.images import read_image
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.pixels import Reading
from melu_lib.models.classifying import (
    BATCH,
    Classified,
    classify,
    described,
    probabilities,
)
from melu_lib.models.loading import Members
from melu_lib.models.slides import Slide, is_background, open_slide
from melu_lib.support.arguments import whole_number
from melu_lib.training.inputs import reading_of

MOST_TILES = 1_000_000
LARGEST_TILE = 8192
_BATCH_PIXELS = 2**26
_OVERVIEW = 900  # pixels


@dataclass(frozen=True)
class Tiling:
    side: int
    stride: int

    def starts(self, length: int) -> list[int]:
        """The last tile moves back to end with the image."""
        return [*range(0, length - self.side, self.stride), length - self.side]


@dataclass(frozen=True)
class TiledImage:
    """`table` has a row for each tile, or one with the `error` of the whole image."""

    table: pd.DataFrame
    class_map: pd.DataFrame | None = None  # as `class_map` gives it
    areas: pd.Series | None = None  # each class's pixels
    overview: np.ndarray | None = None  # small and square, as `decode` gives it
    background: int = 0  # tiles that were skipped


class _Tile(NamedTuple):
    x: int
    y: int
    pixels: np.ndarray
    progress: float  # the share of the image's tiles that have been read


class _UnreadableError(Exception):
    """A fault of one image, which must not stop the others."""


def choose_tiling(tile: int | None, stride: int | None, crop: int) -> Tiling | None:
    """From the flags of `melu predict`, for a model that was trained with `crop`."""
    if tile is None:
        if stride is not None:
            raise ValueError("--stride is the step between tiles, and needs --tile.")
        return None
    side = whole_number("--tile", tile, 1)
    step = side if stride is None else whole_number("--stride", stride, 1)
    if side > LARGEST_TILE:
        raise ValueError(f"--tile {side} is past the limit of {LARGEST_TILE} pixels.")
    if step > side:
        raise ValueError(
            f"--stride {step} would leave gaps between tiles of {side} pixels."
        )
    if crop and side > crop:
        raise ValueError(
            f"The model was trained with --crop {crop}, and would see only the middle "
            f"of a tile of {side} pixels. Use --tile {crop}."
        )
    return Tiling(side, step)


def classify_tiles(
    members: Members,
    image: Listing,
    tiling: Tiling,
    on_batch: Callable[[Classified, float], None],
) -> TiledImage:
    """Of a listing of one image. `on_batch` also gets the share of it that is done."""
    size = min(BATCH, _BATCH_PIXELS // tiling.side**2)
    reading = reading_of(members.recipe)[1]
    scaling, tables = members.record.scaling, []
    try:
        with ExitStack() as files:
            with _blaming_the_image():
                pixels, depth = _open(image, reading, reads_as_viewed(scaling), files)
                cutter = _Cutter(pixels, tiling)
            image = replace(image, depth=depth)
            tiles = cutter.tiles()
            while batch := list(islice(tiles, size)):
                classified = _classify_batch(members, image, batch)
                on_batch(classified, batch[-1].progress)
                tables.append(classified.table)
        table = _joined(tables)
    except _UnreadableError as error:
        return TiledImage(described(image).assign(error=str(error)))
    if _is_training_image(members, image, cutter.shape):
        table["trained_on"] = "image"
    scores = probabilities(table, members.record.classes)
    small = replace(image, arrays=[cutter.overview])
    whole = replace(reading, crop=0)
    overview = decode(small, _OVERVIEW, whole, scaling).images
    found = class_map(table["x"], table["y"], scores, tiling, cutter.shape)
    return TiledImage(
        table,
        found,
        _areas(found, members.record.classes),
        overview[0].numpy() if len(overview) else None,
        cutter.count - len(table),
    )


def class_map(
    x: pd.Series,
    y: pd.Series,
    scores: np.ndarray,
    tiling: Tiling,
    shape: tuple[int, int],
) -> pd.DataFrame:
    """The class of each cell between the tiles' edges, or -1 where there is none.

    The index and columns are the cells' spans. Tiles that overlap add their scores.
    """
    tops, lefts = (np.array(tiling.starts(length)) for length in shape)
    rows, columns = _cells(tops, tiling.side), _cells(lefts, tiling.side)
    places = tops.searchsorted(y), lefts.searchsorted(x)
    best = np.zeros((len(rows), len(columns)))
    classes = np.full(best.shape, -1)
    for number, own in enumerate(np.nan_to_num(scores).T):
        grid = np.zeros((len(tops), len(lefts)))
        grid[places] = own
        down = _sum_over_cells(grid, tops, tiling.side, rows)
        summed = _sum_over_cells(down.T, lefts, tiling.side, columns).T
        classes[summed > best] = number
        best = np.maximum(best, summed)
    return pd.DataFrame(classes, rows, columns)


class _Cutter:
    """Reads an image's tiles row by row, and a small picture of it on the way."""

    def __init__(self, pixels: np.ndarray | Slide, tiling: Tiling) -> None:
        self._pixels, self._tiling = pixels, tiling
        self.shape = height, width = pixels.shape[0], pixels.shape[1]
        if tiling.side > min(height, width):
            raise ValueError(f"is {width} x {height} pixels, smaller than a tile")
        self._tops, self._lefts = tiling.starts(height), tiling.starts(width)
        self.count = len(self._tops) * len(self._lefts)
        if self.count > MOST_TILES:
            raise ValueError(
                f"makes {self.count:,} tiles, past the limit of {MOST_TILES:,}; "
                "raise --tile or --stride"
            )
        corner = pixels[0:1, 0:1]
        self._down = max(1, height // (2 * _OVERVIEW))
        self._across = max(1, width // (2 * _OVERVIEW))
        small = (ceil(height / self._down), ceil(width / self._across), corner.shape[2])
        self.overview = np.zeros(small, corner.dtype)

    def tiles(self) -> Iterator[_Tile]:
        """All of them, but for a slide's background."""
        side, is_slide = self._tiling.side, isinstance(self._pixels, Slide)
        for read, (y, x) in enumerate(product(self._tops, self._lefts), 1):
            with _blaming_the_image():
                pixels = self._pixels[y : y + side, x : x + side]
            self._sketch(x, y, pixels)
            if not (is_slide and is_background(pixels)):
                yield _Tile(x, y, pixels, read / self.count)

    def _sketch(self, x: int, y: int, pixels: np.ndarray) -> None:
        down, across = self._down, self._across
        few = pixels[-y % down :: down, -x % across :: across]
        top, left = ceil(y / down), ceil(x / across)
        self.overview[top : top + few.shape[0], left : left + few.shape[1]] = few


def _open(
    image: Listing, reading: Reading, as_viewed: bool, files: ExitStack
) -> tuple[np.ndarray | Slide, str]:
    """The pixels, and their depth as a `Picture` has it."""
    if image.arrays is not None:
        return image.arrays[0], ""
    path = image.root / image.paths[0]
    slide = files.enter_context(open_slide(path, reading))
    if slide is not None:
        return slide, ""
    # `read_image` has a limit of its own.
    with warnings.catch_warnings(action="ignore", category=DecompressionBombWarning):
        picture = read_image(path, reading, as_viewed)
    return picture.pixels, picture.depth


@contextmanager
def _blaming_the_image() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Every codec has errors of its own.
        raise _UnreadableError(str(error) or type(error).__name__) from error


def _classify_batch(members: Members, image: Listing, tiles: list[_Tile]) -> Classified:
    listing = replace(
        image.subset([0] * len(tiles)),
        paths=[f"{image.paths[0]} x{tile.x} y{tile.y}" for tile in tiles],
        arrays=[tile.pixels for tile in tiles],
    )
    classified = classify(members, listing, tiles=True)
    table = classified.table.assign(
        path=described(image)["path"].item(),
        # Whole numbers that stay so beside the empty cells of an unreadable image.
        x=pd.array([tile.x for tile in tiles]),
        y=pd.array([tile.y for tile in tiles]),
    )
    return classified._replace(table=table)


def _is_training_image(
    members: Members, image: Listing, shape: tuple[int, int]
) -> bool:
    ranges = members.record.traits
    if max(shape) > max(ranges["width"][1], ranges["height"][1]):
        return False  # Which spares reading a slide whole.
    files = decode(
        image, 1, reading_of(members.recipe)[1], members.record.scaling
    ).files
    return not files.empty and bool(members.record.has_images(files).any())


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if not tables:
        raise _UnreadableError("shows nothing but background")
    table = pd.concat(tables, ignore_index=True)
    if (table["error"] != "").all():
        raise _UnreadableError(table["error"][0])
    return table


def _areas(found: pd.DataFrame, classes: list[str]) -> pd.Series:
    """How many pixels of a `class_map` each class has."""
    pixels = np.outer(found.index.length, found.columns.length)
    areas = np.bincount(found.to_numpy().ravel() + 1, pixels.ravel(), len(classes) + 1)
    return pd.Series(areas[1:], classes)


def _cells(starts: np.ndarray, side: int) -> pd.IntervalIndex:
    return pd.IntervalIndex.from_breaks(np.union1d(starts, starts + side), "left")


def _sum_over_cells(
    values: np.ndarray, starts: np.ndarray, side: int, cells: pd.IntervalIndex
) -> np.ndarray:
    """For each cell along the first axis, the sum of the tiles that cover it."""
    running = np.pad(values.cumsum(0), [(1, 0), (0, 0)])
    begun = starts.searchsorted(cells.left, "right")
    ended = (starts + side).searchsorted(cells.left, "right")
    return running[begun] - running[ended]
