"""Where the groups of a set came from. Studies and models store this value."""

import re
from collections.abc import Iterable
from typing import Literal
from unicodedata import normalize

from pydantic import BaseModel, ConfigDict

from melu_lib.datasets.notes import Note
from melu_lib.support.messages import printable, shell_line

# Models store hashes of `spelling`, so this does not follow the lists in words.py.
_TITLE = re.compile(
    r"^(?:p|id|pid|pt|pat|sub|subj|wsi)[-_ #=]*(?=\d)|"
    "^(?:patient|case|subject|person|participant|donor|animal|mouse|rat|plate|slide|"
    r"well|specimen|biopsy|lesion|video)(?:[-_ ]?(?:id|no|nr))?[-_ #=]*(?=[a-z]?\d)"
)
_PADDING = re.compile(r"(?<=[^\W\d_])[-_ ](?=\d)|(?<!\d)0+(?=\d)|(?<=\d)\.0+$")


def spelling(name: str) -> str:
    """The same for all the ways in which people write one group's name.

    >>> {spelling(name) for name in ("P7", "p07", "Patient 007", "7", "7.0")}
    {'7'}
    """
    return _PADDING.sub("", _TITLE.sub("", normalize("NFC", name).casefold().strip()))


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
            "dicom": "the DICOM files' ids",
        }[self.kind]

    @property
    def example(self) -> str:
        return printable(f"{self.example_path} is of {self.noun} {self.example_group}")

    def sentence(self, count: int) -> str:
        """What the output and the report say of a set that has `count` groups."""
        verb = "found in" if self.automatic else "read from"
        return f"{count:,} {self.noun}s were {verb} {self.origin}: {self.example}."


def ways(groupings: Iterable[Grouping]) -> list[Note]:
    """The choices that settle a doubt about the groups."""
    read = (Note.of("way_groups", flag=g.flag, example=g.example) for g in groupings)
    return [*read, Note.of("way_none")]
