"""Whose the new images are: a training group's, a new one's, or a namesake's."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path

import pandas as pd

from melu_lib.datasets import words
from melu_lib.datasets.grouping import spelling
from melu_lib.datasets.groups import groups_from_pattern, with_groups, with_groups_like
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.notes import Note
from melu_lib.datasets.splits import is_split_name
from melu_lib.models.record import ModelRecord

_LONGEST_NAME = 4  # words


def with_new_groups(
    listings: list[Listing], model: ModelRecord, option: str | None
) -> list[Listing]:
    """As the user says, or else as in training, or else as `melu run` would decide."""
    if option:
        return [with_groups(listing, option) for listing in listings]
    if model.grouping:
        alike = [with_groups_like(listing, model.grouping) for listing in listings]
        if all(listing.grouping for listing in alike):
            return alike
    if len(listings) > 1:
        return listings
    decided = with_groups(listings[0])
    # Without labels, a class in a name or a folder would pass for a group.
    stated = decided.grouping and decided.grouping.kind in ("column", "dicom")
    return [decided] if stated or all(decided.labels) else listings


def are_of_training_groups(
    listing: Listing, groups: list[str] | None, model: ModelRecord
) -> list[bool]:
    """By the `groups` in use, and by the model's rule or else any name in a path."""
    rule, paths = model.grouping, listing.paths
    noun = rule.noun if rule else "group"
    as_trained = with_groups_like(listing, rule).groups if rule else None
    has_group = cache(model.has_group)

    def names_of(row: int) -> Iterator[str]:
        yield from (each[row] for each in (groups, as_trained) if each)
        if as_trained:
            return
        if rule and rule.kind == "name":  # A stray name hides no other.
            with suppress(ValueError):
                yield from groups_from_pattern([paths[row]], rule.option)
        for part in (listing.root.name, *paths[row].split("/")):
            for name in set(_names_in(part)).difference(model.classes):
                if noun == "group" or words.noun_in(name) in ("", noun):
                    yield name

    return [any(map(has_group, names_of(row))) for row in range(len(paths))]


def namesakes_apart(
    listings: list[Listing], sources: list[str | None], classes: list[str], said: bool
) -> list[Listing]:
    """A name that occurs in several places is several groups, as in two hospitals.

    A listing of loose files has no source. `said`: the user has named the rule.
    """
    rows = []
    for listing, source in zip(listings, sources, strict=True):
        if not (listing.grouping and listing.groups):
            return listings
        as_one = source and (said or listing.grouping.kind in ("column", "dicom"))
        labels = {*classes, *listing.labels}
        for path, group in zip(listing.paths, listing.groups, strict=True):
            folder = source if as_one else (listing.root / path).parent
            rows.append((group, _place(str(folder), group, labels)))
    table = pd.DataFrame(rows, columns=["name", "place"])
    by_name = table.groupby(table["name"].map(spelling))
    names = by_name["name"].transform("first")
    shared = by_name["place"].transform("nunique") > 1
    notes = [Note.of("namesakes", names[shared].unique())] if shared.any() else []
    if notes:
        levels = zip(*set(table["place"][shared]), strict=False)
        common = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
        places = table["place"].map(lambda place: "/".join([*place[common:], ""]))
        names = names.mask(shared, places + names)
    apart, left = [], iter(names)
    for listing in listings:
        groups = [next(left) for _ in listing.paths]
        apart.append(replace(listing, groups=groups, notes=[*listing.notes, *notes]))
        notes = []
    return apart


def _place(folder: str, group: str, classes: set[str]) -> tuple[str, ...]:
    """The folders above the group's own, but for those that part one group's images."""
    parts = Path(os.path.abspath(folder)).parts
    for depth in reversed(range(len(parts))):
        if spelling(group) in _spellings_in(parts[depth]):
            parts = parts[:depth]
            break
    return tuple(
        part
        for part in parts
        if not (part in classes or is_split_name(part) or words.VIEW.fullmatch(part))
    )


@cache
def _spellings_in(folder: str) -> set[str]:
    return {spelling(name) for name in (folder, *_names_in(folder))}


def _names_in(text: str) -> Iterator[str]:
    """Each run of words that has a letter, since a bare number may count anything."""
    spans = [word.span() for word in re.finditer(r"[^\W_]+", text)]
    for first, (start, _) in enumerate(spans):
        for _, end in spans[first : first + _LONGEST_NAME]:
            if end - start > 1 and any(map(str.isalpha, text[start:end])):
                yield text[start:end]
