"""A dataset, read as a recipe asks."""

from pathlib import Path

from melu_lib.datasets.load import Dataset, load_dataset
from melu_lib.datasets.pixels import Reading
from melu_lib.training.recipe import Recipe


def reading_of(recipe: Recipe) -> tuple[int, Reading]:
    """The size at which images are kept, and how they are read."""
    return recipe.size * recipe.oversample, Reading(recipe.channels, recipe.projection, recipe.crop)


def load_for(source: str | Path, recipe: Recipe, size: int | None = None) -> Dataset:
    kept, reading = reading_of(recipe)
    return load_dataset(source, size or kept, groups=recipe.groups, **vars(reading))
