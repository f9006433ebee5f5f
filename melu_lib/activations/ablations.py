"""Freezes an activation's parameters, or shares them among its channels."""

from collections.abc import Callable, Collection

import torch
from torch import nn

ABLATIONS = ("frozen", "shared")


def settled(stem: str, make: Callable[[int], nn.Module], asked: list[str]) -> list[str]:
    """The parameters that a name asks for, in their one spelling."""
    with torch.random.fork_rng([]):  # Reading a name must not move a seeded run.
        known = {name.lower() for name, _ in make(1).named_parameters()}
    if not known:
        raise ValueError(f"{stem!r} learns nothing, so has nothing to freeze or share.")
    if unknown := sorted(set(asked) - known - {"all"}):
        raise ValueError(
            f"{stem!r} has no parameter {unknown[0]!r}. "
            f"Choose from: {', '.join(sorted(known))}, all."
        )
    chosen = known if "all" in asked else set(asked)
    return ["all"] if chosen == known and len(known) > 1 else sorted(chosen)


def ablated(
    make: Callable[[int], nn.Module],
    channels: int,
    frozen: Collection[str] = (),
    shared: Collection[str] = (),
) -> nn.Module:
    """A layer whose `shared` parameters are those of a layer with one channel."""
    layer = make(channels)
    if shared:
        for path, parameter in _among(make(1), shared).items():
            owner, _, name = path.rpartition(".")
            layer.get_submodule(owner).register_parameter(name, parameter)
    for parameter in _among(layer, frozen).values():
        parameter.requires_grad_(False)
    return layer


def _among(layer: nn.Module, names: Collection[str]) -> dict[str, nn.Parameter]:
    return {
        path: parameter
        for path, parameter in layer.named_parameters()
        if "all" in names or path.lower() in names
    }
