"""The activation layers of a backbone: putting them in, and looking at what they see."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.activations import make_activation
from melu_lib.networks.backbones import BACKBONES, build_backbone
from melu_lib.networks.replace import replace_activations
from melu_lib.training.recipe import Recipe
from melu_lib.training.scoring import Viewed, in_batches
from melu_lib.training.views import random_view

_HISTOGRAM_BINS = 100


class LayerRecord(TypedDict):
    name: str  # of the site: the module's path in the network
    channels: int
    activation: NotRequired[str]


Layers = list[LayerRecord]


class _Site(nn.ReLU):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels


def relu_network(recipe: Recipe, classes: int, state: dict[str, Tensor] | None) -> tuple[nn.Module, Layers]:
    """The backbone with a new head and one ReLU for each site that the study varies."""
    backbone = build_backbone(recipe.backbone, classes, state)
    example = torch.zeros(1, 3, 32, 32)
    network = replace_activations(backbone, _Site, example, BACKBONES[recipe.backbone].replaced)
    sites = ((name, module) for name, module in network.named_modules() if isinstance(module, _Site))
    return network, [LayerRecord(name=name, channels=site.channels) for name, site in sites]


def install(network: nn.Module, layers: Layers, device: torch.device | None = None) -> nn.Module:
    for layer in layers:
        network.set_submodule(layer["name"], make_activation(layer["activation"], layer["channels"]))
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def input_reaches(network: nn.Module, layers: Layers, sample: Tensor, recipe: Recipe) -> list[float]:
    """For each layer, the value that 99 % of its positive inputs stay under when training starts."""
    return _watch(network, layers, sample, recipe, _reach, batch_statistics=True)


def layer_arrays(network: nn.Module, layers: Layers, sample: Tensor, recipe: Recipe) -> dict[str, np.ndarray]:
    """The learned parameters of each activation, and a histogram of its inputs."""
    ranges, counts = zip(*_watch(network, layers, sample, recipe, _histogram), strict=True)
    arrays: dict[str, np.ndarray] = {
        "input_ranges": np.array(ranges, np.float32),
        "input_counts": np.array(counts, np.int64),
    }
    for layer in layers:
        for key, value in network.get_submodule(layer["name"]).state_dict().items():
            arrays[f"{layer['name']}:{key}"] = value.cpu().numpy()
    return arrays


def _reach(inputs: Tensor) -> float:
    positive = inputs[inputs > 0].cpu().numpy()
    return max(float(np.quantile(positive, 0.99)), 1e-2) if len(positive) else 4.0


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
            undo.enter_context(module.register_forward_pre_hook(partial(record, layer["name"])))
        for norm in network.modules():
            # Without running statistics batch norm uses the batch's, as it will in training.
            if batch_statistics and isinstance(norm, nn.BatchNorm2d):
                for buffer in ("running_mean", "running_var"):
                    undo.callback(setattr, norm, buffer, getattr(norm, buffer))
                    setattr(norm, buffer, None)
        view = random_view(len(sample), recipe, torch.Generator().manual_seed(0))
        in_batches(Viewed(network, recipe, [view]), sample, recipe.replace(batch_size=max(2, len(sample))))
    return [seen[layer["name"]] for layer in layers]
