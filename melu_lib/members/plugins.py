"""Users' own activations: running a plugin, and telling versions of code apart."""

import re
import sys
import sysconfig
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from melu_lib.activations import registrations
from melu_lib.activations.registry import allowing_taken_names
from melu_lib.support.files import file_hash, json_hash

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
# Kept by path, since what a plugin imports registers only the first time.
_factories: dict[str, list[Callable[..., Any]]] = {}


@dataclass(frozen=True)
class Plugin:
    hash: str
    factories: list[Callable[..., Any]]

    @property
    def code(self) -> str:
        return self.hash[:8]


def run_plugin(path: str | Path) -> Plugin:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no plugin file {path}.")
    if Path(path).suffix != ".py":
        raise ValueError(f"The plugin {path} is not a .py file.")
    module = sys.modules["melu_plugin"] = ModuleType("melu_plugin")
    module.__file__, before = str(path), len(registrations)
    try:
        # From the source, because cached bytecode can outlive an edit.
        exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise ValueError(
            f"The plugin {path} failed: {type(error).__name__}: {error}"
        ) from error
    _factories.setdefault(str(path), []).extend(registrations[before:])
    return Plugin(file_hash(path), _factories[str(path)])


def run_checked_plugin(
    path: str | Path | None, expected: str | None, owner: str
) -> Plugin | None:
    """A study or model never runs code by itself: the user must name the same file."""
    if expected and not path:
        hint = " Its folder has a copy, plugin.py." if owner == "model" else ""
        raise ValueError(
            f"This {owner} was made with a plugin. If you trust that file, give it "
            f"with --plugin.{hint}"
        )
    if not path:
        return None
    if not expected:
        return run_plugin(path)
    if file_hash(path) != expected:
        raise ValueError(f"{path} is not the plugin that this {owner} was made with.")
    with allowing_taken_names():
        return run_plugin(path)


def code_hash(factory: Callable[..., Any], plugin: Plugin | None) -> str:
    """A plugin's activation counts by its file, and a notebook's by its bytecode."""
    if plugin and factory in plugin.factories:
        return plugin.code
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
