"""Trains an activation on a task of the suite, at the learning rate that suits it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from melu_lib.runs.crossvalidation import Training
from melu_lib.runs.job import make_job
from melu_lib.study.experiment import Experiment
from melu_lib.study.sweeps import leader
from melu_lib.training.inputs import LastImages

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

    def trainings(self, seeds: int) -> int:
        """How many `tune` takes."""
        return seeds + min(TRIAL_SEEDS, seeds) * (len(self._rates) - 1)

    def tune(self, task: str, method: str, seeds: int) -> list[Experiment]:
        """Tries each rate, and gives `seeds` to the best on the validation images."""
        trials = min(TRIAL_SEEDS, seeds)
        sweep = [self.train(task, method, rate, trials) for rate in self._rates]
        if best := leader(sweep, method):
            place = sweep.index(best)
            sweep[place] = self.train(task, method, self._rates[place], seeds)
        return sweep

    def train(self, task: str, method: str, rate: float, seeds: int) -> Experiment:
        job = make_job(
            task,
            self._out,
            self._settings | {"learning_rate": rate},
            activations=[method],
            repeats=seeds,
            only_fold=None,
            unlabelled=None,
            device=self._device,
        )
        return Training.of_job(job, self._images.load).run()
