"""What to do after reading a report. Each step is a reason and a whole command."""

import os
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from scipy.stats import entropy

from melu_lib.datasets.listing import likely_group_pattern
from melu_lib.members import kind_of
from melu_lib.members.names import Name, default_members
from melu_lib.members.network import BUILT_IN
from melu_lib.reports.methods import missing_folds
from melu_lib.study.commands import changed_settings, command, unlabelled_flag
from melu_lib.study.experiment import Experiment
from melu_lib.study.records import RecipeRecord
from melu_lib.support.messages import some

Step = tuple[str, str]


def next_steps(
    experiment: Experiment, ensemble: list[str], never_named: list[str], fitted: bool
) -> list[Step]:
    """The commands are for the folder that holds the study, since a shared page must hold no one's paths."""
    stored, study = experiment.stored, experiment.stored.study.name
    steps = (
        []
        if experiment.outside
        else list(_training_steps(experiment, ensemble, never_named))
    )
    if ensemble and not experiment.outside:
        several = len(list(stored.study.glob("datasets/*/*/*/"))) > 1
        which = {
            key: getattr(experiment, key)
            for key in ("dataset", "recipe", "backbone")
            if several
        }
        model = "-".join([study, *which.values(), "model"]).replace("/", "-")
        plugin = _plugin(experiment)
        fit = command(
            "fit", study, out=model, **which, **plugin, **unlabelled_flag(ensemble)
        )
        using = [
            ("Train the ensemble on all the images.", fit),
            (
                "Then classify new images with it.",
                command("predict", model, "NEW_IMAGES", **plugin),
            ),
            (
                "See where it looks, in this report.",
                command("report", study, model=model, **plugin),
            ),
        ]
        classify = (
            "Classify new images.",
            command("predict", "MODEL", "NEW_IMAGES", **plugin),
        )
        steps += [classify] if fitted else using
    paper = command("report", study, export=f"{study}-paper")
    return steps + [
        ("Get the figures, tables and predictions for a paper.", paper)
    ] * bool(ensemble)


def _training_steps(
    experiment: Experiment, ensemble: list[str], never_named: list[str]
) -> Iterator[Step]:
    recipe, status = experiment.stored.recipe, experiment.status()
    trained = [
        member for member in ensemble if not kind_of(Name.parse(member)).closed_form
    ]
    if missing_folds(experiment) or "incomplete" in status.values():
        yield "Train the folds that are missing.", _run(experiment)
    if diverged := [member for member, state in status.items() if state == "diverged"]:
        lower = f"{recipe.learning_rate / 10:g}"
        yield (
            f"{some(diverged)} diverged. Lower the learning rate.",
            _run(experiment, learning_rate=lower),
        )

    guessing = entropy(np.bincount(experiment.labels))
    ends = {
        member: [curve[-1] for curve in experiment.losses(member).values()]
        for member in trained
    }
    lengths = {
        name: getattr(recipe, name) for name in ("epochs", "min_steps", "max_steps")
    }
    longer = _run(
        experiment, **{name: 3 * length for name, length in lengths.items() if length}
    )
    if raw := [
        member for member, losses in ends.items() if np.mean(losses) > 0.8 * guessing
    ]:
        yield (
            f"{some(raw)} ended with a training loss near that of guessing. Train for longer.",
            longer,
        )
    elif early := [
        m
        for m in ends
        if np.mean(ends[m]) > 0.4 * guessing and _still_falling(experiment, m)
    ]:
        yield (
            f"{some(early)} stopped too soon: the held-out loss was still falling. Train for longer.",
            longer,
        )

    counts = np.bincount(experiment.labels)
    missed = f"No image was called {some(never_named)}. " * bool(never_named)
    if counts.max() > (1.5 if missed else 3) * counts.min() and not _tried(
        experiment, "class_weights"
    ):
        yield (
            f"{missed}Give the small classes more weight.",
            _run(experiment, class_weights=True),
        )
    elif missed:
        yield (
            f"{missed}Look for too few images or wrong labels.",
            command("check", _source(experiment)),
        )
    by_image = experiment.groups is None and not (
        experiment.stored.split.given or experiment.simulated
    )
    if by_image and not _tried(experiment, "groups"):
        pattern = likely_group_pattern(
            experiment.stored.dataset.paths, experiment.stored.dataset.labels
        )
        yield (
            "If several images come from one patient, slide or well, keep them in one fold."
            + " Change the pattern so that its brackets find that number in a file's name."
            * (not pattern),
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
    return any(
        RecipeRecord.read(path).settings.get(setting) not in (None, False, "none")
        for path in recipes
    )


def _run(experiment: Experiment, **changes: Any) -> str:
    """The command that made the experiment, with some changes."""
    stored, settings = experiment.stored, experiment.settings
    names = map(Name.parse, experiment.status())
    members = list(
        dict.fromkeys(str(Name(name.base, repeat=name.repeat)) for name in names)
    )
    usual = members == [*default_members(settings["preset"])]
    flags = {"out": stored.study.name, "activations": None if usual else members}
    if settings["preset"] != "laptop" or experiment.simulated:
        flags["preset"] = settings["preset"]
    flags |= changed_settings(settings) | changes
    flags |= {
        key: PureWindowsPath(settings[key]).name
        for key in stored.record.hashes.keys() & {"weights"}
    }
    if "activations" not in changes:
        flags |= unlabelled_flag(experiment.status())
    return command("run", _source(experiment), **flags | _plugin(experiment))


def _source(experiment: Experiment) -> str:
    source = experiment.stored.dataset.sources[-1]
    beside = os.path.normpath(os.path.join(experiment.stored.study.name, source))
    return beside if source.startswith("./") else source


def _plugin(experiment: Experiment) -> dict[str, str]:
    own = (
        set(experiment.stored.code.current.values()) - {BUILT_IN}
        or "plugin" in experiment.stored.record.hashes
    )
    return {"plugin": "YOUR_PLUGIN.py"} if own else {}
