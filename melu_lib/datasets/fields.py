"""The columns, tags, folders and parts of names that tell a set's images apart."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from melu_lib.datasets import words
from melu_lib.datasets.dicom import dicom_ids
from melu_lib.datasets.grouping import Grouping, spelling
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.splits import is_split_name

FEW = 5  # Fewer groups than this cannot fill the usual folds.
_NAMED_HEADING = re.compile(
    rf"(?i)(?<![a-z])({'|'.join(words.NOUNS)}|sample)[\W_]*(?:{words.ID_WORDS})?$"
)
_ID_HEADING = re.compile(rf"(?i)(?<![a-z])(?:{words.ID_WORDS})$")


@dataclass(eq=False)
class Field:
    """One way to read the groups."""

    kind: Literal["column", "folder", "name", "dicom"]
    option: str  # the value of --groups
    values: Sequence[str]  # for each image; "" where it has none
    noun: str = ""  # only if the set itself says so, as in "patient7"
    bare: bool = False  # a folder, or a number with no word or one such as "tile"
    code: bool = False  # random letters and digits, such as a hash
    of_subjects: bool = False  # folders that are laid out as patients' are

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.values) - {""}

    @cached_property
    def keys(self) -> list[str | int]:
        """Equal for the images of one group. An image with no value is alone."""
        spelt = {value: spelling(value) for value in self.distinct}
        return [spelt.get(value, row) for row, value in enumerate(self.values)]

    @property
    def missing(self) -> float:
        return self.values.count("") / len(self.values)

    @property
    def named(self) -> bool:
        return bool(self.noun) or self.of_subjects

    @property
    def whole(self) -> bool:
        return self.noun in words.WHOLES.values()

    def holds(self, other: "Field") -> bool:
        """Whether keeping these groups together also keeps the other's together."""
        return len(set(zip(self.keys, other.keys, strict=True))) == len(set(other.keys))

    def grouping(self, paths: Sequence[str], automatic: bool) -> Grouping:
        example = next(row for row, value in enumerate(self.values) if value)
        return Grouping(
            kind=self.kind,
            option=self.option,
            noun=self.noun or "group",
            example_path=paths[example],
            example_group=self.values[example],
            automatic=automatic,
        )


def from_column(listing: Listing, heading: str) -> Field:
    named = _NAMED_HEADING.search(_spaced(heading))
    noun = words.NOUNS.get(named[1].lower(), "sample") if named else ""
    return Field("column", heading, listing.columns[heading], noun)


def from_dicom(listing: Listing) -> Field:
    """Each file's patient. Where an anonymiser took that away, its examination."""
    ids = [dicom_ids(listing.root / path) for path in listing.paths]
    visits = [each.study or each.series for each in ids]
    patients = [each.patient for each in ids]
    if len(set(patients) - {""}) == 1 < len(set(listing.labels)):  # as "Anonymous"
        patients = [""] * len(ids)
    known = {v: p for v, p in zip(visits, patients, strict=True) if v and p}
    values = [p or known.get(v, v) for v, p in zip(visits, patients, strict=True)]
    noun = "patient" if any(patients) else "examination"
    return Field("dicom", "dicom", values, noun)


def from_subfolders(listing: Listing) -> Field:
    return _folder("folder", listing.subfolders or _own_folders(listing), listing)


def outside_names(listing: Listing) -> list[Field]:
    """The columns and tags, those of patients first. Then the folders, outside in."""
    columns = [from_column(listing, heading) for heading in listing.columns]
    stated = [c for c in columns if c.noun or _ID_HEADING.search(_spaced(c.option))]
    if not any(each.noun for each in stated):
        stated += [each for each in columns if _may_hold_ids(each, listing.labels)]
    if listing.arrays is None:
        stated.append(from_dicom(listing))
    stated.sort(key=lambda each: (not each.whole, not each.noun))
    folders = [from_subfolders(listing)] if listing.subfolders else []
    for level, names in _levels(listing):
        folders.append(_folder(rf"^(?:[^/]*/){{{level}}}([^/]+)/", names, listing))
    views = [f for f in folders if all(map(words.VIEW.fullmatch, f.distinct))]
    return stated + [each for each in folders if each not in views]


def folder_paths(listing: Listing) -> Iterator[Field]:
    """A folder with those above it, for numbers that start again in each."""
    for level, names in list(_levels(listing))[1:]:
        if len(set(names)) > 1 and not all(map(words.VIEW.fullmatch, set(names))):
            paths = ["/".join(path.split("/")[: level + 1]) for path in listing.paths]
            yield Field("folder", rf"^((?:[^/]*/){{{level}}}[^/]+)/", paths)


def _spaced(heading: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)


def _may_hold_ids(column: Field, labels: list[str]) -> bool:
    """Unlike an age or a sex, its values keep to one class, or are long numbers."""
    pairs = set(zip(column.values, labels, strict=True))
    long = all(re.search(r"(?<![\d.,])\d{3}", value) for value in column.distinct)
    many = len(column.distinct) >= FEW
    return many and (long or len(pairs) <= 1.1 * len(column.distinct))


def _levels(listing: Listing) -> Iterator[tuple[int, list[str]]]:
    rows = [path.split("/")[:-1] for path in listing.paths]
    for level in range(min(map(len, rows))):
        names = [row[level] for row in rows]
        if names != listing.labels and not any(map(is_split_name, set(names))):
            yield level, names


def _folder(option: str, values: list[str], listing: Listing) -> Field:
    names = set(values) - {""}
    if not words.are_numbered(names):
        return Field("folder", option, values)
    holds_classes = f"{values[0]}/{listing.labels[0]}/" in listing.paths[0]
    of_subjects = all(map(words.PATIENT.fullmatch, names)) or (
        holds_classes and not words.count_up(names)
    )
    noun = words.noun_of(names)
    return Field("folder", option, values, noun, bare=True, of_subjects=of_subjects)


def _own_folders(listing: Listing) -> list[str]:
    """For images in no known layout: the first folder in which they differ."""
    rows = [
        [name for name in (listing.root / path).absolute().parts[:-1] if name != label]
        for path, label in zip(listing.paths, listing.labels, strict=True)
    ]
    for level in range(max(map(len, rows))):
        names = [row[level] if level < len(row) else "" for row in rows]
        if len(set(names)) > 1 and not all(map(is_split_name, set(names))):
            return names
    return [row[-1] for row in rows]
