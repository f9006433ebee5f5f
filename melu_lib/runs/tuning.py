"""Trains activations on a task of the suite, each at the rate that suits it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from melu_lib.datasets.suite import TASKS
from melu_lib.runs.crossvalidation import Training
from melu_lib.runs.job import make_job, source_and_recipe
from melu_lib.study.experiment import Experiment
from melu_lib.study.sweeps import leader
from melu_lib.support.progress import Progress
from melu_lib.training.inputs import LastImages
from melu_lib.training.recipe import count_steps

RATES = (0.005, 0.015, 0.045)
TRIAL_SEEDS = 2


class Tuner:
    """Trains in this process, and decodes a task's images once for all its methods."""

    def __init__(
        self,
        out: str | Path,
        rates: Sequence[float] = RATES,
        settings: Mapping[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        self._out, self._rates, self._device = out, rates, device
        self._settings = dict(settings or {})
        self._images = LastImages()

    def tune(self, task: str, seeds: Mapping[str, int]) -> list[Experiment]:
        """Tries each method at each rate, and gives its `seeds` to the best one.

        The validation images decide. It returns an experiment for each rate.
        """
        recipe = source_and_recipe(task, self._settings)[1]
        self._steps = count_steps(recipe, TASKS[task][0])[1]
        trials = {method: min(TRIAL_SEEDS, count) for method, count in seeds.items()}
        trainings = sum(seeds.values()) + sum(trials.values()) * (len(self._rates) - 1)
        self._progress = Progress(task, trainings * self._steps)
        for method, count in seeds.items():
            tried = range(trials[method])
            sweep = [self._train(task, method, rate, tried) for rate in self._rates]
            further = range(trials[method], count)
            if (best := leader(sweep, method)) and further:
                self._train(task, method, best.settings["learning_rate"], further)
        self._progress.show(trainings * self._steps)
        self._progress.close()
        return [Experiment(each.stored.folder) for each in sweep]

    def _train(self, task: str, method: str, rate: float, seeds: range) -> Experiment:
        job = make_job(
            task,
            self._out,
            self._settings | {"learning_rate": rate},
            activations=[f"{method}#{seed}" for seed in seeds],
            repeats=1,
            only_fold=None,
            unlabelled=None,
            device=self._device,
        )
        after = self._progress.done + len(seeds) * self._steps
        experiment = Training.of_job(job, self._images.load).run(self._progress)
        self._progress.show(after)
        return experiment
