"""Sends each activation call of a module to a layer of its own.

A module needs this if it calls one activation layer several times, or calls a function
such as `F.relu`. Its code stays as written. It becomes an instance of a subclass whose
methods open a `_Pass`. The pass knows a call by its trail, so a branch that is taken
only sometimes moves no other call to another layer.
"""

import inspect
import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from melu_lib.activations.bases import base_function
from melu_lib.networks.trails import Trail, edited_caller, trail_since

_IN_PLACE = (torch.relu_, Tensor.relu_, F.leaky_relu_)
_FUNCTIONS: dict[Any, str] = {
    F.relu: "relu",
    torch.relu: "relu",
    torch.relu_: "relu",
    Tensor.relu: "relu",
    Tensor.relu_: "relu",
    F.leaky_relu: "leaky_relu",
    F.leaky_relu_: "leaky_relu",
    F.relu6: "relu6",
    F.gelu: "gelu",
    F.silu: "silu",
    F.hardswish: "hardswish",
    F.mish: "mish",
    F.elu: "elu",
    F.selu: "selu",
}

Order = list[str | None]  # the children that served the calls of one pass


def called_function(func: Any, args: Any, kwargs: Any) -> str | None:
    """The activation that a torch function computes, if any, named as in `bases.py`."""
    name = _FUNCTIONS.get(func)
    if name == "leaky_relu":
        slope = args[1] if len(args) > 1 else kwargs.get("negative_slope", 0.01)
        return f"leaky_relu-{slope}"
    if name == "gelu" and kwargs.get("approximate") == "tanh":
        return "gelu-tanh"
    return name


class Route(NamedTuple):
    trail: Trail
    child: str  # the layer that serves the call


@dataclass
class Routes:
    layers: dict[str, list[Route]] = field(default_factory=dict)
    functions: dict[str, list[Route]] = field(default_factory=dict)
    originals: dict[str, str] = field(default_factory=dict)  # each layer's function
    # torch.compile and torch.fx cannot see trails. They follow the order of earlier
    # passes through a method, in training or not. It is None if those differed.
    orders: dict[tuple[str, bool], Order | None] = field(default_factory=dict)

    def trails(self) -> list[Trail]:
        every = [*self.layers.values(), *self.functions.values()]
        return [route.trail for routes in every for route in routes]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.passes: tuple[_Pass, ...] = ()


_thread = _Thread()


