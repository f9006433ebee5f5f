"""Checks what a flag or a notebook parameter says, which may arrive as any type."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from melu_lib.activations import canonical_name
from melu_lib.elm.member import ELM_MEMBERS
from melu_lib.files import file_hash
from melu_lib.members import PAPER_MEMBERS, STOCHASTIC, is_elm, split_repeat, with_repeat
from melu_lib.messages import unknown
from melu_lib.training.recipe import as_list


def whole_number(name: str, value: Any, least: int) -> int:
    if not str(value).isdecimal() or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def member_name(text: str) -> str:
    name, repeat = split_repeat(str(text))
    if is_elm(name) and name not in ELM_MEMBERS:
        raise unknown("member", name, ELM_MEMBERS)
    return with_repeat(name if name in (STOCHASTIC, *ELM_MEMBERS) else canonical_name(name), repeat)


def choose_members(activations: Any, repeats: Any) -> list[str]:
    """Named members each get `repeats` seeds. Of the default twelve only ReLU does, as the control."""
    seeds = range(1, whole_number("repeats", 1 if repeats is None else repeats, 1))
    members = (
        list(PAPER_MEMBERS) if activations is None else [member_name(name) for name in as_list(activations)]
    )
    if not members:
        raise ValueError("activations names no member.")
    repeated = ["relu"] if activations is None else [m for m in members if "#" not in m and not is_elm(m)]
    return list(dict.fromkeys(members + [with_repeat(name, seed) for seed in seeds for name in repeated]))


def run_plugin(path: str) -> None:
    spec = importlib.util.spec_from_file_location("melu_plugin", path)
    if spec is None or spec.loader is None:
        raise ValueError(f"The plugin {path} is not a .py file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        # From the source, because cached bytecode can outlive an edit and would not match the stored hash.
        exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise ValueError(f"The plugin {path} failed: {type(error).__name__}: {error}") from error


def run_checked_plugin(path: str | Path | None, expected: str | None, owner: str) -> None:
    """A stored study or model never runs code by itself: the user names the file, and its hash must match."""
    if expected and not path:
        hint = " Its folder has a copy, plugin.py." if owner == "model" else ""
        raise ValueError(
            f"This {owner} was made with a plugin. If you trust that file, give it with --plugin.{hint}"
        )
    if path:
        if file_hash(path) != expected:
            raise ValueError(f"{path} is not the plugin that this {owner} was made with.")
        run_plugin(str(path))
