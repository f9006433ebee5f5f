"""Commands that a report or a lesson offers, written so that they can be pasted into a shell."""

import shlex
from collections.abc import Iterable
from typing import Any

from melu_lib.members.names import Name
from melu_lib.training.recipe import Recipe


def changed_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that differ from their preset's."""
    preset = Recipe(preset=settings["preset"]).model_dump(mode="json")
    return {name: value for name, value in settings.items() if value != preset[name]}


def unlabelled_flag(members: Iterable[str]) -> dict[str, str]:
    """A study keeps the hash of the unlabelled images, and not their place."""
    return (
        {"unlabelled": "YOUR_FOLDER"}
        if any(Name.parse(member).unlabelled for member in members)
        else {}
    )


def command(*start: str, **flags: Any) -> str:
    """A flag whose value is None is left out."""
    words = ["melu", *start]
    for name, value in flags.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            text = (
                (",".join(map(str, value)) or "none")
                if isinstance(value, list)
                else str(value)
            )
            words += (
                [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
            )
    return shlex.join(words)
