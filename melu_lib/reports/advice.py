"""What to do after reading a report. Each step is a reason and a whole command."""

import os
import shlex
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from scipy.stats import entropy

from melu_lib.datasets.listing import likely_group_pattern
from melu_lib.members import kind_of
from melu_lib.members.network import BUILT_IN
from melu_lib.messages import some
from melu_lib.names import PAPER_MEMBERS, Name
from melu_lib.reports.methods import missing_folds
from melu_lib.study.experiment import Experiment
from melu_lib.study.records import RecipeRecord
from melu_lib.training.recipe import Recipe

Step = tuple[str, str]


def next_steps(
    experiment: Experiment, ensemble: list[str], never_named: list[str], fitted: bool
) -> list[Step]:
    """The commands are for the folder that holds the study, since a shared page must hold no one's paths."""
    stored, study = experiment.stored, shlex.quote(experiment.stored.study.name)
    steps = [] if experiment.outside else list(_training_steps(experiment, ensemble, never_named))
    if ensemble and not experiment.outside:
        several = len(list(stored.study.glob("datasets/*/*/*/"))) > 1
        which = {key: getattr(experiment, key) for key in ("dataset", "recipe", "backbone") if several}
        name = "-".join([stored.study.name, *which.values(), "model"])
        model, plugin = shlex.quote(name), _plugin(experiment)
        using = [
            ("Train the ensemble on all the images.", _command(f"fit {study}", out=name, **which, **plugin)),
            ("Then classify new images with it.", _command(f"predict {model} NEW_IMAGES", **plugin)),
            ("See where it looks, in this report.", _command(f"report {study}", model=name, **plugin)),
        ]
        steps += (
            [("Classify new images.", _command("predict MODEL NEW_IMAGES", **plugin))] if fitted else using
        )
    paper = _command(f"report {study}", export=f"{stored.study.name}-paper")
    return steps + [("Get the figures, tables and predictions for a paper.", paper)] * bool(ensemble)


def _training_steps(experiment: Experiment, ensemble: list[str], never_named: list[str]) -> Iterator[Step]:
    recipe, status = experiment.stored.recipe, experiment.status()
    trained = [member for member in ensemble if not kind_of(Name.parse(member)).closed_form]
    if missing_folds(experiment) or "incomplete" in status.values():
        yield "Train the folds that are missing.", _run(experiment)
    if diverged := [member for member, state in status.items() if state == "diverged"]:
        lower = f"{recipe.learning_rate / 10:g}"
        yield f"{some(diverged)} diverged. Lower the learning rate.", _run(experiment, learning_rate=lower)

    guessing = entropy(np.bincount(experiment.labels))
    ends = {member: [curve[-1] for curve in experiment.losses(member).values()] for member in trained}
    longer = _run(
        experiment, **{name: 3 * getattr(recipe, name) for name in ("epochs", "min_steps", "max_steps")}
    )
    if raw := [member for member, losses in ends.items() if np.mean(losses) > 0.8 * guessing]:
        yield f"{some(raw)} ended with a training loss near that of guessing. Train for longer.", longer
    elif early := [m for m in ends if np.mean(ends[m]) > 0.4 * guessing and _still_falling(experiment, m)]:
        yield (
            f"{some(early)} stopped too soon: the held-out loss was still falling. Train for longer.",
            longer,
        )

    counts = np.bincount(experiment.labels)
    missed = f"No image was called {some(never_named)}. " * bool(never_named)
    if counts.max() > (1.5 if missed else 3) * counts.min() and not _tried(experiment, "class_weights"):
        yield f"{missed}Give the small classes more weight.", _run(experiment, class_weights=True)
    elif missed:
        yield f"{missed}Look for too few images or wrong labels.", _command(f"check {_source(experiment)}")
    by_image = experiment.groups is None and not (experiment.stored.split.given or experiment.simulated)
    if by_image and not _tried(experiment, "groups"):
        pattern = likely_group_pattern(experiment.stored.dataset.paths, experiment.stored.dataset.labels)
        yield (
            "If several images come from one patient, slide or well, keep them in one fold."
            + " Change the pattern so that its brackets find that number in a file's name." * (not pattern),
            _run(experiment, groups=pattern or r"patient(\d+)"),
        )
    if len(trained) > 1 and "relu seeds" not in experiment.ensembles():
        yield (
            "Learn whether the activations matter, or only the number of networks.",
            _run(experiment, activations="relu", repeats=len(trained)),
        )


def _still_falling(experiment: Experiment, member: str) -> bool:
    """By a tenth over the last quarter. Alone that says little: a falling learning rate does as much."""
    checks = experiment.held_out_losses(member)
    losses = checks.groupby(checks.groupby("fold").cumcount())["loss"].mean()
    return len(losses) > 1 and losses.iloc[-1] < 0.9 * losses.iloc[-2]


def _tried(experiment: Experiment, setting: str) -> bool:
    """Whether this or any other recipe of the dataset has it."""
    recipes = experiment.stored.folder.parents[1].glob("*/recipe.json")
    return any(RecipeRecord.read(path).settings.get(setting) not in (None, False, "none") for path in recipes)


def _run(experiment: Experiment, **changes: Any) -> str:
    """The command that made the experiment, with some changes."""
    stored, settings = experiment.stored, experiment.settings
    names = map(Name.parse, experiment.status())
    members = list(dict.fromkeys(str(Name(name.base, repeat=name.repeat)) for name in names))
    flags = {"out": stored.study.name, "activations": None if members == [*PAPER_MEMBERS] else members}
    preset = Recipe(preset=settings["preset"]).model_dump(mode="json") | {"preset": "laptop"}
    flags |= {key: value for key, value in (settings | changes).items() if value != preset.get(key)}
    flags |= {key: PureWindowsPath(settings[key]).name for key in stored.record.hashes.keys() & {"weights"}}
    flags |= {"preset": settings["preset"]} if experiment.simulated else {}
    return _command(f"run {_source(experiment)}", **flags | _plugin(experiment))


def _source(experiment: Experiment) -> str:
    source = experiment.stored.dataset.sources[-1]
    beside = os.path.normpath(os.path.join(experiment.stored.study.name, source))
    return shlex.quote(beside if source.startswith("./") else source)


def _plugin(experiment: Experiment) -> dict[str, str]:
    own = (
        set(experiment.stored.code.current.values()) - {BUILT_IN}
        or "plugin" in experiment.stored.record.hashes
    )
    return {"plugin": "YOUR_PLUGIN.py"} if own else {}


def _command(start: str, **flags: Any) -> str:
    words = []
    for name, value in flags.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            words += [
                f"--{flag}",
                ",".join(map(str, value)) or "none" if isinstance(value, list) else str(value),
            ]
    return f"melu {start} {shlex.join(words)}".strip()
