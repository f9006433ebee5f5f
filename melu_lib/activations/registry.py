"""Activations by name: `relu`, `melu8@255`, `leaky_relu-negative_slope=0.2`, or a user's own."""

import difflib
import inspect
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, overload

from torch import nn

from .modules import APLU, GaLU, MeLU, Mish, PReLU, SReLU, Swish

Factory = Callable[..., nn.Module]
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
}
# Built in too, but programs that register their own under these names keep theirs.
_REPLACEABLE: dict[str, Factory] = {"gelu": nn.GELU, "silu": nn.SiLU}
_ANY_K = re.compile(r"(melu|galu)([1-9][0-9]*)")
# Names by which a study means another kind of member, an ensemble or a file of a model.
_RESERVED = re.compile(
    r"stochastic|all|eens|none|backbone|unchanged|(sk)?elm_(raf|rbf).*|readout_(relu|prelu|melu).*"
)
_COUNTS_CHANNELS = re.compile(
    r"chan|feat|num|width|dim|size|unit|plane|filter|count|^(n|c|d|n?ch?|n_.*|c_?in|in_?ch?)$",
    re.I,
)
_registered: dict[str, Factory] = {}
registrations: list[
    Factory
] = []  # in order, so that a plugin's can be told from a notebook's


class _Name(NamedTuple):
    stem: str
    arguments: dict[str, Any]  # those that differ from their defaults
    max_input: (
        float | str | None
    )  # a number, "auto", or None where the activation has none


def activation_names() -> list[str]:
    """The built-in names, then the registered ones. `meluK` and `galuK` also exist for any other K."""
    return list(_BUILT_IN | _REPLACEABLE | _registered)


def canonical_name(name: str) -> str:
    """The name under which results are stored: it ends in `@m` exactly when the activation uses maxInput."""
    stem, arguments, max_input = _parse(name)
    written = stem + "".join(
        f"-{key.lower()}={_text(value)}" for key, value in sorted(arguments.items())
    )
    return (
        written
        if max_input is None
        else f"{written}@{str(max_input).removesuffix('.0')}"
    )


def registered_factory(name: str) -> Factory | None:
    """What a user registered for a name such as `gain@2`, or None if the activation is built in."""
    return _registered.get(_parse(name).stem)


def make_activation(name: str, channels: int) -> nn.Module:
    """A new activation for tensors of shape (N, channels, ...), from its name.

    >>> make_activation("melu8@255", 64)
    MeLU(64, k=8, max_input=255)
    >>> make_activation("leaky_relu-negative_slope=0.2", 64)
    LeakyReLU(negative_slope=0.2)
    """
    stem, arguments, max_input = _parse(name)
    if max_input == "auto":
        raise ValueError(
            f"{name!r} has no maxInput yet: training measures one for each layer, as replace_activations "
            f"does. To build a layer yourself, give a number, as in '{stem}@1'."
        )
    return build(
        _factory(stem),
        channels,
        **arguments,
        **({"max_input": max_input} if max_input else {}),
    )


def build(factory: Factory, channels: int, /, **arguments: Any) -> nn.Module:
    """Calls a factory, with the number of channels if it takes that."""
    return (
        factory(channels, **arguments)
        if _takes_channels(factory)
        else factory(**arguments)
    )


@overload
def register_activation(name: str) -> Callable[[F], F]: ...
@overload
def register_activation(name: str, factory: F) -> F: ...
def register_activation(name: str, factory: F | None = None) -> F | Callable[[F], F]:
    """Give a name to an `nn.Module` class. It may take the number of channels first, and `max_input`.

    Use it as `@register_activation("name")` or as `register_activation("name", cls)`. Registering a name
    again replaces it, so that a notebook cell can be run twice.

    >>> _ = register_activation("softplus", nn.Softplus)
    >>> make_activation("softplus-beta=2", 64)
    Softplus(beta=2.0, threshold=20.0)
    """
    if not isinstance(name, str):
        raise TypeError(
            'register_activation takes the name first, as in @register_activation("my_relu")'
        )
    if not re.fullmatch(r"[a-z0-9_]+", name):
        raise ValueError(
            f"An activation's name is lower-case letters, digits and underscores, got {name!r}"
        )
    if name in _BUILT_IN or _ANY_K.fullmatch(name):
        raise ValueError(
            f"{name!r} is a built-in activation; register yours under another name"
        )
    if _RESERVED.fullmatch(name):
        raise ValueError(
            f"{name!r} means something else in a study; register yours under another name"
        )
    if factory is None:
        return lambda decorated: register_activation(name, decorated)
    if isinstance(factory, nn.Module) or not callable(factory):
        raise TypeError(
            f"Register the class of {name!r}, not an instance: each layer needs its own"
        )
    try:
        first = [1] if _takes_channels(factory) else []
        inspect.signature(factory).bind(
            *first, **({"max_input": 1.0} if _uses_max_input(factory) else {})
        )
    except TypeError as error:
        raise TypeError(
            f"{name!r} must be constructible from the number of channels: {error}"
        ) from None
    _registered[name] = factory
    registrations.append(factory)
    return factory


