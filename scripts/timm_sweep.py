"""Takes one small model of each timm family through all that a study does with it.

    python scripts/timm_sweep.py [FAMILY ...]

The weights are random, with a classifier for five classes, as after fine-tuning.
Nothing is downloaded. Each line names a family, its model, and the step that failed.
"""

import argparse
import re
import warnings
from collections.abc import Iterator

import safetensors.torch
import timm
import torch

from melu_lib import Recipe
from melu_lib.networks.backbones import resolve_backbone
from melu_lib.networks.copies import copy_of
from melu_lib.networks.states import separate_tensors
from melu_lib.networks.timm_models import TIMM, outline
from melu_lib.training.layers import install, network_with_sites

SIZE = 32
MOST_PARAMETERS, MOST_PIXELS = 150e6, 512  # to stay within a laptop's memory
# The words by which timm's names tell a model's size, smallest first.
SMALL_WORDS = (
    *("test", "zepto", "atto", "femto", "pico", "nano", "xxs", "xxtiny", "xs", "tiny"),
    *("ti", "t", "b0", "mini", "s12", "small", "s", "medium", "base", "b"),
)


def small_model(family: str) -> tuple[str, int]:
    """Of the three whose names sound smallest, the one with the fewest parameters."""

    def rank(name: str) -> int:
        architecture = name.partition(".")[0]
        words = architecture.split("_") + re.findall("[a-z]+", architecture)
        ranks = [rank for rank, word in enumerate(SMALL_WORDS) if word in words]
        return min(ranks, default=len(SMALL_WORDS))

    names = timm.list_models(module=family, pretrained=True)
    names = names or timm.list_models(module=family)
    one_tag_each = {name.partition(".")[0]: name for name in names}.values()
    counts = {
        name: sum(each.numel() for each in outline(TIMM + name).parameters())
        for name in sorted(one_tag_each, key=rank)[:3]
    }
    return min(counts.items(), key=lambda item: item[1])


def steps(name: str, size: int) -> Iterator[str]:
    """Names each step just before it takes it."""
    backbone = TIMM + name
    recipe, images = Recipe(backbone=backbone, size=size), torch.rand(2, 3, size, size)

    yield "loading weights and finding sites"
    state = timm.create_model(name, num_classes=5).state_dict()
    network, layers = network_with_sites(recipe, 2, state)
    with torch.no_grad():
        outputs = network.eval()(images)

    yield "replacing"
    untrained = copy_of(network)
    layers = [layer | {"activation": "melu4"} for layer in layers]
    with torch.no_grad():
        assert_same(install(network, layers).eval()(images), outputs)

    yield "training"
    network.train()(images).square().mean().backward()
    # Batch norm over two tiny images gives huge gradients, and Adam bounds the step.
    torch.optim.Adam(network.parameters(), 1e-6).step()
    sites = [network.get_submodule(layer["name"]) for layer in layers]
    if all(site.slope.grad is None for site in sites):
        raise RuntimeError("no activation got a gradient")

    yield "saving and loading"
    file = safetensors.torch.save(separate_tensors(network.state_dict()))
    loaded = install(untrained, layers)
    loaded.load_state_dict(safetensors.torch.load(file))
    with torch.no_grad():
        assert_same(loaded.eval()(images), network.eval()(images))


def assert_same(got: torch.Tensor, wanted: torch.Tensor) -> None:
    slack = 1e-3 * wanted.abs().max().item()
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=slack)


def outcome(family: str) -> tuple[str, str]:
    """The family's model, and "works" or the reason why it does not."""
    name, step = "", "choosing"
    torch.manual_seed(0)
    try:
        name, parameters = small_model(family)
        if parameters > MOST_PARAMETERS:
            return name, f"not tried: {parameters / 1e6:.0f} million parameters"
        step = "finding a size"
        size = resolve_backbone(TIMM + name, "auto", SIZE).size
        if size > MOST_PIXELS:
            return name, f"not tried: it needs {size} pixels"
        for next_step in steps(name, size):
            step = next_step
    except Exception as error:
        return name, f"fails at {step}: {' '.join(repr(error).split())[:250]}"
    return name, "works"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=timm.list_modules())
    families, working = parser.parse_args().families, 0
    for family in families:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", "Activations left|The example")
            name, result = outcome(family)
        working += result == "works"
        notes = {str(warning.message) for warning in caught}
        print(family, name, result, *notes, sep=" | ", flush=True)
    print(f"{working} of {len(families)} families work with timm {timm.__version__}.")


if __name__ == "__main__":
    main()
