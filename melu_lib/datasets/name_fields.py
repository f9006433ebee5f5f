"""Cuts a set's file names into fields.

Each part of a few example names becomes a regular expression, which is then tried on
all the names. So whatever is found, `--groups` with that expression finds it again.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from melu_lib.datasets import words
from melu_lib.datasets.fields import Field

MOST_MISSING = 0.1  # the share of names that may lack a field
_EXAMPLES = 24
_MOST_FORMS = 3  # A part with more orders of letters and digits is a random code.
_PART, _GAP = r"[^\W_]+", r"[\W_]+"
_WORD_AND_NUMBER = re.compile(r"(?<![A-Za-z])([A-Za-z]+(?:-[A-Za-z]+)*[-_ ]?)(\d+)")
_AFTER_NOUN = re.compile(r"([-_ #=]?)(\d+|[^\W_]*\d[^\W_]*|[A-Z](?![^\W_]))")
_HIDDEN = "\0"


class Names:
    def __init__(self, paths: Sequence[str]) -> None:
        self._names = [path.rpartition("/")[2] for path in paths]
        self._ends = [_hide(name, but_ends=True) for name in self._names]
        self._examples = range(0, len(paths), 1 + len(paths) // _EXAMPLES)
        forms: dict[int, set[str]] = {}
        for name in self._names[:: 1 + len(paths) // 1000]:
            for number, part in enumerate(re.findall(_PART, name)):
                forms.setdefault(number, set()).add(words.form(part))
        self._codes = {number for number in forms if len(forms[number]) > _MOST_FORMS}

    def fields(self) -> list[Field]:
        """From left to right."""
        proposals: dict[str, tuple[int, int, Field, str]] = {}
        for row in self._examples:
            for proposal in self._propose(row):
                proposals.setdefault(proposal[2].option, proposal)
        return [
            self._read(field, plainer)
            for _, _, field, plainer in sorted(proposals.values(), key=lambda p: p[:2])
            if field.noun or not plainer or self._marks(field.option)
        ]

    def stretches(self) -> list[Field]:
        """Several fields together, and those counted from the end of a name."""
        patterns = []
        for row in self._examples:
            name, ends = self._names[row], self._ends[row]
            parts = list(re.finditer(_PART, name))
            end = parts[min(self._codes | {len(parts) - 1})].start() if parts else 0
            for count, number in enumerate(re.finditer(r"\d+", name[:end])):
                if ends[number.end() - 1] != _HIDDEN:
                    patterns.append(rf"^(\D*\d+(?:\D+\d+){{{count}}})")
            for later, part in enumerate(reversed(parts)):
                rest = rf"(?:{_GAP}{_PART}){{{later}}}$"
                if later > 1 and ends[part.end() - 1] != _HIDDEN:
                    patterns.append(rf"^(.*[^\W_]){rest}")
                if _hide(name)[part.start()] != _HIDDEN:
                    patterns.append(rf"({_PART}){rest}")
        read = (self._read(Field("name", each, [])) for each in dict.fromkeys(patterns))
        return [field for field in read if field.missing <= MOST_MISSING]

    def _propose(self, row: int) -> Iterator[tuple[int, int, Field, str]]:
        """The part's number, the rank within it, and a field with its plainer form."""
        name, shown = self._names[row], _hide(self._names[row])
        parts = list(re.finditer(_PART, name))

        def part_at(offset: int) -> int:
            return sum(part.end() <= offset for part in parts)

        for noun in words.NOUN.finditer(shown):
            if value := _AFTER_NOUN.match(shown, noun.end()):
                captured = r"(\d+)" if value[2].isdigit() else f"({_PART})"
                # People vary capitals and separators, as in "Patient 7", "patient_8".
                joined = name[: noun.start()][-1:].isalpha()
                guard = "" if joined else "(?<![A-Za-z])"
                pattern = f"{guard}(?i:{noun[0]})[-_ #=]?{captured}"
                field = Field("name", pattern, [], words.noun_in(noun[0]))
                yield part_at(value.start(2)), 0, field, noun[0] + value[1] + captured
        for found in _WORD_AND_NUMBER.finditer(shown):
            if (number := part_at(found.start(2))) not in self._codes:
                bare = found[1].strip("-_ ").lower() in words.PICTURE_WORDS
                pattern = rf"(?<![A-Za-z])(?i:{found[1]})(\d+)"
                field = Field("name", pattern, [], bare=bare)
                yield number, 1, field, rf"{found[1]}(\d+)"
        for number, part in enumerate(parts):
            if shown[part.start()] == _HIDDEN:
                continue
            start = r"^[\W_]*" if parts[0].start() else "^"
            start += f"(?:{_PART}{_GAP}){{{number}}}" if number else ""
            bare, code = part[0][0].isdigit(), number in self._codes
            whole = f"{start}({_PART})"
            yield number, 2, Field("name", whole, [], bare=bare, code=code), ""
            if not code and re.search(r"\d\D", part[0]):  # as "12L"
                head = rf"{start}([^\W\d_]*\d+)"
                yield number, 3, Field("name", head, [], bare=bare), ""

    def _marks(self, pattern: str) -> bool:
        """A word marks a field if nearly every name has it, and none has it twice."""
        counts = [len(re.findall(pattern, name)) for name in self._names]
        return max(counts) == 1 and counts.count(0) <= MOST_MISSING * len(counts)

    def _read(self, field: Field, plainer: str = "") -> Field:
        """The field with its values, under the plainer pattern if that finds them."""
        pattern, values = field.option, self._search(field.option)
        if plainer and self._search(plainer) == values:
            pattern = plainer
        if "" in values:  # A name without the field is then a group of its own.
            pattern = f"{pattern}|.+" if pattern[0] == "^" else f".*?{pattern}|.+"
        return replace(field, option=pattern, values=values)

    def _search(self, pattern: str) -> list[str]:
        matches = map(re.compile(pattern).search, self._names)
        return [
            found[1] if found and ends[found.end(1) - 1] != _HIDDEN else ""
            for found, ends in zip(matches, self._ends, strict=True)
        ]


def _hide(name: str, but_ends: bool = False) -> str:
    """Blanks out what is no field, and keeps all else in its place.

    A stretch may end with a moment or a place, as these mark a picture and its copies.
    """

    def hidden(found: re.Match[str]) -> str:
        stays = but_ends and words.MOMENT_OR_PLACE.fullmatch(found[0])
        return (found[0][-1] if stays else "").rjust(len(found[0]), _HIDDEN)

    return words.NO_FIELD.sub(hidden, name)
