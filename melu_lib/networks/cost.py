"""The time that an activation takes, beside ReLU's."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from melu_lib.activations import canonical_name, make_activation
from melu_lib.networks.backbones import BACKBONES, build_backbone, check_backbone
from melu_lib.networks.replace import replace_activations

_LAYER_CHANNELS = 64
_LAYER_ROUNDS, _STEP_ROUNDS = 15, 3


def activation_cost(
    name: str,
    backbone: str = "resnet18",
    size: int = 96,
    batch_size: int = 30,
    device: str | torch.device = "cpu",
) -> pd.DataFrame:
    """Milliseconds for a forward and a backward pass in fp32, beside ReLU's.

    The row `layer` is for the activation alone, on 64 channels at half of `size`, as
    in a ResNet's first layer. The row `step` is for the whole backbone. The two
    contenders take turns, and each time is the median of its rounds.

    >>> activation_cost("melu4", "small", size=16).columns.tolist()
    ['ReLU, ms', 'melu4@1, ms', 'ratio']
    """
    check_backbone(backbone, size)
    name = canonical_name(name)
    names = ("relu", name.replace("@auto", "@1"))
    with torch.random.fork_rng([]):
        maps = torch.randn(batch_size, _LAYER_CHANNELS, size // 2, size // 2)
        layers = [make_activation(each, _LAYER_CHANNELS) for each in names]
        images = torch.randn(batch_size, 3, size, size)
        stock = build_backbone(backbone, 2, None, size)
        where = BACKBONES[backbone].replaced if backbone in BACKBONES else None
        networks = [
            replace_activations(stock, each, images[:2], where, replacing="all")
            for each in names
        ]
        times = [
            _race(layers, maps.to(device).requires_grad_(), _LAYER_ROUNDS),
            _race(networks, images.to(device), _STEP_ROUNDS),
        ]
    table = pd.DataFrame(times, ["layer", "step"], ["ReLU, ms", f"{name}, ms"])
    table["ratio"] = table.iloc[:, 1] / table.iloc[:, 0]
    return table.round(2)


def _race(modules: list[nn.Module], x: Tensor, rounds: int) -> np.ndarray:
    x = x.contiguous(memory_format=torch.channels_last)
    passes = [_warmed_pass(module, x) for module in modules]
    times = [[_milliseconds(each) for each in passes] for _ in range(rounds)]
    return np.median(times, axis=0)


def _warmed_pass(module: nn.Module, x: Tensor) -> Callable[[], None]:
    module.to(x.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    gradient = torch.ones_like(module(x))
    one_pass = partial(_forward_and_backward, module, x, gradient)
    one_pass()  # compiles the fused kernels
    return one_pass


def _forward_and_backward(module: nn.Module, x: Tensor, gradient: Tensor) -> None:
    wanted = [each for each in (x, *module.parameters()) if each.requires_grad]
    gradients = torch.autograd.grad(module(x), wanted, gradient, materialize_grads=True)
    gradients[0][(0,) * gradients[0].ndim].item()  # waits for the device


def _milliseconds(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)
