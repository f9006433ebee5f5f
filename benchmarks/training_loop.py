"""Where a training step of the laptop recipe goes, on random images and weights.

python benchmarks/training_loop.py [ACTIVATION]
"""

import sys
import time

import numpy as np
import torch

from melu_lib import Recipe
from melu_lib.training.hardware import pick_device
from melu_lib.training.layers import install, network_with_sites
from melu_lib.training.loop import train

STEPS = 12
PARTS = {
    "convolutions": ("conv",),
    "batch norm": ("batch_norm",),
    "activations": ("_activation", "threshold", "clamp_min"),
    "augmentation": ("grid", "bmm", "aten::index"),
    "optimiser": ("adamw", "optimizer"),
    "casts and copies": ("copy",),
}


def part_of(operation: str) -> str:
    for part, words in PARTS.items():
        if any(word in operation for word in words):
            return part
    return "other"


def main(activation: str = "melu8") -> None:
    recipe, device = Recipe(preset="laptop", epochs=1), pick_device()
    rows = np.arange(STEPS * recipe.batch_size)
    images = torch.rand(len(rows), 3, 192, 192, device=device).half()
    network, layers = network_with_sites(recipe, 3, None)
    install(network, [layer | {"activation": activation} for layer in layers], device)
    clock = []
    train(
        network,
        images,
        rows % 3,
        rows,
        3,
        recipe,
        lambda: clock.append(time.perf_counter()),
    )
    print(f"median step: {1000 * np.median(np.diff(clock)):.0f} ms")

    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU]
    ) as profile:
        train(network, images, rows % 3, rows, 3, recipe, lambda: None)
    spent = dict.fromkeys([*PARTS, "other"], 0.0)
    for event in profile.key_averages():
        spent[part_of(event.key.lower())] += event.self_cpu_time_total
    for part, time_in_part in spent.items():
        print(f"{part}: {time_in_part / sum(spent.values()):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
