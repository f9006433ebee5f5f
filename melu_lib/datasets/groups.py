"""Gives a listing its groups: those that the user names, or those that it shows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from melu_lib.datasets import fields, words
from melu_lib.datasets.choice import choose
from melu_lib.datasets.fields import Field
from melu_lib.datasets.grouping import Grouping, spelling
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.notes import Note
from melu_lib.support.messages import some


def with_groups(listing: Listing, option: str | None = None) -> Listing:
    """The listing with the groups that `--groups` names, or else with those it shows.

    Where they cannot be decided it has none, and its `doubt` offers each reading.
    """
    if option in ("none", "copies"):
        return replace(listing, groups=None, grouping=None, doubt=None)
    if option:
        return _take(listing, _named(listing, option), automatic=False)
    if (heading := _heading(listing, "group")) and any(listing.columns[heading]):
        return _take(listing, _named(listing, heading), automatic=True)
    return listing if listing.doubt else _decide(listing)


def with_groups_like(listing: Listing, earlier: Grouping) -> Listing:
    """The groups read as those of another set were. Unchanged if that does not fit."""
    if earlier.kind == "column" and not _heading(listing, earlier.option):
        return listing
    try:
        found = _named(listing, earlier.option)
    except ValueError:
        return listing
    if not _is_like(found, earlier, listing):
        return listing
    return _take(listing, replace(found, noun=earlier.noun), automatic=True)


def grouping_in_paths(
    paths: Sequence[str], labels: Sequence[object]
) -> Grouping | None:
    """The groups that the paths alone show beyond doubt, for a study that has none."""
    listing = Listing(Path(), list(paths), list(map(str, labels)), arrays=())
    return _decide(listing).grouping


def groups_from_pattern(paths: Sequence[str], pattern: str) -> list[str]:
    """The first bracket or the whole match, in the file name or else in the path."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ValueError(
            f"--groups {pattern!r} is not a regular expression: {error}."
        ) from None
    groups, missed = [], []
    for path in paths:
        found = expression.search(path.rpartition("/")[2]) or expression.search(path)
        if found and found[0]:
            groups.append(found[min(1, expression.groups)] or found[0])
        else:
            missed.append(path)
    if missed:
        raise ValueError(
            f"--groups {pattern!r} is no column, and as a pattern it does not match "
            f"{some(missed)}."
        )
    return groups


def _decide(listing: Listing) -> Listing:
    taken, others = choose(listing)
    offered = [each.grouping(listing.paths, False) for each in others]
    listing = replace(listing, other_groupings=offered)
    if taken:
        return _take(listing, taken, automatic=True)
    if not others:
        return listing
    choices = [
        Note.of("way_reading", field.distinct, most=0, flag=g.flag, example=g.example)
        for field, g in zip(others, offered, strict=True)
    ]
    choices += [Note.of("way_copies"), Note.of("way_none")]
    first = others[0]
    gaps = _without_value(listing, first) if first.named else []
    kind = "column_gaps" if first.kind == "column" else "name_gaps"
    kind = kind if gaps else "which_groups"
    doubt = Note.of(kind, gaps, most=3, ways=choices, column=first.option)
    return replace(listing, doubt=doubt)


def _heading(listing: Listing, name: str) -> str | None:
    wanted = words.plain(name)
    return next((each for each in listing.columns if words.plain(each) == wanted), None)


def _named(listing: Listing, option: str) -> Field:
    if heading := _heading(listing, option):
        found = fields.from_column(listing, heading)
        if empty := _without_value(listing, found):
            raise ValueError(f"The column {heading!r} is empty for {some(empty)}.")
    elif option == "folder":
        found = fields.from_subfolders(listing)
        if not found.distinct:
            raise ValueError("--groups folder needs class/group/image.")
    elif option == "dicom":
        found = fields.from_dicom(listing)
        if not found.distinct:
            raise ValueError("--groups dicom needs DICOM files with a patient's id.")
    else:
        values = groups_from_pattern(listing.paths, option)
        found = Field("name", option, values, words.noun_in(option))
    return found


def _without_value(listing: Listing, found: Field) -> list[str]:
    pairs = zip(listing.paths, found.values, strict=True)
    return [path for path, value in pairs if not value]


def _take(listing: Listing, found: Field, automatic: bool) -> Listing:
    grouping, notes = found.grouping(listing.paths, automatic), listing.notes
    if strays := _without_value(listing, found):
        notes = [*notes, Note.of("strays", strays, noun=grouping.noun)]
    if found.kind == "name":
        names = groups_from_pattern(listing.paths, found.option)
    else:
        pairs = zip(found.values, listing.paths, strict=True)
        names = [value or path for value, path in pairs]
    first: dict[str, str] = {}  # A group keeps the spelling that comes first.
    groups = [first.setdefault(spelling(name), name) for name in names]
    return replace(listing, groups=groups, grouping=grouping, notes=notes)


def _is_like(found: Field, earlier: Grouping, listing: Listing) -> bool:
    """Any image lies in some folder, and any name has a first field."""
    if earlier.kind in ("column", "dicom"):
        return True
    start = _start(earlier.example_group)
    alike = sum(_start(value) == start for value in found.values)
    if earlier.kind == "name" and re.search(r"^\^|\$$", earlier.option):
        pattern = _separators(earlier.example_path)
        alike = min(alike, sum(_separators(p) == pattern for p in listing.paths))
    return 2 * alike >= len(listing.paths)


def _start(value: str) -> str:
    """Its form up to the first number, and nothing if it has none."""
    form = words.form(value)
    return form[: form.find("0") + 1]


def _separators(path: str) -> list[str]:
    return re.findall(r"[\W_]+", path.rpartition("/")[2])
