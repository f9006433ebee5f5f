"""What is to be trained: all that `train.ipynb` needs to know, in one value."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from melu_lib.runs.parameters import (
    absolute,
    choose_members,
    source_and_recipe,
    whole_number,
)
from melu_lib.training.recipe import Recipe


class Job(BaseModel):
    """Its paths are absolute, since a worker may start in another folder."""

    source: str
    out: Path
    recipe: Recipe
    members: dict[str, list[int] | None]  # the folds of each, or None for all
    unlabelled: str | None = None
    device: str | None = None
    relay: Path | None = None  # where a worker tells `melu run` how it is doing


def make_job(
    dataset: str | Path | None,
    out: str | Path | None,
    settings: Mapping[str, Any],
    *,
    activations: Any,
    repeats: Any,
    only_fold: Any,
    unlabelled: str | Path | None,
    device: str | None,
) -> Job:
    source, recipe = source_and_recipe(dataset, settings)
    folds = None if only_fold is None else [whole_number("only_fold", only_fold, 0)]
    return Job(
        source=source,
        out=Path(absolute(f"studies/{recipe.preset}" if out is None else out)),
        recipe=recipe,
        members=dict.fromkeys(choose_members(activations, repeats, recipe), folds),
        unlabelled=absolute(unlabelled) if unlabelled else None,
        device=device,
    )
