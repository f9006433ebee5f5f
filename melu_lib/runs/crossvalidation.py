"""Cross-validates members on one dataset, in this process. `notebooks/train.ipynb` is built on it."""

import errno
import inspect
import os
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import Timeout

from melu_lib.datasets.folds import fold_sizes
from melu_lib.datasets.load import Dataset
from melu_lib.runs.notebooks import check_parameters
from melu_lib.runs.parameters import overridden, source_and_recipe
from melu_lib.runs.plan import Plan
from melu_lib.runs.progress import Progress, say, saying_warnings
from melu_lib.study.experiment import Experiment
from melu_lib.study.results import save_result
from melu_lib.study.storage import lock
from melu_lib.support.messages import bullets
from melu_lib.training.hardware import describe_hardware, pick_device, releasing_memory
from melu_lib.training.recipe import Recipe

DEALT = "MELU_DEALT"  # Through this `melu run` tells a worker its share, as words such as relu:0.


class Training:
    """Reads and checks a dataset; `run` then trains the folds that the study `out` lacks.

    Other keyword arguments are fields of `Recipe`, and override `recipe`. With no dataset it is the demo,
    on simulated images.

    >>> training = Training(activations="relu,melu4", folds=2)
    >>> training.members
    ['relu', 'melu4@1']
    >>> experiment = training.run()  # doctest: +SKIP
    """

    def __init__(
        self,
        dataset: str | Path | None = None,
        out: str | Path | None = None,
        *,
        recipe: Recipe | None = None,
        activations: Any = None,
        repeats: int | None = None,
        only_fold: int | None = None,
        unlabelled: str | Path | None = None,
        device: str | None = None,
        **settings: Any,
    ) -> None:
        source, self.recipe = source_and_recipe(dataset, overridden(recipe, settings))
        with saying_warnings():
            device = str(pick_device(device))
        self._plan = Plan(
            source,
            out,
            self.recipe,
            activations=activations,
            repeats=repeats,
            only_fold=only_fold,
            unlabelled=unlabelled,
            device=device,
        )
        self.in_batch = (
            DEALT in os.environ
        )  # Then `melu run` writes one report for all its jobs.
        self.out: Path = self._plan.out
        self.data: Dataset = self._plan.data
        self.notes: list[str] = self._plan.notes
        self.members = [str(member.name) for member in self._plan.members]

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any]) -> "Training":
        """From a notebook's `globals()`. A misspelt parameter is an error."""
        own = [
            name
            for name in inspect.signature(cls).parameters
            if name not in ("recipe", "settings")
        ]
        names = [*own, *Recipe.model_fields]
        check_parameters(namespace, names)
        return cls(**{name: namespace[name] for name in names if name in namespace})

    @property
    def folds(self) -> np.ndarray:
        return self._plan.folds

    def fold_sizes(self) -> pd.DataFrame:
        """The number of images of each class in each fold. Fold -1 is only ever trained on."""
        return fold_sizes(self.data, self.folds)

    def plan(self) -> pd.DataFrame:
        """A row for each member and fold: its steps, and whether the study has it already."""
        return self._plan.table()

    @saying_warnings()
    def run(self) -> Experiment:
        """Trains what is missing, storing each fold as it ends. A failing member does not stop the rest."""
        self._plan.register()
        missing = self._plan.missing()
        if dealt := os.environ.get(DEALT, "").split():
            missing = [
                task for task in missing if f"{task.member.name}:{task.fold}" in dealt
            ]
        if missing:
            precision = (
                None
                if all(task.member.closed_form for task in missing)
                else self.recipe.precision
            )
            say(describe_hardware(self._plan.material.device, precision))
        waiting = deque((task, False) for task in missing)
        progress = Progress(self.data.name, sum(task.steps for task in missing))
        failures: dict[str, Exception] = {}
        while waiting:
            task, wait = waiting.popleft()
            name, after = str(task.member.name), progress.done + task.steps
            try:
                with lock(self.out, task.path, wait), releasing_memory():
                    if name not in failures and not task.is_done():
                        save_result(self._plan.result(task, progress.step), task.path)
            except Timeout:  # Another run is training this fold: come back to it last.
                waiting.append((task, True))
                continue
            except Exception as error:
                if isinstance(error, OSError) and error.errno in (
                    errno.ENOSPC,
                    errno.EDQUOT,
                ):
                    raise OSError(
                        error.errno,
                        f"The disk of {self.out} is full. Finished folds are kept",
                    ) from error
                failures[name] = error
            progress.show(after)
        progress.close()
        if failures:
            causes = (
                f"{member}: {type(error).__name__}: {error}"
                for member, error in failures.items()
            )
            raise RuntimeError(bullets("These members failed:", causes)) from next(
                iter(failures.values())
            )
        return Experiment(self._plan.folder)
