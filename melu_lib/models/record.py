"""`model.json`. docs/format.md describes it."""

from typing import Any

from pydantic import Field

from melu_lib.study.records import Marker, RecipeRecord

HASH_PREFIX = 16  # of each picture's hash in `trained_on`


class ModelRecord(RecipeRecord, Marker):
    dataset: str
    simulated: bool
    classes: list[str]
    traits: dict[str, tuple[float, float]]
    versions: dict[str, str]
    members: dict[str, Any]  # each one's `About`
    trained_on: list[str]
    checksums: dict[str, str] = Field(
        default_factory=dict
    )  # of the files of tensors; 1.0 kept none
