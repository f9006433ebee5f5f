"""A backbone's activation layers: putting them in, and watching their inputs."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.networks.backbones import BACKBONES, build_backbone
from melu_lib.networks.replace import activation_for, measured_name
from melu_lib.networks.sites import Site, find_sites
from melu_lib.training.recipe import Recipe
from melu_lib.training.scoring import Viewed, in_batches
from melu_lib.training.views import random_view

_HISTOGRAM_BINS = 100


class LayerRecord(TypedDict):
    """A stored `Site`, less the entries at their defaults, and what was put there."""

    name: str
    channels: int
    axis: NotRequired[int]
    function: NotRequired[str]
    activation: NotRequired[str]


Layers = list[LayerRecord]


def site_of(layer: LayerRecord) -> Site:
    return Site(
        layer["name"],
        layer["channels"],
        layer.get("axis", 1),
        layer.get("function", "relu"),
    )


def network_with_sites(
    recipe: Recipe, classes: int, state: dict[str, Tensor] | None
) -> tuple[nn.Module, Layers]:
    """The backbone, computing what it did, with a submodule for each site.

    It has a new last layer, or gives features if there are no classes.
    """
    backbone = build_backbone(recipe.backbone, classes, state, recipe.size)
    if own := BACKBONES.get(recipe.backbone):
        network, sites = find_sites(backbone, torch.zeros(1, 3, 32, 32), own.replaced)
    else:
        network, sites = find_sites(
            backbone, torch.zeros(2, 3, recipe.size, recipe.size), replacing="all"
        )
    layers = [LayerRecord(name=site.name, channels=site.channels) for site in sites]
    for layer, site in zip(layers, sites, strict=True):
        if site.axis != 1:
            layer["axis"] = site.axis
        if site.function != "relu":
            layer["function"] = site.function
    return network, layers


def install(
    network: nn.Module, layers: Layers, device: torch.device | None = None
) -> nn.Module:
    for layer in layers:
        network.set_submodule(
            layer["name"], activation_for(layer["activation"], site_of(layer))
        )
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def measured_names(
    name: str, network: nn.Module, layers: Layers, sample: Tensor, recipe: Recipe
) -> list[str]:
    """For each layer, `name` with a maxInput that fits its inputs before training."""
    return _watch(
        network,
        layers,
        sample,
        recipe,
        partial(measured_name, name),
        batch_statistics=True,
    )


def layer_arrays(
    network: nn.Module, layers: Layers, sample: Tensor, recipe: Recipe
) -> dict[str, np.ndarray]:
    """The learned parameters of each activation, and a histogram of its inputs."""
    ranges, counts = zip(
        *_watch(network, layers, sample, recipe, _histogram), strict=True
    )
    arrays: dict[str, np.ndarray] = {
        "input_ranges": np.array(ranges, np.float32),
        "input_counts": np.array(counts, np.int64),
    }
    for layer in layers:
        for key, value in network.get_submodule(layer["name"]).state_dict().items():
            arrays[f"{layer['name']}:{key}"] = value.cpu().numpy()
    return arrays


def _histogram(inputs: Tensor) -> tuple[tuple[float, float], np.ndarray]:
    low, high = (value.item() for value in inputs.aminmax())
    high = max(high, low + 1e-3 * max(1, abs(low)))
    return (low, high), inputs.histc(_HISTOGRAM_BINS, low, high).cpu().numpy()


def _watch(
    network: nn.Module,
    layers: Layers,
    sample: Tensor,
    recipe: Recipe,
    measure: Callable[[Tensor], Any],
    batch_statistics: bool = False,
) -> list[Any]:
    """`measure` of each layer's input, on training views of `sample`."""
    seen: dict[str, Any] = {}

    def record(name: str, _module: nn.Module, inputs: tuple[Tensor]) -> None:
        seen[name] = measure(inputs[0].float())

    with ExitStack() as undo:
        for layer in layers:
            module = network.get_submodule(layer["name"])
            undo.enter_context(
                module.register_forward_pre_hook(partial(record, layer["name"]))
            )
        for norm in network.modules():
            # Without running statistics it uses the batch's, as it will in training.
            if batch_statistics and isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
                for buffer in ("running_mean", "running_var"):
                    undo.callback(setattr, norm, buffer, getattr(norm, buffer))
                    setattr(norm, buffer, None)
        view = random_view(len(sample), recipe, torch.Generator().manual_seed(0))
        in_batches(
            Viewed(network, recipe, [view]),
            sample,
            recipe.replace(batch_size=max(2, len(sample))),
        )
    return [seen[layer["name"]] for layer in layers]
