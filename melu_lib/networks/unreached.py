"""Finds in a model's code the calls of an activation function that no pass made."""

import dis
import inspect
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import nn

from melu_lib.activations.bases import plain_name
from melu_lib.networks.calls import Call, is_opaque
from melu_lib.networks.routing import called_function

_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


def unreached_calls(
    model: nn.Module, made: Iterable[Call], functions: tuple[str, ...]
) -> dict[str, str]:
    """For the path that each would have had as a site, the place where it stands."""
    made = [call for call in made if call.layer is None and call.trail]
    found = {}
    for name, module in _open_modules(model):
        # An outer module may call one of this one's methods.
        own = [c for c in made if f"{name}.".startswith(f"{c.owner}.") or not c.owner]
        places = {(call.trail[0], plain_name(call.function)) for call in own}
        if routes := vars(module).get("activation_routes"):  # replaced before
            for function, served in routes.functions.items():
                places |= {(route.trail[0], plain_name(function)) for route in served}
        reached = Counter((step.caller, function) for step, function in places)
        missed = [key for key in _written(module) - reached if key[1] in functions]
        for attribute, value in vars(module).items():  # as in self.act = F.relu
            function = _function_in(value)
            if function in functions and function not in {f for _, f in reached}:
                missed.append((f"{type(module).__name__}.{attribute}", function))
        for caller, function in missed:
            place = ".".join(caller.split(".")[-2:])
            found[f"{name}.{function}".lstrip(".")] = f"{function} in {place}"
    return found


def _open_modules(module: nn.Module, name: str = "") -> Iterator[tuple[str, nn.Module]]:
    if not is_opaque(module):
        yield name, module
        for child_name, child in module.named_children():
            yield from _open_modules(child, f"{name}.{child_name}".lstrip("."))


def _written(module: nn.Module) -> Counter[tuple[str, str]]:
    """How often each method, and each helper that one names, calls each function."""
    classes = [vars(kind) for kind in type(module).__mro__]
    members = ChainMap(vars(module), *map(dict, classes))
    waiting = [members[name] for name in members if name != "__init__"]
    seen, written = set(), Counter[tuple[str, str]]()
    while waiting:
        method = waiting.pop()
        if isinstance(method, FunctionType | staticmethod):
            method = inspect.unwrap(method)
        if not isinstance(method, FunctionType) or method in seen:
            continue
        seen.add(method)
        home = method.__globals__.get("__name__", "")
        if home.startswith("torch."):
            continue
        if "super" in method.__code__.co_names:
            waiting += [each.get(method.__name__) for each in classes]
        for caller, word, is_global in _words(method.__code__):
            value = method.__globals__.get(word) if is_global else None
            function = _function_in(value) if is_global else word.removesuffix("_")
            written[f"{home}.{caller}", function] += 1
            waiting.append(value)
    return written


@lru_cache(maxsize=1024)
def _words(code: CodeType) -> list[tuple[str, str, bool]]:
    """The globals that some code reads, and the attributes but for those of `self`."""
    words, of_self = [], False
    for instruction in dis.get_instructions(code):
        kind, word = instruction.opname, instruction.argval
        if kind == "LOAD_GLOBAL" or (kind in _ATTRIBUTE and not of_self):
            words.append((code.co_qualname, word, kind == "LOAD_GLOBAL"))
        elif isinstance(word, CodeType):  # a lambda or a comprehension
            words += _words(word)
        if kind not in (*_ATTRIBUTE, "EXTENDED_ARG"):
            # From Python 3.13, one instruction may load two names.
            of_self = (word[-1] if isinstance(word, tuple) and word else word) == "self"
    return words


def _function_in(value: Any) -> str:
    """The activation that a function is, or that a scripted one holds out of sight."""
    if isinstance(value, torch.jit.ScriptFunction):
        return "relu" if "aten::relu" in str(value.inlined_graph) else ""
    is_function = inspect.isroutine(value)
    return plain_name(called_function(value, (), {}) or "") if is_function else ""
