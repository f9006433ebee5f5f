"""Sends each activation call of a module to a layer of its own, and leaves the module's code as written.

A module needs this if it calls one activation layer several times, or calls a function such as `F.relu`.
It becomes an instance of a subclass whose methods open a `_Pass`. The pass knows a call by the lines that
led to it, so a branch that is taken only sometimes moves no other call to another layer.
"""

import inspect
import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from melu_lib.activations.bases import base_function

Lines = tuple[
    tuple[str, int], ...
]  # innermost first: a function's name, and a line counted from its start

_IN_PLACE = (torch.relu_, Tensor.relu_, F.leaky_relu_)
_FUNCTIONS = {
    **dict.fromkeys(
        (F.relu, torch.relu, Tensor.relu, torch.relu_, Tensor.relu_), "relu"
    ),
    **dict.fromkeys((F.leaky_relu, F.leaky_relu_), "leaky_relu"),
    **{
        getattr(F, kind): kind
        for kind in ("relu6", "gelu", "silu", "hardswish", "mish", "elu", "selu")
    },
}
# Their frames come and go with hooks and modes.
_PLUMBING = {
    *(
        "torch.nn.modules.module",
        "torch.nn.functional",
        "torch.overrides",
        "torch._dynamo.eval_frame",
    ),
    *(__name__, f"{__package__}.calls"),
}


def called_function(func: Any, args: Any, kwargs: Any) -> str | None:
    """The activation that a call of a torch function computes, named as in `bases.py`, if it is one."""
    kind = _FUNCTIONS.get(func)
    if kind == "leaky_relu":
        return f"leaky_relu-{args[1] if len(args) > 1 else kwargs.get('negative_slope', 0.01)}"
    return (
        "gelu-tanh" if kind == "gelu" and kwargs.get("approximate") == "tanh" else kind
    )


def lines_since(start: int) -> tuple[Lines, bool]:
    """The lines being run below the frame with this id, and whether another module was called among them."""
    lines, nested = [], False
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and id(frame) != start:
        nested |= frame.f_code.co_name == "_call_impl"
        if frame.f_globals.get("__name__") not in _PLUMBING:
            lines.append(
                (frame.f_code.co_name, frame.f_lineno - frame.f_code.co_firstlineno)
            )
        frame = frame.f_back
    return tuple(lines), nested


@dataclass
class Routes:
    # For each reused layer and each function: the lines of its calls, with the child that serves each.
    layers: dict[str, list[tuple[Lines, str]]] = field(default_factory=dict)
    functions: dict[str, list[tuple[Lines, str]]] = field(default_factory=dict)
    originals: dict[str, str] = field(
        default_factory=dict
    )  # what each reused layer computed
    # torch.compile cannot see lines. It follows the order of the children in earlier passes through a
    # method in a mode, which is None if they differed.
    orders: dict[tuple[str, bool], list[str | None] | None] = field(
        default_factory=dict
    )


class _Thread(threading.local):
    def __init__(self) -> None:
        self.passes: tuple[_Pass, ...] = ()


_thread = _Thread()


