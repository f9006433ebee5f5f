"""What the lessons ask of any study, and how they say what it lacks."""

import tomllib
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from melu_lib.analysis import BASELINE_SEEDS, ensemble_pools, paper_table
from melu_lib.analysis.comparison import LEVEL, Spread
from melu_lib.analysis.intervals import Units
from melu_lib.analysis.paired import PairedTest
from melu_lib.analysis.pools import Control
from melu_lib.members.names import Name
from melu_lib.networks.learned import Layer
from melu_lib.study.choosing import describe_gaps, learned_members, open_experiments
from melu_lib.study.experiment import Experiment
from melu_lib.support.messages import points
from melu_lib.support.resources import resource

_PAPER_TABLES = {"resnet50": 4, "vgg16": 5}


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


def seed_scatter(experiment: Experiment) -> dict[str, float]:
    """The deviation of the baseline's accuracy from seed to seed, in points.

    Beside it is what it would be if each seed's errors fell on the images by chance.

    >>> scatter = seed_scatter(open_experiments(dataset="laryngeal")[0])
    >>> scatter["scatter"] > 2 * scatter["from images alone"]
    True
    """
    seeds, found, expected = baseline_seeds(experiment), np.nan, np.nan
    if len(seeds) > 1:
        units = Units(len(experiment.labels), experiment.groups)
        found = seeds.mean(axis=1).std(ddof=1)
        expected = np.sqrt(Spread.of(seeds, units).scatter)
    return {"scatter": 100 * float(found), "from images alone": 100 * float(expected)}


def without_shared_images(experiments: Iterable[Experiment]) -> list[Experiment]:
    """Leaves out each experiment that shares an image with an earlier one, and says so.

    A study keeps no pixels, so an image is known by its class and its file's name.

    >>> len(without_shared_images(open_experiments(recipe="tuned-87357808")))
    kather... is not used: 400 of its images are also in kather...
    1
    """
    kept: dict[Experiment, set[tuple[str, str]]] = {}
    for experiment in experiments:
        images = {
            (experiment.classes[label], PurePosixPath(path).stem)
            for label, path in zip(experiment.labels, experiment.paths, strict=True)
        }
        for earlier in kept:
            if shared := len(images & kept[earlier]):
                if earlier.dataset != experiment.dataset:
                    print(
                        f"{experiment.dataset} is not used: {shared} of its images "
                        f"are also in {earlier.dataset}."
                    )
                break
        else:
            kept[experiment] = images
    return list(kept)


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
        f"so what needs them is left out.\n{describe_gaps(experiment, wanted)}"
    )


def describe_alarms(tests: Sequence[PairedTest]) -> str:
    """How many of these tests between seeds of one network find a difference.

    >>> describe_alarms([PairedTest(0.03, 0.01, 0.05, pvalue=0.004)])
    "1 of 1 pairs differ 'significantly'. Chance allows 0.1."
    """
    if not tests:
        return "There is no pair of seeds to test."
    alarms = sum(test.pvalue < LEVEL for test in tests)
    return (
        f"{alarms} of {len(tests)} pairs differ 'significantly'. "
        f"Chance allows {LEVEL * len(tests):.1f}."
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
        "so what needs them is left out.\n"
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
        f"The difference is {points(test.difference)} points (95 % interval "
        f"{points(test.low)} to {points(test.high)}, p = {test.pvalue:.2g}).\n"
        f"The sum of activations {test.verdict.against('the sum of seeds')}."
    )
