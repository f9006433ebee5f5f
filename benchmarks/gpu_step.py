"""A step of the library's training loop on a GPU, with MeLU and its rivals.

Random weights and images, batches of 30. `--device cpu` runs the same code on tiny
sizes, which checks this script and measures nothing.
"""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch
from table8 import PlainMeLU, show
from torch import Tensor

from melu_lib import MeLU, Recipe, register_activation
from melu_lib.activations import formulas
from melu_lib.networks.copies import copy_of
from melu_lib.training.hardware import seeded
from melu_lib.training.layers import install, network_with_sites
from melu_lib.training.loop import train

FUSED = ["relu", "melu4", "melu8", "srelu", "aplu"]
RIVALS = ["plain_melu8", "compiled_melu8"]
WARM_UP, ROUND = 4, 3  # steps


@torch.compile(dynamic=False)
def compiled_melu(x: Tensor, slope: Tensor, coefficients: Tensor) -> Tensor:
    return formulas.melu(x.float(), slope, coefficients, 1.0).to(x.dtype)


class CompiledMeLU(MeLU):
    def forward(self, x: Tensor) -> Tensor:
        return compiled_melu(x, self.slope, self.coefficients)


@cache
def stock(backbone: str) -> tuple[torch.nn.Module, list]:
    return network_with_sites(Recipe(preset="paper", backbone=backbone), 4, None)


def measure(
    recipe: Recipe, activation: str, replay: bool, device: torch.device, rounds: int
) -> tuple[float, float]:
    """The median milliseconds of a step, and the peak of its tensors in GiB."""
    steps = WARM_UP + ROUND * rounds
    recipe = recipe.replace(min_steps=steps, max_steps=steps, learning_rate=1e-9)
    rows = np.arange(steps * recipe.batch_size) % 60
    images = torch.rand(60, 3, recipe.size, recipe.size, device=device).half()
    network, layers = stock(recipe.backbone)
    network = copy_of(network)
    install(network, [layer | {"activation": activation} for layer in layers], device)
    if activation == "relu":  # As in the stock network, which saves memory.
        for layer in layers:
            network.get_submodule(layer["name"]).inplace = True
    marks, taken = [], iter(range(1, steps + 1))

    def on_step() -> None:
        if (step := next(taken)) >= WARM_UP and (step - WARM_UP) % ROUND == 0:
            torch.get_device_module(device).synchronize()
            marks.append(time.perf_counter())

    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    with seeded(0, device):
        train(network, images, np.arange(60) % 4, rows, 4, recipe, on_step, (), replay)
    milliseconds = 1000 * statistics.median(np.diff(marks)) / ROUND
    return milliseconds, torch.cuda.max_memory_allocated() / 2**30


def recipes_for(
    backbones: Sequence[str], precisions: Sequence[str], device: str
) -> list[Recipe]:
    tiny = {"size": 32, "batch_size": 2} if device == "cpu" else {}
    return [
        Recipe(preset="paper", backbone=backbone, precision=precision, **tiny)
        for precision in precisions
        for backbone in backbones
    ]


def table(
    recipes: Sequence[Recipe], names: Sequence[str], device: torch.device, rounds: int
) -> Iterator[list[str]]:
    register_activation("plain_melu8", PlainMeLU)
    register_activation("compiled_melu8", CompiledMeLU)
    torch._dynamo.config.recompile_limit = 64  # one for each shape and dtype
    yield ["network", "activation", "replayed, ms", "launched, ms", "peak, GiB"]
    for recipe in recipes:
        first = None
        for name in names:
            (launched, peak), (replayed, _) = (
                measure(recipe, name, replay, device, rounds)
                for replay in (False, True)
            )
            first = first or (replayed, launched)
            yield [
                f"{recipe.backbone}, {recipe.precision}",
                name,
                f"{replayed:.2f} ({replayed / first[0]:.3f})",
                f"{launched:.2f} ({launched / first[1]:.3f})",
                f"{peak:.2f}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--backbones", nargs="+", default=["resnet50", "vgg16"])
    parser.add_argument("--precisions", nargs="+", default=["bf16", "fp32"])
    parser.add_argument("--activations", nargs="+", default=FUSED + RIVALS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    recipes = recipes_for(options.backbones, options.precisions, options.device)
    device = torch.device(options.device)
    show(table(recipes, options.activations, device, options.rounds))


if __name__ == "__main__":
    main()