def _parse(name: str) -> _Name:
    if not isinstance(name, str):
        raise TypeError(
            f"An activation's name is a string such as 'melu8@255', got {name!r}"
        )
    written, at, suffix = name.strip().lower().partition("@")
    stem, *settings = re.split(r"-(?=\w+=)", written)
    arguments = _arguments(stem, settings)
    if not _uses_max_input(_factory(stem)):
        if at:
            raise ValueError(
                f"{stem!r} has no maxInput, so {name!r} means nothing; write {written!r}"
            )
        return _Name(stem, arguments, None)
    if suffix == "auto":
        return _Name(stem, arguments, suffix)
    try:
        max_input = float(suffix) if at else 1.0
    except ValueError:
        max_input = math.nan
    if not 0 < max_input < math.inf:
        raise ValueError(
            f"In {name!r}, the maxInput after '@' must be a number above 0, or 'auto'"
        )
    return _Name(stem, arguments, max_input)


def _arguments(stem: str, settings: list[str]) -> dict[str, Any]:
    factory = _factory(stem)
    own = list(inspect.signature(factory).parameters.values())[
        _takes_channels(factory) :
    ]
    fixed = (
        ("max_input",) if stem in _registered else ("max_input", "k", "axis", "base")
    )
    known = {
        p.name.lower(): p
        for p in own
        if p.default is not p.empty and p.name not in fixed
    }
    arguments = {}
    for key, _, text in (setting.partition("=") for setting in settings):
        if key not in known:
            raise ValueError(
                f"{stem!r} has no argument {key!r}. It has: {', '.join(known) or 'none'}."
            )
        arguments[known[key].name] = _value(key, text, known[key].default)
    return {
        key: value
        for key, value in arguments.items()
        if value != known[key.lower()].default
    }


def _value(key: str, text: str, default: Any) -> Any:
    """A number, a truth value or a word: whichever the argument's default is, if it is one of them."""
    if re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e-?\d+)?", text) and not isinstance(
        default, bool | str
    ):
        return (
            int(float(text))
            if float(text).is_integer() and not isinstance(default, float)
            else float(text)
        )
    if text in ("true", "false") and isinstance(default, bool | None):
        return text == "true"
    if re.fullmatch(r"[a-z0-9_]+", text) and isinstance(default, str | None):
        return text
    raise ValueError(f"{text!r} is no value for {key}, whose default is {default!r}")


def _text(value: Any) -> str:
    return str(value).lower().removesuffix(".0").replace("e+", "e")


def _factory(stem: str) -> Factory:
    if match := _ANY_K.fullmatch(stem):
        return partial(MeLU if match[1] == "melu" else GaLU, k=int(match[2]))
    known = _BUILT_IN | _REPLACEABLE | _registered
    if stem in known:
        return known[stem]
    family = [name for name in known if name.rstrip("0123456789") == stem]
    near = family or difflib.get_close_matches(stem, known, n=1)
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    raise ValueError(f"Unknown activation {stem!r}.{hint} Known: {', '.join(known)}.")


def _takes_channels(factory: Factory) -> bool:
    """Its first argument has no default, or is named like a number of channels: not Softplus's `beta`."""
    first = next(iter(inspect.signature(factory).parameters.values()), None)
    if (
        first is None
        or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD)
        or first.name == "max_input"
    ):
        return False
    if first.default is first.empty:
        return (
            getattr(factory, "__init__", None) is not nn.Module.__init__
        )  # which refuses its *args
    return bool(_COUNTS_CHANNELS.search(first.name))


def _uses_max_input(factory: Factory) -> bool:
    return "max_input" in inspect.signature(factory).parameters
