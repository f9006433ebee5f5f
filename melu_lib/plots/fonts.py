"""Finds installed fonts for letters that matplotlib's own lacks, such as Chinese."""

from functools import cache

from matplotlib import font_manager


def fonts_for(text: str) -> list[str]:
    own = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    letters = filter(str.isprintable, set(text))
    lacking = [letter for letter in letters if not own.get_char_index(ord(letter))]
    return sorted({family for family in map(_family_with, lacking) if family})


@cache
def _family_with(letter: str) -> str | None:
    for path in _installed():
        try:
            font = font_manager.get_font(path)
        except (RuntimeError, OSError):  # Not a font that it can draw.
            continue
        if font.get_char_index(ord(letter)) and font.scalable:
            font_manager.fontManager.addfont(path)
            return font.family_name
    return None


@cache
def _installed() -> list[str]:
    """Regular fonts first. From the disk: matplotlib's own list can be out of date."""
    return sorted(
        font_manager.findSystemFonts(),
        key=lambda path: ("regular" not in path.lower(), path),
    )
