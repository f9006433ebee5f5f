"""Choosing the experiment that a lesson looks at, and saying what it lacks."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from melu_lib.members.names import Name
from melu_lib.study.commands import changed_settings, command, unlabelled_flag
from melu_lib.study.experiment import Experiment
from melu_lib.study.reader import Study, matching
from melu_lib.support.resources import resource

Source = Experiment | Study | str | Path | None

_SHIPPED_PRESET = "laptop"  # it has all 12 members on every set
_ABOUT_THE_IMAGES = (
    "crop",
    "channels",
    "projection",
    "folds",
    "given_folds",
    "groups",
    "seed",
)


def open_experiments(
    study: Source = None,
    dataset: str | None = None,
    recipe: str | None = None,
    backbone: str | None = None,
) -> list[Experiment]:
    """The matching experiments of a study, those with most trained networks first, then most members.

    The default is the shipped study, in which those of the preset `laptop` come first.

    >>> open_experiments(dataset="cho")[0].backbone
    'resnet18'
    """
    if isinstance(study, Experiment):
        found = [study]
    else:
        opened = (
            study
            if isinstance(study, Study)
            else Study.open(study or resource("data/study"))
        )
        found = opened.experiments
    found = matching(found, dataset, recipe, backbone)
    if not any(experiment.scores() for experiment in found):
        causes = "".join(f"\n{describe_gaps(experiment)}" for experiment in found)
        raise ValueError(f"No member of the study has finished training yet.{causes}")

    def interest(experiment: Experiment) -> tuple[int, ...]:
        members = experiment.scores()
        usual = not study and experiment.settings["preset"] == _SHIPPED_PRESET
        return (
            usual,
            sum(bool(experiment.losses(m)) for m in members),
            len(members),
            len(experiment.labels),
        )

    return sorted(
        (experiment for experiment in found if experiment.scores()),
        key=interest,
        reverse=True,
    )


def learned_members(experiment: Experiment) -> list[str]:
    """The finished members that learned an activation. One from a plugin counts once it is registered.

    >>> learned_members(open_experiments(dataset="cho", recipe="paper")[0])
    ['melu4@1']
    """

    def has_shapes(member: str) -> bool:
        learned = [layer for layer in experiment.layers(member) if layer.parameters]
        try:
            return bool(learned and learned[0].module())
        except ValueError:
            return False

    return list(filter(has_shapes, experiment.scores()))


def describe_gaps(experiment: Experiment, wanted: Sequence[str] = ()) -> str:
    """Names the members that are unfinished or diverged, or wanted and absent, and the command to train them.

    >>> print(describe_gaps(open_experiments(dataset="cho")[0], ["relu", "swish"]))
    Not in this study: swish.
    Copy the folder melu_lib.resource("data/study") to one named study, then run:
        melu run cho --out study --preset laptop --activations swish
    """
    status = experiment.status()
    absent = [
        member for member in wanted if experiment.stored.full_name(member) not in status
    ]
    unfinished, diverged = (
        [m for m in status if status[m] == each] for each in ("incomplete", "diverged")
    )
    kinds = {
        "Not in this study": absent,
        "Unfinished, so left out": unfinished,
        "Diverged, so left out": diverged,
    }
    lines = [
        f"{kind}: {', '.join(members)}." for kind, members in kinds.items() if members
    ]
    if absent or unfinished:
        shipped = experiment.stored.study == resource("data/study")
        copy = 'Copy the folder melu_lib.resource("data/study") to one named study, then run:'
        lines.append(copy if shipped else "To train what is missing, run:")
        # The quick preset is for read-outs, so networks go into an experiment of their own.
        quick = experiment.settings["preset"] == "quick"
        apart = [
            member for member in absent if quick and not member.startswith("readout_")
        ]
        here = [member for member in absent + unfinished if member not in apart]
        out = "study" if shipped else experiment.stored.study
        lines += [
            f"    {_command(experiment, each, out, each is apart)}"
            for each in (here, apart)
            if each
        ]
    return "\n".join(lines) or "No member is missing."


def _command(
    experiment: Experiment, members: list[str], out: str | Path, apart: bool
) -> str:
    stored, settings, folds = (
        experiment.stored,
        experiment.settings,
        np.unique(experiment.folds),
    )
    source = stored.dataset.sources[0]
    source = (
        os.path.normpath(stored.study / source) if source.startswith("./") else source
    )
    changed = changed_settings(settings)
    flags = {"out": out, "preset": settings["preset"]} | changed
    if apart:
        flags = {"out": out} | {
            name: changed[name] for name in _ABOUT_THE_IMAGES if name in changed
        }
    elif len(folds) == 1 < stored.planned_folds:
        flags["only_fold"] = folds[0]
    elif (
        len(folds) < stored.planned_folds
    ):  # or the new folds would leave the others unfinished
        members = [*experiment.scores(), *members]
    names = [Name.parse(member) for member in members]
    flags["activations"] = [
        Name(name.base, repeat=name.repeat) for name in names if not name.code
    ]
    if any(name.base in stored.code.current for name in names):
        flags.setdefault("plugin", "YOUR_PLUGIN.py")
    return command("run", source, **flags, **unlabelled_flag(members))
