"""What one experiment is to train, and how much of it the study holds already."""

import time
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from melu_lib.datasets.cautions import cautions
from melu_lib.datasets.folders import check_not_among_images
from melu_lib.datasets.folds import make_folds
from melu_lib.datasets.listing import TRAIN_ONLY
from melu_lib.datasets.load import Dataset
from melu_lib.members.material import Material
from melu_lib.members.plugins import run_plugin
from melu_lib.members.protocol import About, Member, Result
from melu_lib.runs.parameters import absolute, choose_members, whole_number
from melu_lib.study import storage
from melu_lib.study.records import SplitRecord
from melu_lib.study.results import backbone_folder, load_result, result_path
from melu_lib.training.hardware import pick_device
from melu_lib.training.inputs import load_for
from melu_lib.training.recipe import Recipe


class Task(NamedTuple):
    """One member on one fold."""

    member: Member
    fold: int
    steps: int
    path: Path

    def is_done(self) -> bool:
        return load_result(self.path) is not None


class Plan:
    """Reads and checks everything. Nothing is written before `register`."""

    def __init__(
        self,
        source: str,
        out: str | Path | None,
        recipe: Recipe,
        *,
        activations: Any,
        repeats: int | None,
        only_fold: int | None,
        unlabelled: str | Path | None,
        device: str | None,
        load: Callable[[str, Recipe], Dataset] = load_for,
    ) -> None:
        self.recipe = recipe
        self.out = Path(absolute(f"studies/{recipe.preset}" if out is None else out))
        storage.check_destination(self.out)
        check_not_among_images(self.out, source)
        self._hashes = storage.weights_hash(recipe)
        self.plugin = run_plugin(recipe.plugin) if recipe.plugin else None
        self.members = choose_members(activations, repeats, recipe.preset)
        self.codes = {
            member.name.base: member.code(self.plugin) for member in self.members
        }
        if unlabelled and not any(member.takes_unlabelled for member in self.members):
            raise ValueError(
                "Only members like skelm_raf and readout_melu8_sk use --unlabelled. Add one."
            )
        chosen_device = pick_device(device)

        self.data = load(source, recipe)
        self.material = Material(
            self.data,
            recipe,
            chosen_device,
            absolute(unlabelled) if unlabelled else None,
        )
        for member in self.members:
            if member.takes_unlabelled:
                member.name = replace(
                    member.name, unlabelled=self.material.unlabelled_hash
                )
        self.folds, notes = make_folds(
            self.data, recipe.folds, recipe.seed, recipe.given_folds
        )
        self.notes = (
            self.data.notes
            + notes
            + cautions(self.data, recipe.size, recipe.crop, recipe.class_weights)
        )
        if self.plugin:  # Release 1.0 named a whole recipe after its plugin, and such a one is carried on.
            older = self._hashes | {"plugin": self.plugin.hash}
            if storage.locate(
                self.out, self.data, storage.recipe_name(recipe, older)
            ).exists():
                self._hashes = older
        self._use(
            storage.locate(
                self.out, self.data, storage.recipe_name(recipe, self._hashes)
            )
        )
        self.tested = [
            int(fold) for fold in np.unique(self.folds) if fold != TRAIN_ONLY
        ]
        if only_fold is not None:
            if whole_number("only_fold", only_fold, 0) not in self.tested:
                raise ValueError(
                    f"{self.data.name} has no fold {only_fold}. Its folds are {self.tested}."
                )
            self.tested = [int(only_fold)]

    def tasks(self) -> list[Task]:
        return [
            Task(
                member,
                fold,
                member.steps(self.recipe, int((self.folds != fold).sum())),
                result_path(
                    self.folder, member.name, self.codes[member.name.base], fold
                ),
            )
            for member in self.members
            for fold in self.tested
        ]

    def missing(self) -> list[Task]:
        """The first of each kind also takes the steps of the work that its kind shares."""
        missing = [task for task in self.tasks() if not task.is_done()]
        first = {type(task.member): task for task in reversed(missing)}.values()
        return [
            task._replace(steps=task.steps + task.member.shared_steps * (task in first))
            for task in missing
        ]

    def table(self) -> pd.DataFrame:
        rows = [
            (str(task.member.name), task.fold, task.steps, task.is_done())
            for task in self.tasks()
        ]
        return pd.DataFrame(rows, columns=["member", "fold", "steps", "done"])

    def register(self) -> None:
        if self.missing():
            _ = (
                self.material.weights
            )  # Weights that cannot be had are an error before anything is written.
        self._use(
            storage.register(
                self.out, self.data, self.recipe, self._hashes, self.folds, self.notes
            )
        )
        storage.register_code(
            self.out,
            self.folder,
            {base: code for base, code in self.codes.items() if code},
        )

    def result(self, task: Task, on_step: Callable[[], None]) -> Result:
        """Trains on every other fold and scores this one."""
        member, started = (
            copy(task.member),
            time.perf_counter(),
        )  # The copy takes what it learns with it.
        member.fit(
            self.material, np.flatnonzero(self.folds != task.fold), task.fold, on_step
        )
        trained = time.perf_counter()
        result = member.score(self.material, np.flatnonzero(self.folds == task.fold))
        about = About(
            diverged=False,
            precision="fp32",
            device=self.material.device.type,
            threads=torch.get_num_threads(),
            train_seconds=trained - started,
            test_seconds=time.perf_counter() - trained,
        )
        return Result(about | result.about, result.arrays)

    def _use(self, recipe_folder: Path) -> None:
        self.folder = backbone_folder(recipe_folder, self.recipe.backbone)
        if (
            split := recipe_folder / "split.json"
        ).exists():  # Stored folds outrank newly dealt ones.
            self.folds = np.array(SplitRecord.read(split).folds)
