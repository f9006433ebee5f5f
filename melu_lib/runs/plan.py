"""What one experiment is to train, and how much of it the study holds already."""

import time
from collections.abc import Callable, Collection, Iterable
from copy import copy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from melu_lib.datasets.decode import reads_as_viewed
from melu_lib.datasets.folders import check_not_among_images
from melu_lib.datasets.notes import Note
from melu_lib.datasets.splits import (
    VALIDATION,
    most_trained_on,
    tested_folds,
    trained_on,
)
from melu_lib.members import member_named
from melu_lib.members.material import Material
from melu_lib.members.names import Name
from melu_lib.members.plugins import run_plugin
from melu_lib.members.protocol import About, Member, Result
from melu_lib.runs.job import Job
from melu_lib.runs.twins import twin_recipes
from melu_lib.study import storage
from melu_lib.study.codes import code_in, register_code
from melu_lib.study.origin import read_dataset
from melu_lib.study.records import RecipeRecord
from melu_lib.study.results import Stored, backbone_folder, load_result, result_path
from melu_lib.support.outputs import settle_folder
from melu_lib.training.hardware import pick_device
from melu_lib.training.inputs import Loader, load_for, with_folds
from melu_lib.training.recipe import Recipe, is_cut_short, stored_recipe


class Task(NamedTuple):
    """One member on one fold."""

    member: Member
    fold: int
    steps: int
    path: Path

    def is_done(self) -> bool:
        return load_result(self.path) is not None


