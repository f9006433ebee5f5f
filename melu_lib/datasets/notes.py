"""What a user should know of a set, or must decide about it, as values."""

import tomllib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Self

from pydantic import BaseModel, ConfigDict, field_validator

from melu_lib.support.messages import bullets, printable


class Note(BaseModel):
    """A finding. With `ways` it is a doubt, and each way is a choice that settles it.

    Its words are the entry for its `kind` in `reports/templates/notes.toml`.
    """

    model_config = ConfigDict(frozen=True)

    kind: str
    count: int = 0  # of the files, classes or groups that it is about
    names: tuple[str, ...] = ()  # the first few of them
    facts: dict[str, int | float | str] = {}
    ways: tuple["Note", ...] = ()

    @field_validator("kind")
    @classmethod
    def _has_words(cls, kind: str) -> str:
        if kind not in _wording():
            raise ValueError(f"no note is of the kind {kind!r}")
        return kind

    @classmethod
    def of(
        cls,
        kind: str,
        names: Iterable[object] = (),
        *,
        most: int = 5,
        ways: Iterable["Note"] = (),
        **facts: float | str,
    ) -> Self:
        every = [printable(str(name)) for name in names]
        shown = tuple(every[:most])
        return cls(
            kind=kind, count=len(every), names=shown, facts=facts, ways=tuple(ways)
        )

    def __str__(self) -> str:
        names, rest = ", ".join(self.names), self.count - len(self.names)
        if rest:
            names += f" and {rest} more"
        text = _wording()[self.kind].format(count=self.count, names=names, **self.facts)
        heading = f"{text} Choose one:" if self.ways else text
        return bullets(heading, map(str, self.ways))


@cache
def _wording() -> dict[str, str]:
    file = files("melu_lib") / "reports" / "templates" / "notes.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))
