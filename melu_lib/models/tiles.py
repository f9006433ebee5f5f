"""A large image as tiles, and the tiles' classes as a map."""

import warnings
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
from PIL.Image import DecompressionBombWarning

from melu_lib.datasets.decode import decode
from melu_lib.datasets.images import read_image
from melu_lib.datasets.listing import Listing
from melu_lib.models.loading import Members
from melu_lib.training.inputs import reading_of

MOST_TILES = 250_000
_OVERVIEW = 900  # pixels


@dataclass(frozen=True)
class Tiles:
    """The tiles of one image, row by row."""

    listing: Listing
    side: int
    lefts: list[int]
    tops: list[int]
    overview: np.ndarray  # no image or one, small and square, as `decode` gives it

    def class_map(self, scores: np.ndarray) -> pd.DataFrame:
        """The class of each piece between the tiles' edges, or -1. Tiles that overlap add their scores."""
        summed, pieces = (
            np.nan_to_num(scores).reshape(len(self.tops), len(self.lefts), -1),
            [],
        )
        for axis, starts in enumerate(map(np.array, (self.tops, self.lefts))):
            edges = np.union1d(starts, starts + self.side)
            covers = (starts <= edges[:-1, None]) & (
                edges[:-1, None] < starts + self.side
            )
            summed = np.moveaxis(np.tensordot(covers, summed, (1, axis)), 0, axis)
            pieces.append(pd.IntervalIndex.from_breaks(edges, "left"))
        return pd.DataFrame(np.where(summed.any(2), summed.argmax(2), -1), *pieces)


def cut(members: Members, image: Listing, side: int, stride: int) -> Tiles:
    """Of a listing of one image. The last tile of a row or column moves back to end with the image."""
    reading = reading_of(members.recipe)[1]
    with warnings.catch_warnings(
        action="ignore", category=DecompressionBombWarning
    ):  # We have a limit.
        whole = (
            read_image(image.root / image.paths[0], reading)[0]
            if image.arrays is None
            else image.arrays[0]
        )
    height, width = whole.shape[:2]
    if side > min(height, width):
        raise ValueError(f"is {width} x {height} pixels, smaller than a tile")
    tops, lefts = (
        [*range(0, length - side, stride), length - side] for length in (height, width)
    )
    if (count := len(tops) * len(lefts)) > MOST_TILES:
        raise ValueError(
            f"makes {count:,} tiles, past the limit of {MOST_TILES:,}; raise --tile or --stride"
        )
    names = [f"{image.paths[0]} x{x} y{y}" for y, x in product(tops, lefts)]
    arrays = [whole[y : y + side, x : x + side] for y, x in product(tops, lefts)]
    down, across = (max(1, length // (2 * _OVERVIEW)) for length in (height, width))
    small = replace(image, arrays=[whole[::down, ::across]])
    overview = decode(
        small, _OVERVIEW, replace(reading, crop=0), members.record.scaling
    ).images.numpy()
    return Tiles(
        replace(image.subset([0] * count), paths=names, arrays=arrays),
        side,
        lefts,
        tops,
        overview,
    )


def area_shares(class_map: pd.DataFrame, classes: list[str]) -> pd.Series:
    areas = np.outer(class_map.index.length, class_map.columns.length)
    return pd.Series(
        [areas[class_map == i].sum() / areas.sum() for i in range(len(classes))],
        classes,
    )
