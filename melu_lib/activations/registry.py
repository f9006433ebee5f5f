"""Activations by name: `relu`, `melu8@255`, `elu-alpha=0.5`, or a user's own."""

import difflib
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar, overload

from torch import nn

from . import published
from .ablations import ABLATIONS, ablated, settled
from .factories import Factory, build, check_factory, defaults_of, uses_max_input
from .modules import APLU, GaLU, MeLU, Mish, PReLU, SReLU, Swish

F = TypeVar("F", bound=Factory)

_BUILT_IN: dict[str, Factory] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "prelu": PReLU,
    "srelu": SReLU,
    "aplu": APLU,
    **{f"melu{k}": partial(MeLU, k=k) for k in (4, 8)},
    **{f"galu{k}": partial(GaLU, k=k) for k in (2, 4, 8)},
    "swish": Swish,
    "mish": Mish,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}
# Under its class's name in lower case. `prelu` and `mish` mean the library's own.
_PYTORCH = (
    nn.CELU,
    nn.Hardshrink,
    nn.Hardsigmoid,
    nn.Hardtanh,
    nn.LogSigmoid,
    nn.ReLU6,
    nn.Softshrink,
    nn.Softsign,
    nn.Tanhshrink,
)
_PUBLISHED = (
    published.mish_fixed,
    published.sigmoid,
    published.tanh,
    published.softplus,
    published.hardswish,
    published.squared_relu,
    published.snake,
    published.aconc,
    published.pau,
    published.spline,
)
# Users' plugins have long had such names, so a registered one comes before these.
_REPLACEABLE: dict[str, Factory] = {
    factory.__name__.lower(): factory for factory in (*_PUBLISHED, *_PYTORCH)
}
_ANY_K = re.compile(r"(melu|galu)([1-9][0-9]*)")
_MOST_PIECES = 256  # A fused kernel's code, and its time to compile, grow with each.
# Names by which a study means another kind of member, an ensemble or a model's file,
# and those that Windows lets no folder have.
_RESERVED = re.compile(
    r"stochastic|all|eens|none|backbone|unchanged|(sk)?elm_(raf|rbf).*"
    r"|readout_(relu|prelu|melu).*|con|prn|aux|nul|(com|lpt)[0-9]"
)
_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)(e-?\d+)?")
_registered: dict[str, Factory] = {}
registrations: list[Factory] = []  # in order, to tell a plugin's from a notebook's
_any_name = ContextVar("any_name", default=False)


class _Name(NamedTuple):
    stem: str
    arguments: dict[str, Any]  # those that differ from their defaults
    max_input: float | str | None  # a number, "auto", or None if it takes none
    ablations: dict[str, list[str]]  # the parameters that are "frozen" and "shared"


def activation_names() -> list[str]:
    """The built-in names, then the registered ones. `meluK` exists for other K too."""
    return list(_known())


def canonical_name(name: str) -> str:
    """The name under which results are stored. It ends in `@m` if m is used."""
    written, arguments, max_input, ablations = _parse(name)
    for key, value in sorted(arguments.items()):
        written += f"-{key.lower()}={_text(value)}"
    for ablation, parameters in ablations.items():
        written += "".join(f"-{ablation}={parameter}" for parameter in parameters)
    if max_input is not None:
        written += f"@{str(max_input).removesuffix('.0')}"
    return written


def registered_factory(name: str) -> Factory | None:
    """What a user registered for a name such as `gain@2`, or None if it is built in."""
    return _registered.get(_parse(name).stem)


def is_replaceable(name: str) -> bool:
    """Whether the library has this name, and lets a plugin take it."""
    return _parse(name).stem in _REPLACEABLE


def make_activation(name: str, channels: int) -> nn.Module:
    """A new activation for tensors of shape (N, channels, ...), from its name.

    >>> make_activation("melu8@255", 64)
    MeLU(64, k=8, max_input=255)
    >>> make_activation("leaky_relu-negative_slope=0.2", 64)
    LeakyReLU(negative_slope=0.2)
    >>> layer = make_activation("melu4-frozen=slope-shared=coefficients", 64)
    >>> layer.slope.requires_grad, layer.coefficients.shape
    (False, torch.Size([3, 1]))
    """
    stem, arguments, max_input, ablations = _parse(name)
    if max_input == "auto":
        raise ValueError(
            f"{name!r} has no maxInput yet: training measures one for each layer, as "
            "replace_activations does. To build a layer yourself, give a number, as in "
            f"'{stem}@1'."
        )
    if max_input is not None:
        arguments["max_input"] = max_input
    return ablated(partial(build, _factory(stem), **arguments), channels, **ablations)


@overload
def register_activation(name: str) -> Callable[[F], F]: ...
@overload
def register_activation(name: str, factory: F) -> F: ...
def register_activation(name: str, factory: F | None = None) -> F | Callable[[F], F]:
    """Give a name to a formula or to an `nn.Module` class.

    A formula is a function whose first argument is `x`. Each further argument that has
    a number or a tuple of numbers as its default is learned for each channel, and
    starts there.
    A class may take the number of channels first. Either may take `max_input`.

    Registering a name again replaces it, so that a notebook cell can be run twice.

    >>> @register_activation("ripple")
    ... def ripple(x, height=0.0):
    ...     return x.relu() + height * x.sin()
    >>> make_activation("ripple", 64).height.shape
    torch.Size([64])
    >>> _ = register_activation("rrelu", nn.RReLU)
    >>> make_activation("rrelu-upper=0.5", 64)
    RReLU(lower=0.125, upper=0.5)
    """
    _check_free(name)
    if factory is None:
        return lambda decorated: register_activation(name, decorated)
    check_factory(name, factory)
    _registered[name] = factory
    registrations.append(factory)
    return factory


