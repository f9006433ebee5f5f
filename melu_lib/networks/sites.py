"""Finds the sites of a model: the places where it calls an activation."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from torch import nn

from melu_lib.activations.bases import PLAIN_NAMES, plain_name
from melu_lib.networks import separation
from melu_lib.networks.calls import Call, Sighting, layer_function, trials
from melu_lib.networks.copies import copy_of
from melu_lib.networks.examples import Example, as_inputs
from melu_lib.networks.routing import routes_in
from melu_lib.networks.unreached import unreached_calls
from melu_lib.support.messages import some, unknown

Where = str | Iterable[str] | Callable[[str], bool] | None


class Site(NamedTuple):
    """Where a network calls an activation.

    `name` is a path for `get_submodule`. The input has `channels` along `axis`, which
    is -1 if it is the last. `function` is what the network computes there, named as in
    `activations/bases.py`.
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
    """A copy of `model` that computes the same, and its sites.

    In the copy each site is a submodule, `copy.get_submodule(site.name)`, which does
    not work in place and can be swapped with `set_submodule`. A pass calls it once,
    unless it lies in a block that is itself run twice or skipped. The arguments are
    those of `replace_activations`. No random numbers are used up.
    """
    chosen, functions = _chooser(where), _functions(replacing)
    inputs = as_inputs(model, example)
    model = copy_of(model)
    separation.unshare_layers(model)
    before, error = trials(copy_of(model), inputs)
    sightings = [sighting for trial in before for sighting in trial.sightings]
    unreached = unreached_calls(model, (each.call for each in sightings), functions)

    wanted, left = [], []
    for call in dict.fromkeys(sighting.call for sighting in sightings):
        if plain_name(call.function) in functions:
            wanted.append(call)
        elif chosen(call.path()):
            left.append(call)
    if not wanted:
        raise _nothing_to_replace(functions, left)
    every_path = separation.separate(model, wanted, chosen)
    paths = {call: path for call, path in every_path.items() if chosen(path)}
    if not paths:
        names = some(dict.fromkeys(every_path.values()))
        raise ValueError(f"`where` picks none of the sites: {names}.")

    sites = _sites(model, sightings, paths, axis)
    separation.put_in_running_order(model, sightings, every_path)
    for site in sites:
        separation.make_replaceable(model, site.name)
    # These passes also note the order of the reused layers' calls, for torch.compile.
    shared = [routes for routes in routes_in(model) if not routes.functions]
    after, _ = trials(copy_of(model, shared), inputs)
    separation.check_separation(before, after, paths)

    idle = [name for name in _layers(model, functions) if chosen(name)]
    idle = [name for name in idle if name not in paths.values()]
    idle += dict.fromkeys(place for path, place in unreached.items() if chosen(path))
    # Any other list of functions says that the rest is left on purpose.
    _warn(left if functions in (("relu",), PLAIN_NAMES) else [], idle, error)
    return model, sites


def _chooser(where: Where) -> Callable[[str], bool]:
    if where is None:
        return lambda name: True
    if callable(where):
        return where
    prefixes = [where] if isinstance(where, str) else list(where)
    patterns = [*prefixes, *(f"{prefix}.*" for prefix in prefixes)]
    return lambda name: any(fnmatchcase(name, pattern) for pattern in patterns)


def _functions(replacing: str | Iterable[str]) -> tuple[str, ...]:
    given = [replacing] if isinstance(replacing, str) else replacing
    names = tuple(str(name).lower() for name in given)
    for name in names or [""]:
        if name not in ("all", *PLAIN_NAMES):
            raise unknown("activation to replace", name, ("all", *PLAIN_NAMES))
    return PLAIN_NAMES if "all" in names else names


def _layers(model: nn.Module, functions: tuple[str, ...]) -> list[str]:
    return [
        name
        for name, module in model.named_modules()
        if plain_name(layer_function(module) or "") in functions
    ]


def _sites(
    model: nn.Module,
    sightings: list[Sighting],
    paths: dict[Call, str],
    axis: int | None,
) -> list[Site]:
    by_path = defaultdict(list)
    for sighting in sightings:
        if sighting.call in paths:
            by_path[paths[sighting.call]].append(sighting)
    has_tokens = any(each.axis == -1 and len(each.shape) > 2 for each in sightings)
    return [
        _site(name, by_path[name], axis, has_tokens)
        for name, _ in model.named_modules()
        if name in by_path
    ]


def _site(
    name: str, sightings: list[Sighting], given_axis: int | None, has_tokens: bool
) -> Site:
    found = set()
    for _, shape, axis, _ in sightings:
        if given_axis is not None and len(shape) > 2:
            axis = given_axis
        if axis is None and len(shape) > 3 and not has_tokens:
            axis = 1  # an image, in a model that never puts channels anywhere else
        if axis is None or not -len(shape) <= axis < len(shape):
            raise ValueError(
                f"Cannot tell which axis of {shape} holds the channels at {name}. "
                "Pass `axis`: -1 for (batch, tokens, features), "
                "1 for (batch, channels, ...)."
            )
        found.add((shape[axis], axis))
    if len(found) > 1:
        shapes = some(dict.fromkeys(sighting.shape for sighting in sightings))
        cause = f"it needs one number of channels, but sees {shapes}"
        raise separation.refusal(name, cause)
    return Site(name, *found.pop(), sightings[0].call.function)


def _tally(calls: list[Call]) -> str:
    """Such as "19 hardswish.", with advice if they can be replaced."""
    counts = Counter(plain_name(call.function) for call in calls)
    text = ", ".join(f"{number} {name}" for name, number in sorted(counts.items()))
    if set(counts) & set(PLAIN_NAMES):
        return f'{text}. Pass replacing="all" to replace more kinds.'
    return f"{text}."


def _nothing_to_replace(functions: tuple[str, ...], left: list[Call]) -> ValueError:
    wanted = "ReLU" if functions == ("relu",) else " or ".join(functions)
    text = f"The model calls no {wanted}."
    if left:
        text += f" It calls {_tally(left)}"
    return ValueError(text)


def _warn(left: list[Call], idle: list[str], error: Exception | None) -> None:
    texts = []
    if left:
        texts.append(f"Activations left as they are: {_tally(left)}")
    if error:
        texts.append(
            f"The example fails in training mode ({error!r}), "
            "so calls made only there are left."
        )
    if idle:
        texts.append(f"The example never reached {some(idle)}, left as it is.")
    for text in texts:
        warnings.warn(text, stacklevel=4)