class Plan:
    """A job, with its images read and all checked. Only `register` writes."""

    def __init__(self, job: Job, load: Loader = load_for) -> None:
        self.job, recipe = job, job.recipe
        storage.check_destination(job.out)
        check_not_among_images(job.out, job.source)
        self._hashes = storage.weights_hash(recipe)
        self.plugin = run_plugin(recipe.plugin) if recipe.plugin else None
        asked = _members(job)
        self.members = list(asked)
        device = pick_device(job.device)
        self.lifts_cap = False

        if job.experiment:
            self.data = read_dataset(Stored(job.experiment), job.source)
            self._use(job.experiment.parent)
        else:
            self.data = with_folds(load(job.source, recipe), recipe)
            if job.may_lift_cap:
                self._lift_cap()
            self._use(self._locate())
        self.material = Material(self.data, self.job.recipe, device, job.unlabelled)
        for member in self.members:
            if member.takes_unlabelled:
                unlabelled = self.material.unlabelled_hash
                member.name = replace(member.name, unlabelled=unlabelled)

        self._tested = {member: self._test_folds(asked[member]) for member in asked}
        self.twins: dict[Path, Path] = {}  # results to be copied, and from where

    @property
    def folds(self) -> np.ndarray:
        return self.data.folds

    @property
    def remarks(self) -> list[str]:
        """What the user should know of the images and their split."""
        if self.data.grouping is None or self.data.groups is None:
            return self.data.notes
        found = self.data.grouping.sentence(len(set(self.data.groups)))
        return [
            f"{found} Each stays in one fold; --groups changes that.",
            *self.data.notes,
        ]

    def tasks(self) -> list[Task]:
        tasks = []
        for member, folds in self._tested.items():
            code = self._codes[member.name.stem]
            for fold in folds:
                steps = member.steps(self.job.recipe, self._images(fold))
                path = result_path(self.folder, member.name, code, fold)
                tasks.append(Task(member, fold, steps, path))
        return tasks

    def missing(self) -> list[Task]:
        """The first of each kind also takes the steps of what its kind shares."""
        missing, kinds = [], set()
        for task in self.tasks():
            if task.path in self.twins or task.is_done():
                continue
            if type(task.member) not in kinds:
                kinds.add(type(task.member))
                task = task._replace(steps=task.steps + task.member.shared_steps)
            missing.append(task)
        return missing

    def find_twins(
        self, planned: Iterable[Recipe] = (), queued: Collection[Path] = ()
    ) -> None:
        """Spares the tasks that are stored, or `queued`, under another recipe."""
        out, recipe = self.job.out, self.job.recipe
        others = list(planned)
        for folder in storage.recipe_folders(out, self.data):
            settings = RecipeRecord.read(folder / "recipe.json").settings
            others.append(stored_recipe(settings | {"backbone": recipe.backbone}))

        @cache
        def folder_of(twin: Recipe) -> Path:
            found = storage.locate(out, self.data, twin, self._hashes)
            return backbone_folder(found, recipe.backbone)

        for member, fold, _, path in self.missing():
            stem = member.name.stem
            for twin in twin_recipes(member, recipe, self._images(fold), others):
                code = code_in(folder_of(twin), stem, self._identities[stem])
                source = result_path(folder_of(twin), member.name, code, fold)
                if source in queued or load_result(source):
                    self.twins[path] = source
                    break

    def table(self) -> pd.DataFrame:
        rows = [
            (
                str(task.member.name),
                task.fold,
                task.steps,
                task.path in self.twins or task.is_done(),
            )
            for task in self.tasks()
        ]
        return pd.DataFrame(rows, columns=["member", "fold", "steps", "done"])

    def check_limits(self) -> None:
        """Refuses a member that is too large for the images or for this machine."""
        most_images: dict[Member, int] = {}
        for task in self.missing():
            images = self._images(task.fold)
            most_images[task.member] = max(images, most_images.get(task.member, 0))
        for member, images in most_images.items():
            member.check_limits(self.material, images)

    def register(self) -> None:
        out = self.job.out
        settle_folder(out)
        if self.missing():
            # Weights that cannot be had are an error before anything is written.
            _ = self.material.weights
        if not self.job.experiment:
            self._use(storage.register(out, self.data, self.job.recipe, self._hashes))
        with storage.lock(out, out):
            register_code(self.folder, self._codes, self.plugin)
            # Another run may have met this code first, and named it.
            self._look_up_codes()

    def result(self, task: Task, on_step: Callable[[], None]) -> Result:
        """Trains on every other fold and scores this one."""
        member = copy(task.member)  # The copy takes what it learns with it.
        rows = np.flatnonzero(trained_on(self.folds, task.fold))
        started = time.perf_counter()
        member.fit(self.material, rows, task.fold, on_step)
        trained = time.perf_counter()
        result = member.score(self.material, np.flatnonzero(self.folds == task.fold))
        if len(validation := np.flatnonzero(self.folds == VALIDATION)):
            scores = member.score(self.material, validation).arrays["scores"]
            result.arrays["scores_validation"] = scores
        about = About(
            diverged=False,
            precision="fp32",
            device=self.material.device.type,
            threads=torch.get_num_threads(),
            train_seconds=trained - started,
            test_seconds=time.perf_counter() - trained,
        )
        return Result(about | result.about, result.arrays)

    def _lift_cap(self) -> None:
        """Only where it would be reached, so that a small set keeps its recipe."""
        capped = self.job.recipe.replace(max_steps=None)
        self.lifts_cap = is_cut_short(capped, most_trained_on(self.folds))
        if self.lifts_cap:
            lifted = capped.replace(max_steps=0)
            self.job = self.job.model_copy(update={"recipe": lifted})

    def _locate(self) -> Path:
        out, recipe = self.job.out, self.job.recipe
        if self.plugin:  # A stored recipe may be named after its plugin.
            with_plugin = self._hashes | {"plugin": self.plugin.hash}
            if storage.locate(out, self.data, recipe, with_plugin).exists():
                self._hashes = with_plugin
        return storage.locate(out, self.data, recipe, self._hashes)

    def _images(self, fold: int) -> int:
        return int(trained_on(self.folds, fold).sum())

    def _use(self, recipe_folder: Path) -> None:
        """An experiment goes on with the folds and the scale that it stored."""
        self.folder = backbone_folder(recipe_folder, self.job.recipe.backbone)
        if (recipe_folder / "split.json").exists():
            stored = Stored(self.folder)
            self.data.folds = stored.manifest.folds
            if stored.manifest.scaling != self.data.scaling:
                self._read_as_stored(stored)
        self._look_up_codes()

    def _look_up_codes(self) -> None:
        by_stem = {member.name.stem: member for member in self.members}
        self._identities = {
            stem: member.identity(self.plugin) for stem, member in by_stem.items()
        }
        self._codes = {
            stem: code_in(self.folder, stem, identity)
            for stem, identity in self._identities.items()
        }

    def _read_as_stored(self, stored: Stored) -> None:
        data, again = self.data, read_dataset(stored, self.job.source)
        if reads_as_viewed(again.scaling) and not reads_as_viewed(data.scaling):
            data.remarks = [*data.remarks, Note.of("own_windows")]
        data.images, data.files, data.scaling = again.images, again.files, again.scaling

    def _test_folds(self, wanted: list[int] | None) -> list[int]:
        folds = tested_folds(self.folds.tolist())
        if absent := set(wanted or ()) - set(folds):
            raise ValueError(
                f"{self.data.name} has no fold {min(absent)}. Its folds are {folds}."
            )
        return wanted or folds


def _members(job: Job) -> dict[Member, list[int] | None]:
    """Each once, though `melu4` and `melu4@1` name the same, with its folds."""
    members: dict[Name, tuple[Member, list[int] | None]] = {}
    for name, folds in job.members.items():
        member = member_named(name)
        members.setdefault(member.name, (member, folds))
    asked = dict(members.values())
    if job.unlabelled and not any(member.takes_unlabelled for member in asked):
        raise ValueError(
            "Only members like skelm_raf and readout_melu8_sk use --unlabelled. "
            "Add one."
        )
    return asked
