"""The steps of `bench.ipynb`, from a registered activation to a verdict on it."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import display
from pydantic import TypeAdapter

from melu_lib.activations import ActivationCheck, canonical_name
from melu_lib.analysis.comparison import BASELINE_SEEDS
from melu_lib.members.baseline import planned_baseline
from melu_lib.members.names import Name
from melu_lib.members.plugins import run_plugin
from melu_lib.networks.cost import activation_cost
from melu_lib.plots.learned import plot_gallery
from melu_lib.plots.significance import plot_comparison
from melu_lib.reports.comparison import for_reading, verdicts
from melu_lib.reports.export import FIGURE_SUFFIXES
from melu_lib.reports.findings import Findings
from melu_lib.reports.layout import Page
from melu_lib.reports.tables import points
from melu_lib.runs.crossvalidation import Training
from melu_lib.runs.parameters import source_and_recipe, whole_number
from melu_lib.study import storage
from melu_lib.study.experiment import Experiment
from melu_lib.study.records import SplitRecord
from melu_lib.study.results import backbone_folder
from melu_lib.support.files import atomic
from melu_lib.support.outputs import settle_files, settle_folder
from melu_lib.support.resources import resource
from melu_lib.training.checking import check_under
from melu_lib.training.hardware import pick_device
from melu_lib.training.recipe import as_list

_EXPORTED = [
    "comparison.csv",
    "comparison.tex",
    *(name + end for name in ("comparison", "shapes") for end in FIGURE_SUFFIXES),
]


class Bench:
    """Checks and times an activation, and races it against the baseline and `rivals`.

    Other keyword arguments are fields of `Recipe`. It trains in this process, so the
    activation may have been registered in a cell. With `overrule`, a fault that the
    check finds is shown and does not stop the race.

    >>> bench = Bench("swish", "simulated", "study", rivals="prelu", seeds=3)
    >>> bench.rivals
    ['relu', 'prelu']
    """

    def __init__(
        self,
        activation: str,
        dataset: str | Path = "kather_sample",
        out: str | Path = "studies/bench",
        *,
        rivals: Any = ("prelu", "melu8@1"),
        seeds: int = 2,
        device: str | None = None,
        overrule: bool = False,
        **settings: Any,
    ) -> None:
        self._recipe = source_and_recipe(dataset, settings)[1]
        if self._recipe.plugin:
            run_plugin(self._recipe.plugin)
        self.name = canonical_name(activation)
        self._baseline = planned_baseline(self._recipe)
        if self.name == self._baseline:
            raise ValueError(f"{self.name} is the baseline. Name another activation.")
        named = [canonical_name(each) for each in as_list(rivals or ())]
        others = [each for each in named if each not in (self.name, self._baseline)]
        self.rivals = list(dict.fromkeys([self._baseline, *others]))
        self.seeds = whole_number("seeds", seeds, 1)
        self.export = Path(str(out)).expanduser() / "bench" / self.name
        self._device = device
        # papermill passes `false` as text.
        self._overrule = TypeAdapter(bool).validate_python(overrule)
        self._training = partial(Training, dataset, out, device=device, **settings)

    def check(self) -> None:
        """Shows what `check_activation` finds, and raises ValueError at a fault."""
        found = self._checked()
        display(found)
        self._stop_at_a_fault(found)

    def cost(self) -> pd.DataFrame:
        """The time of one layer and of one training step, beside ReLU's."""
        recipe, device = self._recipe, pick_device(self._device)
        return activation_cost(
            self.name, recipe.backbone, recipe.size, recipe.batch_size, device
        )

    def race(self) -> Experiment:
        """Trains whatever neither the study nor the shipped one has."""
        # Its code may have been edited since it was checked.
        self._stop_at_a_fault(self._checked())
        settle_files(self.export / name for name in _EXPORTED)
        training = self._training(activations=self._members())
        print(training.data, *training.notes, sep="\n")
        _adopt_shipped(training, self.rivals)
        done = training.plan()["done"]
        print(f"{(~done).sum()} networks to train; {done.sum()} are trained already.")
        return training.run()

    def answers(self, experiment: Experiment) -> list[str]:
        """A sentence for each rival, from the table that has it as the baseline."""
        if self.name in experiment.diverged():
            return [f"{self.name} diverged in training."]
        sentences = []
        for rival in self.rivals:
            if rival not in experiment.methods():
                sentences.append(f"{rival} diverged in training.")
                continue
            row = experiment.compare(rival).loc[self.name]
            sentences.append(
                f"{self.name} against {rival}: {row.verdict}. The difference is "
                f"{points(row.difference)} points (95% interval {points(row.low)} to "
                f"{points(row.high)}, Holm's p = {row.p_holm:.2g})."
            )
        return sentences

    def show_race(self, experiment: Experiment) -> None:
        """The answers, and the table and figure behind them, which it also saves."""
        page, table = self._page(experiment), experiment.compare()
        page.say(*self.answers(experiment), style="finding")
        page.show("comparison", for_reading(table).drop(columns="basis"), self.name)
        title = f"Against {experiment.baseline}, on {experiment.title}"
        page.draw("comparison", plot_comparison(table, title), title)
        page.say(*verdicts(experiment))

    def show_shapes(self, experiment: Experiment) -> None:
        """Each layer of one trained network over its inputs, which it also saves."""
        page, seeds = self._page(experiment), experiment.methods().get(self.name)
        if not seeds:
            page.say(f"{self.name} diverged in training, and left no shapes to show.")
            return
        title = f"Every layer of one {self.name} network, on {experiment.title}"
        try:
            figure = plot_gallery(experiment.layers(seeds[0]), title)
        except ValueError as no_curve:
            page.say(str(no_curve))
        else:
            page.draw("shapes", figure, title)

    def _checked(self) -> ActivationCheck:
        return check_under(self.name, [self._recipe], pick_device(self._device))

    def _stop_at_a_fault(self, found: ActivationCheck) -> None:
        if not self._overrule:
            found.require("To race it all the same, set overrule=True.")

    def _members(self) -> list[str]:
        seeds = dict.fromkeys([*self.rivals, self.name], self.seeds)
        seeds[self._baseline] = max(self.seeds, BASELINE_SEEDS)
        return [
            str(Name(method, repeat=repeat))
            for method, count in seeds.items()
            for repeat in range(count)
        ]

    def _page(self, experiment: Experiment) -> Page:
        return Page([Findings(experiment)], self.export)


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
    notes = SplitRecord.read(shipped / "split.json").notes
    own = storage.register(out, data, recipe, hashes, training.folds, notes)
    for method in methods:
        for source in (backbone_folder(shipped, recipe.backbone) / method).glob(
            "*.npz"
        ):
            target = backbone_folder(own, recipe.backbone) / method / source.name
            if not target.exists():
                with atomic(target) as scratch:
                    shutil.copyfile(source, scratch)
