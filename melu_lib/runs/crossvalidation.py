"""Cross-validates members on one dataset, in this process. `train.ipynb` shows it."""

import inspect
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import Timeout

from melu_lib.datasets.folds import fold_sizes
from melu_lib.datasets.load import Dataset
from melu_lib.members.network import NetworkMember
from melu_lib.runs.forecast import say_forecast
from melu_lib.runs.job import Job, make_job, names_no_cap, overridden
from melu_lib.runs.notebooks import check_parameters
from melu_lib.runs.other_results import warn_of_other_results
from melu_lib.runs.plan import Plan, Task
from melu_lib.runs.twins import copy_results
from melu_lib.study.experiment import Experiment
from melu_lib.study.results import save_result
from melu_lib.study.storage import lock
from melu_lib.support.files import DISK_FULL
from melu_lib.support.messages import bullets
from melu_lib.support.progress import Progress
from melu_lib.support.relay import Relay
from melu_lib.training.hardware import describe_hardware, releasing_memory
from melu_lib.training.inputs import Loader, load_for
from melu_lib.training.recipe import Recipe


class Training:
    """Reads and checks a dataset; `run` then trains what the study `out` lacks.

    Other keyword arguments are fields of `Recipe`, and override `recipe`. With no
    dataset it is the demo, on simulated images.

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
        may_lift_cap = names_no_cap(recipe, settings)
        settings = overridden(recipe, settings)
        job = make_job(
            dataset,
            out,
            settings,
            activations=activations,
            repeats=repeats,
            only_fold=only_fold,
            unlabelled=unlabelled,
            device=device,
            may_lift_cap=may_lift_cap,
        )
        self._take(job)
        warn_of_other_results(self._plan, settings, own_study=out is not None)

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any]) -> "Training":
        """From a notebook's `globals()`. A misspelt parameter is an error."""
        own = set(inspect.signature(cls).parameters) - {"recipe", "settings"}
        names = [*sorted(own), *Recipe.model_fields]
        check_parameters(namespace, [*names, "job"])
        if namespace.get("job") is None:
            return cls(**{name: namespace.get(name) for name in names})
        return cls.of_job(Job.model_validate(namespace["job"]))

    @classmethod
    def of_job(cls, job: Job, load: Loader = load_for) -> "Training":
        training = cls.__new__(cls)
        Training._take(training, job, load)
        return training

    def _take(self, job: Job, load: Loader = load_for) -> None:
        self._relay = Relay(job.relay) if job.relay else None
        with self._relaying_warnings():
            self._plan = Plan(job, load)
        if not job.relay:  # `melu run` has looked already.
            self._plan.find_twins()
        self._plan.check_limits()
        self.recipe: Recipe = self._plan.job.recipe
        self.out: Path = job.out
        self.data: Dataset = self._plan.data
        self.notes: list[str] = self._plan.remarks
        self.members = [str(member.name) for member in self._plan.members]

    @property
    def in_batch(self) -> bool:
        """Whether this is a worker of `melu run`, which writes one report for all."""
        return self._relay is not None

    @property
    def folds(self) -> np.ndarray:
        return self._plan.folds

    def fold_sizes(self) -> pd.DataFrame:
        """The images of each class in each fold. Fold -1 is only ever trained on."""
        return fold_sizes(self.data, self.folds)

    def plan(self) -> pd.DataFrame:
        """A row for each member and fold: its steps, and whether the study has it."""
        return self._plan.table()

    def run(self, progress: Progress | None = None) -> Experiment:
        """Trains what is missing, and stores each fold as it ends.

        A member that fails does not stop the others. RuntimeError names it at the end.
        `progress` is that of a larger piece of work, which it moves on in silence.
        """
        with self._relaying_warnings():
            self._plan.register()
            copy_results(self._plan.twins)
            missing = self._plan.missing()
            if missing and progress:
                self._train(missing, progress)
            elif missing:
                self._say_hardware(missing)
                say_forecast(self._plan, workers=1)
                steps = sum(task.steps for task in missing)
                with closing(Progress(self.data.name, steps, self._relay)) as own:
                    self._train(missing, own)
        return Experiment(self._plan.folder)

    def _train(self, tasks: list[Task], progress: Progress) -> None:
        failures: dict[str, Exception] = {}
        waiting = deque((task, False) for task in tasks)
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
                if getattr(error, "errno", None) in DISK_FULL:
                    raise  # The other members would fail as well.
                failures[name] = error
            progress.show(after)
        if failures:
            causes = [
                f"{name}: {type(e).__name__}: {e}" for name, e in failures.items()
            ]
            first = next(iter(failures.values()))
            raise RuntimeError(bullets("These members failed:", causes)) from first

    def _say_hardware(self, tasks: list[Task]) -> None:
        trains_networks = any(isinstance(task.member, NetworkMember) for task in tasks)
        precision = self.recipe.precision if trains_networks else None
        line = describe_hardware(self._plan.material.device, precision)
        print(line, flush=True)
        if self._relay:
            self._relay.send("line", line)

    @contextmanager
    def _relaying_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings():
            if relay := self._relay:
                warnings.showwarning = lambda text, *_, **__: relay.send(
                    "warning", str(text)
                )
            yield
