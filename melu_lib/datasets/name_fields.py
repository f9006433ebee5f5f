"""The fields of a set's file names that might mark its groups.

Each field of a few example names becomes a regular expression, which is then tried on
all the names. So whatever is found, `--groups` with that expression finds it again.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from melu_lib.datasets import words
from melu_lib.datasets.candidates import NAME, Candidate, divides_a_class
from melu_lib.datasets.listing import Listing

MOST_MISSING = 0.1  # the share of names that may lack the field
_EXAMPLES = 24
_FIELD = re.compile(r"[^\W_]+")
_VALUE = re.compile(rf"{_FIELD.pattern}|{words.UUID}")
_WORD_AND_NUMBER = re.compile(r"(?<![A-Za-z])([A-Za-z]+(?:-[A-Za-z]+)*[-_ ]?)(\d+)")
_HASH = re.compile(rf"{words.UUID}|(?<![^\W_])(?=\d*[a-f])[\da-f]{{8,}}(?![^\W_])")
_LEAST_STEP = 8  # of tiles' coordinates


class _Proposal(NamedTuple):
    pattern: str
    plainer: str  # shown instead, if it finds the same
    place: tuple[int, int]  # the field's number, and where in the field
    lettered: bool
    noun: str = ""


def from_names(listing: Listing) -> list[Candidate]:
    names = [path.rpartition("/")[2] for path in listing.paths]
    proposals: dict[str, _Proposal] = {}
    for row in range(0, len(names), 1 + len(names) // _EXAMPLES):
        for proposal in _propose(names[row], listing.labels[row]):
            proposals.setdefault(proposal.pattern, proposal)
    tried = (_try(proposal, names) for proposal in proposals.values())
    varying = [field for field in tried if _varies(field, listing.labels)]
    found = []
    for field in varying:
        first = not any(other.place < field.place for other in varying)
        field.last = not any(other.place > field.place for other in varying)
        if _may_be_group(field, first, listing):
            found.append(field)
    return found


def _propose(name: str, label: str) -> Iterator[_Proposal]:
    stem = name.rpartition(".")[0] or name
    fields = list(_FIELD.finditer(stem))
    # Blanking keeps every other field in its place.
    left = words.NO_SUBJECT.sub(_blank, _HASH.sub(_blank, stem))

    def place(offset: int) -> tuple[int, int]:
        number = sum(field.end() <= offset for field in fields)
        return number, offset - fields[number].start()

    for noun in words.NOUN.finditer(stem):
        value = re.match(r"([-_ #=]?)(\d+|[^\W_]+)", stem[noun.end() :])
        if value and not (value[2][0].isalpha() and words.NO_SUBJECT.match(value[2])):
            yield _after_noun(noun, value, place(noun.end() + value.start(2)))
    for found in _WORD_AND_NUMBER.finditer(left):
        pattern = rf"{found[1]}(\d+)"
        lettered = found[1].strip("-_ ").lower() not in words.PICTURE_WORDS
        guarded = f"(?<![A-Za-z]){pattern}"
        yield _Proposal(guarded, pattern, place(found.start(2)), lettered)
    if uuid := re.search(words.UUID, stem):
        yield _Proposal(f"({words.UUID})", "", place(uuid.start()), True)
    # A class name of several words shifts all the fields that follow it.
    shifted = len(_FIELD.findall(label)) > 1 and stem.lower().startswith(label.lower())
    for number, field in enumerate(fields):
        if left[field.start()] != "\0" or _HASH.fullmatch(field[0]):
            word = re.sub(r"\d.*", "", field[0]).lower()
            lettered = bool(word) and word not in words.PICTURE_WORDS
            pattern = (_from_end if shifted else _from_start)(stem, fields, number)
            yield _Proposal(pattern, "", place(_number_start(field)), lettered)


def _blank(found: re.Match[str]) -> str:
    return "\0" * len(found[0])


def _number_start(field: re.Match[str]) -> int:
    digit = re.search(r"\d", field[0])
    return field.start() + (digit.start() if digit else 0)


def _after_noun(
    noun: re.Match[str], value: re.Match[str], place: tuple[int, int]
) -> _Proposal:
    """People vary the capitals and the separator, as in "Patient 7" and "patient_8"."""
    captured = r"(\d+)" if value[2].isdigit() else r"([^\W_]+)"
    start = noun.start()
    guard = "" if noun.string[start - 1 : start].isalpha() else "(?<![A-Za-z])"
    return _Proposal(
        f"{guard}(?i:{noun[0]})[-_ #=]?{captured}",
        noun[0] + value[1] + captured,
        place,
        True,
        words.noun_in(noun[0]),
    )


def _from_start(stem: str, fields: list[re.Match[str]], number: int) -> str:
    """Such as `^[^-]+-([^_.]+)` for the 104 of "S21-104_3"."""
    gaps = _gaps(stem, fields)
    skipped = [f"[^{_escape(gap[0])}]+{_escape(gap)}" for gap in gaps[1 : number + 1]]
    end = _escape(gaps[number + 1][:1].strip("."))
    return f"^{_escape(gaps[0])}{''.join(skipped)}([^{end}.]+)"


def _from_end(stem: str, fields: list[re.Match[str]], number: int) -> str:
    later = len(fields) - number  # with the file's extension
    return rf"([^\W_]+)(?:[\W_]+[^\W_]+){{{later}}}$"


def _gaps(stem: str, fields: list[re.Match[str]]) -> list[str]:
    """What stands before each field, and after the last."""
    starts = [field.start() for field in fields] + [len(stem)]
    ends = [0] + [field.end() for field in fields]
    return [stem[end:start] for end, start in zip(ends, starts, strict=True)]


def _escape(separators: str) -> str:
    return re.escape(separators).replace(r"\-", "-").replace(r"\ ", " ")


def _try(proposal: _Proposal, names: list[str]) -> Candidate:
    pattern, values = proposal.pattern, _search(proposal.pattern, names)
    if proposal.plainer and _search(proposal.plainer, names) == values:
        pattern = proposal.plainer
    if "" in values:  # A name without the field is then a group of its own.
        pattern = f"{pattern}|.+" if pattern.startswith("^") else f".*?{pattern}|.+"
    place = (NAME, *proposal.place)
    return Candidate("name", pattern, values, proposal.noun, place, proposal.lettered)


def _search(pattern: str, names: list[str]) -> list[str]:
    """In a name of another form a pattern may catch several fields. That is a miss."""
    matches = map(re.compile(pattern).search, names)
    values = (found[1] if found else "" for found in matches)
    return [value if _VALUE.fullmatch(value) else "" for value in values]


def _varies(field: Candidate, labels: Sequence[str]) -> bool:
    """One slide for each class is still a slide. Any other such field is the class."""
    if field.noun and (field.numbered or words.count_up(field.distinct)):
        return len(field.distinct) > 1
    if field.noun and field.few:  # as in "lesion_benign" or "slide_left"
        return False
    return field.missing_share <= MOST_MISSING and divides_a_class(field.values, labels)


def _may_be_group(field: Candidate, first: bool, listing: Listing) -> bool:
    if field.noun:
        return len(field.distinct) < len(field.values) - field.values.count("")
    if not field.numbered:
        return first and not field.last and not field.few and _recurs(field, listing)
    if first:
        return _recurs(field, listing, alone=field.last)
    if _is_grid(field) or (field.last and field.counts_up and not field.lettered):
        return False
    # Further on, numbers meet by chance: it takes two images to a value, on average.
    return 2 * len(field.distinct) <= len(field.values) and _recurs(field, listing)


def _recurs(field: Candidate, listing: Listing, alone: bool = False) -> bool:
    """Within a class, which a serial number does not do.

    A serial number may start again in each folder, and recurs in each channel.
    """
    serial = alone or (field.counts_up and not field.lettered)
    pictures = {}
    for path, label, value in zip(
        listing.paths, listing.labels, field.values, strict=True
    ):
        folder = path.rpartition("/")[0] if serial else ""
        pictures[words.without_view(path)] = (label, folder, value or path)
    sizes = Counter(pictures.values()).values()
    return 10 * sum(size for size in sizes if size > 1) >= len(pictures)


def _is_grid(field: Candidate) -> bool:
    """Coordinates such as 0, 512, 1024 or 1, 151, 301, and magnifications."""
    numbers = words.numbers_in(field.distinct)
    steps = (math.gcd(*(number - start for number in numbers)) for start in (0, 1))
    return not field.lettered and max(steps) >= _LEAST_STEP