@contextmanager
def allowing_taken_names() -> Iterator[None]:
    """For a stored model's plugin, whose names the library may since have taken."""
    token = _any_name.set(True)
    try:
        yield
    finally:
        _any_name.reset(token)


def _check_free(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(
            'register_activation takes the name first: @register_activation("my_relu")'
        )
    if not re.fullmatch(r"[a-z0-9_]+", name):
        raise ValueError(
            "An activation's name is lower-case letters, digits and underscores, "
            f"got {name!r}"
        )
    if _any_name.get():
        return
    advice = "register yours under another name"
    if name in _BUILT_IN or _ANY_K.fullmatch(name):
        raise ValueError(f"{name!r} is a built-in activation; {advice}")
    if _RESERVED.fullmatch(name):
        raise ValueError(f"{name!r} means something else in a study; {advice}")


def _parse(name: str) -> _Name:
    if not isinstance(name, str):
        raise TypeError(
            f"An activation's name is a string such as 'melu8@255', got {name!r}"
        )
    written, at, suffix = name.strip().lower().partition("@")
    stem, *settings = re.split(r"-(?=\w+=)", written)
    factory = _factory(stem)
    arguments, asked = _arguments(stem, settings)
    if stem == "aplu" and "hinges" in arguments:
        _check_pieces(written, arguments["hinges"])
    make = partial(build, factory, **arguments)
    if uses_max_input(factory):
        make = partial(make, max_input=1.0)
    ablations = {key: settled(stem, make, each) for key, each in asked.items() if each}
    if not uses_max_input(factory):
        if at:
            raise ValueError(
                f"{stem!r} has no maxInput, so {name!r} means nothing; "
                f"write {written!r}"
            )
        return _Name(stem, arguments, None, ablations)
    if suffix == "auto":
        return _Name(stem, arguments, suffix, ablations)
    try:
        max_input = float(suffix) if at else 1.0
    except ValueError:
        max_input = math.nan
    if not 0 < max_input < math.inf:
        raise ValueError(
            f"In {name!r}, the maxInput after '@' must be a number above 0, or 'auto'"
        )
    return _Name(stem, arguments, max_input, ablations)


def _check_pieces(name: str, count: float) -> None:
    if not isinstance(count, int) or not 1 <= count <= _MOST_PIECES:
        raise ValueError(
            f"In {name!r}, {count} must be a whole number from 1 to {_MOST_PIECES}. "
            "The MeLU paper's largest is 8."
        )


def _arguments(
    stem: str, settings: list[str]
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The `key=value` settings that differ from their defaults, and the ablations."""
    defaults = defaults_of(_factory(stem))
    hidden = (
        ["max_input"] if stem in _registered else ["max_input", "k", "axis", "base"]
    )
    known = {key.lower(): key for key in defaults if key not in hidden}
    arguments = {}
    ablations: dict[str, list[str]] = {key: [] for key in ABLATIONS}
    for setting in settings:
        written, _, text = setting.partition("=")
        if written in known:
            key = known[written]
            arguments[key] = _value(written, text, defaults[key])
        elif written in ablations:
            ablations[written].append(text)
        else:
            listed = ", ".join(known) or "none"
            raise ValueError(f"{stem!r} has no argument {written!r}. It has: {listed}.")
    changed = {key: value for key, value in arguments.items() if value != defaults[key]}
    return changed, ablations


def _value(key: str, text: str, default: Any) -> Any:
    """A number, a truth value or a word: whichever the argument's default is."""
    if _NUMBER.fullmatch(text) and not isinstance(default, bool | str | tuple):
        number = float(text)
        if number.is_integer() and not isinstance(default, float):
            return int(number)
        return number
    if text in ("true", "false") and isinstance(default, bool | None):
        return text == "true"
    if re.fullmatch(r"[a-z0-9_]+", text) and isinstance(default, str | None):
        return text
    raise ValueError(f"{text!r} is no value for {key}, whose default is {default!r}")


def _text(value: Any) -> str:
    return str(value).lower().removesuffix(".0").replace("e+", "e")


def _known() -> dict[str, Factory]:
    return _BUILT_IN | _REPLACEABLE | _registered


def _factory(stem: str) -> Factory:
    if match := _ANY_K.fullmatch(stem):
        _check_pieces(stem, int(match[2]))
        return partial(MeLU if match[1] == "melu" else GaLU, k=int(match[2]))
    known = _known()
    if stem in known:
        return known[stem]
    family = [name for name in known if name.rstrip("0123456789") == stem]
    near = family or difflib.get_close_matches(stem, known, n=1)
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    raise ValueError(f"Unknown activation {stem!r}.{hint} Known: {', '.join(known)}.")
