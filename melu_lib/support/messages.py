"""Pieces of messages that many modules share."""

import os
import re
import shlex
from collections.abc import Iterable
from difflib import get_close_matches


def unknown(kind: str, name: str, known: Iterable[str]) -> ValueError:
    """The error for a name that does not exist, with the nearest one that does."""
    choices = list(known)
    near = get_close_matches(name, choices, n=1)
    advice = (
        f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(choices)}."
    )
    return ValueError(f"Unknown {kind} {name!r}. {advice}")


def printable(text: str) -> str:
    """Spells out a file name's bytes that are not UTF-8, which cannot be printed."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few of a list that may be long."""
    texts = [printable(str(name)) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def shell_line(words: Iterable[str]) -> str:
    """Quoted for this system's shell. Windows has no single quotes."""
    if os.name != "nt":
        return shlex.join(words)
    return " ".join(map(_windows_word, words))


def _windows_word(word: str) -> str:
    if re.fullmatch(r"[\w.:/\\=-]+", word):
        return word
    return '"' + word.replace('"', '""') + '"'


def bullets(heading: str, lines: Iterable[str]) -> str:
    return printable(heading + "".join(f"\n  {line}" for line in lines))


def points(share: float) -> str:
    """A difference near zero keeps a digit, which shows on which side it lies."""
    if abs(share) < 1e-12:  # Round-off has no side.
        return "+0.0"
    if abs(share) < 0.001:
        return f"{100 * share:+.1g}"
    return f"{100 * share:+.1f}"
