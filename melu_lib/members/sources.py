"""The hash of an activation's source, by which releases before 1.3 knew it.

Their stored results are recognised by it, so it never changes. It misses some edits,
and serves today only beside an `Identity` that is not settled.
"""

import re
import sys
import sysconfig
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from melu_lib.members.plugins import Plugin
from melu_lib.support.files import json_hash

_INSTALLED = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    sysconfig.get_path("platlib"),
    str(Path(__file__).parents[1]),
)
_NOT_BEHAVIOUR = {
    "__module__",
    "__doc__",
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__slotnames__",
}


def source_hash(factory: Callable[..., Any], plugin: Plugin | None) -> str:
    """Of a plugin's file, or of the bytecode of an activation from a notebook."""
    if plugin and factory in plugin.factories:
        return plugin.hash[:8]
    return json_hash(_outline(factory, []))[:8]


def _outline(value: Any, seen: list[Any]) -> Any:
    """All that decides what `value` does, short of installed packages."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type | FunctionType):
        if value in seen or _is_installed(value):
            return value.__qualname__
        seen.append(value)
    parts = _parts(value)
    if parts is None:
        text = repr(value.tolist() if hasattr(value, "tolist") else value)
        return re.sub(r" at 0x\w+", "", text)
    return [_outline(part, seen) for part in parts]


def _is_installed(value: type | FunctionType) -> bool:
    home = getattr(sys.modules.get(value.__module__), "__file__", None) or ""
    return value.__module__ == "builtins" or any(
        map(Path(home).is_relative_to, _INSTALLED)
    )


def _parts(value: Any) -> Iterable[Any] | None:
    """What it is made of, or None for a plain value."""
    match value:
        case type():
            own = {k: v for k, v in vars(value).items() if k not in _NOT_BEHAVIOUR}
            return [value.__bases__, own]
        case FunctionType():
            return _function_parts(value)
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case partial():
            return [value.func, value.args, value.keywords]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case dict():
            return value.items()
        case set() | frozenset():
            return sorted(value, key=repr)
    return value if isinstance(value, list | tuple) else None


def _function_parts(function: FunctionType) -> list[Any]:
    code, scope = function.__code__, function.__globals__
    used = {name: scope[name] for name in _names(code) if name in scope}
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [code, function.__defaults__, function.__kwdefaults__, used, cells]


def _names(code: CodeType) -> list[str]:
    inner = [
        name
        for const in code.co_consts
        if isinstance(const, CodeType)
        for name in _names(const)
    ]
    return [*code.co_names, *inner]
