"""Builds the network of one member, and looks at what its activations see."""

import random
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.activations import make_activation
from melu_lib.files import json_hash
from melu_lib.members import STOCHASTIC, STOCHASTIC_POOL, split_repeat
from melu_lib.networks.backbones import BACKBONES, build_backbone
from melu_lib.networks.replace import replace_activations
from melu_lib.training.loop import outputs
from melu_lib.training.recipe import Recipe
from melu_lib.training.views import random_view

Layers = list[dict[str, Any]]  # For each place: its name, channels and activation.
_HISTOGRAM_BINS = 100
_SAMPLE_IMAGES = 60


class _Place(nn.ReLU):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels


def member_seed(study_seed: int, member: str, fold: int | None = None) -> int:
    return int(json_hash([study_seed, *split_repeat(member), fold])[:15], 16)


def relu_network(recipe: Recipe, classes: int, state: dict[str, Tensor] | None) -> tuple[nn.Module, Layers]:
    """The backbone with a new head and one ReLU for each place that the study varies."""
    backbone = build_backbone(recipe.backbone, classes, state)
    example = torch.zeros(1, 3, 32, 32)
    network = replace_activations(backbone, _Place, example, BACKBONES[recipe.backbone].replaced)
    places = ((name, module) for name, module in network.named_modules() if isinstance(module, _Place))
    return network, [{"name": name, "channels": place.channels} for name, place in places]


def install(network: nn.Module, layers: Layers, device: torch.device) -> nn.Module:
    for layer in layers:
        network.set_submodule(layer["name"], make_activation(layer["activation"], layer["channels"]))
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def build_member(
    member: str,
    recipe: Recipe,
    classes: int,
    state: dict[str, Tensor] | None,
    sample: Tensor,
    device: torch.device,
) -> tuple[nn.Module, Layers]:
    """`sample` holds training images, from which `@auto` sets each layer's maxInput."""
    network, layers = relu_network(recipe, classes, state)
    name = split_repeat(member)[0]
    if name == STOCHASTIC:
        # Seeded without the fold, so that every fold tests the same architecture.
        names = random.Random(member_seed(recipe.seed, member)).choices(STOCHASTIC_POOL, k=len(layers))
    elif name.endswith("@auto"):
        reaches = _watch(network.to(device), layers, sample, recipe, _reach, batch_statistics=True)
        names = [f"{name.removesuffix('auto')}{reach / 4:.3g}" for reach in reaches]  # Hats span 4 maxInput.
    else:
        names = [name] * len(layers)
    layers = [layer | {"activation": activation} for layer, activation in zip(layers, names, strict=True)]
    return install(network, layers, device), layers


def sample_rows(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:_SAMPLE_IMAGES]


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
    """The value that 99 % of the positive inputs stay under."""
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
) -> Iterable[Any]:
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
        outputs(network, sample, view, recipe.replace(batch_size=max(2, len(sample))))
    return [seen[layer["name"]] for layer in layers]
