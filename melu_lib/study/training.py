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

from melu_lib.datasets.cautions import cautions
from melu_lib.datasets.folds import fold_sizes, make_folds
from melu_lib.datasets.listing import TRAIN_ONLY
from melu_lib.datasets.load import resolve_source
from melu_lib.datasets.simulated import SIMULATED
from melu_lib.files import read_json
from melu_lib.messages import bullets
from melu_lib.networks.backbones import is_weights_file
from melu_lib.notebooks import check_parameters
from melu_lib.study import storage
from melu_lib.study.experiment import Experiment
from melu_lib.study.parameters import choose_members, run_plugin, whole_number
from melu_lib.study.progress import Progress
from melu_lib.study.trainer import Trainer, load_for
from melu_lib.training.hardware import pick_device, releasing_memory
from melu_lib.training.recipe import Recipe


def absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(str(path)))


def make_recipe(source: str, settings: Mapping[str, Any]) -> Recipe:
    """The recipe with absolute paths, since a kernel or a cluster node may start in another folder."""
    recipe = Recipe(
        **{**settings, "preset": settings.get("preset") or ("demo" if source == SIMULATED else "laptop")}
    )
    weights = absolute(recipe.weights) if is_weights_file(recipe.weights) else recipe.weights
    return recipe.replace(weights=weights, plugin=recipe.plugin and absolute(recipe.plugin))


class Training:
    """Reads and checks a dataset; `run` then trains the folds that the study `out` lacks.

    Other keyword arguments are fields of `Recipe`. With no dataset it is the demo, on simulated images.
    """

    def __init__(
        self,
        dataset: str | Path | None = None,
        out: str | Path | None = None,
        *,
        activations: Any = None,
        repeats: int | None = None,
        only_fold: int | None = None,
        unlabelled: str | Path | None = None,
        device: str | None = None,
        **settings: Any,
    ) -> None:
        source = resolve_source(SIMULATED if dataset is None else str(dataset))
        self.recipe = make_recipe(source, settings)
        self.out = Path(absolute(f"studies/{self.recipe.preset}" if out is None else out))
        storage.check_destination(self.out)
        self._hashes = storage.file_hashes(self.recipe)
        if self.recipe.plugin:
            run_plugin(self.recipe.plugin)
        self._requested = choose_members(activations, repeats)
        if unlabelled and not any(member.startswith("skelm") for member in self._requested):
            raise ValueError(
                "Only skelm_raf and skelm_rbf use --unlabelled, and neither is among the members."
            )
        chosen_device = pick_device(device)

        self.data = load_for(source, self.recipe)
        self._trainer = Trainer(
            self.data, self.recipe, chosen_device, absolute(unlabelled) if unlabelled else None
        )
        self.members = [self._trainer.stored_name(member) for member in self._requested]
        self.folds, notes = make_folds(
            self.data, self.recipe.folds, self.recipe.seed, self.recipe.given_folds
        )
        self.notes = self.data.notes + notes + cautions(self.data, self.recipe.size, self.recipe.crop)
        self._use(storage.locate(self.out, self.data, storage.recipe_name(self.recipe, self._hashes)))
        self._tested = [int(fold) for fold in np.unique(self.folds) if fold != TRAIN_ONLY]
        if only_fold is not None:
            if whole_number("only_fold", only_fold, 0) not in self._tested:
                raise ValueError(f"{self.data.name} has no fold {only_fold}. Its folds are {self._tested}.")
            self._tested = [int(only_fold)]

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any]) -> "Training":
        """From a notebook's `globals()`. A misspelt papermill parameter is an error."""
        own = [name for name in inspect.signature(cls).parameters if name != "settings"]
        names = [*own, *Recipe.model_fields]
        check_parameters(namespace, names)
        return cls(**{name: namespace[name] for name in names if name in namespace})

    def fold_sizes(self) -> pd.DataFrame:
        """The number of images of each class in each fold. Fold -1 is only ever trained on."""
        return fold_sizes(self.data, self.folds)

    def plan(self) -> pd.DataFrame:
        """A row for each member and fold: its steps, and whether the study has it already."""
        rows = [
            (
                member,
                fold,
                self._trainer.steps(member, int((self.folds != fold).sum())),
                self._is_done(member, fold),
            )
            for member in self.members
            for fold in self._tested
        ]
        return pd.DataFrame(rows, columns=["member", "fold", "steps", "done"])

    def run(self) -> Experiment:
        """Trains what is missing, storing each fold as it ends. A failing member does not stop the rest."""
        self._register()
        missing = self.plan().query("not done")
        waiting = deque((row.member, row.fold, row.steps, False) for row in missing.itertuples())
        progress = Progress(self.data.name, missing["steps"].sum())
        failures: dict[str, Exception] = {}
        while waiting:
            member, fold, steps, wait = waiting.popleft()
            path, after = storage.result_path(self._folder, member, fold), progress.done + steps
            try:
                with storage.lock(self.out, path).acquire(blocking=wait), releasing_memory():
                    if member not in failures and not self._is_done(member, fold):
                        storage.save_result(
                            self._trainer.result(member, self.folds, fold, progress.step), path
                        )
            except Timeout:  # Another run is training this fold: come back to it last.
                waiting.append((member, fold, steps, True))
                continue
            except Exception as error:
                if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise OSError(
                        error.errno, f"The disk of {self.out} is full. Finished folds are kept"
                    ) from error
                failures[member] = error
            progress.show(after)
        progress.close()
        if failures:
            causes = (f"{member}: {type(error).__name__}: {error}" for member, error in failures.items())
            raise RuntimeError(bullets("These members failed:", causes)) from next(iter(failures.values()))
        return Experiment(self._folder)

    def _register(self) -> None:
        if not self.plan()["done"].all():
            _ = self._trainer.weights  # Weights that cannot be had are an error before anything is written.
        self._use(storage.register(self.out, self.data, self.recipe, self._hashes, self.folds, self.notes))

    def _use(self, recipe_folder: Path) -> None:
        self._folder = recipe_folder / self.recipe.backbone
        if (split := recipe_folder / "split.json").exists():  # Stored folds outrank newly dealt ones.
            self.folds = np.array(read_json(split)["folds"])

    def _is_done(self, member: str, fold: int) -> bool:
        return storage.load_result(storage.result_path(self._folder, member, fold)) is not None
