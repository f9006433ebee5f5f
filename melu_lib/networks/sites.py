"""Finds the sites of a model, where it calls an activation, and gives each a submodule of its own."""

import copy
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from melu_lib.activations.bases import PLAIN_NAMES, Fixed, plain_name
from melu_lib.networks.calls import Call, Trial, copy_of, layer_function, run, trials
from melu_lib.networks.routing import route, routes_in
from melu_lib.support.messages import some, unknown

Where = str | Iterable[str] | Callable[[str], bool] | None
Example = Tensor | tuple[Any, ...] | None
_USUAL_IMAGE_SIZES = (64, 224, 32, 28, 96, 128, 256)


class Site(NamedTuple):
    """Where a network calls an activation.

    `name` is a path for `get_submodule`. The input has `channels` along `axis`, which is -1 if it is the
    last. `function` is what the network computes there, named as in `activations/bases.py`.
    """

    name: str
    channels: int
    axis: int = 1
    function: str = "relu"


def find_sites(
    model: nn.Module,
    example: Example = None,
    where: Where = None,
    replacing: str | Iterable[str] = "relu",
    axis: int | None = None,
) -> tuple[nn.Module, list[Site]]:
    """A copy of `model` that computes the same, and its sites in the order of `named_modules`.

    In the copy each site is a submodule, `copy.get_submodule(site.name)`, which does not work in place and
    can be swapped with `set_submodule`. A pass calls it once, so a forward pre-hook sees the activation's
    input, unless it lies in a block that is itself run twice or skipped. The arguments are those of
    `replace_activations`. No random numbers are used up.
    """
    chosen, kinds = _chooser(where), _kinds(replacing)
    inputs = as_inputs(model, example)
    model = copy_of(model)
    _unshare_layers(model)
    before, error = trials(copy_of(model), inputs)
    calls = [call for trial in before for call in trial.calls]
    names = _separate(
        model, [call for call in calls if plain_name(call.function) in kinds], chosen
    )
    uses = defaultdict(list)
    for call in calls:
        if _identity(call) in names and chosen(names[_identity(call)]):
            uses[names[_identity(call)]].append(call)

    left = _tally(
        call
        for call in calls
        if plain_name(call.function) not in kinds and chosen(_path(call))
    )
    if not uses and names:
        raise ValueError(
            f"`where` picks none of the sites: {some(dict.fromkeys(names.values()))}."
        )
    if not uses:
        wanted = "ReLU" if kinds == ["relu"] else " or ".join(kinds)
        raise ValueError(
            f"The model calls no {wanted}." + f" It calls {left}" * bool(left)
        )

    channels_last = any(call.axis == -1 and len(call.shape) > 2 for call in calls)
    sites = [
        _site(name, uses[name], axis, channels_last)
        for name, _ in model.named_modules()
        if name in uses
    ]
    for site in sites:
        _make_replaceable(model, site.name)
    # These passes also note the order of the reused layers' calls, for torch.compile.
    shared = [routes for routes in routes_in(model) if not routes.functions]
    _check(before, trials(copy_of(model, shared), inputs)[0], uses)

    if left and (
        kinds in (["relu"], list(PLAIN_NAMES))
    ):  # any other list says that the rest is left on purpose
        warnings.warn(f"Activations left as they are: {left}", stacklevel=3)
    if error:
        warnings.warn(
            f"The example fails in training mode ({error!r}), so calls made only there are left.",
            stacklevel=3,
        )
    layers = (
        name
        for name, module in model.named_modules()
        if plain_name(layer_function(module) or "") in kinds
    )
    if idle := [name for name in layers if chosen(name) and name not in uses]:
        warnings.warn(
            f"The example never reached {some(idle)}, left as it is.", stacklevel=3
        )
    return model, sites


def as_inputs(model: nn.Module, example: Example) -> tuple[Any, ...]:
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise ValueError(
            "Cannot replace activations inside TorchScript. Pass the model before scripting."
        )
    given = _guess_example(model) if example is None else example
    return given if isinstance(given, tuple) else (given,)


def _chooser(where: Where) -> Callable[[str], bool]:
    if callable(where):
        return where
    patterns = (
        ["*"] if where is None else [where] if isinstance(where, str) else list(where)
    )
    return lambda name: any(
        fnmatchcase(name, p) or fnmatchcase(name, f"{p}.*") for p in patterns
    )


def _kinds(replacing: str | Iterable[str]) -> list[str]:
    kinds = [
        str(kind).lower()
        for kind in ([replacing] if isinstance(replacing, str) else replacing)
    ]
    for kind in kinds or [""]:
        if kind not in ("all", *PLAIN_NAMES):
            raise unknown("activation to replace", kind, ("all", *PLAIN_NAMES))
    return list(PLAIN_NAMES) if "all" in kinds else kinds


def _identity(call: Call) -> tuple[Any, ...]:
    return call.owner, call.layer, call.function, call.lines, call.turn


def _path(call: Call, child: str | None = None) -> str:
    return f"{call.owner}.{child or call.layer or plain_name(call.function)}".lstrip(
        "."
    )


def _tally(calls: Iterable[Call]) -> str:
    """Such as "19 hardswish.", with advice if they can be replaced. Empty if there are none."""
    kinds = Counter(
        {_identity(call): plain_name(call.function) for call in calls}.values()
    )
    advice = (
        ' Pass replacing="all" to replace more kinds.'
        if set(kinds) & set(PLAIN_NAMES)
        else ""
    )
    return (
        ", ".join(f"{number} {kind}" for kind, number in sorted(kinds.items()))
        + f".{advice}"
        if kinds
        else ""
    )


