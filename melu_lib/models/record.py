"""`model.json`. docs/format.md describes it."""

import sys
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from melu_lib.activations.identity import Identity
from melu_lib.datasets.grouping import Grouping
from melu_lib.datasets.ties import LOSSY
from melu_lib.models.memory import (
    DIGITS,
    are_resaved,
    as_signs,
    group_hash,
    older_group_hashes,
)
from melu_lib.study.records import Marker, RecipeRecord

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_TRAITS = {"width", "height", "brightness", "colour"}


class ModelRecord(RecipeRecord, Marker):
    dataset: str
    simulated: bool
    classes: list[str] = Field(min_length=2)
    traits: dict[str, tuple[float, float]]
    versions: dict[str, str]
    members: dict[str, Any] = Field(min_length=1)  # each one's `About`
    trained_on: list[str]
    # The rest is absent from older models.
    checksums: dict[str, str] = Field(default_factory=dict)
    identities: dict[str, Identity | None] = Field(default_factory=dict)  # by member
    code: dict[str, str] = Field(default_factory=dict)  # in their place, before 1.3
    grouping: Grouping | None = None
    trained_on_groups: list[str] = Field(default_factory=list)
    likenesses: list[Annotated[str, Field(pattern="^[0-9a-f]{128}$")]] | None = None
    trained_on_lossy: bool = False  # Some training image was a JPEG or its like.

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a class is named twice")
        if set(self.traits) != _TRAITS:
            raise ValueError(f"traits must be {', '.join(sorted(_TRAITS))}")
        if {len(ends) for ends in self.scaling.values()} != {2}:
            raise ValueError("scaling must give black and white for each depth")
        return self

    @property
    def side_seen(self) -> int:
        """The side of the largest square of a training image that the model saw."""
        side = int(min(self.traits["width"][1], self.traits["height"][1]))
        return min(side, self.settings.get("crop") or side)

    @property
    def has_exact_maps(self) -> bool:
        """One linear read-out has. A mean of several members' probabilities has not."""
        first, *others = self.members.values()
        return not others and first.get("readout", {}).get("kernel") == "linear"

    def was_fitted_with(
        self, member: str, present: Identity | None, has_plugin: bool
    ) -> bool:
        """`present` is None for the library's code. A plugin's file was checked."""
        if member in self.identities:
            fitted = self.identities[member]
            if fitted is None or present is None:
                return fitted is present
            # Its weights are stored by name, so here the names count too.
            return present.shapes == fitted.shapes and present.predicts_as(fitted)
        if has_plugin or member not in self.code:
            return True
        if present is None or not self.code[member]:
            return present is None and not self.code[member]
        # Another version of Python gives the same source another hash.
        comparable = self.versions.get("python") == PYTHON
        return present.source == self.code[member] or not comparable

    def has_images(self, files: pd.DataFrame) -> pd.Series:
        """Which of these decoded files are training images, or copies of one."""
        # Older models hold the hash of the pixels as they lie.
        hashes = files[["turned_hash", "pixel_hash"]]
        same = hashes.map(lambda each: each[:DIGITS] in self._images).any(axis=1)
        lossy = files["format"].isin(LOSSY) | self.trained_on_lossy
        resaved = are_resaved(files["sketch"][lossy & ~same], self._signs)
        return same | resaved.reindex(same.index, fill_value=False)

    def has_group(self, name: str) -> bool:
        if self.likenesses is None:  # which came with the one spelling of a name
            return not self._groups.isdisjoint(older_group_hashes(name))
        return group_hash(name) in self._groups

    @cached_property
    def _images(self) -> set[str]:
        return set(self.trained_on)

    @cached_property
    def _signs(self) -> np.ndarray:
        return as_signs(self.likenesses or ())

    @cached_property
    def _groups(self) -> set[str]:
        return set(self.trained_on_groups)
