"""A dataset, read as a recipe asks."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from melu_lib.datasets.cautions import cautions
from melu_lib.datasets.decode import decode
from melu_lib.datasets.folds import make_folds
from melu_lib.datasets.listing import Layout
from melu_lib.datasets.load import Dataset, list_source, load_dataset
from melu_lib.datasets.pixels import Reading
from melu_lib.datasets.suite import TASKS
from melu_lib.training.recipe import Recipe

Loader = Callable[[str, Recipe], Dataset]
_LEAST_SIZE, _SIZE_STEP, _SIZED_IMAGES = 64, 16, 49


def own_size(source: str, recipe: Recipe) -> int:
    """The images' usual side, at most the recipe's size. Tiny ones are enlarged."""
    listing = list_source(source, "none", layout=layout_of(recipe))
    count = len(listing.paths)
    sample = listing.subset(range(0, count, 1 + count // _SIZED_IMAGES))
    files = decode(sample, 1, reading_of(recipe)[1]).files
    if files.empty:  # Loading the set will say what is wrong with it.
        return recipe.size
    side = recipe.crop or np.median(np.sqrt(files["width"] * files["height"]))
    return min(recipe.size, max(_LEAST_SIZE, _SIZE_STEP * math.ceil(side / _SIZE_STEP)))


def layout_of(recipe: Recipe) -> Layout:
    return Layout(recipe.path_column, recipe.label_column, recipe.images)


def reading_of(recipe: Recipe) -> tuple[int, Reading]:
    """The size at which images are kept, and how they are read."""
    reading = Reading(recipe.channels, recipe.projection, recipe.crop)
    return recipe.size * recipe.oversample, reading


def load_for(source: str | Path, recipe: Recipe, size: int | None = None) -> Dataset:
    kept, reading = reading_of(recipe)
    options = vars(reading) | vars(layout_of(recipe))
    return load_dataset(source, size or kept, groups=recipe.groups, **options)


def with_folds(data: Dataset, recipe: Recipe) -> Dataset:
    """With the recipe's folds, and all that the user should know before training."""
    folds, notes = make_folds(data, recipe.folds, recipe.seed, recipe.given_folds)
    if data.source not in TASKS:  # A user can do nothing about the suite's images.
        notes += cautions(data, recipe.size, recipe.crop)
    return replace(data, folds=folds, remarks=data.remarks + notes)


class LastImages:
    """Most of what a sweep varies does not change how the images are read."""

    def __init__(self) -> None:
        self._kept: dict[str, Dataset] = {}

    def load(self, source: str, recipe: Recipe) -> Dataset:
        reading = repr((source, reading_of(recipe)))
        if reading not in self._kept:
            self._kept = {reading: load_for(source, recipe)}
        return self._kept[reading]
