"""Finds installed fonts for letters that matplotlib's own lacks, such as Chinese."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager


def fonts_for(text: str) -> list[str]:
    own = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    lacking = {
        letter
        for letter in text
        if letter.isprintable() and not own.get_char_index(ord(letter))
    }
    return sorted({family for family in map(_family_with, lacking) if family})


@cache
def _family_with(letter: str) -> str | None:
    # From the disk: matplotlib's stored list misses a font that was installed after it was made.
    for path in _installed():
        with suppress(RuntimeError, OSError):  # Not a font that it can draw.
            if (font := font_manager.get_font(path)).get_char_index(
                ord(letter)
            ) and font.scalable:
                font_manager.fontManager.addfont(path)
                return font.family_name
    return None


@cache
def _installed() -> list[str]:
    """Upright fonts of normal weight first."""
    return sorted(
        font_manager.findSystemFonts(),
        key=lambda path: ("regular" not in path.lower(), path),
    )