class _Pass:
    """One call of a method of a routed module."""

    def __init__(self, module: Any, order: Order | None, start: int = 0) -> None:
        self.module, self.order, self.start = module, order, start
        self.taken: Order = []
        self.turns: dict[tuple[str, Trail], int] = {}

    def run(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer = _thread.passes
        _thread.passes = (*outer, self)
        try:
            # A mode slows every operation a little, so only functions get one.
            if not self.module.activation_routes.functions:
                return method(self.module, *args, **kwargs)
            with _Interceptor(self):
                return method(self.module, *args, **kwargs)
        finally:
            _thread.passes = outer

    def child_for(self, called: str, routes: list[Route]) -> str | None:
        if self.order is not None:
            child = self.order[min(len(self.taken), len(self.order) - 1)]
        elif torch.compiler.is_dynamo_compiling():
            child = None  # The call is a submodule's, which is compiled by itself.
        else:
            child = self._child_on_trail(called, routes)
        self.taken.append(child)
        return child

    def _child_on_trail(self, called: str, routes: list[Route]) -> str | None:
        trail, nested = trail_since(self.start)
        # A method such as `decode`, called directly, has only the inner steps.
        children = [child for known, child in routes if known[: len(trail)] == trail]
        turn = self.turns[called, trail] = self.turns.get((called, trail), -1) + 1
        if children:
            return children[min(turn, len(children) - 1)]
        if caller := edited_caller(trail, self.module.activation_routes.trails()):
            raise RuntimeError(
                f"The code of {caller} has changed since its activations were "
                "replaced, or Python's version has. Replace them in a new model, and "
                "load this one's state_dict into that."
            )
        if not nested:
            warnings.warn(
                f"{type(self.module).__name__}.{trail[0].short_name} makes a call of "
                f"{called} that the example never reached, so it keeps the original "
                "function.",
                stacklevel=2,
            )
        return None

    def call_layer(self, name: str, x: Tensor) -> Tensor:
        routes = self.module.activation_routes
        child = self.child_for(name, routes.layers[name])
        if child is None:
            return base_function(routes.originals[name])(x)
        return self.module._modules[child](x)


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
        if func in _IN_PLACE or kwargs.get("inplace"):
            return x.copy_(layer(x.clone()))
        return layer(x)


def _pass_of(module: nn.Module) -> _Pass | None:
    for current in _thread.passes:
        if current.module is module:
            return current
    return None


def _run_by_trails(
    module: Any, name: str, method: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    current = _Pass(module, None, id(sys._getframe()))
    result = current.run(method, args, kwargs)
    orders = module.activation_routes.orders
    if orders.setdefault((name, module.training), current.taken) != current.taken:
        orders[name, module.training] = None
    return result


def _routed_method(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    # As a decorator, this would add seconds to every import of the library.
    run_by_trails = torch.compiler.disable(_run_by_trails)

    @wraps(method)
    def routed(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _pass_of(self) is not None:
            return method(self, *args, **kwargs)
        order = self.activation_routes.orders.get((name, self.training))
        if order and torch.compiler.is_dynamo_compiling():
            advice = "Run it once uncompiled first."
        elif any(isinstance(each, fx.Proxy) for each in (*args, *kwargs.values())):
            advice = "torch.fx needs one fixed order, and F.relu(x) for x.relu()."
        else:
            return run_by_trails(self, name, method, args, kwargs)
        current = _Pass(self, order or [None])
        result = current.run(method, args, kwargs)
        if order is None or len(current.taken) != len(order):
            raise RuntimeError(
                f"Cannot follow the activations of {method.__qualname__}. {advice}"
            )
        return result

    return routed


def _routed_layer(name: str) -> property:
    def layer(self: Any) -> Any:
        current = _pass_of(self)
        if current is None:
            return self._modules[name]
        return partial(current.call_layer, name)

    return property(layer)


@cache
def _routed_class(
    original: type, methods: frozenset[str], layers: frozenset[str]
) -> type:
    def reduce(self: Any, _protocol: int) -> Any:
        return _routed_instance, (original, methods, layers), self.__getstate__()

    def refuse_script(self: Any) -> None:
        raise RuntimeError(
            f"TorchScript would miss the activations of {original.__name__}. "
            "Use torch.export."
        )

    members: dict[str, Any] = {
        "__module__": original.__module__,  # by which torch.fx knows its leaves
        "__reduce_ex__": reduce,
        "__prepare_scriptable__": refuse_script,
    }
    for name in methods:
        members[name] = _routed_method(name, getattr(original, name))
    for name in layers:
        members[name] = _routed_layer(name)
    return type(original.__name__, (original,), members)


def _routed_instance(
    original: type, methods: frozenset[str], layers: frozenset[str]
) -> Any:
    """Pickle and deepcopy call this: they cannot find the subclass by its name."""
    return object.__new__(_routed_class(original, methods, layers))


def routes_in(model: Any) -> list[Routes]:
    routed = [each for each in model.modules() if hasattr(each, "activation_routes")]
    return [module.activation_routes for module in routed]


def add_route(module: Any, layer: str | None, function: str, route: Route) -> None:
    """Sends one of the module's calls, of a layer or else of a function, to a child."""
    original: Any = type(module)
    if hasattr(module, "activation_routes"):
        original = original.__base__
    routes = vars(module).setdefault("activation_routes", Routes())
    if layer:
        routes.layers.setdefault(layer, []).append(route)
        routes.originals[layer] = function
    else:
        routes.functions.setdefault(function, []).append(route)
    routes.orders.clear()
    callers = {step.short_name for trail in routes.trails() for step in trail}
    methods = frozenset(
        name
        for name in {"forward", *callers}
        if inspect.isfunction(inspect.getattr_static(original, name, None))
    )
    module.__class__ = _routed_class(original, methods, frozenset(routes.layers))
