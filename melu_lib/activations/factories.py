"""Makes a layer from a factory: a class, a function that returns one, or a formula."""

import inspect
import re
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from . import published
from .bases import rebased
from .modules import Based

Factory = Callable[..., Any]

_COUNTS_CHANNELS = re.compile(
    r"chan|feat|num|width|dim|size|unit|plane|filter|count"
    r"|^(n|c|d|n?ch?|n_.*|c_?in|in_?ch?)$",
    re.IGNORECASE,
)


class Formula(Based):
    """A function of `x` as a layer, with its numbers learned for each channel."""

    def __init__(self, formula: Factory, channels: int, /, **arguments: Any) -> None:
        super().__init__(channels)
        self.formula = formula
        if uses_max_input(formula):
            self.max_input = arguments.pop("max_input", _defaults(formula)["max_input"])
        learned = _learned(formula)
        self._learned_names = tuple(learned)
        for name, default in learned.items():
            start = torch.tensor(
                arguments.pop(name, default), dtype=torch.get_default_dtype()
            )
            start = start[..., None].repeat_interleave(channels, -1)
            self.register_parameter(name, nn.Parameter(start))
        self.fixed_arguments = arguments

    def _load_from_state_dict(
        self, state: dict[str, Tensor], prefix: str, *others: Any
    ) -> None:
        """A model that was stored with a plugin's tuple fixed has no entry for it."""
        for name, parameter in self.named_parameters():
            if parameter.ndim == 2 and inspect.getmodule(self.formula) is not published:
                state.setdefault(prefix + name, parameter)
        super()._load_from_state_dict(state, prefix, *others)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_learned_names": tuple(state["_parameters"])} | state)

    def _activate(self, x: Tensor) -> Tensor:
        # As attributes, which is all that DataParallel's replicas have.
        parameters = [getattr(self, name) for name in self._learned_names]
        return self._by_formula(self._on_base, x, parameters)

    def _on_base(self, x: Tensor, *learned: Any) -> Tensor:
        arguments = dict(zip(self._learned_names, learned, strict=True))
        if "max_input" in vars(self):
            arguments["max_input"] = self.max_input
        y = self.formula(x, **self.fixed_arguments, **arguments)
        if y is None:
            raise TypeError("The formula returns nothing. Is a `return` missing?")
        if not isinstance(y, Tensor):
            raise TypeError(f"The formula returns {type(y).__name__}, not a tensor.")
        return rebased(y, x, self.base)

    def extra_repr(self) -> str:
        return f"{getattr(self.formula, '__name__', 'formula')}, {super().extra_repr()}"


def build(factory: Factory, channels: int, /, **arguments: Any) -> nn.Module:
    """Calls a factory, with the number of channels if it takes that."""
    if _is_formula(factory):
        return Formula(factory, channels, **arguments)
    first = [channels] if _takes_channels(factory) else []
    try:
        layer = factory(*first, **arguments)
    except (AttributeError, TypeError) as error:
        if not (first and inspect.isfunction(factory)):
            raise
        raise TypeError(
            f"{factory.__name__} was given the number of channels, and failed: "
            f"{error}. If it is a formula, call its first argument x."
        ) from error
    if not isinstance(layer, nn.Module):
        raise TypeError(
            f"{factory!r} returned {layer!r}, not an nn.Module. "
            "If it is a formula, call its first argument x."
        )
    return layer


def check_factory(name: str, factory: Factory) -> None:
    if isinstance(factory, nn.Module) or not callable(factory):
        raise TypeError(
            f"Register the class of {name!r}, not an instance: each layer needs its own"
        )
    if _is_formula(factory):
        _check_formula(name, factory)
        return
    first = [1] if _takes_channels(factory) else []
    named = {"max_input": 1.0} if uses_max_input(factory) else {}
    try:
        inspect.signature(factory).bind(*first, **named)
    except TypeError as error:
        raise TypeError(
            f"{name!r} must be constructible from the number of channels: {error}"
        ) from None


def _check_formula(name: str, formula: Factory) -> None:
    for argument in _arguments(formula)[1:]:
        is_optional = argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        if argument.default is argument.empty and not is_optional:
            raise TypeError(
                f"In {name!r}, {argument.name} needs a default: the number that it "
                f"starts at, as in {argument.name}=1.0"
            )
    plain_layer = Formula(torch.relu, 1)
    for learned in _learned(formula):
        if hasattr(plain_layer, learned):
            raise TypeError(
                f"In {name!r}, choose another name for {learned}: every layer has one"
            )


def defaults_of(factory: Factory) -> dict[str, Any]:
    """The arguments that a name can set, with their defaults."""
    defaults = _defaults(factory)
    if _takes_channels(factory):
        defaults.pop(_arguments(factory)[0].name, None)
    return defaults


def uses_max_input(factory: Factory) -> bool:
    return any(argument.name == "max_input" for argument in _arguments(factory))


def learns_a_tuple(factory: Factory) -> bool:
    starts = _learned(factory).values() if _is_formula(factory) else ()
    return any(isinstance(start, tuple) for start in starts)


def _arguments(factory: Factory) -> list[inspect.Parameter]:
    if inspect.isbuiltin(factory):  # such as torch.tanh, which has no signature
        return [inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY)]
    return list(inspect.signature(factory).parameters.values())


def _defaults(factory: Factory) -> dict[str, Any]:
    return {
        argument.name: argument.default
        for argument in _arguments(factory)
        if argument.default is not argument.empty
    }


def _is_formula(factory: Factory) -> bool:
    names = [argument.name for argument in _arguments(factory)]
    return not isinstance(factory, type) and names[:1] in (["x"], ["input"])


def _learned(formula: Factory) -> dict[str, Any]:
    """Arguments that default to numbers, but for `max_input` and those after *."""
    # PyTorch's own functions, such as F.elu, take their settings as plain numbers.
    if getattr(formula, "__module__", None) == "torch.nn.functional":
        return {}
    learned = {}
    for argument in _arguments(formula)[1:]:
        default = argument.default
        values = default if isinstance(default, tuple) and default else [default]
        is_number = all(isinstance(v, Real) and not isinstance(v, bool) for v in values)
        is_fixed = argument.kind is argument.KEYWORD_ONLY
        if is_number and not is_fixed and argument.name != "max_input":
            learned[argument.name] = default
    return {k: v for k, v in learned.items() if not _is_setting(formula, k, v)}


def _is_setting(formula: Factory, name: str, default: Any) -> bool:
    """A tuple that works only as plain numbers, such as `dims=(2, 3)`."""
    if not isinstance(default, tuple):
        return False

    def works(value: tuple[Any, ...]) -> bool:
        try:
            with torch.random.fork_rng([]):
                formula(torch.ones(2, 3, 4, 4), **{name: value})
        except Exception:  # The user's code may raise anything.
            return False
        return True

    as_tensors = tuple(torch.full((3, 1, 1), float(number)) for number in default)
    return not works(as_tensors) and works(default)


def _takes_channels(factory: Factory) -> bool:
    """Its first argument has no default, or is named like a number of channels."""
    first = next(iter(_arguments(factory)), None)
    if first is None or first.name == "max_input":
        return False
    if first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return False
    if first.default is first.empty:
        # nn.Module's own __init__ shows *args, and refuses any.
        return getattr(factory, "__init__", None) is not nn.Module.__init__
    return bool(_COUNTS_CHANNELS.search(first.name))
