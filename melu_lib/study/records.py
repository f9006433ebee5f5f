"""The JSON files of a study and of a model. docs/format.md describes them."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from melu_lib.support.files import read_json, write_json

FORMAT = 1


class Record(BaseModel):
    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_json(path))
        except ValidationError as error:
            fault = error.errors()[0]
            raise ValueError(
                f"{path} is damaged at {list(fault['loc'])}: {fault['msg']}."
            ) from None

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
        if (found := read_json(path).get("format")) != FORMAT:
            raise ValueError(
                f"{path} has format {found}, and this melu-lib reads {FORMAT}. Upgrade it."
            )
        return super().read(path)


class DatasetRecord(Record):
    fingerprint: str
    sources: list[str]
    simulated: bool
    classes: list[str]
    paths: list[str]
    labels: list[int]


class RecipeRecord(Record):
    settings: dict[str, Any]  # as `stored_recipe` takes them
    hashes: dict[str, str]
    scaling: dict[str, list[float]]


class SplitRecord(Record):
    fingerprint: str
    given: bool
    notes: list[str]
    folds: list[int]
    groups: list[str] | None
    grouping: dict[str, Any] | None = None
    # Of an outside set: what the model that scored it was trained on.
    model_dataset: str = ""

    @property
    def looked_for_groups(self) -> bool:
        """A split stored without `grouping` was made with no look at the file names."""
        return "grouping" in self.model_fields_set


class CodeRecord(Record):
    """`code.json`: hashes of the user's code behind each name that has any."""

    first: dict[str, str] = {}  # its results lie under the bare name
    current: dict[str, str] = {}  # its results are shown under the bare name

    @classmethod
    def read(cls, path: Path) -> Self:
        return super().read(path) if path.exists() else cls()

    def is_own(self, base: str) -> bool:
        """A stored study marks the library's own `gelu` and `silu` as "builtin"."""
        return self.current.get(base, "builtin") != "builtin"
