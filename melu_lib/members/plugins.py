"""Runs a plugin: a user's file that registers activations."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from melu_lib.activations import registrations
from melu_lib.activations.registry import allowing_taken_names
from melu_lib.support.files import file_hash

# Kept by path, since what a plugin imports registers only the first time.
_factories: dict[str, list[Callable[..., Any]]] = {}


@dataclass(frozen=True)
class Plugin:
    hash: str
    factories: list[Callable[..., Any]]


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


def plugin_behind(factory: Callable[..., Any] | None) -> str | None:
    """The path of the plugin that registered it, if one did."""
    return next((path for path, own in _factories.items() if factory in own), None)
