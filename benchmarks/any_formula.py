"""What a user's own formula costs beside ReLU: fused, plain and under torch.compile.

Prints Markdown tables, with ratios taken as in `table8.py`. It exits with 1 if a
target is missed.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torchvision
from published_formulas import FORMULAS
from table8 import (
    DTYPES,
    LAYOUTS,
    Network,
    batch,
    cpu_seconds_for,
    describe_machine,
    figures,
    kept_bytes,
    race,
    seconds_for,
    show,
    there_and_back,
)
from torch import Tensor, nn

from melu_lib import make_activation, reference_path, register_activation

Options = argparse.Namespace
CHANNELS, SIDE = 128, 28
MEDIAN_LAYER, WORST_LAYER, WORST_STEP = 2.0, 3.0, 1.10
BY_NAME = {formula.__name__: formula for formula in FORMULAS}


def registered(name: str) -> str:
    """As a user's, whether or not the library has one of that name."""
    register_activation(f"my_{name}", BY_NAME[name])
    return f"my_{name}"


def plainly(job: Callable[[], None]) -> None:
    with reference_path():
        job()


def layer_ratios(layer: nn.Module, x: Tensor, options: Options) -> list[float]:
    g = x.detach().clone()
    relu, fused = (partial(there_and_back, each, x, g) for each in (nn.ReLU(), layer))
    # Each rival has a race of its own, since it would leave the next a cold cache.
    rivals = [(fused, 5 * options.rounds), (partial(plainly, fused), 3)]
    if options.compile:
        torch.compiler.reset()  # or it would stop recompiling after eight formulas
        compiled = nn.Sequential(layer)
        compiled.compile(fullgraph=True)
        rivals.append((partial(there_and_back, compiled, x, g), options.rounds))
    return [
        race([relu, job], rounds, options.device, options.timer)[1][0]
        for job, rounds in rivals
    ]


def layers(options: Options, missed: list[str]) -> Iterator[list[str]]:
    """One layer of 128 x 28 x 28, forward and backward, over ReLU"""
    columns = ["fused", "plain", *["torch.compile"] * options.compile]
    yield ["formula", *columns, "fused: kept, over the input"]
    shape = (options.batch, CHANNELS, SIDE, SIDE)
    x = batch(shape, options.dtype, options.layout, options.device).requires_grad_()
    rows = []
    for name in options.formulas:
        layer = make_activation(registered(name), CHANNELS).to(options.device)
        kept = kept_bytes(layer, x) / x.nbytes
        rows.append([*layer_ratios(layer, x, options), kept])
        if rows[-1][0] > WORST_LAYER or kept > 1.01:
            missed.append(f"the layer {name}")
        yield [name, *figures(*rows[-1])]
    medians = [statistics.median(column) for column in zip(*rows, strict=True)]
    if medians[0] > MEDIAN_LAYER:
        missed.append("the median layer")
    yield ["median", *figures(*medians)]
    yield ["worst", *figures(*map(max, zip(*rows, strict=True)))]


def steps(options: Options, missed: list[str]) -> Iterator[list[str]]:
    """A training step of ResNet18, channels-last, over that with in-place ReLU"""
    yield ["ReLU, s", *options.in_network]
    stock = torchvision.models.resnet18(num_classes=10)
    stock.to(options.device, memory_format=torch.channels_last)
    names = ["relu", *map(registered, options.in_network)]
    networks = [Network(stock, name, options) for name in names]
    jobs = [partial(network.training, options.dtype) for network in networks]
    seconds, ratios = race(jobs, options.rounds, options.device, options.timer)
    for name, ratio in zip(options.in_network, ratios, strict=True):
        if ratio > WORST_STEP:
            missed.append(f"a step with {name}")
    yield figures(seconds, *ratios)


def main() -> None:
    tables = {table.__name__: table for table in (layers, steps)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = partial(parser.add_argument, help=" ")
    add("--tables", nargs="+", choices=tables, default=list(tables))
    add("--formulas", nargs="+", choices=BY_NAME, default=list(BY_NAME), metavar="NAME")
    slowest = ["gaussian_bump", "pau", "serf"]
    add("--in-network", nargs="+", choices=BY_NAME, default=slowest, metavar="NAME")
    add("--compile", action="store_true", help="needs a C++ compiler, and minutes")
    add("--dtype", choices=DTYPES, default="fp32")
    add("--layout", choices=LAYOUTS, default="channels-last")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--batch", type=int, default=30)
    add("--size", type=int, default=128, help="of ResNet18's images")
    add("--rounds", type=int, default=7)
    add("--one-core", action="store_true", help="by CPU time, for a busy machine")
    options = parser.parse_args()
    options.timer = cpu_seconds_for if options.one_core else seconds_for
    if options.one_core:
        torch.set_num_threads(1)

    torch.manual_seed(0)
    print(describe_machine(options))
    missed: list[str] = []
    for name in options.tables:
        print(f"\n{tables[name].__doc__}\n")
        show(tables[name](options, missed))
    if missed:
        sys.exit(f"\nOver its target: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
