"""What is to be trained: all that `train.ipynb` needs to know, in one value."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from melu_lib.analysis.comparison import BASELINE_SEEDS
from melu_lib.datasets.load import resolve_source
from melu_lib.datasets.simulated import SIMULATED
from melu_lib.datasets.suite import TASKS
from melu_lib.members import kind_of
from melu_lib.members.baseline import planned_baseline
from melu_lib.members.names import Name, default_members
from melu_lib.networks.backbones import BACKBONES, is_weights_file, resolve_backbone
from melu_lib.support.arguments import absolute, whole_number
from melu_lib.training.inputs import own_size
from melu_lib.training.recipe import DEFAULT_PRESET, Recipe, as_list

MOST_REPEATS = 1000
SCRATCH_SEEDS = 6  # of each named network, since a training takes seconds
_USUAL_PRESETS = {SIMULATED: "demo"} | dict.fromkeys(TASKS, "scratch")


class Job(BaseModel):
    """Its paths are absolute, since a worker may start in another folder."""

    source: str
    out: Path
    recipe: Recipe
    members: dict[str, list[int] | None]  # the folds of each, or None for all
    may_lift_cap: bool = False  # the user named neither a preset nor a cap
    unlabelled: str | None = None
    device: str | None = None
    experiment: Path | None = None  # a worker's folder, whose manifest it reads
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
    may_lift_cap: bool = False,
) -> Job:
    source, recipe = source_and_recipe(dataset, settings)
    folds = None if only_fold is None else [whole_number("only_fold", only_fold, 0)]
    return Job(
        source=source,
        out=Path(absolute(f"studies/{recipe.preset}" if out is None else out)),
        recipe=recipe,
        members=dict.fromkeys(choose_members(activations, repeats, recipe), folds),
        may_lift_cap=may_lift_cap and recipe.preset == DEFAULT_PRESET,
        unlabelled=absolute(unlabelled) if unlabelled else None,
        device=device,
    )


def overridden(recipe: Recipe | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the user chose. The others may still be fitted to the data."""
    if not isinstance(recipe, Recipe | None):
        raise ValueError(
            f"recipe must be a Recipe, not {recipe!r}. A preset's name goes in preset=."
        )
    given = {name: value for name, value in settings.items() if value is not None}
    if recipe is None:
        return given
    if "preset" in given:
        return recipe.model_dump() | given
    return recipe.choices() | given


def names_no_cap(recipe: Recipe | None, settings: Mapping[str, Any]) -> bool:
    """Whether the user gave neither `max_steps` nor a preset, which has its own."""
    named = {name for name, value in settings.items() if value is not None}
    if isinstance(recipe, Recipe):  # `overridden` refuses anything else.
        named |= recipe.model_fields_set
    return not named & {"preset", "max_steps"}


def choose_members(activations: Any, repeats: Any, recipe: Recipe) -> list[str]:
    """Named networks each get `repeats` seeds. If none is named, the baseline does."""
    if activations is None:
        baseline = "" if recipe.preset == "quick" else planned_baseline(recipe)
        names = [Name(name) for name in default_members(recipe.preset, baseline)]
        repeated, seeds = (
            [name for name in names if name.stem == baseline],
            BASELINE_SEEDS,
        )
    else:
        names = [_asked_for(str(name)) for name in as_list(activations)]
        repeated = [name for name in names if _has_seeds(name)]
        seeds = SCRATCH_SEEDS if recipe.preset == "scratch" else 1
    if not names:
        raise ValueError("activations names no member.")
    if repeats is not None:
        seeds = whole_number("repeats", repeats, 1)
    if seeds > MOST_REPEATS:
        raise ValueError(f"repeats may be at most {MOST_REPEATS}, not {seeds}.")
    for repeat in range(seeds):
        names += [replace(name, repeat=repeat) for name in repeated]
    return list(dict.fromkeys(map(str, names)))


def _asked_for(text: str) -> Name:
    name = Name.parse(text)
    if name.code or name.unlabelled:
        raise ValueError(
            f"The study adds the hash in {name} by itself. Ask for {name.stem}."
        )
    return name


def _has_seeds(name: Name) -> bool:
    return not name.repeat and kind_of(name).has_seeds


def source_and_recipe(
    dataset: str | Path | None, settings: Mapping[str, Any]
) -> tuple[str, Recipe]:
    """With absolute paths, since a worker may start in another folder."""
    source = resolve_source(SIMULATED if dataset is None else str(dataset))
    size_given = settings.get("size") is not None
    usual = _USUAL_PRESETS.get(source, DEFAULT_PRESET)
    recipe = Recipe(**{**settings, "preset": settings.get("preset") or usual})
    recipe = recipe.replace(
        plugin=recipe.plugin and absolute(recipe.plugin),
        images=recipe.images and absolute(recipe.images),
    )
    if recipe.preset == "quick" and not size_given:
        recipe = recipe.replace(size=own_size(source, recipe))
    recipe = for_backbone(recipe, size_given)
    if is_weights_file(recipe.weights):
        recipe = recipe.replace(weights=absolute(recipe.weights))
    return source, recipe


def for_backbone(recipe: Recipe, size_given: bool) -> Recipe:
    """With the model's full name, a size that it takes, and its own weights."""
    weights = recipe.weights
    if recipe.backbone not in BACKBONES:
        weights = recipe.choices().get("weights", "auto")
    backbone, weights, size = resolve_backbone(recipe.backbone, weights, recipe.size)
    if size != recipe.size:
        fault = f"{backbone} cannot take images of {recipe.size} pixels"
        if size_given:
            raise ValueError(f"{fault}. The nearest size that works is {size}.")
        warnings.warn(f"{fault}, the preset's size, so it gets {size}.", stacklevel=2)
    return recipe.replace(backbone=backbone, size=size, weights=weights)
