"""Checks what a flag or a notebook parameter says, which may arrive as any type."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from melu_lib.datasets.load import resolve_source
from melu_lib.datasets.simulated import SIMULATED
from melu_lib.members import member_named
from melu_lib.members.names import default_members
from melu_lib.members.protocol import Member
from melu_lib.networks.backbones import is_weights_file
from melu_lib.networks.timm_models import TIMM, nearest_size, with_tag
from melu_lib.training.inputs import own_size
from melu_lib.training.recipe import Recipe, as_list


def absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(str(path)))


def whole_number(name: str, value: Any, least: int) -> int:
    if not str(value).isdecimal() or int(value) < least:
        raise ValueError(
            f"{name} must be a whole number of at least {least}, not {value!r}."
        )
    return int(value)


def overridden(recipe: Recipe | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(recipe, Recipe | None):
        raise ValueError(
            f"recipe must be a Recipe, not {recipe!r}. A preset's name goes in preset=."
        )
    fields = recipe.model_dump() if recipe else {}
    if (
        recipe
        and not settings.get("preset")
        and recipe.size == Recipe(preset=recipe.preset).size
    ):
        del fields["size"]  # It is still the preset's, which a backbone may adjust.
    return fields | {k: v for k, v in settings.items() if v is not None}


def source_and_recipe(
    dataset: str | Path | None, settings: Mapping[str, Any]
) -> tuple[str, Recipe]:
    """With absolute paths, since a worker or a cluster's node may start in another folder."""
    source = resolve_source(SIMULATED if dataset is None else str(dataset))
    preset = settings.get("preset") or ("demo" if source == SIMULATED else "laptop")
    recipe = Recipe(**{**settings, "preset": preset})
    if preset == "quick" and settings.get("size") is None:
        recipe = recipe.replace(size=own_size(source, recipe))
    if recipe.backbone.startswith(TIMM):
        recipe = _for_timm(recipe, size_given=settings.get("size") is not None)
    weights = (
        absolute(recipe.weights) if is_weights_file(recipe.weights) else recipe.weights
    )
    return source, recipe.replace(
        weights=weights,
        plugin=recipe.plugin and absolute(recipe.plugin),
        images=recipe.images and absolute(recipe.images),
    )


def _for_timm(recipe: Recipe, size_given: bool) -> Recipe:
    """With the model's full name, a size that it takes, and its own weights in place of the preset's."""
    backbone = with_tag(recipe.backbone)
    if (size := nearest_size(backbone, recipe.size)) != recipe.size:
        fault = f"{backbone} cannot take images of {recipe.size} pixels"
        if size_given:
            raise ValueError(f"{fault}. The nearest size that works is {size}.")
        warnings.warn(f"{fault}, the preset's size, so it gets {size}.", stacklevel=2)
    weights = (
        "auto"
        if recipe.weights in (backbone, Recipe(preset=recipe.preset).weights)
        else recipe.weights
    )
    if weights.startswith(TIMM) and not is_weights_file(weights):
        raise ValueError(
            f"Give {weights} as the backbone, not as weights: it has a normalisation of its own."
        )
    return recipe.replace(backbone=backbone, size=size, weights=weights)


def choose_members(
    activations: Any, repeats: Any, preset: str = "laptop"
) -> list[Member]:
    """Named networks each get `repeats` seeds. Of the default twelve only ReLU does, as the control."""
    seeds = range(1, whole_number("repeats", 1 if repeats is None else repeats, 1))
    names = default_members(preset) if activations is None else as_list(activations)
    members = [member_named(str(name)) for name in names]
    if not members:
        raise ValueError("activations names no member.")
    if marked := [
        member.name for member in members if member.name.code or member.name.unlabelled
    ]:
        raise ValueError(
            f"The study adds the hash in {marked[0]} by itself. Ask for {marked[0].base}."
        )
    repeated = [
        member.name
        for member in members
        if not (member.closed_form or member.name.repeat)
    ]
    repeated = repeated[:1] if activations is None else repeated
    members += [member_named(f"{name}#{seed}") for seed in seeds for name in repeated]
    return list({member.name: member for member in members}.values())
