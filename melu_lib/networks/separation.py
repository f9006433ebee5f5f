"""Gives each call of an activation a layer of its own, and checks the result."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

import torch
from torch import nn

from melu_lib.activations.bases import PLAIN_NAMES, Fixed, plain_name
from melu_lib.networks.calls import Call, Sighting, Trial, layer_function
from melu_lib.networks.copies import copy_of, hooks_of, with_hooks_of
from melu_lib.networks.routing import Route, add_route

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def refusal(name: str, cause: str) -> ValueError:
    return ValueError(
        f"Cannot replace {name}: {cause}. "
        "Give each call a layer of its own, or leave it out with `where`."
    )


def unshare_layers(model: nn.Module) -> None:
    """One activation layer that sits in several slots becomes one for each."""
    seen = set()  # The first slot keeps the layer, to which handles of hooks refer.
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child is None:
                continue
            if child in seen and plain_name(layer_function(child) or "") in PLAIN_NAMES:
                parent._modules[name] = copy_of(child, shared=hooks_of(child))
            seen.add(child)


def separate(
    model: nn.Module, calls: Iterable[Call], chosen: Callable[[str], bool]
) -> dict[Call, str]:
    """The path of each call's layer, which is added where it has none to itself."""
    by_owner = defaultdict(list)
    for call in dict.fromkeys(calls):
        by_owner[call.owner].append(call)
    paths = {}
    for owner, own_calls in by_owner.items():
        module = model.get_submodule(owner)
        children = _children_to_route_to(module, own_calls)
        for call in own_calls:
            paths[call] = call.path(children.get(call))
        if any(chosen(paths[call]) for call in children):
            for call, child in children.items():
                _route(module, call, child)
    return paths


def _children_to_route_to(module: nn.Module, calls: list[Call]) -> dict[Call, str]:
    # Only a layer that its owner's code fetches by name can be told apart by call.
    by_name = [] if isinstance(module, _CONTAINERS) else calls
    uses = Counter(call.layer for call in by_name if call.trail)
    children: dict[Call, str] = {}
    for call in calls:
        taken = children.values()
        if call.layer is None:
            children[call] = _free_name(module, call.function, taken)
        elif call.trail and uses[call.layer] > 1:
            free = _free_name(module, call.function, taken)
            children[call] = free if call.layer in taken else call.layer
    return children


def _free_name(module: nn.Module, function: str, taken: Iterable[str]) -> str:
    """`relu`, `relu_1`, `relu_2`... Stored models have these names in their keys."""
    stem = plain_name(function)
    names = (f"{stem}_{number}" if number else stem for number in count())
    return next(n for n in names if not hasattr(module, n) and n not in taken)


def _route(module: nn.Module, call: Call, child: str) -> None:
    if any(step.short_name == "checkpoint" for step in call.trail):
        cause = "a checkpoint would recompute the call out of its order"
        raise refusal(call.path(child), cause)
    if child != call.layer:
        layer = Fixed(call.function).train(module.training)
        if call.layer:
            with_hooks_of(module.get_submodule(call.layer), layer)
        module.add_module(child, layer)
    add_route(module, call.layer, call.function, Route(call.trail, child))


def put_in_running_order(
    model: nn.Module, sightings: Iterable[Sighting], paths: dict[Call, str]
) -> None:
    """Moves each added layer to just after the child that runs before it.

    A module's last child stays last, since people cut off a classifier by its place.
    """
    added: dict[str, dict[str, str | None]] = defaultdict(dict)
    for call, _, _, after in sightings:
        if call in paths and (child := paths[call].rpartition(".")[2]) != call.layer:
            added[call.owner].setdefault(child, after)
    for owner, follows in added.items():
        module = model.get_submodule(owner)
        if not isinstance(module, _CONTAINERS):  # There, a place is also an index.
            for name in _running_order(list(module._modules), follows):
                module._modules[name] = module._modules.pop(name)


def _running_order(children: list[str], follows: dict[str, str | None]) -> list[str]:
    old = [name for name in children if name not in follows]
    places = {name: float(index) for index, name in enumerate(old)}
    for name, after in follows.items():
        index = old.index(after) if after in old else -1
        places[name] = min(index, len(old) - 2) + 0.5
    return [name for name in sorted(places, key=places.__getitem__) if name in children]


def make_replaceable(model: nn.Module, path: str) -> None:
    layer: Any = model.get_submodule(path)
    if getattr(layer, "inplace", False):
        layer.inplace = False
    parts = path.split(".")
    for depth in range(len(parts)):
        outer = model.get_submodule(".".join(parts[:depth]))
        # In inference these switch to fused code that has ReLU or GELU built in.
        if isinstance(outer, nn.TransformerEncoderLayer):
            outer.activation_relu_or_gelu = 0
        elif isinstance(outer, nn.TransformerEncoder):
            outer.use_nested_tensor = False


def check_separation(
    before: list[Trial], after: list[Trial], paths: dict[Call, str]
) -> None:
    """The copy must call each layer when the model made its call, to the same end."""
    _check_loops(before, paths)
    for index, old in enumerate(before):
        calls = after[index].calls if index < len(after) else []
        wanted = Counter(paths[call] for call in old.calls if call in paths)
        made = Counter(call.path() for call in calls if call.layer)
        for path in paths.values():
            if wanted[path] != made[path]:
                cause = "the model reaches that call in a way that cannot be redirected"
                raise refusal(path, cause)
        for one, other in zip(old.outputs, after[index].outputs, strict=True):
            if not torch.allclose(one, other, rtol=1e-3, atol=1e-5, equal_nan=True):
                raise ValueError(
                    "Cannot replace the activations: the model's output changes when "
                    "they stop working in place, or is not repeatable. Use each one's "
                    "result, as in x = self.relu(x)."
                )


def _check_loops(trials: list[Trial], paths: dict[Call, str]) -> None:
    turns: dict[Call, int] = {}
    for trial in trials:
        last = {call._replace(turn=0): call for call in trial.calls if call in paths}
        for loop, call in last.items():
            if turns.setdefault(loop, call.turn) != call.turn:
                cause = "its loop makes more calls in one pass than in another"
                raise refusal(paths[call], cause)