def _unshare_layers(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if (
                child is not None
                and plain_name(layer_function(child) or "") in PLAIN_NAMES
            ):
                parent._modules[name] = copy.deepcopy(child)


def _separate(
    model: nn.Module, calls: list[Call], chosen: Callable[[str], bool]
) -> dict[tuple[Any, ...], str]:
    """The name of the submodule for each call, which is added where the call has none to itself."""
    owners: dict[str, dict[tuple[Any, ...], Call]] = defaultdict(dict)
    for call in calls:
        owners[call.owner].setdefault(_identity(call), call)
    names = {}
    for owner, distinct in owners.items():
        module = model.get_submodule(owner)
        # Only a layer that its owner's code fetches by name can be told apart call by call.
        is_container = isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict)
        uses = Counter(
            call.layer for call in distinct.values() if call.lines and not is_container
        )
        routed: dict[str, Call] = {}
        for identity, call in distinct.items():
            child = call.layer
            if child is None or (call.lines and uses[child] > 1):
                stem = plain_name(call.function)
                numbered = (
                    f"{stem}_{number}" if number else stem for number in count()
                )
                if child is None or child in routed:
                    child = next(
                        name
                        for name in numbered
                        if not hasattr(module, name) and name not in routed
                    )
                routed[child] = call
            names[identity] = _path(call, child)
        if not any(chosen(_path(call, child)) for child, call in routed.items()):
            continue
        for child, call in routed.items():
            if any(function == "checkpoint" for function, _ in call.lines):
                raise _refusal(
                    _path(call, child),
                    "a checkpoint would recompute the call out of its order",
                )
            if child != call.layer:
                module.add_module(child, Fixed(call.function).train(module.training))
            route(module, call.layer, call.function, call.lines, child)
    return names


def _site(name: str, uses: list[Call], given: int | None, channels_last: bool) -> Site:
    found = set()
    for use in uses:
        axis = use.axis if given is None or len(use.shape) < 3 else given
        if axis is None and len(use.shape) > 3 and not channels_last:
            axis = 1  # an image, in a model that never puts channels anywhere else
        if axis is None or not -len(use.shape) <= axis < len(use.shape):
            raise ValueError(
                f"Cannot tell which axis of {use.shape} holds the channels at {name}. "
                "Pass `axis`: -1 for (batch, tokens, features), 1 for (batch, channels, ...)."
            )
        found.add((use.shape[axis], axis))
    if len(found) > 1:
        shapes = some(dict.fromkeys(use.shape for use in uses))
        raise _refusal(name, f"it needs one number of channels, but sees {shapes}")
    return Site(name, *found.pop(), uses[0].function)


def _make_replaceable(model: nn.Module, name: str) -> None:
    layer: Any = model.get_submodule(name)
    if getattr(layer, "inplace", False):
        layer.inplace = False
    parts = name.split(".")
    for outer in (
        model.get_submodule(".".join(parts[:depth])) for depth in range(len(parts))
    ):
        # In inference these switch to fused code that has ReLU or GELU built in.
        if isinstance(outer, nn.TransformerEncoderLayer):
            outer.activation_relu_or_gelu = 0
        elif isinstance(outer, nn.TransformerEncoder):
            outer.use_nested_tensor = False


def _check(
    before: list[Trial], after: list[Trial], uses: dict[str, list[Call]]
) -> None:
    """The copy must call each site when the model made that call, and give the same outputs."""
    names = {_identity(call): name for name, calls in uses.items() for call in calls}
    loops: dict[tuple[Any, ...], int] = {}
    for i, old in enumerate(before):
        wanted = Counter(
            names[_identity(call)] for call in old.calls if _identity(call) in names
        )
        got = Counter(
            _path(call)
            for call in (after[i].calls if i < len(after) else [])
            if call.layer
        )
        for name in uses:
            if wanted[name] != got[name]:
                raise _refusal(
                    name,
                    "the model reaches that call in a way that cannot be redirected",
                )
        last = {
            _identity(call)[:-1]: call for call in old.calls if _identity(call) in names
        }
        for lines, call in last.items():
            if loops.setdefault(lines, call.turn) != call.turn:
                raise _refusal(
                    names[_identity(call)],
                    "its loop makes more calls in one pass than in another",
                )
        for one, other in zip(old.outputs, after[i].outputs, strict=True):
            if not torch.allclose(one, other, rtol=1e-3, atol=1e-5, equal_nan=True):
                raise ValueError(
                    "Cannot replace the activations: the model's output changes when they stop working in "
                    "place, or is not repeatable. Use each one's result, as in x = self.relu(x)."
                )


def _refusal(name: str, cause: str) -> ValueError:
    return ValueError(
        f"Cannot replace {name}: {cause}. Give each call a layer of its own, or leave it out with `where`."
    )


def _guess_example(model: nn.Module) -> Tensor:
    first = next(
        (
            module
            for module in model.modules()
            if isinstance(module, nn.Conv2d | nn.Linear)
        ),
        None,
    )
    cause = None
    if first is not None:
        if isinstance(first, nn.Conv2d):
            shapes: list[tuple[int, ...]] = [
                (1, first.in_channels, n, n) for n in _USUAL_IMAGE_SIZES
            ]
        else:
            shapes = [(1, first.in_features)]
        scratch = copy_of(model)
        for shape in shapes:
            example = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(
                first.weight
            )
            try:
                run(scratch, (example,))
                return example
            except (RuntimeError, ValueError, TypeError, AssertionError) as error:
                cause = error
    raise ValueError(
        "Cannot guess this model's input. Pass one batch as `example`."
    ) from cause
