"""Decides which images belong together, from a table, tags, folders and file names."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from melu_lib.datasets import candidates, words
from melu_lib.datasets.candidates import Candidate
from melu_lib.datasets.grouping import Grouping, ways_on
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.name_fields import MOST_MISSING, from_names
from melu_lib.support.messages import some


def with_groups(listing: Listing, option: str | None = None) -> Listing:
    """The listing with the groups that `--groups` names, or else with those it shows.

    Where they cannot be decided it has none, and its `doubt` says why.
    """
    if option == "none":
        return replace(listing, groups=None, grouping=None, doubt="")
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
    """The likeliest groups that the paths alone show, for a study that has none."""
    listing = Listing(Path(), list(paths), list(map(str, labels)), arrays=())
    listing = _decide(listing)
    return listing.grouping or next(iter(listing.other_groupings), None)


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


def _heading(listing: Listing, name: str) -> str | None:
    wanted = words.plain(name)
    return next((each for each in listing.columns if words.plain(each) == wanted), None)


def _named(listing: Listing, option: str) -> Candidate:
    if heading := _heading(listing, option):
        found = candidates.from_column(listing, heading)
        if empty := _without_value(listing, found):
            raise ValueError(f"The column {heading!r} is empty for {some(empty)}.")
    elif option == "folder":
        found = candidates.from_subfolders(listing)
        if not found.distinct:
            raise ValueError("--groups folder needs class/group/image.")
    elif option == "dicom":
        found = candidates.from_dicom(listing)
        if not found.distinct:
            raise ValueError("--groups dicom needs DICOM files with a patient's id.")
    else:
        values = groups_from_pattern(listing.paths, option)
        found = Candidate("name", option, values, words.noun_in(option))
    return found


def _without_value(listing: Listing, found: Candidate) -> list[str]:
    pairs = zip(listing.paths, found.values, strict=True)
    return [path for path, value in pairs if not value]


def _take(listing: Listing, found: Candidate, automatic: bool) -> Listing:
    grouping, notes = found.grouping(listing.paths, automatic), listing.notes
    if strays := _without_value(listing, found):
        notes = [
            *notes,
            f"{len(strays)} images name no {grouping.noun}, and each counts as one of "
            f"its own: {some(strays)}.",
        ]
    if found.kind == "name":
        groups = groups_from_pattern(listing.paths, found.option)
    else:
        pairs = zip(found.values, listing.paths, strict=True)
        groups = [value or path for value, path in pairs]
    return replace(
        listing, groups=_one_name_each(groups), grouping=grouping, notes=notes
    )


def _one_name_each(groups: list[str]) -> list[str]:
    """P7, p7 and P07 are one patient, under the spelling that comes first."""
    first: dict[str, str] = {}
    names = {}
    for name in dict.fromkeys(groups):
        key = re.sub(r"(?<!\d)0+(?=\d)", "", name.casefold())
        names[name] = first.setdefault(key, name)
    return [names[name] for name in groups]


def _is_like(found: Candidate, earlier: Grouping, listing: Listing) -> bool:
    """Any image lies in some folder, and any name has a first field."""
    if earlier.kind in ("column", "dicom"):
        return True
    shape = _shape(earlier.example_group)
    alike = sum(_shape(value) == shape for value in found.values)
    if earlier.kind == "name" and re.search(r"^\^|\$$", earlier.option):
        pattern = _separators(earlier.example_path)
        alike = min(alike, sum(_separators(p) == pattern for p in listing.paths))
    return 2 * alike >= len(listing.paths)


def _shape(value: str) -> str:
    """The same for "P7" and "P12"."""
    return re.sub(r"\d.*", "0", value.lower()) if re.search(r"\d", value) else ""


def _separators(path: str) -> list[str]:
    return re.findall(r"[\W_]+", path.rpartition("/")[2])


def _decide(listing: Listing) -> Listing:
    found = _distinct([*candidates.outside_names(listing), *from_names(listing)])
    sound = [each for each in found if not _is_weak(each)]
    best = sound or found
    for yields in _RULES:
        best = [
            one for one in best if not any(yields(one, o) for o in best if o != one)
        ]
    if not best:
        return listing

    rivals = [each for each in sound if each not in best and _is_worth_offering(each)]
    if doubt := _doubt(listing, best):
        offered = [each.grouping(listing.paths, False) for each in best + rivals]
        return replace(listing, doubt=ways_on(doubt, offered), other_groupings=offered)
    offered = [each.grouping(listing.paths, False) for each in rivals]
    return replace(_take(listing, best[0], automatic=True), other_groupings=offered)


def _distinct(found: list[Candidate]) -> list[Candidate]:
    """Of those that divide the images alike, the one that says most."""
    kept: list[Candidate] = []
    for one in sorted(
        found, key=lambda each: (_is_weak(each), not each.noun, each.missing_share)
    ):
        if not any(one.lies_within(other) and other.lies_within(one) for other in kept):
            kept.append(one)
    return sorted(kept, key=lambda each: each.place)


def _is_weak(found: Candidate) -> bool:
    """A word may be a person's name as well as a kind of tumour."""
    if found.kind == "name" and not (found.noun or found.numbered):
        return True
    return found.kind != "column" and found.missing_share > MOST_MISSING


def _is_worth_offering(found: Candidate) -> bool:
    return found.lettered or not found.counts_up


def _doubt(listing: Listing, best: list[Candidate]) -> str:
    if len(best) > 1:
        return "The groups can be read in more than one way."
    found = best[0]
    empty = _without_value(listing, found)
    if found.kind == "column" and empty:
        return (
            f"The column {found.option!r} seems to hold the groups, but is empty for "
            f"{some(empty)}. Fill it in first if it does."
        )
    if found.missing_share > MOST_MISSING:
        return f"Only some images seem to name their group: not {some(empty, 3)}."
    if _is_weak(found):
        return f"The names may mark groups: {some(sorted(found.distinct))}."
    return ""


def _is_incidental(one: Candidate, other: Candidate) -> bool:
    """A year, a batch or a stain, beside what marks a patient."""
    if one.noun or (one.kind == "folder" and other.lies_within(one)):
        return False
    if other.whole:
        return True
    if not one.few or other.few:
        return False
    return not other.counts_up or bool(other.noun and not one.numbered)


def _numbers_parts(one: Candidate, other: Candidate) -> bool:
    """It starts again within each of the other's groups, as in "patient7_slide2"."""
    if one.place <= other.place or one.whole:
        return False
    if one.lies_within(other) or other.lies_within(one):
        return False
    other_is_id = other.lettered or not other.counts_up
    if one.noun:
        return one.counts_up and other_is_id
    if one.last:
        return one.counts_up or other.kind != "name" or not other.counts_up
    return one.counts_up and not one.lettered


def _is_finer(one: Candidate, other: Candidate) -> bool:
    """The larger groups keep the smaller ones together too."""
    return one.lies_within(other)


def _is_unnamed(one: Candidate, other: Candidate) -> bool:
    return bool(other.noun) and not one.noun


# In this order, each rule says whether one candidate gives way to another.
_RULES: tuple[Callable[[Candidate, Candidate], bool], ...] = (
    _is_incidental,
    _numbers_parts,
    _is_finer,
    _is_unnamed,
)
