"""What the members of one experiment learn from, and the work that they share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from melu_lib.datasets.decode import Decoded, decode
from melu_lib.datasets.folders import find_images
from melu_lib.datasets.listing import unlabelled_listing
from melu_lib.datasets.load import Dataset
from melu_lib.networks.backbones import fetch_weights
from melu_lib.support.files import json_hash
from melu_lib.training.hardware import move_if_room
from melu_lib.training.inputs import reading_of
from melu_lib.training.recipe import Recipe

T = TypeVar("T")


@dataclass
class Material:
    data: Dataset
    recipe: Recipe
    device: torch.device
    unlabelled_folder: str | None = None
    _made: dict[Callable[..., Any], Any] = field(default_factory=dict)

    def once(self, make: Callable[..., T], *arguments: Any) -> T:
        """`make(self, *arguments)` of the first call, kept for every later member and fold."""
        if make not in self._made:
            self._made[make] = make(self, *arguments)
        return self._made[make]

    @cached_property
    def weights(self) -> dict[str, Tensor] | None:
        return fetch_weights(self.recipe.backbone, self.recipe.weights)

    @cached_property
    def images(self) -> Tensor:
        return move_if_room(self.data.images, self.device)

    @property
    def groups(self) -> np.ndarray:
        """Images that must be held out together: those of a group, or else the copies of one picture."""
        return (
            self.data.files["pixel_hash"].to_numpy()
            if self.data.groups is None
            else self.data.groups
        )

    @cached_property
    def unlabelled(self) -> Decoded:
        folder = Path(str(self.unlabelled_folder))
        if not (folder.is_dir() and (paths := find_images(folder)[0])):
            raise ValueError(f"--unlabelled {folder} is not a folder of images.")
        decoded = decode(
            unlabelled_listing(folder, paths),
            *reading_of(self.recipe),
            self.data.scaling,
        )
        decoded.refuse_broken()
        # A labelled image among them would let a fold see its own test images.
        new = (
            ~decoded.files["pixel_hash"].isin(self.data.files["pixel_hash"]).to_numpy()
        )
        if not new.any():
            raise ValueError(f"Every image in {folder} is among the labelled ones.")
        return Decoded(decoded.images[new], decoded.files[new], decoded.scaling, {})

    @property
    def unlabelled_hash(self) -> str:
        """Part of a semi-supervised member's name, so that other images make another member."""
        return (
            json_hash(list(self.unlabelled.files["file_hash"]))[:8]
            if self.unlabelled_folder
            else ""
        )
