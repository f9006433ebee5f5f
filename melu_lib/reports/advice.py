"""What to do after reading a report. Each step is a reason and a whole command."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import entropy

from melu_lib.datasets.listing import likely_group_pattern
from melu_lib.members import kind_of
from melu_lib.members.names import Name, default_members
from melu_lib.study.commands import (
    command,
    plugin_flag,
    run_command,
    source_of,
    unlabelled_flag,
)
from melu_lib.study.experiment import Experiment
from melu_lib.study.records import RecipeRecord
from melu_lib.support.messages import some


class Advice(Enum):
    FINISH = "Train the folds that are missing."
    SLOW_DOWN = "{} diverged. Lower the learning rate."
    NOT_LEARNED = (
        "{} ended with a training loss near that of guessing. Train for longer."
    )
    TOO_SOON = (
        "{} stopped too soon: the held-out loss was still falling. Train for longer."
    )
    WEIGH = "Give the small classes more weight."
    WEIGH_MISSED = "No image was called {}. Give the small classes more weight."
    CHECK_MISSED = "No image was called {}. Look for too few images or wrong labels."
    GROUP = (
        "If several images come from one patient, slide or well, keep them in one fold."
    )
    GROUP_BY_HAND = (
        f"{GROUP} Change the pattern so that its brackets find that number in a "
        "file's name."
    )
    CONTROL = "Learn whether the activations matter, or only the number of networks."
    FIT = "Train the ensemble on all the images."
    THEN_PREDICT = "Then classify new images with it."
    PREDICT = "Classify new images."
    LOOK = "See where it looks, in this report."
    EXPORT = "Get the figures, tables and predictions for a paper."


@dataclass(frozen=True)
class Reason:
    advice: Advice
    names: tuple[str, ...] = ()  # the members or classes that it is about

    def __str__(self) -> str:
        return self.advice.value.format(some(self.names))


class Step(NamedTuple):
    reason: Reason
    command: str


def next_steps(
    experiment: Experiment, ensemble: list[str], never_named: list[str], fitted: bool
) -> list[Step]:
    """For the folder that holds the study: a shared page must hold nobody's paths."""
    steps: list[Step] = []
    if not experiment.outside:
        networks = [m for m in ensemble if not kind_of(Name.parse(m)).closed_form]
        steps += _finish(experiment)
        steps += _slow_down(experiment)
        steps += _train_longer(experiment, networks)
        steps += _mend_classes(experiment, never_named)
        steps += _keep_groups_apart(experiment)
        steps += _add_control(experiment, networks)
    if ensemble and not experiment.outside:
        steps += _use(experiment, ensemble, fitted)
    if ensemble:
        study = experiment.stored.study.name
        export = command("report", study, export=f"{study}-paper")
        steps.append(Step(Reason(Advice.EXPORT), export))
    return steps


def _finish(experiment: Experiment) -> Iterator[Step]:
    untrained = len(np.unique(experiment.folds)) < experiment.stored.planned_folds
    if untrained or "incomplete" in experiment.status().values():
        yield Step(Reason(Advice.FINISH), _run(experiment))


def _slow_down(experiment: Experiment) -> Iterator[Step]:
    status = experiment.status()
    if diverged := tuple(m for m in status if status[m] == "diverged"):
        lower = f"{experiment.stored.recipe.learning_rate / 10:g}"
        yield Step(
            Reason(Advice.SLOW_DOWN, diverged), _run(experiment, learning_rate=lower)
        )


def _train_longer(experiment: Experiment, networks: list[str]) -> Iterator[Step]:
    guessing = entropy(np.bincount(experiment.labels))
    not_learned, too_soon = [], []
    for member in networks:
        last_loss = np.mean([curve[-1] for curve in experiment.losses(member).values()])
        if last_loss > 0.8 * guessing:
            not_learned.append(member)
        elif last_loss > 0.4 * guessing and _still_falling(experiment, member):
            too_soon.append(member)
    if not_learned:
        reason = Reason(Advice.NOT_LEARNED, tuple(not_learned))
    elif too_soon:
        reason = Reason(Advice.TOO_SOON, tuple(too_soon))
    else:
        return
    settings = experiment.settings
    lengths = [name for name in ("epochs", "min_steps", "max_steps") if settings[name]]
    yield Step(reason, _run(experiment, **{n: 3 * settings[n] for n in lengths}))


