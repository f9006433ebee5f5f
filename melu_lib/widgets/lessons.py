"""What the lessons ask of any study, and how they say what it lacks."""

import tomllib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from melu_lib.analysis import BASELINE_SEEDS, Verdict, ensemble_pools, paper_table
from melu_lib.analysis.pools import Control
from melu_lib.members.names import Name
from melu_lib.networks.learned import Layer
from melu_lib.study.choosing import describe_gaps, learned_members, open_experiments
from melu_lib.study.experiment import Experiment
from melu_lib.support.resources import resource

_PAPER_TABLES = {"resnet50": 4, "vgg16": 5}
_CONCLUSIONS = {
    Verdict.BETTER: "Here different activations do better.",
    Verdict.WORSE: "Here different seeds do better.",
    Verdict.UNCLEAR: "This study cannot tell the two apart.",
}


def learned_layers(
    experiment: Experiment, fold: int | None = None
) -> dict[str, list[Layer]]:
    """The layers of up to three members that learned a shape: `melu8` if there is one.

    >>> list(learned_layers(open_experiments(dataset="lymphoma")[0]))
    ['melu8@1', 'melu8@255']
    """
    members = [m for m in learned_members(experiment) if not Name.parse(m).repeat]
    melu8 = [member for member in members if member.startswith("melu8@")]
    melus = [member for member in members if member.startswith("melu")]
    chosen = (melu8 or melus or members)[:3]
    return {member: experiment.layers(member, fold) for member in chosen}


def under_each_preset(
    experiment: Experiment, members: Iterable[str] = ()
) -> dict[str, Experiment]:
    """`experiment`, and one for each other preset on its images, folds and backbone.

    The others must have finished all of `members`.

    >>> list(under_each_preset(open_experiments(dataset="lymphoma")[0]))
    ['tuned', 'laptop']
    """
    needed, found = set(members), {experiment.settings["preset"]: experiment}
    study, dataset = experiment.stored.study, experiment.dataset
    for other in open_experiments(study, dataset, backbone=experiment.backbone):
        same_folds = np.array_equal(other.folds, experiment.folds)
        if same_folds and needed <= set(other.scores()):
            found.setdefault(other.settings["preset"], other)
    return found


def baseline_seeds(experiment: Experiment) -> np.ndarray:
    """Where each seed of the baseline is right, as (seeds, images). It may have none.

    >>> baseline_seeds(open_experiments(dataset="lymphoma")[0]).shape
    (12, 374)
    """
    if experiment.baseline not in experiment.methods():
        return np.empty((0, len(experiment.labels)), dtype=bool)
    return experiment.right(experiment.baseline)


def beside_the_paper(experiment: Experiment) -> pd.DataFrame:
    """The paper's accuracies in percent, and last the experiment's, as means of seeds.

    For a dataset that the paper did not use, its columns are its averages.

    >>> list(beside_the_paper(open_experiments(dataset="lymphoma")[0]))
    ['paper, resnet50, LY', 'paper, vgg16, LY', 'lymphoma']
    """
    catalogue = tomllib.loads(resource("data/catalogue.toml").read_text("utf-8"))
    code = catalogue.get(experiment.dataset, {}).get("code", "Avg")
    table = pd.DataFrame()
    for backbone, number in _PAPER_TABLES.items():
        table[f"paper, {backbone}, {code}"] = paper_table(number)[code]
    trained = table.index.intersection([*experiment.methods(), *experiment.ensembles()])
    ours = {name: 100 * experiment.right(name).mean() for name in trained}
    table[experiment.title] = pd.Series(ours, dtype=float)
    return table


def describe_groups(experiment: Experiment) -> str:
    """What counts as one piece of evidence in this experiment's tests.

    >>> describe_groups(open_experiments(dataset="lymphoma")[0])
    'The 374 images are counted one by one...'
    """
    images = len(experiment.labels)
    if experiment.groups is None:
        return (
            f"The {images} images are counted one by one, since no groups are stored.\n"
            "If they share patients or slides, the intervals below are too narrow."
        )
    return f"The {images} images lie in {len(set(experiment.groups))} groups."


def describe_seeds(experiment: Experiment) -> str:
    """How many seeds the baseline has, or the command that trains enough of them.

    >>> describe_seeds(open_experiments(dataset="lymphoma")[0])
    'relu was trained from 12 seeds.'
    """
    baseline = experiment.baseline
    seeds = experiment.methods().get(baseline, [])
    if len(seeds) > 1:
        return f"{baseline} was trained from {len(seeds)} seeds."
    if baseline.startswith("readout_"):
        baseline = "relu"  # a read-out has no luck of training to show
    wanted = [str(Name(baseline, repeat=repeat)) for repeat in range(BASELINE_SEEDS)]
    return (
        f"This experiment lacks repeated seeds of {baseline}, "
        f"so what needs them stays empty.\n{describe_gaps(experiment, wanted)}"
    )


def describe_activations(experiment: Experiment) -> str:
    """How many activations could be summed, or the command that trains a few.

    >>> describe_activations(open_experiments(dataset="lymphoma")[0])
    'There are networks with 12 different activations.'
    """
    if pool := ensemble_pools(experiment).get("ACT ENS"):
        return f"There are networks with {len(pool.scores)} different activations."
    return (
        "This experiment lacks networks with different activations, "
        "so what needs them stays empty.\n"
        + describe_gaps(experiment, ["relu", "elu", "melu8@1"])
    )


def describe_control(control: Control | None) -> str:
    """The result of `activations_against_seeds` in words.

    >>> describe_control(None)
    'There is no control without both pools.'
    """
    if control is None:
        return "There is no control without both pools."
    test = control.test
    return (
        f"With {control.size} members each, different activations score "
        f"{control.activations:.1%} and different seeds {control.seeds:.1%}.\n"
        f"The difference is {100 * test.difference:+.1f} points (95 % interval "
        f"{100 * test.low:+.1f} to {100 * test.high:+.1f}, p = {test.pvalue:.2g}).\n"
        + _CONCLUSIONS[test.verdict]
    )
