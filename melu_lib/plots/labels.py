"""Fits users' names into figures. A Chinese letter is as wide as two Latin ones."""

import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

_FILLER = "\0"  # follows each wide letter, so that the length of a text is its width


def width_of(text: str) -> int:
    return len(_filled(text))


def wrapped(caption: str, width: int) -> str:
    lines = [textwrap.fill(_filled(line), width) for line in caption.split("\n")]
    return "\n".join(lines).replace(_FILLER, "").rstrip()


def shortened(names: Sequence[str], width: int = 28) -> list[str]:
    """Each name without its middle, unless the middle is what tells it from others."""
    sharing = defaultdict(list)
    for name in names:
        sharing[_ends(name, width)].append(name)
    labels: dict[str, str] = {}
    for label, alike in sharing.items():
        apart = [label] if len(alike) == 1 else _where_they_differ(alike, width)
        labels |= dict(zip(alike, apart, strict=True))
    return [labels[name].replace(_FILLER, "") for name in names]


def _ends(name: str, width: int) -> str:
    text, half = _filled(name), width // 2
    return text if len(text) <= width else f"{text[:half]}…{text[1 - half :]}"


def _where_they_differ(names: list[str], width: int) -> list[str]:
    texts = [_filled(name) for name in names]
    differ = (i for i in count() if len({text[i : i + 1] for text in texts}) > 1)
    start = max(next(differ) - 6, 0)
    parts = [f"{text[:8]}…{text[start : start + width - 10]}…" for text in texts]
    return parts if len(set(parts)) == len(names) else names


def _filled(text: str) -> str:
    return "".join(
        letter + _FILLER if unicodedata.east_asian_width(letter) in "WF" else letter
        for letter in text
    )
