"""Choosing the experiment that a lesson looks at, and saying what it lacks."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from melu_lib.datasets.splits import most_trained_on
from melu_lib.members import kind_of
from melu_lib.members.names import Name
from melu_lib.study.commands import image_flags, recipe_flags, run_command
from melu_lib.study.experiment import Experiment
from melu_lib.study.reader import Study, matching
from melu_lib.support.resources import resource
from melu_lib.training.recipe import DEFAULT_PRESET, Recipe, is_cut_short

Source = Experiment | Study | str | Path | None
_COPY = "shipped-study"  # "study" may be the user's own


def open_experiments(
    study: Source = None,
    dataset: str | None = None,
    recipe: str | None = None,
    backbone: str | None = None,
) -> list[Experiment]:
    """The matching experiments of a study, by default the shipped one.

    First comes the dataset with the most trained networks. Within it, experiments
    that have networks come first, then those of the default preset, then the fullest.

    >>> experiment = open_experiments(dataset="lymphoma")[0]
    >>> experiment.backbone, experiment.settings["preset"]
    ('resnet18', 'tuned')
    """
    found = matching(_experiments_of(study), dataset, recipe, backbone)
    finished = [experiment for experiment in found if experiment.scores()]
    if not finished:
        causes = "".join(f"\n{describe_gaps(experiment)}" for experiment in found)
        raise ValueError(f"No member of the study has finished training yet.{causes}")
    networks_of_dataset: Counter[str] = Counter()
    for experiment in finished:
        networks_of_dataset[experiment.dataset] += _count_networks(experiment)

    def interest(experiment: Experiment) -> tuple[int, ...]:
        networks = _count_networks(experiment)
        return (
            networks_of_dataset[experiment.dataset],
            networks > 0,
            experiment.settings["preset"] == DEFAULT_PRESET,
            networks,
            len(experiment.scores()),
            len(experiment.labels),
        )

    return sorted(finished, key=interest, reverse=True)


def _experiments_of(study: Source) -> list[Experiment]:
    if isinstance(study, Experiment):
        return [study]
    if isinstance(study, Study):
        return study.experiments
    return Study.open(study or resource("data/study")).experiments


def _count_networks(experiment: Experiment) -> int:
    return sum(bool(experiment.losses(member)) for member in experiment.scores())


def learned_members(experiment: Experiment) -> list[str]:
    """The finished members that learned an activation.

    One from a plugin counts once it is registered.

    >>> learned_members(open_experiments(dataset="lymphoma")[0])[:2]
    ['prelu', 'melu4@1']
    """

    def has_shapes(member: str) -> bool:
        learned = [layer for layer in experiment.layers(member) if layer.parameters]
        try:
            return bool(learned and learned[0].curve())
        except ValueError:
            return False

    return list(filter(has_shapes, experiment.scores()))


def describe_gaps(experiment: Experiment, wanted: Sequence[str] = ()) -> str:
    """Names the members that cannot be shown, and the command that trains them.

    Those are the unfinished, the diverged, and any that are `wanted` and absent.

    >>> print(describe_gaps(open_experiments(dataset="lymphoma")[0], ["relu", "swish"]))
    Not in this study: swish.
    Copy the folder ... to here, name it shipped-study, and run:
        melu run lymphoma --out shipped-study --activations swish --preset tuned ...
    Then set study = 'shipped-study', dataset = 'lymphoma' in the first cell, ...
    """
    status, stored = experiment.status(), experiment.stored
    absent = [member for member in wanted if stored.full_name(member) not in status]
    unfinished = [member for member in status if status[member] == "incomplete"]
    diverged = [member for member in status if status[member] == "diverged"]
    gaps = {
        "Not in this study": absent,
        "Unfinished, so left out": unfinished,
        "Diverged, so left out": diverged,
    }
    lines = [f"{gap}: {', '.join(names)}." for gap, names in gaps.items() if names]
    if absent or unfinished:
        lines += _how_to_train(experiment, absent + unfinished)
    return "\n".join(lines) or "No member is missing."


def _how_to_train(experiment: Experiment, members: list[str]) -> list[str]:
    stored, study = experiment.stored, experiment.stored.study
    lines = ["To train what is missing, run:"]
    parameters: dict[str, str | None] = {}
    if study == resource("data/study"):
        lines = [f"Copy the folder {study} to here, name it {_COPY}, and run:"]
        study = Path(_COPY)
        parameters = {"study": _COPY, "dataset": experiment.dataset}
    apart = []
    if experiment.settings["preset"] == "quick":  # It is no recipe for networks.
        apart = [m for m in members if kind_of(Name.parse(m)).has_seeds]
    if here := [member for member in members if member not in apart]:
        lines.append(f"    {_in_the_experiment(experiment, here, study)}")
    if apart:
        changes = dict.fromkeys(recipe_flags(stored, study))
        changes |= image_flags(stored, study) | {"preset": DEFAULT_PRESET}
        if is_cut_short(Recipe(), most_trained_on(stored.manifest.folds)):
            changes["max_steps"] = 0
        lines.append(f"    {run_command(stored, apart, study, **changes)}")
        parameters |= {"recipe": DEFAULT_PRESET, "backbone": None}
    if parameters:
        settings = ", ".join(f"{key} = {value!r}" for key, value in parameters.items())
        lines.append(f"Then set {settings} in the first cell, and run all cells.")
    return lines


def _in_the_experiment(experiment: Experiment, members: list[str], study: Path) -> str:
    stored, folds = experiment.stored, np.unique(experiment.folds)
    current = [member for member in members if not Name.parse(member).code]
    if len(folds) == stored.planned_folds:
        return run_command(stored, current, study)
    if len(folds) == 1:
        return run_command(stored, current, study, only_fold=folds[0])
    # The new folds would leave the finished members unfinished.
    return run_command(stored, [*experiment.scores(), *current], study)
