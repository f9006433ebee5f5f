"""The JSON files of a study and of a model. docs/format.md describes them."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError, field_validator, model_validator

from melu_lib.datasets.grouping import Grouping
from melu_lib.datasets.notes import Note
from melu_lib.support.files import read_json, write_json
from melu_lib.training.recipe import stored_recipe

FORMAT = 1


class Record(BaseModel):
    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_json(path))
        except ValidationError as error:
            fault = error.errors()[0]
            place = f" at {list(fault['loc'])}" if fault["loc"] else ""
            cause = fault.get("ctx", {}).get("error", fault["msg"])
            raise ValueError(f"{path} is damaged{place}: {cause}.") from None

    def write(self, path: Path) -> None:
        write_json(self.model_dump(), path)


class Marker(Record):
    """`study.json`, and the start of `model.json`."""

    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise FileNotFoundError(
                f"{path.parent} is not a {path.stem}: it has no {path.name}."
            )
        stored = read_json(path)
        if not isinstance(stored, dict) or "format" not in stored:
            raise ValueError(f"{path} is damaged: it states no format.")
        if stored["format"] != FORMAT:
            raise ValueError(
                f"{path} has format {stored['format']}, and this melu-lib reads "
                f"{FORMAT}. Upgrade it."
            )
        return super().read(path)


class DatasetRecord(Record):
    fingerprint: str
    sources: list[str]
    simulated: bool
    classes: list[str]
    paths: list[str]
    hashes: list[str] = []
    labels: list[int]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self.labels) != len(self.paths):
            raise ValueError("it has not one label for each path")
        if len(self.hashes) not in (0, len(self.paths)):
            raise ValueError("it has not one hash for each path")
        if not set(self.labels) <= set(range(len(self.classes))):
            raise ValueError("a label is none of its classes")
        if not self.sources:
            raise ValueError("it has no source")
        return self


class RecipeRecord(Record):
    settings: dict[str, Any]  # as `stored_recipe` takes them
    hashes: dict[str, str]
    scaling: dict[str, list[float]]

    @model_validator(mode="after")
    def _is_a_recipe(self) -> Self:
        if "preset" not in self.settings:
            raise ValueError("it names no preset")
        stored_recipe(self.settings | {"backbone": "small"})
        return self


class SplitRecord(Record):
    fingerprint: str
    given: bool
    notes: list[Note]
    folds: list[int]
    groups: list[str] | None
    ties: list[int] | None = None  # empty if nothing is tied; older splits do not say
    grouping: Grouping | None = None
    # Of an outside set: what the model that scored it was trained on.
    model_dataset: str = ""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.groups is not None and len(self.groups) != len(self.folds):
            raise ValueError("it has not one group for each image")
        if self.ties and len(self.ties) != len(self.folds):
            raise ValueError("it has not one tie for each image")
        return self

    @field_validator("notes", mode="before")
    @classmethod
    def _upgrade_sentences(cls, notes: Any) -> Any:
        if not isinstance(notes, list):
            return notes
        return [Note.of("worded", text=n) if isinstance(n, str) else n for n in notes]
