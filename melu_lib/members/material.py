"""What the members of one experiment learn from, and the work that they share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from melu_lib.datasets.decode import Decoded, decode
from melu_lib.datasets.listing import unlabelled_listing
from melu_lib.datasets.load import Dataset
from melu_lib.datasets.walk import find_images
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
        """`make(self, *arguments)` of the first call, kept for later ones."""
        if make not in self._made:
            self._made[make] = make(self, *arguments)
        return self._made[make]

    @cached_property
    def weights(self) -> dict[str, Tensor] | None:
        return fetch_weights(self.recipe.backbone, self.recipe.weights)

    @cached_property
    def images(self) -> Tensor:
        return move_if_room(self.data.images, self.device)

    def held_out_together(self, rows: np.ndarray) -> np.ndarray:
        """A number for each row. A member's search leaves equal ones out together."""
        units = self.data.units[rows]
        given = self.data.given_folds if self.recipe.given_folds else None
        if self.data.groups is not None or given is None or len(set(given[rows])) == 1:
            return units
        # A set's own folds usually part its patients. Copies go with the first of them.
        return pd.Series(given[rows]).groupby(units).transform("first").to_numpy()

    @cached_property
    def unlabelled(self) -> Decoded:
        folder = Path(str(self.unlabelled_folder))
        if not (folder.is_dir() and (paths := find_images(folder)[0])):
            raise ValueError(f"--unlabelled {folder} is not a folder of images.")
        listing = unlabelled_listing(folder, paths)
        decoded = decode(listing, *reading_of(self.recipe), self.data.scaling)
        decoded.refuse_broken()
        # A labelled image among them, even turned, would show a fold its test images.
        labelled = self.data.files["turned_hash"]
        new = ~decoded.files["turned_hash"].isin(labelled).to_numpy()
        if not new.any():
            raise ValueError(f"Every image in {folder} is among the labelled ones.")
        return Decoded(decoded.images[new], decoded.files[new], decoded.scaling, {})

    @property
    def unlabelled_hash(self) -> str:
        """Part of a member's name, so that other images make another member."""
        if not self.unlabelled_folder:
            return ""
        return json_hash(list(self.unlabelled.files["file_hash"]))[:8]
