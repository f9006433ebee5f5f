"""What to do after reading a report. Each step is a reason and a whole command.

The commands are for the folder that holds the study, since a page that is shared must
hold nobody's paths. They run one after another, in the order of `Advice`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import entropy

from melu_lib.datasets.grouping import Grouping
from melu_lib.datasets.groups import grouping_in_paths
from melu_lib.datasets.splits import most_trained_on
from melu_lib.reports.comparison import settling_command
from melu_lib.runs.job import for_backbone
from melu_lib.study.commands import (
    command,
    image_flags,
    plugin_flag,
    recipe_flags,
    run_command,
    source_of,
    unlabelled_flag,
)
from melu_lib.study.experiment import Experiment
from melu_lib.study.records import RecipeRecord
from melu_lib.study.storage import recipe_name
from melu_lib.support.messages import some
from melu_lib.training.recipe import DEFAULT_CAP, Recipe, is_cut_short


class Advice(Enum):
    FINISH = "Train the folds that are missing."
    GROUP = "Keep the images of each {} in one fold, for the accuracy on new ones."
    LEAVE_LAPTOP = (
        "The preset laptop can leave a network half trained, and the activations in "
        "the wrong order. Train under tuned."
    )
    SLOW_DOWN = "{} diverged. Lower the learning rate."
    NOT_LEARNED = (
        "{} ended with a training loss near that of guessing. Train for longer."
    )
    TOO_SOON = (
        "{} stopped too soon: the held-out loss was still falling. Train for longer."
    )
    LIFT_CAP = (
        "The preset's cap on the steps cut the training short, which can change the "
        "verdicts. Train through every epoch."
    )
    WEIGH = "Give the small classes more weight."
    CHECK = "No image was called {}. Look for too few images or wrong labels."
    SETTLE = "Get a verdict against the baseline."
    EXPORT = "Get the figures, tables and predictions for a paper."
    FIT = "Train a model on all the images."
    PREDICT = "Classify new images with the model."
    LOOK = "See where the model looks, in this report."


@dataclass(frozen=True)
class Reason:
    advice: Advice
    names: tuple[str, ...] = ()  # what it is about, such as members or classes

    def __str__(self) -> str:
        return self.advice.value.format(some(self.names))


class Step(NamedTuple):
    reason: Reason
    command: str


_Mending = tuple[Reason, dict[str, Any]]  # with the settings that it changes


def in_order(steps: list[Step]) -> list[Step]:
    """The steps of several experiments as one list, with none twice."""
    order = list(Advice)
    unique = dict.fromkeys(steps)
    return sorted(unique, key=lambda step: order.index(step.reason.advice))


def next_steps(
    experiment: Experiment,
    baseline: str | None,
    never_named: list[str],
    ensemble: list[str],
    *,
    fitted: bool,
    mapped: bool,
) -> Iterator[Step]:
    """What would make the result sounder, and then how to use it.

    Each change of the recipe builds on those before it, and the model gets them all.
    `fitted`: the report was given a model. `mapped`: it has maps without one.
    """
    changes: dict[str, Any] = {}
    if not experiment.outside:
        yield from _finish(experiment)
        for reason, change in _mendings(experiment, never_named):
            changes |= change
            yield Step(reason, _run(experiment, **changes))
        if never_named and "class_weights" not in changes:
            yield _check(experiment, never_named)
        if not changes:  # More seeds would be wasted on a recipe that is to be left.
            yield from _settle(experiment, baseline)
    if ensemble:
        recipe = _recipe_after(experiment, changes)
        yield from _using_steps(experiment, recipe, ensemble, fitted, mapped)


def _mendings(experiment: Experiment, never_named: list[str]) -> Iterator[_Mending]:
    yield from _keep_groups_apart(experiment)
    yield from _leave_laptop(experiment)
    yield from _slow_down(experiment)
    yield from _train_longer(experiment)
    yield from _lift_cap(experiment)
    yield from _weigh_classes(experiment, never_named)


def _recipe_after(experiment: Experiment, changes: dict[str, Any]) -> str:
    """The name under which `_run` with these changes will store its results."""
    if not changes:
        return experiment.recipe
    stored = experiment.stored
    recipe = Recipe(**recipe_flags(stored, stored.study) | changes)
    hashes = {
        key: value for key, value in stored.record.hashes.items() if key != "plugin"
    }
    return recipe_name(for_backbone(recipe, size_given=False), hashes)


def _using_steps(
    experiment: Experiment, recipe: str, ensemble: list[str], fitted: bool, mapped: bool
) -> Iterator[Step]:
    stored, study = experiment.stored, experiment.stored.study.name
    plugin = plugin_flag(stored, ensemble)
    with_model = {"model": "MODEL"} | plugin if fitted else {}
    export = command("report", study, export=f"{study}-paper", **with_model)
    yield Step(Reason(Advice.EXPORT), export)
    if experiment.outside:
        return
    model = "MODEL" if fitted else _new_model(experiment, recipe)
    if not fitted:
        flags = _choosing(experiment, recipe) | plugin | unlabelled_flag(ensemble)
        yield Step(Reason(Advice.FIT), command("fit", study, out=model, **flags))
    predict = command("predict", model, "NEW_IMAGES", **plugin)
    yield Step(Reason(Advice.PREDICT), predict)
    if not (fitted or mapped):
        yield Step(Reason(Advice.LOOK), command("report", study, model=model, **plugin))


def _finish(experiment: Experiment) -> Iterator[Step]:
    untrained = len(set(experiment.folds)) < experiment.stored.planned_folds
    if untrained or "incomplete" in experiment.status().values():
        yield Step(Reason(Advice.FINISH), _run(experiment))


def ignored_grouping(experiment: Experiment) -> Grouping | None:
    """The groups in the file names of a set whose folds were dealt by image."""
    manifest = experiment.stored.manifest
    if manifest.grouping or manifest.given_folds is not None or experiment.simulated:
        return None
    labels = [manifest.classes[label] for label in manifest.labels]
    return grouping_in_paths(manifest.paths, labels)


def _keep_groups_apart(experiment: Experiment) -> Iterator[_Mending]:
    grouping = ignored_grouping(experiment)
    if grouping and _tried(experiment, "groups") <= {None, "none"}:
        yield Reason(Advice.GROUP, (grouping.noun,)), {"groups": grouping.option}


def _trains_networks(experiment: Experiment) -> bool:
    return any(map(experiment.losses, experiment.status()))


def _leave_laptop(experiment: Experiment) -> Iterator[_Mending]:
    laptop = experiment.stored.recipe.preset == "laptop"
    if (
        laptop
        and _trains_networks(experiment)
        and "tuned" not in _tried(experiment, "preset")
    ):
        yield Reason(Advice.LEAVE_LAPTOP), {"preset": "tuned"}


def _slow_down(experiment: Experiment) -> Iterator[_Mending]:
    status = experiment.status()
    diverged = tuple(member for member in status if status[member] == "diverged")
    if diverged:
        lower = f"{experiment.stored.recipe.learning_rate / 10:g}"
        yield Reason(Advice.SLOW_DOWN, diverged), {"learning_rate": lower}


def _train_longer(experiment: Experiment) -> Iterator[_Mending]:
    guessing = entropy(np.bincount(experiment.labels))
    not_learned, too_soon = [], []
    for method, (member, *_) in experiment.methods().items():
        if curves := experiment.losses(member):
            last_loss = np.mean([curve[-1] for curve in curves.values()])
            if last_loss > 0.8 * guessing:
                not_learned.append(method)
            elif last_loss > 0.4 * guessing and _still_falling(experiment, member):
                too_soon.append(method)
    if not_learned:
        reason = Reason(Advice.NOT_LEARNED, tuple(not_learned))
    elif too_soon:
        reason = Reason(Advice.TOO_SOON, tuple(too_soon))
    else:
        return
    longer = {}
    for name in ("epochs", "min_steps", "max_steps"):
        if experiment.settings[name]:
            longer[name] = 3 * experiment.settings[name]
    yield reason, longer


def _still_falling(experiment: Experiment, member: str) -> bool:
    """By a tenth in the last quarter. A falling learning rate alone does as much."""
    checks = experiment.held_out_losses(member)
    losses = checks.groupby(checks.groupby("fold").cumcount())["loss"].mean()
    return len(losses) > 1 and losses.iloc[-1] < 0.9 * losses.iloc[-2]


def _lift_cap(experiment: Experiment) -> Iterator[_Mending]:
    """A cap of the user's own choosing is left alone."""
    stored = experiment.stored
    usual = stored.recipe.max_steps == DEFAULT_CAP
    cut_short = is_cut_short(stored.recipe, most_trained_on(stored.manifest.folds))
    untried = 0 not in _tried(experiment, "max_steps")
    if _trains_networks(experiment) and usual and cut_short and untried:
        yield Reason(Advice.LIFT_CAP), {"max_steps": 0}


