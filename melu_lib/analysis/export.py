"""Tables for a spreadsheet or a manuscript."""

import itertools
import re
import unicodedata
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from melu_lib.support.messages import printable
from melu_lib.support.outputs import own_files, settle_file, writing
from melu_lib.support.tables import csv_bytes

_SYMBOLS = {
    letter: unicodedata.name(letter).split()[-1].lower()
    for letter in "αβγδεζηθκμνπρστφχψω"
} | {"λ": "lambda", "Δ": "Delta", "≤": "leq", "≥": "geq"}
# pandas' own escaping leaves < > | to print as other letters, and [ * to join the line
# break before them.
_LATEX = str.maketrans(
    {
        **{sign: rf"\{sign}" for sign in "&%$#_{}"},
        **{letter: rf"\ensuremath{{\{name}}}" for letter, name in _SYMBOLS.items()},
        "[": "{[}",
        "*": "{*}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
    }
)
# In points: an indented line of LaTeX's article, a column, and the space between two.
_PAGE, _WIDEST, _GAP = 330, 150, 12
_LETTERS = {
    **dict.fromkeys("0123456789acegovxyz_", 5.3),
    **dict.fromkeys("bdhknpqu", 5.6),
    **dict.fromkeys(" .,:;'()-fijlrst", 4.0),
    **dict.fromkeys("%#mMW", 10.3),
}


def save_table(table: pd.DataFrame, path: str | Path, decimals: int = 3) -> Path:
    """Write a `.csv` file in full, or a `.tex` file (booktabs) rounded to `decimals`.

    In LaTeX a positive number too small for that, such as a p-value, becomes <0.001,
    and columns that would run off the page go on below. A file that you wrote or edited
    stays: the table then goes to `NAME_2`, and so on. Returns where it went.

    >>> tests = pd.DataFrame({"p": [0.2, 1e-5]}, ["elu", "eENS"])
    >>> save_table(tests, "tests.tex").read_text().count("textless{}0.001")
    1
    """
    asked = Path(path).expanduser()
    contents = table_bytes(table, asked.suffix, decimals)
    for number in itertools.count(1):
        free = asked if number == 1 else asked.with_stem(f"{asked.stem}_{number}")
        if not free.exists() or own_files([free.resolve()]):
            with writing(settle_file(free)) as scratch:
                scratch.write_bytes(contents)
        if free.read_bytes() == contents:
            break
    if free != asked:
        warnings.warn(
            f"{asked} may hold your work, so the table is in {free}.", stacklevel=2
        )
    return free


def table_bytes(table: pd.DataFrame, suffix: str, decimals: int = 3) -> bytes:
    """What `save_table` writes, for a command to pass through its check of outputs."""
    labels = table.index.nlevels
    if table.index.name is not None or not pd.api.types.is_integer_dtype(table.index):
        names = [name or "" for name in table.index.names]
        table = table.reset_index(names=names, allow_duplicates=True)
    if suffix.lower() == ".csv":
        return csv_bytes(table)
    if suffix.lower() == ".tex":
        return _latex(table, labels, decimals).encode()
    raise ValueError(f"A table is saved as .csv or .tex, and not as {suffix!r}.")


def _latex(table: pd.DataFrame, labels: int, decimals: int) -> str:
    """The first `labels` columns name the rows, so each part of a table has them."""
    least = 10.0**-decimals

    def as_text(cell: Any) -> str:
        if pd.isna(cell):
            return ""
        if not pd.api.types.is_float(cell):
            return str(cell)
        if 0 < cell < least < 1:
            return f"<{least:.{decimals}f}"
        return f"{cell:.{decimals}f}"

    text = table.map(as_text).rename(columns=str)
    widths, formats = [], []
    for place, (name, column) in enumerate(text.items()):
        width = max(map(_width, [name, *column]))
        kind = "r" if pd.api.types.is_numeric_dtype(table.iloc[:, place]) else "l"
        formats.append(kind if width <= _WIDEST else f"p{{{_WIDEST}pt}}")
        widths.append(min(width, _WIDEST) + _GAP)

    parts, columns_of_parts = [], _page_wide(widths, labels)
    for columns in columns_of_parts:
        part = text.iloc[:, columns].map(_escape).rename(columns=_escape)
        if columns is not columns_of_parts[-1]:  # The last part names every row.
            part = part[(part.iloc[:, labels:] != "").any(axis=1)]
        layout = "".join(formats[column] for column in columns)
        parts.append(part.to_latex(index=False, escape=False, column_format=layout))
    if len(parts) == 1:
        return parts[0]
    stacked = "\\\\ \\addlinespace\n".join(parts)
    return f"\\begin{{tabular}}{{@{{}}l@{{}}}}\n{stacked}\\end{{tabular}}\n"


def _page_wide(widths: list[float], labels: int) -> list[list[int]]:
    """The columns of each part."""
    first = list(range(min(labels, len(widths))))
    parts = [first.copy()]
    for column in range(labels, len(widths)):
        width = sum(widths[each] for each in [*parts[-1], column])
        if width > _PAGE and parts[-1] != first:
            parts.append(first.copy())
        parts[-1].append(column)
    return parts


def _width(text: str) -> float:
    """In points, as LaTeX's usual font sets it, or a little more."""
    return sum(_LETTERS.get(letter, 7.8) for letter in text)


def _escape(cell: str) -> str:
    # pdfLaTeX stops at a letter that it has no font for, so there its number stands in.
    unusual = r"\ifdefined\Umathchar {0}\else{{[U+{1:04X}]}}\fi{{}}"
    text = unicodedata.normalize("NFC", printable(cell)).translate(_LATEX)
    return re.sub(
        r"[^ -~À-ÏÑ-Ýß-ïñ-ýµ°±]",
        lambda found: unusual.format(found[0], ord(found[0])),
        text,
    )
