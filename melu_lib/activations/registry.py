"""Activations by name: `relu`, `melu8@255`, or one that a user has registered."""

import difflib
import inspect
import math
import re
from collections.abc import Callable
from functools import partial
from typing import TypeVar, overload

from torch import nn

from .modules import APLU, GaLU, MeLU, Mish, PReLU, SReLU, Swish

Factory = Callable[..., nn.Module]
F = TypeVar("F", bound=Factory)

_BUILT_IN: dict[str, Factory] = {
    "relu": lambda channels: nn.ReLU(),
    "leaky_relu": lambda channels: nn.LeakyReLU(0.01),
    "elu": lambda channels: nn.ELU(),
    "selu": lambda channels: nn.SELU(),
    "prelu": PReLU,
    "srelu": SReLU,
    "aplu": APLU,
    **{f"melu{k}": partial(MeLU, k=k) for k in (4, 8)},
    **{f"galu{k}": partial(GaLU, k=k) for k in (2, 4, 8)},
    "swish": Swish,
    "mish": Mish,
}
_ANY_K = re.compile(r"(melu|galu)([1-9][0-9]*)")
# Names by which a study means another kind of member, an ensemble or a file of a model.
_RESERVED = re.compile(
    r"stochastic|all|eens|none|backbone|(sk)?elm_(raf|rbf).*|readout_(relu|prelu|melu[0-9]+)(_.*)?"
)
_registered: dict[str, Factory] = {}
registrations: list[Factory] = []  # in order, so that a plugin's can be told from a notebook's


def activation_names() -> list[str]:
    """The built-in names, then the registered ones. `meluK` and `galuK` also exist for any other K."""
    return [*_BUILT_IN, *_registered]


def canonical_name(name: str) -> str:
    """The name under which results are stored: it ends in `@m` exactly when the activation uses maxInput."""
    base, max_input = _parse(name)
    return base if max_input is None else f"{base}@{str(max_input).removesuffix('.0')}"


def registered_factory(name: str) -> Factory | None:
    """What a user registered for a name such as `gain@2`, or None if the activation is built in."""
    return _registered.get(_parse(name)[0])


def make_activation(name: str, channels: int) -> nn.Module:
    """A new activation for tensors of shape (N, channels, ...), from a name such as `melu8@255`."""
    base, max_input = _parse(name)
    if max_input == "auto":
        raise ValueError(
            f"{name!r} has no maxInput yet: training measures one for each layer. "
            f"To build a layer yourself, give a number, as in '{base}@1'."
        )
    factory = _factory(base)
    return factory(channels) if max_input is None else factory(channels, max_input=max_input)


@overload
def register_activation(name: str) -> Callable[[F], F]: ...
@overload
def register_activation(name: str, factory: F) -> F: ...
def register_activation(name: str, factory: F | None = None) -> F | Callable[[F], F]:
    """Give a name to an `nn.Module` class that takes `channels`, and `max_input` if it wants one.

    Use it as `@register_activation("name")` or as `register_activation("name", cls)`. Registering a name
    again replaces it, so that a notebook cell can be run twice.
    """
    if not isinstance(name, str):
        raise TypeError('register_activation takes the name first, as in @register_activation("my_relu")')
    if not re.fullmatch(r"[a-z0-9_]+", name):
        raise ValueError(f"An activation's name is lower-case letters, digits and underscores, got {name!r}")
    if name in _BUILT_IN or _ANY_K.fullmatch(name):
        raise ValueError(f"{name!r} is a built-in activation; register yours under another name")
    if _RESERVED.fullmatch(name):
        raise ValueError(f"{name!r} means something else in a study; register yours under another name")
    if factory is None:
        return lambda decorated: register_activation(name, decorated)
    if isinstance(factory, nn.Module) or not callable(factory):
        raise TypeError(f"Register the class of {name!r}, not an instance: each layer needs its own")
    try:
        inspect.signature(factory).bind(1, **({"max_input": 1.0} if _uses_max_input(factory) else {}))
    except TypeError as error:
        raise TypeError(f"{name!r} must be constructible from the number of channels: {error}") from None
    _registered[name] = factory
    registrations.append(factory)
    return factory


def _parse(name: str) -> tuple[str, float | str | None]:
    """Split a name into its base and its maxInput: a number, "auto", or None where there is none."""
    if not isinstance(name, str):
        raise TypeError(f"An activation's name is a string such as 'melu8@255', got {name!r}")
    base, at, suffix = name.strip().lower().partition("@")
    if not _uses_max_input(_factory(base)):
        if at:
            raise ValueError(f"{base!r} has no maxInput, so {name!r} means nothing; write {base!r}")
        return base, None
    if suffix == "auto":
        return base, suffix
    try:
        max_input = float(suffix) if at else 1.0
    except ValueError:
        max_input = math.nan
    if not 0 < max_input < math.inf:
        raise ValueError(f"In {name!r}, the maxInput after '@' must be a number above 0, or 'auto'")
    return base, max_input


def _factory(base: str) -> Factory:
    if match := _ANY_K.fullmatch(base):
        return partial(MeLU if match[1] == "melu" else GaLU, k=int(match[2]))
    known = _BUILT_IN | _registered
    if base in known:
        return known[base]
    family = [name for name in known if name.rstrip("0123456789") == base]
    near = family or difflib.get_close_matches(base, known, n=1)
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    raise ValueError(f"Unknown activation {base!r}.{hint} Known: {', '.join(known)}.")


def _uses_max_input(factory: Factory) -> bool:
    return "max_input" in inspect.signature(factory).parameters
