"""Tables for a spreadsheet or a manuscript."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import pandas as pd

from melu_lib.support.files import atomic
from melu_lib.support.messages import printable
from melu_lib.support.tables import write_csv

_GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu pi rho sigma tau phi chi psi omega"
_SYMBOLS = dict(
    zip(
        "αβγδεζηθκλμνπρστφχψωΔ≤≥", [*_GREEK.split(), "Delta", "leq", "geq"], strict=True
    )
)
# pandas' own escaping leaves < > | to print as other letters, and [ * to join the line break before them.
_LATEX = str.maketrans(
    {c: rf"\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "\n": " ",
    }
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {letter: rf"\ensuremath{{\{name}}}" for letter, name in _SYMBOLS.items()}
)


def save_table(table: pd.DataFrame, path: str | Path, decimals: int = 3) -> None:
    """Write a `.csv` file in full precision, or a `.tex` file (booktabs) rounded to `decimals`.

    In LaTeX a positive number too small for that, such as a p-value, is written as <0.001.

    >>> save_table(pd.DataFrame({"p": [0.2, 1e-5]}, ["elu", "eENS"]), "tests.tex")
    >>> Path("tests.tex").read_text().count("textless{}0.001")
    1
    """
    path = Path(path)
    if table.index.name is not None or not pd.api.types.is_integer_dtype(table.index):
        table = table.reset_index(
            names=[name or "" for name in table.index.names], allow_duplicates=True
        )
    if path.suffix.lower() == ".csv":
        write_csv(table, path)
    elif path.suffix.lower() == ".tex":
        least = 10.0**-decimals

        def number(value: float) -> str:
            return (
                _escape(f"<{least:.{decimals}f}")
                if 0 < value < least < 1
                else f"{value:.{decimals}f}"
            )

        text = table.map(_escape).rename(columns=_escape)
        with atomic(path) as scratch:
            latex = text.to_latex(
                index=False, escape=False, na_rep="", float_format=number
            )
            scratch.write_text(latex, encoding="utf-8")
    else:
        raise ValueError(
            f"A table is saved as .csv or .tex, but {path.name!r} is neither."
        )


def _escape(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # pdfLaTeX stops at a letter that it has no font for, so there its number stands in for it.
    unusual = r"\ifdefined\Umathchar {0}\else{{[U+{1:04X}]}}\fi{{}}"
    text = unicodedata.normalize("NFC", printable(cell)).translate(_LATEX)
    return re.sub(
        r"[^ -~À-ÏÑ-Ýß-ïñ-ýµ°±]",
        lambda found: unusual.format(found[0], ord(found[0])),
        text,
    )
