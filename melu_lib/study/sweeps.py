"""The recipes of a sweep, side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from melu_lib.analysis.comparison import compare, comparison_table
from melu_lib.study.commands import changed_settings
from melu_lib.study.experiment import Experiment


def sweeps(experiments: Sequence[Experiment]) -> list[list[Experiment]]:
    """Each set of two or more that share a backbone, their images and their folds."""
    found: list[list[Experiment]] = []
    for experiment in sorted(experiments, key=_order):
        sweep = next((each for each in found if _are_paired(each[0], experiment)), None)
        if sweep is None:
            found.append([experiment])
        else:
            sweep.append(experiment)
    return [sweep for sweep in found if len(sweep) > 1]


def compare_recipes(experiments: Sequence[Experiment]) -> pd.DataFrame:
    """Each method under each recipe, against the same method under the first recipe.

    The columns are those of `Experiment.compare`. A recipe is named by the settings in
    which these differ.
    """
    first = experiments[0]
    for experiment in experiments:
        if not _are_paired(first, experiment):
            raise ValueError(
                f"{experiment} and {first} cannot be paired: their backbones, "
                "scored images or folds differ."
            )
    recipes = _recipe_names(experiments)
    reference = first.methods()
    lender = max((each.most_repeated() for each in experiments), key=len)

    right, tests, diverged = {}, {}, []
    for recipe, experiment in zip(recipes, experiments, strict=True):
        diverged += [(recipe, method) for method in experiment.diverged()]
        for method in [*experiment.methods(), *experiment.diverged()]:
            right[recipe, method] = experiment.right(method)
        for method in experiment.methods():
            if experiment is not first and method in reference:
                seeded = experiment.is_seeded(method)
                tests[recipe, method] = compare(
                    experiment.right(method),
                    first.right(method),
                    first.groups,
                    seeded=(seeded, seeded),
                    lender=lender,
                )
    baselines = [(recipes[0], method) for method in reference]
    table = comparison_table(right, tests, baselines, diverged)
    table.index = pd.MultiIndex.from_tuples(right, names=["recipe", "method"])
    return table


def _are_paired(a: Experiment, b: Experiment) -> bool:
    return (
        (a.dataset, a.backbone, a.paths) == (b.dataset, b.backbone, b.paths)
        and np.array_equal(a.folds, b.folds)
        and a.stored.split.groups == b.stored.split.groups
    )


def _order(experiment: Experiment) -> tuple[int, list[float]]:
    """A preset as it stands comes first, and then the others by their numbers."""
    numbers = [v for v in experiment.settings.values() if isinstance(v, int | float)]
    return len(changed_settings(experiment.settings)), numbers


def _recipe_names(experiments: Sequence[Experiment]) -> list[str]:
    settings = [experiment.shown_settings for experiment in experiments]
    if len({each["preset"] for each in settings}) > 1:
        names = [f"{e.settings['preset']} {e.overrides}".strip() for e in experiments]
    else:
        swept = [key for key in settings[0] if _varies(key, settings)]
        names = [" ".join(_spelt(key, each[key]) for key in swept) for each in settings]
    if len(set(names)) < len(names) or not all(names):
        return [experiment.recipe for experiment in experiments]
    return names


def _varies(key: str, settings: list[dict[str, object]]) -> bool:
    return key != "plugin" and any(each[key] != settings[0][key] for each in settings)


def _spelt(key: str, value: object) -> str:
    return f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
