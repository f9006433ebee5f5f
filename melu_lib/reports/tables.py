"""A table of results as people read it: rounded, with each interval by its value."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from html import escape

import pandas as pd

from melu_lib.analysis.metrics import METRICS
from melu_lib.support.messages import points


def unsigned_points(share: float) -> str:
    return f"{100 * share:.1f}"


_HEADINGS = METRICS | {
    "difference": "difference in points",
    "sd": "SD",
    "p_holm": "Holm's p",
    "step_ms": "step in ms",
    "share": "share of the label",
}
_LONG_NAME = re.compile(r"\S{25}")
_EXPONENT = re.compile(r"[\d.]+e-\d+")
_PERCENT = "{:.1%}".format
_FORMS: dict[str, Callable[[float], str]] = {
    "macro_f1": "{:.3f}".format,
    "auc": "{:.3f}".format,
    "AUC": "{:.3f}".format,
    "precision": "{:.3f}".format,
    "recall": "{:.3f}".format,
    "difference": points,
    "sd": unsigned_points,
    "detectable": unsigned_points,
    "step_ms": "{:.1f}".format,
    "p": "{:.2g}".format,
    "p_holm": "{:.2g}".format,
}


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str = ""
    is_words: bool = False

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value

    def html(self) -> str:
        """An interval goes under its value, or four would be wider than the page."""
        value = _unbroken(self.value)
        if self.is_words:
            # Only a name such as a path may break anywhere, and so fit the page.
            style = "words long" if _LONG_NAME.search(self.value) else "words"
            return f'<td class="{style}">{value}</td>'
        if self.interval:
            return f"<td>{value} <small>({_unbroken(self.interval)})</small></td>"
        return f"<td>{value}</td>"


def _unbroken(text: str) -> str:
    """As HTML. A browser would take the sign in 1e-05 for a hyphen, and break there."""
    return _EXPONENT.sub(r'<span class="number">\g<0></span>', escape(text))


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """A string in every cell, for a terminal or LaTeX."""
    columns = _columns(table)
    return pd.DataFrame({name: list(map(str, columns[name])) for name in columns})


def as_html(table: pd.DataFrame, marked: str | None = None) -> str:
    """The row whose first cell is `marked` stands out."""
    columns = _columns(table)
    head = ""
    for heading, column in columns.items():
        style = "words" if any(cell.is_words for cell in column) else ""
        head += f'<th class="{style}">{escape(heading)}</th>'
    rows = []
    for cells in zip(*columns.values(), strict=True):
        style = "marked" if cells[0].value == marked else ""
        rows.append(f'<tr class="{style}">{"".join(map(Cell.html, cells))}</tr>')
    return f"<table><thead><tr>{head}</tr></thead>{''.join(rows)}</table>"


def _columns(table: pd.DataFrame) -> dict[str, list[Cell]]:
    """By heading. The columns NAME_low and NAME_high become the interval of NAME."""
    bounds = {f"{name}_{end}" for name in table for end in ("low", "high")}
    records = table.to_dict("records")
    return {
        _HEADINGS.get(name, str(name)): [_cell(row, name) for row in records]
        for name in table
        if name not in bounds
    }


def _cell(row: dict, name: str) -> Cell:
    value = row[name]
    if pd.isna(value):
        return Cell("-" if isinstance(value, float) else "")
    if not isinstance(value, float):
        return Cell(str(value), is_words=isinstance(value, str))
    form = _FORMS.get(name, _PERCENT)
    low, high = row.get(f"{name}_low"), row.get(f"{name}_high")
    if high is None or low is None or pd.isna(low):
        return Cell(form(value))
    return Cell(form(value), f"{form(low)} to {form(high)}")
