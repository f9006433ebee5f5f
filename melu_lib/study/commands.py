"""Commands that a report or a lesson offers, ready to be pasted into a shell."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from melu_lib.members.names import Name
from melu_lib.study.results import Stored
from melu_lib.support.files import path_from, relative_path
from melu_lib.support.messages import shell_line
from melu_lib.training.recipe import preset_settings

_ABOUT_THE_IMAGES = {
    *("path_column", "label_column", "images", "crop", "channels", "projection"),
    *("folds", "given_folds", "groups", "seed"),
}


def command(name: str, *arguments: str | Path, **flags: Any) -> str:
    """`arguments` are paths or names. A flag whose value is None is left out."""
    words = ["melu", name]
    for argument in map(str, arguments):
        words.append(f"./{argument}" if argument.startswith("-") else argument)
    return f"{shell_line(words)} {flag_text(flags)}".rstrip()


def flag_text(flags: Mapping[str, Any]) -> str:
    words = []
    for flag, value in flags.items():
        words += _flag_words(flag.replace("_", "-"), value)
    return shell_line(words)


def run_command(
    stored: Stored, members: Iterable[str], study: str | Path, **changes: Any
) -> str:
    """The `melu run` that trains `members` under a stored recipe, with any `changes`.

    `study` is the study's path from where the command will be run. If it is relative
    so are the other paths, since a page that is shared must hold nobody's folders.
    """
    members = list(members)
    names = [Name.parse(member).as_asked for member in members]
    flags = {"out": study, "activations": list(dict.fromkeys(names))}
    flags |= recipe_flags(stored, study)
    flags |= plugin_flag(stored, members) | unlabelled_flag(members)
    return command("run", source_of(stored, study), **flags | changes)


def recipe_flags(stored: Stored, study: str | Path) -> dict[str, Any]:
    """The flags that give the stored recipe again, with the same groups."""
    settings = stored.recipe.model_dump(mode="json")
    flags = {"preset": settings["preset"]} | changed_settings(settings)
    if stored.groups_option:
        flags["groups"] = stored.groups_option
    if not os.path.isabs(study):
        if "weights" in stored.record.hashes:
            flags["weights"] = PureWindowsPath(settings["weights"]).name
        if settings["images"]:
            images = relative_path(settings["images"], stored.study)
            flags["images"] = path_from(study, images)
    return flags


def image_flags(stored: Stored, study: str | Path) -> dict[str, Any]:
    """Those of `recipe_flags` that say how the images are read and split."""
    flags = recipe_flags(stored, study)
    return {name: flags[name] for name in flags if name in _ABOUT_THE_IMAGES}


def source_of(stored: Stored, study: str | Path) -> str:
    """Where the images are, from the folder in which the study has the path `study`."""
    return path_from(study, stored.dataset.sources[-1])


def changed_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that differ from their preset's."""
    usual = preset_settings(settings["preset"], settings["backbone"])
    return {name: value for name, value in settings.items() if value != usual[name]}


def plugin_flag(stored: Stored, members: Iterable[str]) -> dict[str, str]:
    """A study keeps the hash of a plugin, and not its place."""
    own = any(stored.code.is_own(Name.parse(member).stem) for member in members)
    if own or "plugin" in stored.record.hashes:
        return {"plugin": "YOUR_PLUGIN.py"}
    return {}


def unlabelled_flag(members: Iterable[str]) -> dict[str, str]:
    """A study keeps the hash of the unlabelled images, and not their place."""
    if any(Name.parse(member).unlabelled for member in members):
        return {"unlabelled": "YOUR_FOLDER"}
    return {}


def _flag_words(flag: str, value: Any) -> list[str]:
    if value is None:
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list):
        value = ",".join(map(str, value)) or "none"
    if str(value).startswith("-"):
        return [f"--{flag}={value}"]
    return [f"--{flag}", str(value)]
