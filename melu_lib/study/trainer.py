"""Fits any member, a network or an ELM, on some rows of one dataset."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.activations import activation_path
from melu_lib.datasets.decode import Decoded, decode
from melu_lib.datasets.folders import find_images
from melu_lib.datasets.images import Reading
from melu_lib.datasets.listing import unlabelled_listing
from melu_lib.datasets.load import Dataset, load_dataset
from melu_lib.elm.member import Head, fit_head
from melu_lib.files import json_hash
from melu_lib.members import is_elm, split_repeat, with_repeat
from melu_lib.networks.backbones import fetch_weights
from melu_lib.study.storage import Result
from melu_lib.training.features import frozen_backbone, frozen_features
from melu_lib.training.hardware import move_if_room, seeded, uses_bf16
from melu_lib.training.loop import has_diverged, probabilities, train
from melu_lib.training.member import Layers, build_member, layer_arrays, member_seed, sample_rows
from melu_lib.training.recipe import Recipe


def reading_of(recipe: Recipe) -> tuple[int, Reading]:
    """The size at which images are kept, and how they are read."""
    return recipe.size * recipe.oversample, Reading(recipe.channels, recipe.projection, recipe.crop)


def load_for(source: str | Path, recipe: Recipe) -> Dataset:
    size, reading = reading_of(recipe)
    return load_dataset(source, size, groups=recipe.groups, **vars(reading))


@dataclass
class Trainer:
    data: Dataset
    recipe: Recipe
    device: torch.device
    unlabelled: str | None = None

    @cached_property
    def weights(self) -> dict[str, Tensor] | None:
        return fetch_weights(self.recipe.backbone, self.recipe.weights)

    @cached_property
    def backbone(self) -> nn.Module:
        return frozen_backbone(self.recipe, self.device)

    def stored_name(self, member: str) -> str:
        """An SK-ELM's name carries a hash of its unlabelled images, so other images make another member."""
        name, repeat = split_repeat(member)
        if not (self.unlabelled and name in ("skelm_raf", "skelm_rbf")):
            return member
        return with_repeat(f"{name}+{json_hash(list(self._unlabelled.files['file_hash']))[:8]}", repeat)

    def steps(self, member: str, images: int) -> int:
        return 1 if is_elm(member) else self.recipe._steps(images)[1]

    def network(
        self, member: str, rows: np.ndarray, fold: int | None, on_step: Callable[[], None]
    ) -> tuple[nn.Module, Layers, np.ndarray]:
        classes, weights = len(self.data.classes), self.weights
        with seeded(member_seed(self.recipe.seed, member, fold), self.device):
            sample = self._images[sample_rows(rows)]
            network, layers = build_member(member, self.recipe, classes, weights, sample, self.device)
            return (
                network,
                layers,
                train(network, self._images, self.data.labels, rows, classes, self.recipe, on_step),
            )

    def head(self, member: str, rows: np.ndarray, fold: int | None) -> Head:
        kind, _, extra = split_repeat(member)[0].partition("+")
        return fit_head(
            kind,
            self._features[rows],
            self.data.labels[rows],
            len(self.data.classes),
            groups=self.data.files["pixel_hash"].to_numpy()[rows]
            if self.data.groups is None
            else self.data.groups[rows],
            unlabelled=self._unlabelled_features if extra else None,
            balanced=self.recipe.class_weights,
            seed=member_seed(self.recipe.seed, member, fold),
        )

    def result(self, member: str, folds: np.ndarray, fold: int, on_step: Callable[[], None]) -> Result:
        """Trains on every other fold and scores this one."""
        rows, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        about: dict[str, Any] = {"device": self.device.type, "threads": torch.get_num_threads()}
        started = time.perf_counter()
        if is_elm(member):
            head = self.head(member, rows, fold)
            trained = time.perf_counter()
            scores = head.probabilities(self._features[held_out]).astype(np.float32)
            about |= {"diverged": False, "elm": head.settings, "precision": "fp32"}
            arrays = {"scores": scores, "scores_plain": scores}
        else:
            network, layers, losses = self.network(member, rows, fold, on_step)
            trained, images = time.perf_counter(), self._images[held_out]
            plain = probabilities(network, images, self.recipe, views=False)
            scores = probabilities(network, images, self.recipe) if self.recipe.views else plain
            arrays = {"scores": scores, "scores_plain": plain, "losses": losses}
            diverged = has_diverged(losses, len(self.data.classes)) or not np.isfinite([scores, plain]).all()
            if not diverged:
                arrays |= layer_arrays(network, layers, self._images[sample_rows(rows)], self.recipe)
            about |= {
                "diverged": bool(diverged),
                "layers": layers,
                "activation_path": activation_path(self.device),
            }
            about["precision"] = "bf16" if uses_bf16(self.recipe.precision, self.device) else "fp32"
        about |= {"train_seconds": trained - started, "test_seconds": time.perf_counter() - trained}
        return Result(about, arrays)

    @cached_property
    def _images(self) -> Tensor:
        return move_if_room(self.data.images, self.device)

    @cached_property
    def _features(self) -> np.ndarray:
        return frozen_features(self._images, self.recipe, self.backbone)

    @cached_property
    def _unlabelled(self) -> Decoded:
        folder = Path(str(self.unlabelled))
        if not (folder.is_dir() and (paths := find_images(folder)[0])):
            raise ValueError(f"--unlabelled {folder} is not a folder of images.")
        decoded = decode(unlabelled_listing(folder, paths), *reading_of(self.recipe), self.data.scaling)
        decoded.refuse_broken()
        # A labelled image among them would let a fold see its own test images.
        new = ~decoded.files["pixel_hash"].isin(self.data.files["pixel_hash"]).to_numpy()
        if not new.any():
            raise ValueError(f"Every image in {folder} is among the labelled ones.")
        return Decoded(decoded.images[new], decoded.files[new], decoded.scaling, {})

    @cached_property
    def _unlabelled_features(self) -> np.ndarray:
        return frozen_features(self._unlabelled.images, self.recipe, self.backbone)
