"""A training step with MeLU, over a stock network's that has GELU or SiLU.

The rounds are interleaved as in table8.py. The target is 1.15.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import timm
import torch
from table8 import DTYPES, batch, describe_machine, figures, race, show
from torch import Tensor, nn

from melu_lib import replace_activations

NETWORKS = ["convnext_atto", "efficientnet_b0", "vit_tiny_patch16_224"]


def step(
    model: nn.Module, optimiser: torch.optim.Optimizer, images: Tensor, dtype: str
) -> None:
    with torch.autocast(images.device.type, DTYPES[dtype], enabled=dtype != "fp32"):
        logits = model(images).float()
    nn.functional.cross_entropy(
        logits, logits.new_zeros(len(images), dtype=torch.long)
    ).backward()
    optimiser.step()
    optimiser.zero_grad()


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    yield ["Network", "dtype", "Stock, s", *options.activations]
    images = batch(
        (options.batch, 3, 224, 224), "fp32", "channels-last", options.device
    )
    for network in options.networks:
        stock = timm.create_model(network, num_classes=10).to(
            options.device, memory_format=torch.channels_last
        )
        models = [
            replace_activations(stock, name, images[:1], replacing="all")
            for name in options.activations
        ]
        jobs = [
            partial(
                step,
                model,
                torch.optim.SGD(model.parameters(), lr=1e-6, fused=True),
                images,
                options.dtype,
            )
            for model in (stock, *models)
        ]
        seconds, ratios = race(jobs, options.rounds, options.device)
        yield [network, options.dtype, *figures(seconds, *ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = partial(parser.add_argument, help=" ")
    add("--networks", nargs="+", default=NETWORKS)
    add("--activations", nargs="+", default=["melu4", "melu8"])
    add("--dtype", choices=DTYPES, default="fp32")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--batch", type=int, default=8)
    add("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.manual_seed(0)
    print(describe_machine(options), end="\n\n")
    show(rows(options))


if __name__ == "__main__":
    main()
