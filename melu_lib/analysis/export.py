"""Tables for a spreadsheet or a manuscript."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import pandas as pd

from melu_lib.support.files import atomic
from melu_lib.support.messages import printable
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


def save_table(table: pd.DataFrame, path: str | Path, decimals: int = 3) -> None:
    """Write a `.csv` file in full, or a `.tex` file (booktabs) rounded to `decimals`.

    In LaTeX a positive number too small for that, such as a p-value, becomes <0.001.

    >>> save_table(pd.DataFrame({"p": [0.2, 1e-5]}, ["elu", "eENS"]), "tests.tex")
    >>> Path("tests.tex").read_text().count("textless{}0.001")
    1
    """
    contents = table_bytes(table, Path(path).suffix, decimals)
    with atomic(Path(path)) as scratch:
        scratch.write_bytes(contents)


def table_bytes(table: pd.DataFrame, suffix: str, decimals: int = 3) -> bytes:
    """What `save_table` writes, for a command to pass through its check of outputs."""
    if table.index.name is not None or not pd.api.types.is_integer_dtype(table.index):
        names = [name or "" for name in table.index.names]
        table = table.reset_index(names=names, allow_duplicates=True)
    if suffix.lower() == ".csv":
        return csv_bytes(table)
    if suffix.lower() == ".tex":
        return _latex(table, decimals).encode()
    raise ValueError(f"A table is saved as .csv or .tex, and not as {suffix!r}.")


def _latex(table: pd.DataFrame, decimals: int) -> str:
    least = 10.0**-decimals

    def number(value: float) -> str:
        if 0 < value < least < 1:
            return _escape(f"<{least:.{decimals}f}")
        return f"{value:.{decimals}f}"

    text = table.map(_escape).rename(columns=_escape)
    return text.to_latex(index=False, escape=False, na_rep="", float_format=number)


def _escape(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # pdfLaTeX stops at a letter that it has no font for, so there its number stands in.
    unusual = r"\ifdefined\Umathchar {0}\else{{[U+{1:04X}]}}\fi{{}}"
    text = unicodedata.normalize("NFC", printable(cell)).translate(_LATEX)
    return re.sub(
        r"[^ -~À-ÏÑ-Ýß-ïñ-ýµ°±]",
        lambda found: unusual.format(found[0], ord(found[0])),
        text,
    )