class _Pass:
    """One call of a method of a routed module."""

    def __init__(
        self, module: Any, order: list[str | None] | None, start: int = 0
    ) -> None:
        self.module, self.order, self.start = module, order, start
        self.taken: list[str | None] = []
        self.turns: dict[tuple[str, Lines], int] = {}

    def run(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer = _thread.passes
        _thread.passes = (*outer, self)
        try:
            if (
                not self.module.activation_routes.functions
            ):  # a mode slows every operation a little
                return method(self.module, *args, **kwargs)
            with _Interceptor(self):
                return method(self.module, *args, **kwargs)
        finally:
            _thread.passes = outer

    def child_for(self, called: str, routes: list[tuple[Lines, str]]) -> str | None:
        child = None
        if self.order is not None:
            child = self.order[min(len(self.taken), len(self.order) - 1)]
        elif (
            not torch.compiler.is_dynamo_compiling()
        ):  # if it is, this is a submodule compiled by itself
            lines, nested = lines_since(self.start)
            # A method such as `decode`, called directly, has only the inner part of the known lines.
            children = [name for known, name in routes if known[: len(lines)] == lines]
            turn = self.turns[called, lines] = self.turns.get((called, lines), -1) + 1
            if children:
                child = children[min(turn, len(children) - 1)]
            elif not nested:
                warnings.warn(
                    f"{type(self.module).__name__}.{lines[0][0]} makes a call of {called} that the example "
                    "never reached, so it keeps the original function.",
                    stacklevel=2,
                )
        self.taken.append(child)
        return child

    def call_layer(self, name: str, x: Tensor) -> Tensor:
        routes = self.module.activation_routes
        child = self.child_for(name, routes.layers[name])
        return (
            self.module._modules[child](x)
            if child
            else base_function(routes.originals[name])(x)
        )


class _Interceptor(TorchFunctionMode):
    def __init__(self, current: _Pass) -> None:
        super().__init__()
        self.current = current

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, module = kwargs or {}, self.current.module
        function = called_function(func, args, kwargs) or ""
        routes = module.activation_routes.functions.get(function)
        child = self.current.child_for(function, routes) if routes else None
        if child is None:
            return func(*args, **kwargs)
        x, layer = args[0] if args else kwargs["input"], module._modules[child]
        return (
            x.copy_(layer(x.clone()))
            if func in _IN_PLACE or kwargs.get("inplace")
            else layer(x)
        )


def _pass_of(module: nn.Module) -> _Pass | None:
    for current in _thread.passes:
        if current.module is module:
            return current
    return None


def _run_by_lines(
    module: Any, name: str, method: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    current = _Pass(module, None, id(sys._getframe()))
    result = current.run(method, args, kwargs)
    orders = module.activation_routes.orders
    if orders.setdefault((name, module.training), current.taken) != current.taken:
        orders[name, module.training] = None
    return result


def _routed_method(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    # Compiled code has other lines. As a decorator this would add seconds to every import of the library.
    run_by_lines = torch.compiler.disable(_run_by_lines)

    @wraps(method)
    def routed(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _pass_of(self) is not None:
            return method(self, *args, **kwargs)
        compiling = torch.compiler.is_dynamo_compiling()
        order = (
            self.activation_routes.orders.get((name, self.training))
            if compiling
            else None
        )
        if not order:
            return run_by_lines(self, name, method, args, kwargs)
        current = _Pass(self, order)
        result = current.run(method, args, kwargs)
        if len(current.taken) != len(order):
            raise RuntimeError(
                "The model calls its activations in a new order. Run it once uncompiled first."
            )
        return result

    return routed


def _routed_layer(name: str) -> property:
    def layer(self: Any) -> Any:
        current = _pass_of(self)
        return (
            self._modules[name]
            if current is None
            else partial(current.call_layer, name)
        )

    return property(layer)


@cache
def _routed_class(
    original: type, methods: frozenset[str], layers: frozenset[str]
) -> type:
    def refuse_script(self: Any) -> None:
        raise RuntimeError(
            f"TorchScript would miss the activations of {original.__name__}. Use torch.export."
        )

    members = {
        **{name: _routed_method(name, getattr(original, name)) for name in methods},
        **{name: _routed_layer(name) for name in layers},
        "__reduce_ex__": lambda self, _: (
            _new,
            (original, methods, layers),
            self.__getstate__(),
        ),
        "__prepare_scriptable__": refuse_script,
    }
    return type(original.__name__, (original,), members)


def _new(original: type, methods: frozenset[str], layers: frozenset[str]) -> Any:
    """Pickle and deepcopy call this, since they cannot find the subclass by its name."""
    return object.__new__(_routed_class(original, methods, layers))


def routes_in(model: Any) -> list[Routes]:
    return [
        module.activation_routes
        for module in model.modules()
        if hasattr(module, "activation_routes")
    ]


def route(
    module: Any, layer: str | None, function: str, lines: Lines, child: str
) -> None:
    """From now on, `child` serves the call of a layer or a function that `module` makes at these lines."""
    original = (
        type(module).__base__ if hasattr(module, "activation_routes") else type(module)
    )
    routes = vars(module).setdefault("activation_routes", Routes())
    (routes.layers if layer else routes.functions).setdefault(
        layer or function, []
    ).append((lines, child))
    if layer:
        routes.originals[layer] = function
    routes.orders.clear()
    every = [*routes.layers.values(), *routes.functions.values()]
    names = {
        "forward",
        *(name for calls in every for known, _ in calls for name, _ in known),
    }
    methods = frozenset(
        name
        for name in names
        if inspect.isfunction(inspect.getattr_static(original, name, None))
    )
    module.__class__ = _routed_class(original, methods, frozenset(routes.layers))
