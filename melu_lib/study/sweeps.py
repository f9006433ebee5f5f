"""The recipes of a sweep: side by side, and with each method under its best."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pandas as pd

from melu_lib.analysis.contests import Contest, Entry, comparison_table
from melu_lib.analysis.selection import parts
from melu_lib.study.commands import changed_settings
from melu_lib.study.experiment import Experiment


def sweeps(experiments: Sequence[Experiment]) -> list[list[Experiment]]:
    """Each set of two or more that share a backbone, their images and their folds."""
    return [sweep for sweep in _paired_sets(experiments) if len(sweep) > 1]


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
    entries = {
        (recipe, method): entry
        for recipe, experiment in zip(recipes, experiments, strict=True)
        for method, entry in experiment.contest.entries.items()
    }
    contest = replace(first.contest, entries=entries)
    table = comparison_table([contest], rival_of=lambda _, key: (recipes[0], key[1]))
    return table.rename_axis(["recipe", "method"])


def tuned_contests(experiments: Sequence[Experiment]) -> list[Contest]:
    """One for each set of images and backbone, with each method at its best recipe."""
    found = sorted(_paired_sets(experiments), key=lambda s: experiments.index(s[0]))
    firsts = [sweep[0] for sweep in found]
    contests = []
    for sweep in found:
        methods = [method for each in sweep for method in each.contest.entries]
        entries = {method: _tuned(sweep, method) for method in dict.fromkeys(methods)}
        baselines = [each.baseline for each in sweep if each.baseline in entries]
        contests.append(
            replace(
                sweep[0].contest,
                entries=entries,
                baseline=baselines[0] if baselines else sweep[0].baseline,
                variant=_variant(sweep[0], firsts),
            )
        )
    return contests


def leader(sweep: Sequence[Experiment], method: str) -> Experiment | None:
    """Where it does best on the validation images. None if it always diverged."""
    sound = _sound(sweep, method)
    if len(sound) < 2:
        return sound[0] if sound else None
    shares = _shares([each.right_on_validation(method) for each in sound])
    return sound[shares.mean(axis=1).argmax()]


def _shares(right: list[np.ndarray]) -> np.ndarray:
    """(recipes, images), over as many seeds of each: further ones change no choice."""
    seeds = min(map(len, right))
    return np.array([each[:seeds].mean(axis=0) for each in right])


def _sound(sweep: Sequence[Experiment], method: str) -> list[Experiment]:
    return [e for e in sweep if method in e.methods() and method not in e.diverged()]


def _tuned(sweep: Sequence[Experiment], method: str) -> Entry:
    """No image has a say in the recipe that it is scored under."""
    tried = [each for each in sweep if method in each.contest.entries]
    sound, first = _sound(sweep, method), tried[0]
    if len(sweep) == 1 or not sound:
        return first.contest.entries[method]

    if len(sound) == 1 or first.has_validation:
        chosen = np.full(len(first.labels), sound.index(leader(sweep, method) or first))
    else:
        chosen = _chosen_by_other_parts(sound, method)
    used = [index for index, _ in Counter(chosen.tolist()).most_common()]
    entries = {index: sound[index].contest.entries[method] for index in used}
    seeds = min(len(entry.right) for entry in entries.values())
    right = np.empty((seeds, len(chosen)), dtype=bool)
    for index, entry in entries.items():
        right[:, chosen == index] = entry.right[:seeds, chosen == index]
    names = dict(zip(sweep, _recipe_names(sweep), strict=True))
    setting = " or ".join(names[sound[index]] for index in used)
    return replace(entries[used[0]], right=right, tried=len(tried), setting=setting)


def _chosen_by_other_parts(sweep: Sequence[Experiment], method: str) -> np.ndarray:
    """For each image, the recipe that is most often right outside the image's fold."""
    first = sweep[0]
    if first.groups is not None and len(set(first.groups)) == 1:
        return np.zeros(len(first.labels), dtype=int)  # Nothing is left to choose by.
    part_of = parts(len(first.labels), first.folds, first.groups)
    shares = _shares([each.right(method) for each in sweep])
    chosen = np.empty(len(part_of), dtype=int)
    for part in np.unique(part_of):
        chosen[part_of == part] = shares[:, part_of != part].mean(axis=1).argmax()
    return chosen


def _paired_sets(experiments: Sequence[Experiment]) -> list[list[Experiment]]:
    found: list[list[Experiment]] = []
    for experiment in sorted(experiments, key=_order):
        sweep = next((each for each in found if _are_paired(each[0], experiment)), None)
        if sweep is None:
            found.append([experiment])
        else:
            sweep.append(experiment)
    return found


def _variant(experiment: Experiment, others: list[Experiment]) -> str:
    """As little as tells it from the others on its dataset."""
    alike = [each for each in others if each.dataset == experiment.dataset]
    words = []
    for trait in (attrgetter("backbone"), _split_unit, attrgetter("recipe")):
        same = [each for each in alike if trait(each) == trait(experiment)]
        if len(same) < len(alike):
            words.append(trait(experiment))
        alike = same
    return ", ".join(words)


def _split_unit(experiment: Experiment) -> str:
    if experiment.groups is None:
        return "by image"
    return f"by {experiment.grouping.noun if experiment.grouping else 'group'}"


def _are_paired(a: Experiment, b: Experiment) -> bool:
    return (
        (a.dataset, a.backbone, a.paths) == (b.dataset, b.backbone, b.paths)
        and np.array_equal(a.folds, b.folds)
        # A stored experiment goes on reading DICOM files as it began.
        and a.stored.record.scaling.keys() == b.stored.record.scaling.keys()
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
