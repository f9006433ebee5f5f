"""The bench's two races: on the suite from nothing, and on one dataset."""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from melu_lib.activations import registered_factory
from melu_lib.analysis.comparison import BASELINE_SEEDS
from melu_lib.analysis.contests import Contest, Entry
from melu_lib.datasets.suite import KATHER, TASKS, available_tasks
from melu_lib.members.names import Name
from melu_lib.runs.crossvalidation import Training
from melu_lib.runs.job import source_and_recipe
from melu_lib.runs.tuning import RATES, Tuner
from melu_lib.study import storage
from melu_lib.study.experiment import Experiment
from melu_lib.study.league import league_contest, league_fingerprint
from melu_lib.study.reader import Study
from melu_lib.study.records import SplitRecord
from melu_lib.study.results import backbone_folder
from melu_lib.study.sweeps import leader, tuned_contests
from melu_lib.support.files import atomic
from melu_lib.support.outputs import settle_folder
from melu_lib.support.resources import resource
from melu_lib.training.recipe import Recipe, as_list

SUITE_SEEDS = 8  # With six, a gain of 0.6 points is missed too often.


@dataclass
class _Race:
    name: str
    rivals: list[str]  # the baseline first
    seeds: int
    out: str | Path
    device: str | None
    settings: Mapping[str, Any]

    def _seeds(self, methods: Sequence[str]) -> dict[str, int]:
        enough = max(self.seeds, BASELINE_SEEDS)
        return {m: enough if m == self.rivals[0] else self.seeds for m in methods}


@dataclass
class DatasetRace(_Race):
    dataset: str | Path

    def run(self) -> Experiment:
        members = [
            str(Name(method, repeat=repeat))
            for method, count in self._seeds([*self.rivals, self.name]).items()
            for repeat in range(count)
        ]
        training = Training(
            self.dataset,
            self.out,
            activations=members,
            repeats=1,
            device=self.device,
            **self.settings,
        )
        print(training.data, *training.notes, sep="\n")
        _adopt_shipped(training, _built_in(self.rivals))
        done = training.plan()["done"]
        print(f"{(~done).sum()} networks to train; {done.sum()} are trained already.")
        return training.run()

    def contests(self, experiment: Experiment) -> list[Contest]:
        return [experiment.contest]

    def with_league(self, experiment: Experiment) -> list[Contest]:
        return []

    def shapes_from(self, experiment: Experiment) -> Experiment | None:
        return experiment if self.name in experiment.methods() else None


@dataclass
class SuiteRace(_Race):
    def __post_init__(self) -> None:
        self.recipes = suite_recipes(self.settings)
        self._rates = [recipe.learning_rate for recipe in self.recipes]

    def run(self) -> Study:
        settings = {**self.settings, "learning_rate": None}
        tuner = Tuner(self.out, self._rates, settings, self.device)
        rates = ", ".join(f"{rate:g}" for rate in self._rates)
        print(f"Training {self.name} at {rates}, and {self.seeds} seeds at the best.")
        for task in available_tasks():
            sweep = tuner.tune(task, self._seeds([self.name]))
            known = self._shipped(sweep[0])
            if lacking := [rival for rival in self.rivals if rival not in known]:
                print(f"The league has no such results of {', '.join(lacking)}.")
                tuner.tune(task, self._seeds(lacking))
        return Study.open(self.out)

    def contests(self, study: Study) -> list[Contest]:
        """The rivals, and whatever else the study has tried under these settings."""
        return self._joined(study, self.rivals)

    def with_league(self, study: Study) -> list[Contest]:
        """Empty where the league's results do not apply."""
        sweep = self._experiments(study)
        return self._joined(study, None) if all(map(self._shipped, sweep)) else []

    def shapes_from(self, study: Study) -> Experiment | None:
        on_tissue = [e for e in self._experiments(study) if e.dataset == KATHER]
        return leader(on_tissue, self.name)

    def _joined(self, study: Study, wanted: list[str] | None) -> list[Contest]:
        experiments, contests = self._experiments(study), []
        for contest in tuned_contests(experiments):
            first = next(e for e in experiments if e.dataset == contest.dataset)
            shipped = {
                method: entry
                for method, entry in self._shipped(first).items()
                if method != self.name and (wanted is None or method in wanted)
            }
            # A rival that the study has as well may be untuned there.
            entries = shipped | {
                m: e for m, e in contest.entries.items() if m not in shipped
            }
            contests.append(replace(contest, entries=entries, baseline=self.rivals[0]))
        return contests

    def _experiments(self, study: Study) -> list[Experiment]:
        mine = {_without_plugin(recipe) for recipe in self.recipes}
        return [
            experiment
            for experiment in study.experiments
            if experiment.dataset in TASKS and experiment.stored.recipe in mine
        ]

    def _shipped(self, experiment: Experiment) -> dict[str, Entry]:
        """The league's entries, if they are of these very images and recipes."""
        usual = {Recipe(preset="scratch", learning_rate=rate) for rate in RATES}
        task = experiment.dataset
        if (
            task not in TASKS
            or set(map(_without_plugin, self.recipes)) != usual
            or experiment.stored.dataset.fingerprint != league_fingerprint(task)
        ):
            return {}
        entries = league_contest(task).entries
        # A time from another machine would mislead beside this one's.
        return {
            method: replace(entries[method], step_seconds=math.nan)
            for method in _built_in(list(entries))
        }


def suite_recipes(settings: Mapping[str, Any]) -> list[Recipe]:
    """A `learning_rate` among the settings, or a list, replaces the usual three."""
    rates = dict.fromkeys(as_list(settings.get("learning_rate") or RATES))
    return [
        source_and_recipe(KATHER, {**settings, "learning_rate": rate})[1]
        for rate in rates
    ]


def _without_plugin(recipe: Recipe) -> Recipe:
    return recipe.replace(plugin=None)


def _built_in(methods: list[str]) -> list[str]:
    """A plugin may have taken the name of a shipped result."""
    return [method for method in methods if registered_factory(method) is None]


def _adopt_shipped(training: Training, methods: list[str]) -> None:
    """Copies what the shipped study has of these, under the same recipe and folds."""
    data, recipe, out = training.data, training.recipe, training.out
    hashes = storage.weights_hash(recipe)
    shipped = storage.locate(resource("data/study"), data, recipe, hashes)
    if not (shipped / "split.json").exists():
        return
    if SplitRecord.read(shipped / "split.json").folds != training.folds.tolist():
        return
    settle_folder(out)
    own = storage.register(out, data, recipe, hashes)
    for method in methods:
        folder = backbone_folder(shipped, recipe.backbone) / method
        for source in folder.glob("*.npz"):
            target = backbone_folder(own, recipe.backbone) / method / source.name
            if not target.exists():
                with atomic(target) as scratch:
                    shutil.copyfile(source, scratch)
