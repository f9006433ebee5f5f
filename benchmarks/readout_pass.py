"""What pooling adds to a frozen network's forward pass.

python benchmarks/readout_pass.py
"""

import time

import numpy as np
import torch

from melu_lib import Recipe
from melu_lib.members.pooling import Pooling
from melu_lib.networks.backbones import build_backbone
from melu_lib.training.views import PLAIN, network_input


@torch.no_grad()
def compare(backbone: str, size: int, batch: int) -> None:
    """One view, with random weights. The two take turns, so that drift hits both."""
    pooling = Pooling(
        Recipe(preset="quick", backbone=backbone, size=size, flip=False), None
    ).lay_grid()
    stock = (
        build_backbone(backbone, 0, None, size)
        .eval()
        .to(memory_format=torch.channels_last)
    )
    images, seconds = torch.rand(batch, 3, size, size), []
    for _ in range(16):
        start = time.perf_counter()
        stock(network_input(images, PLAIN, size, images.device))
        middle = time.perf_counter()
        pooling(images)
        seconds.append((middle - start, time.perf_counter() - middle))
    bare, pooled = 1000 * np.median(seconds[1:], axis=0) / batch
    print(
        f"| `{backbone}` | {size} | {bare:.1f} | {pooled:.1f} | {pooled / bare:.2f} |"
    )


if __name__ == "__main__":
    print("| Backbone | Pixels | Bare, ms an image | With pooling | Ratio |")
    print("|---|---|---|---|---|")
    for backbone in ("timm/convnext_atto", "resnet18"):
        for size, batch in ((112, 32), (224, 8)):
            compare(backbone, size, batch)
