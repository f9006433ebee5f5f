"""The columns, tags and folders of a set that might mark its groups."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from melu_lib.datasets import words
from melu_lib.datasets.dicom import patient_id
from melu_lib.datasets.grouping import Grouping
from melu_lib.datasets.images import may_be_dicom
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.splits import is_split_name

FEW = 5  # Fewer groups than this cannot fill the usual folds.
# The order in which they are read. What comes later may number the parts of a group.
WHOLE_COLUMN, PART_COLUMN, FOLDER, NAME = range(4)
_HEADING = re.compile(
    rf"(?i)(?<![a-z])({'|'.join(words.NOUNS)}|sample)[\W_]*(?:{words.ID_WORDS})?$"
)


@dataclass(eq=False)
class Candidate:
    """One way to read the groups, with what tells it from a mere number."""

    kind: Literal["column", "folder", "name", "dicom"]
    option: str
    values: Sequence[str]  # for each image; "" where it has none
    noun: str = ""  # only if the set itself says so, as in "patient7"
    place: tuple[int, ...] = ()
    lettered: bool = True  # as "P7" is, and "7" and "img7" are not
    last: bool = False  # no field that varies comes after it in a name

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.values) - {""}

    @cached_property
    def counts_up(self) -> bool:
        return self.noun == "well" or words.count_up(self.distinct)

    @cached_property
    def numbered(self) -> bool:
        return words.are_numbered(self.distinct)

    @property
    def few(self) -> bool:
        return len(self.distinct) < FEW

    @property
    def whole(self) -> bool:
        return self.noun in words.WHOLES.values()

    @property
    def missing_share(self) -> float:
        return self.values.count("") / len(self.values)

    def lies_within(self, other: "Candidate") -> bool:
        """Whether keeping the other's groups together also keeps these together."""
        pairs = set(zip(self.values, other.values, strict=True))
        spread = Counter(own for own, theirs in pairs if own and theirs)
        return max(spread.values(), default=0) == 1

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


def from_column(listing: Listing, heading: str) -> Candidate:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    named = _HEADING.search(spaced)
    noun = words.NOUNS.get(named[1].lower(), "sample") if named else ""
    place = WHOLE_COLUMN if noun in words.WHOLES.values() else PART_COLUMN
    return Candidate("column", heading, listing.columns[heading], noun, (place,))


def from_dicom(listing: Listing) -> Candidate:
    ids = [
        patient_id(listing.root / path) if may_be_dicom(path) else ""
        for path in listing.paths
    ]
    return Candidate("dicom", "dicom", ids, "patient", (WHOLE_COLUMN,))


def from_subfolders(listing: Listing) -> Candidate:
    values = listing.subfolders or _own_folders(listing)
    noun = words.noun_of(set(values) - {""})
    return Candidate("folder", "folder", values, noun, (FOLDER, 0))


def outside_names(listing: Listing) -> Iterator[Candidate]:
    """All that might mark the groups, apart from the fields of the file names."""
    for heading in listing.columns:
        column = from_column(listing, heading)
        if column.noun and len(column.distinct) > 1:
            yield column
    # Some anonymisers give every file the same id.
    if listing.arrays is None and len((ids := from_dicom(listing)).distinct) > 1:
        yield ids
    if listing.subfolders and _subfolders_count(listing):
        yield from_subfolders(listing)
    yield from _folder_levels(listing)


def divides_a_class(values: Sequence[str], classes: Sequence[object]) -> bool:
    pairs = {pair for pair in zip(classes, values, strict=True) if pair[1]}
    return len(pairs) > len({label for label, _ in pairs})


def _subfolders_count(listing: Listing) -> bool:
    folders = from_subfolders(listing)
    if len(folders.distinct) < 2 or all(map(words.VIEW.fullmatch, folders.distinct)):
        return False
    if folders.noun:
        return True
    if folders.missing_share and folders.few:  # such as one folder of rejects
        return False
    return divides_a_class(folders.values, listing.labels)


def _folder_levels(listing: Listing) -> Iterator[Candidate]:
    """Any level of folders that names subjects, or numbers many of something."""
    rows = [path.split("/")[:-1] for path in listing.paths]
    for level in range(min(map(len, rows))):
        values = [row[level] for row in rows]
        names = set(values)
        if not 1 < len(names) < len(values) or values == listing.labels:
            continue
        if any(is_split_name(n) or words.NO_SUBJECT.fullmatch(n) for n in names):
            continue
        pattern = rf"^(?:[^/]*/){{{level}}}([^/]+)/"
        noun = words.noun_of(names)
        found = Candidate("folder", pattern, values, noun, (FOLDER, 1 + level))
        many = found.numbered and not found.few
        if noun or (many and divides_a_class(values, listing.labels)):
            yield found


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
