"""The steps of `bench.ipynb`, from a registered activation to a verdict on it."""

from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import display
from pydantic import TypeAdapter

from melu_lib.activations import ActivationCheck, canonical_name
from melu_lib.analysis.contests import against, standings
from melu_lib.datasets.suite import SUITE, is_suite
from melu_lib.members.baseline import planned_baseline
from melu_lib.members.plugins import run_plugin
from melu_lib.networks.cost import activation_cost
from melu_lib.plots.learned import plot_gallery
from melu_lib.plots.significance import plot_comparison, plot_standings
from melu_lib.reports.comparison import (
    difference_sentence,
    place_sentence,
    table_verdicts,
)
from melu_lib.reports.export import FIGURE_SUFFIXES, standings_files
from melu_lib.reports.layout import Page
from melu_lib.runs.job import source_and_recipe
from melu_lib.runs.races import SUITE_SEEDS, DatasetRace, SuiteRace, suite_recipes
from melu_lib.study.experiment import Experiment
from melu_lib.study.reader import Study
from melu_lib.support.arguments import whole_number
from melu_lib.support.outputs import settle_files
from melu_lib.training.checking import check_under
from melu_lib.training.hardware import pick_device
from melu_lib.training.recipe import as_list

_FIGURES = ("comparison", "league", "shapes")
_EXPORTED = [
    *standings_files("comparison", sets=3),
    *(name + end for name in _FIGURES for end in FIGURE_SUFFIXES),
]
_DATASET_RIVALS, _DATASET_SEEDS = ("prelu", "melu8@1"), 2


class Bench:
    """Checks and times an activation, and races it against the baseline and `rivals`.

    On the suite it trains small networks from nothing, and on a `dataset` a pretrained
    one, there with PReLU and MeLU as the usual rivals. Other keyword arguments are
    fields of `Recipe`. It trains in this process, so the activation may have been
    registered in a cell. With `overrule`, a fault that the check finds stops nothing.

    >>> bench = Bench("swish", "simulated", "study", rivals="prelu", seeds=3)
    >>> bench.rivals, Bench("swish").rivals
    (['relu', 'prelu'], ['relu'])
    """

    def __init__(
        self,
        activation: str,
        dataset: str | Path = SUITE,
        out: str | Path = "studies/bench",
        *,
        rivals: Any = "usual",
        seeds: int | None = None,
        device: str | None = None,
        overrule: bool = False,
        **settings: Any,
    ) -> None:
        on_suite = is_suite(dataset)
        if rivals == "usual":
            rivals = () if on_suite else _DATASET_RIVALS
        if seeds is None:
            seeds = SUITE_SEEDS if on_suite else _DATASET_SEEDS
        if on_suite:
            self._recipe = suite_recipes(settings)[0]
        else:
            self._recipe = source_and_recipe(dataset, settings)[1]
        if self._recipe.plugin:
            run_plugin(self._recipe.plugin)

        self.name, baseline = canonical_name(activation), planned_baseline(self._recipe)
        if self.name == baseline:
            raise ValueError(f"{self.name} is the baseline. Name another activation.")
        named = [canonical_name(each) for each in as_list(rivals or ())]
        others = [each for each in named if each not in (self.name, baseline)]
        self.rivals = list(dict.fromkeys([baseline, *others]))
        self.seeds = whole_number("seeds", seeds, 1)
        self.export = Path(str(out)).expanduser() / "bench" / self.name
        self._device = device
        # papermill passes `false` as text.
        self._overrule = TypeAdapter(bool).validate_python(overrule)
        terms = self.name, self.rivals, self.seeds, out, device, settings
        self._race: Any = (
            SuiteRace(*terms) if on_suite else DatasetRace(*terms, dataset)
        )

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

    def race(self) -> Study | Experiment:
        """Trains what is neither stored nor shipped. The suite gives a whole study."""
        # Its code may have been edited since it was checked.
        self._stop_at_a_fault(self._checked())
        settle_files(self.export / name for name in _EXPORTED)
        return self._race.run()

    def compare(
        self, raced: Study | Experiment, baseline: str | None = None
    ) -> pd.DataFrame:
        """The table of the race, in the form of `Study.compare`."""
        return standings(against(self._race.contests(raced), baseline))

    def answers(self, raced: Study | Experiment) -> list[str]:
        """A sentence for each rival, from the table that has it as the baseline."""
        return [
            difference_sentence(
                self.name, rival, self.compare(raced, rival).loc[self.name]
            )
            for rival in self.rivals
        ]

    def show_race(self, raced: Study | Experiment) -> None:
        """The answers, and the tables and figure behind them, which it also saves."""
        page, table = Page([], self.export), self.compare(raced)
        page.say(*self.answers(raced), style="finding")
        page.standings("comparison", table, self.name)
        page.say(*table_verdicts(table))
        if contests := self._race.with_league(raced):
            league = standings(contests)
            page.say(place_sentence(league, self.name), style="lead")
            title = f"{self.name} in the league"
            page.draw("league", plot_standings(league, title, self.name), title)
        else:
            where = raced.title if isinstance(raced, Experiment) else "the suite"
            title = f"Against {self.rivals[0]}, on {where}"
            page.draw("comparison", plot_comparison(table, title), title)

    def show_shapes(self, raced: Study | Experiment) -> None:
        """Each layer of one trained network over its inputs, which it also saves."""
        page, experiment = Page([], self.export), self._race.shapes_from(raced)
        if experiment is None:
            page.say(f"{self.name} diverged in training, and left no shapes to show.")
            return
        title = f"Every layer of one {self.name} network, on {experiment.title}"
        try:
            first_seed = experiment.methods()[self.name][0]
            figure = plot_gallery(experiment.layers(first_seed), title)
        except ValueError as no_curve:
            page.say(str(no_curve))
        else:
            page.draw("shapes", figure, title)

    def _checked(self) -> ActivationCheck:
        return check_under(self.name, [self._recipe], pick_device(self._device))

    def _stop_at_a_fault(self, found: ActivationCheck) -> None:
        if not self._overrule:
            found.require("To race it all the same, set overrule=True.")