def _still_falling(experiment: Experiment, member: str) -> bool:
    """By a tenth in the last quarter. A falling learning rate alone does as much."""
    checks = experiment.held_out_losses(member)
    losses = checks.groupby(checks.groupby("fold").cumcount())["loss"].mean()
    return len(losses) > 1 and losses.iloc[-1] < 0.9 * losses.iloc[-2]


def _mend_classes(experiment: Experiment, never_named: list[str]) -> Iterator[Step]:
    counts = np.bincount(experiment.labels)
    tolerated = 1.5 if never_named else 3
    unbalanced = counts.max() > tolerated * counts.min()
    missed = tuple(never_named)
    if unbalanced and not _tried(experiment, "class_weights"):
        advice = Advice.WEIGH_MISSED if missed else Advice.WEIGH
        yield Step(Reason(advice, missed), _run(experiment, class_weights=True))
    elif missed:
        source = source_of(experiment.stored, experiment.stored.study.name)
        yield Step(Reason(Advice.CHECK_MISSED, missed), command("check", source))


def _keep_groups_apart(experiment: Experiment) -> Iterator[Step]:
    stored = experiment.stored
    if experiment.groups is not None or stored.split.given or experiment.simulated:
        return
    if _tried(experiment, "groups"):
        return
    if pattern := likely_group_pattern(stored.dataset.paths, stored.dataset.labels):
        yield Step(Reason(Advice.GROUP), _run(experiment, groups=pattern))
    else:
        example = r"patient(\d+)"
        yield Step(Reason(Advice.GROUP_BY_HAND), _run(experiment, groups=example))


def _add_control(experiment: Experiment, networks: list[str]) -> Iterator[Step]:
    if len(networks) > 1 and "relu seeds" not in experiment.ensembles():
        stored = experiment.stored
        seeds = run_command(stored, ["relu"], stored.study.name, repeats=len(networks))
        yield Step(Reason(Advice.CONTROL), seeds)


def _use(experiment: Experiment, ensemble: list[str], fitted: bool) -> Iterator[Step]:
    stored, study = experiment.stored, experiment.stored.study.name
    plugin = plugin_flag(stored, ensemble)
    if fitted:
        predict = command("predict", "MODEL", "NEW_IMAGES", **plugin)
        yield Step(Reason(Advice.PREDICT), predict)
        return
    which = {}
    if len(list(stored.study.glob("datasets/*/*/*/"))) > 1:
        which = {k: getattr(experiment, k) for k in ("dataset", "recipe", "backbone")}
    model = "-".join([study, *which.values(), "model"]).replace("/", "-")
    flags = which | plugin | unlabelled_flag(ensemble)
    yield Step(Reason(Advice.FIT), command("fit", study, out=model, **flags))
    predict = command("predict", model, "NEW_IMAGES", **plugin)
    yield Step(Reason(Advice.THEN_PREDICT), predict)
    yield Step(Reason(Advice.LOOK), command("report", study, model=model, **plugin))


def _tried(experiment: Experiment, setting: str) -> bool:
    """Whether this or any other recipe of the dataset has it."""
    recipes = experiment.stored.folder.parents[1].glob("*/recipe.json")
    return any(
        RecipeRecord.read(path).settings.get(setting) not in (None, False, "none")
        for path in recipes
    )


def _run(experiment: Experiment, **changes: Any) -> str:
    """The command that made the experiment, with some changes."""
    stored, members = experiment.stored, list(experiment.status())
    if members == list(default_members(stored.recipe.preset)):
        changes["activations"] = None
    return run_command(stored, members, stored.study.name, **changes)
