"""Where the groups of a set came from. Studies and models store this value."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict

from melu_lib.support.messages import bullets, printable, shell_line


class Grouping(BaseModel):
    """One way to tell which images belong to the same patient, slide or well."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["column", "folder", "name", "dicom"]
    option: str  # the value of --groups that gives these groups
    noun: str = "group"  # what one group is; its plural ends in s
    example_path: str
    example_group: str
    automatic: bool = False

    @property
    def flag(self) -> str:
        return shell_line(["--groups", self.option])

    @property
    def origin(self) -> str:
        return {
            "column": f"the column {self.option!r}",
            "folder": "the folders",
            "name": "the file names",
            "dicom": "the DICOM files' patient ids",
        }[self.kind]

    @property
    def example(self) -> str:
        return printable(f"{self.example_path} is of {self.noun} {self.example_group}")

    def sentence(self, count: int) -> str:
        """What the output and the report say of a set that has `count` groups."""
        verb = "found in" if self.automatic else "read from"
        return f"{count:,} {self.noun}s were {verb} {self.origin}: {self.example}."


def ways_on(problem: str, groupings: Iterable[Grouping], *first: str) -> str:
    """The problem, and a line with the option for each way to go on."""
    ways = [f"{each.flag}  if {each.example}" for each in groupings]
    alone = "--groups none  if the images are independent of each other"
    return bullets(f"{problem} Choose one:", [*first, *ways, alone])
