"""The rule by which a set shows its groups. docs/your-data.md states it."""

from collections import Counter, defaultdict
from functools import cache

from natsort import natsort_key

from melu_lib.datasets import words
from melu_lib.datasets.fields import FEW, Field, folder_paths, outside_names
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.name_fields import MOST_MISSING, Names
from melu_lib.datasets.splits import is_split_name

_CHANCE = 0.02  # the share of the images in which random numbers may meet
_LEAST_WORDS = 3  # to a class. Fewer are kinds of picture, such as left and right.


def choose(listing: Listing) -> tuple[Field | None, list[Field]]:
    """The field that holds the groups beyond doubt, if any, and the other readings."""
    names, images = Names(listing.paths), _Images(listing)
    fields = images.telling([*outside_names(listing), *names.fields()])
    shared = list(filter(images.is_shared, fields))
    first = [each for each in fields if each in shared or not each.code][:1]
    clear = [f for f in shared if f.named or (f in first and images.is_id(f))]
    taken = next((each for each in clear if _is_alone(each, shared, images)), None)
    readings = images.telling([*shared, *folder_paths(listing), *names.stretches()])
    others = [each for each in readings if each is not taken and images.is_shared(each)]
    return taken, others


def _is_alone(field: Field, shared: list[Field], images: "_Images") -> bool:
    """Whether every other field lies within this one, or only tells its parts."""
    if field.kind == "column" and (field.missing or not field.noun):
        return False
    return field.missing <= MOST_MISSING and all(
        field.holds(other)
        or (place > shared.index(field) and _tells_parts(other, field, images))
        for place, other in enumerate(shared)
    )


def _tells_parts(later: Field, field: Field, images: "_Images") -> bool:
    if field.whole and not field.missing and not later.noun:
        return True
    if later.whole or later.holds(field):
        return False
    if (later.noun or later.bare) and words.count_up(later.distinct):
        return True
    return field.named and not later.noun and not images.is_id(later)


class _Images:
    """What a field's values say about the images of each class."""

    def __init__(self, listing: Listing) -> None:
        self._labels = listing.labels
        # The channel files of one picture share its name, which makes them no group.
        rows = enumerate(zip(listing.paths, listing.labels, strict=True))
        pictures = {(words.without_view(p), label): row for row, (p, label) in rows}
        # A serial number may start again in each class, and in each part of a split.
        self._runs = {
            row: (label, *filter(is_split_name, path.split("/")[:-1]))
            for (path, label), row in pictures.items()
        }
        self._repeats = cache(self._count_repeats)

    def telling(self, fields: list[Field]) -> list[Field]:
        """Those that say more than the class. Of equal ones, the named or the first."""
        kept: dict[tuple[int, ...], Field] = {}
        for field in filter(self._tells, fields):
            first: dict[str | int, int] = {}
            rows = tuple(first.setdefault(k, row) for row, k in enumerate(field.keys))
            if rows not in kept or (field.noun and not kept[rows].noun):
                kept[rows] = field
        return list(kept.values())

    def is_shared(self, field: Field) -> bool:
        if field.whole and field.kind in ("column", "dicom"):
            return True  # They are patients, even if each has one image.
        repeats = self._repeats(field)
        values, runs = {value for _, value in repeats}, len(set(self._runs.values()))
        if repeats.total() <= _CHANCE * len(self._runs):
            return False
        if field.named or field.option == "folder" or words.are_numbered(values, 0.5):
            return True
        return len(values) >= FEW and len(repeats) >= _LEAST_WORDS * runs

    def is_id(self, field: Field) -> bool:
        """Many numbers that most images share, and that are no mere count."""
        values, classes = field.distinct, self._by_class(field).values()
        if len(values) < FEW or not words.are_numbered(values):
            return False
        if (field.bare and words.count_up(values)) or words.are_dates(values):
            return False
        lowest = min(values, key=natsort_key)
        return (
            2 * self._repeats(field).total() >= len(self._runs)
            and all(len(each) > 1 for each in classes)
            and not all(lowest in each for each in classes)
        )

    def _tells(self, field: Field) -> bool:
        if field.named:  # One slide for each class is still a slide.
            return len(field.distinct) > 1
        return any(len(values) > 1 for values in self._by_class(field).values())

    def _by_class(self, field: Field) -> dict[str, set[str]]:
        values = defaultdict(set)
        for label, value in zip(self._labels, field.values, strict=True):
            values[label].update([value] if value else [])
        return values

    def _count_repeats(self, field: Field) -> Counter[tuple[object, str]]:
        """How many pictures have each value that several have, and in which run.

        Only what is no serial number counts as the same from one run to another.
        """
        classes, numbered = self._by_class(field), words.are_numbered(field.distinct)
        across = field.named or (numbered and not words.count_up(field.distinct))
        counts = Counter(
            (None if across else run, str(field.keys[row]))
            for row, run in self._runs.items()
            if field.values[row] and (field.named or len(classes[run[0]]) > 1)
        )
        return Counter({key: count for key, count in counts.items() if count > 1})
