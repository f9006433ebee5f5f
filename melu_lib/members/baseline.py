"""Whether the baseline is `relu` or `unchanged`, before training and after it."""

from collections.abc import Mapping

from melu_lib.members.names import UNCHANGED, baseline_among
from melu_lib.members.protocol import Result
from melu_lib.networks.backbones import BACKBONES
from melu_lib.training.layers import Layers, network_with_sites, site_of
from melu_lib.training.recipe import Recipe


def planned_baseline(recipe: Recipe) -> str:
    """The network that a run should train to compare the others with."""
    if recipe.backbone in BACKBONES:
        return "relu"
    layers = network_with_sites(recipe, 0, None)[1]
    return "relu" if _all_relu(layers) else UNCHANGED


def stored_baseline(results: Mapping[str, Mapping[int, Result]]) -> str | None:
    """The baseline among these members, given each one's results by fold."""
    layers = []
    for folds in results.values():
        for result in folds.values():
            layers += result.about.get("layers", [])
    return baseline_among(results, built_with_relu=_all_relu(layers))


def _all_relu(layers: Layers) -> bool:
    return all(site_of(layer).function == "relu" for layer in layers)
