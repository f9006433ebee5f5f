"""Users' own activations: running a plugin, and telling one version of their code from another."""

import re
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from melu_lib.activations import registrations
from melu_lib.support.files import file_hash, json_hash

_INSTALLED = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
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
_factories: dict[
    str, list[Callable[..., Any]]
] = {}  # What a plugin imports registers only the first time.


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
        # From the source, because cached bytecode can outlive an edit and would not match the stored hash.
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
    """A stored study or model never runs code by itself: the user names the file, and its hash must match."""
    if expected and not path:
        hint = " Its folder has a copy, plugin.py." if owner == "model" else ""
        raise ValueError(
            f"This {owner} was made with a plugin. If you trust that file, give it with --plugin.{hint}"
        )
    if path and expected and file_hash(path) != expected:
        raise ValueError(f"{path} is not the plugin that this {owner} was made with.")
    return run_plugin(path) if path else None


def code_hash(factory: Callable[..., Any], plugin: Plugin | None) -> str:
    """A plugin's activation counts by its file. One from a notebook has none, and counts by its bytecode."""
    return (
        plugin.code
        if plugin and factory in plugin.factories
        else json_hash(_outline(factory, []))[:8]
    )


def _outline(value: Any, seen: list[Any]) -> Any:
    """All that decides what `value` does, short of installed packages, and nothing about where it lies."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type | FunctionType):
        home = getattr(sys.modules.get(value.__module__), "__file__", None) or ""
        if (
            value in seen
            or value.__module__ == "builtins"
            or home.startswith(_INSTALLED)
        ):
            return value.__qualname__
        seen.append(value)
    if isinstance(value, type):
        parts: Any = [
            value.__bases__,
            {k: v for k, v in vars(value).items() if k not in _NOT_BEHAVIOUR},
        ]
    elif isinstance(value, FunctionType):
        used = {
            name: value.__globals__[name]
            for name in _names(value.__code__)
            if name in value.__globals__
        }
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, used, cells]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, staticmethod | classmethod | property):
        parts = [value.fget if isinstance(value, property) else value.__func__]
    elif isinstance(value, dict | set | frozenset):
        parts = value.items() if isinstance(value, dict) else sorted(value, key=repr)
    elif isinstance(value, list | tuple):
        parts = value
    else:
        return re.sub(
            r" at 0x\w+",
            "",
            repr(value.tolist() if hasattr(value, "tolist") else value),
        )
    return [_outline(part, seen) for part in parts]


def _names(code: CodeType) -> list[str]:
    inner = [
        name
        for const in code.co_consts
        if isinstance(const, CodeType)
        for name in _names(const)
    ]
    return [*code.co_names, *inner]
