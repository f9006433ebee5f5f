"""Checks an activation on the very inputs that a recipe's network will give it."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn

from melu_lib.activations import ActivationCheck, check_activation
from melu_lib.activations.trying import repeatably
from melu_lib.training.hardware import precision_on
from melu_lib.training.layers import network_with_sites, site_of
from melu_lib.training.recipe import Recipe


def check_under(
    name: str, recipes: Iterable[Recipe], device: torch.device
) -> ActivationCheck:
    """One check for all the recipes of a race."""
    recipes = list(recipes)
    shapes = dict.fromkeys(shape for each in recipes for shape in _site_shapes(each))
    in_bf16 = any(precision_on(device, each.precision) == "bf16" for each in recipes)
    return check_activation(name, list(shapes), "bf16" if in_bf16 else "fp32", device)


def _site_shapes(recipe: Recipe) -> list[tuple[int, ...]]:
    """As an activation sees them: with the channels first, and less the batch."""
    shapes = []

    def note(axis: int, _layer: nn.Module, inputs: tuple[Tensor]) -> None:
        shapes.append(tuple(inputs[0].movedim(axis, 1).shape[1:]))

    with repeatably():
        network, layers = network_with_sites(recipe, 2, None)
    for site in map(site_of, layers):
        module = network.get_submodule(site.name)
        module.register_forward_pre_hook(partial(note, site.axis))
    with torch.no_grad():
        network.eval()(torch.zeros(1, 3, recipe.size, recipe.size))
    return shapes