def _weigh_classes(
    experiment: Experiment, never_named: list[str]
) -> Iterator[_Mending]:
    counts = np.bincount(experiment.stored.manifest.labels)
    tolerated = 1.5 if never_named else 3
    unbalanced = counts.max() > tolerated * counts.min()
    if unbalanced and True not in _tried(experiment, "class_weights"):
        yield Reason(Advice.WEIGH), {"class_weights": True}


def _check(experiment: Experiment, never_named: list[str]) -> Step:
    stored, study = experiment.stored, experiment.stored.study.name
    check = command("check", source_of(stored, study), **image_flags(stored, study))
    return Step(Reason(Advice.CHECK, tuple(never_named)), check)


def _settle(experiment: Experiment, baseline: str | None) -> Iterator[Step]:
    if run := settling_command(experiment, baseline, experiment.stored.study.name):
        yield Step(Reason(Advice.SETTLE), run)


def _tried(experiment: Experiment, setting: str) -> set[object]:
    """The values that it has in this and the other recipes of the dataset."""
    recipes = experiment.stored.folder.parents[1].glob("*/recipe.json")
    return {RecipeRecord.read(path).settings.get(setting) for path in recipes}


def _run(experiment: Experiment, **changes: Any) -> str:
    """The command that made the experiment, with some changes."""
    stored = experiment.stored
    return run_command(stored, experiment.status(), stored.study.name, **changes)


def _choosing(experiment: Experiment, recipe: str) -> dict[str, str]:
    """The flags that pick it. Always its recipe, since an earlier step may add one."""
    stored, flags = experiment.stored, {"recipe": recipe}
    if len(list(stored.study.glob("datasets/*/"))) > 1:
        flags["dataset"] = experiment.dataset
    if len(list(stored.folder.parent.glob("*/"))) > 1:
        flags["backbone"] = experiment.backbone
    return flags


def _new_model(experiment: Experiment, recipe: str) -> str:
    """A name that no folder beside the study has, and no other experiment is given."""
    study, parts = experiment.stored.study, []
    if len(list(study.glob("datasets/*/*/*/"))) > 1:
        parts = sorted(_choosing(experiment, recipe).values())
    name = "-".join([study.name, *parts, "model"]).replace("/", "-").replace(":", "-")
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return next(name for name in names if not study.with_name(name).exists())
