"""How `report.ipynb` shows its text, tables and figures, and saves them for a paper."""

import base64
import io
import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import pandas as pd
from IPython.display import HTML, display
from matplotlib.figure import Figure

from melu_lib.analysis.export import save_table
from melu_lib.analysis.metrics import METRICS
from melu_lib.reports.findings import Findings, points
from melu_lib.study.experiment import Experiment
from melu_lib.support.files import atomic
from melu_lib.support.messages import printable

_HEADINGS = METRICS | {
    "difference": "difference in points",
    "p_holm": "Holm's p",
    "share": "share of the label",
}
_FORMS = dict.fromkeys(["macro_f1", "auc", "AUC", "precision", "recall"], "{:.3f}")
_FORMS |= {"p": "{:.2g}", "p_holm": "{:.2g}"}
_INTERVAL, _SMALL = (
    re.compile(r"\([-+\d.%e]+ to [-+\d.%e]+\)$"),
    r"<small>\g<0></small>",
)


class Page:
    """Shows the parts of a report in a notebook. With `export`, it also saves each part in that folder.

    >>> page = Page([Findings(Study.open(resource("data/study")).experiment("cho", "laptop"))])
    >>> [found.ensemble for found, experiment in page.each()]
    ['eENS']
    """

    def __init__(
        self, findings: Sequence[Findings], export: str | Path | None = None
    ) -> None:
        self._findings = findings
        self._export = self._folder = (
            None if export is None else Path(str(export)).expanduser()
        )

    def each(
        self, scored: bool = True, trained: bool = False
    ) -> Iterator[tuple[Findings, Experiment]]:
        """The experiments that have a result, or all; with `trained`, those with a member trained in epochs.

        Of several, each gets a heading and a subfolder.
        """
        for found in self._findings:
            if scored and not found.ensemble:
                continue
            if trained and not any(
                map(found.experiment.losses, found.experiment.status())
            ):
                continue
            if len(self._findings) > 1:
                _display(f"<h3>{escape(repr(found.experiment))}</h3>", "lead")
                self._folder = self._export and self._export / "_".join(
                    found.experiment.stored.folder.parts[-3:]
                )
            yield found, found.experiment

    def say(self, *paragraphs: str, style: str = "") -> None:
        """The style "finding" stands out, and "lead" stays on a printed page with what follows."""
        for text in paragraphs:
            _display(f"<p>{escape(text)}</p>", style)

    def draw(self, name: str, figure: Figure, description: str) -> None:
        figure.savefig(png := io.BytesIO(), format="png")
        encoded = base64.b64encode(png.getvalue()).decode()
        _display(
            f'<img alt="{escape(description)}" src="data:image/png;base64,{encoded}">'
        )
        if self._folder:
            for kind in ("pdf", "svg"):
                with atomic(self._folder / f"{name}.{kind}") as scratch:
                    figure.savefig(scratch, format=kind, dpi=300)

    def show(self, name: str, table: pd.DataFrame, marked: str | None = None) -> None:
        """Rounded, with each interval beside its value. The CSV file keeps the numbers whole."""
        if not isinstance(table.index, pd.RangeIndex):
            table = table.reset_index(names=table.index.name or "name")
        shown = _rounded(table)
        head = "".join(f"<th>{escape(heading)}</th>" for heading in shown)
        rows = ["".join(map(_cell, row)) for row in shown.to_numpy()]
        styles = ["marked" * (first == marked) for first in shown.iloc[:, 0]]
        lines = (
            f'<tr class="{style}">{row}</tr>'
            for style, row in zip(styles, rows, strict=True)
        )
        _display(f"<table><thead><tr>{head}</tr></thead>{''.join(lines)}</table>")
        self.save(name, table)
        if self._folder:
            save_table(shown.reset_index(drop=True), self._folder / f"{name}.tex")

    def save(self, name: str, table: pd.DataFrame) -> None:
        """As CSV, without showing it."""
        if self._folder:
            save_table(table, self._folder / f"{name}.csv")

    def next_steps(self, fitted: bool = False) -> None:
        """One list for all the experiments."""
        steps: dict[str, list[str]] = {}
        for found in self._findings:
            for reason, command in found.next_steps(fitted):
                steps.setdefault(reason, []).append(f"<code>{escape(command)}</code>")
        items = (
            f"<li>{escape(why)}{''.join(dict.fromkeys(codes))}</li>"
            for why, codes in steps.items()
        )
        _display(f"<ol>{''.join(items)}</ol>")


def _display(markup: str, style: str = "") -> None:
    # Jupyter would take a name with two dollar signs for a formula.
    display(
        HTML(
            printable(
                f'<div class="{style} tex2jax_ignore mathjax_ignore">{markup}</div>'
            )
        )
    )


def _cell(text: str) -> str:
    """An interval goes under its value, or a table of four would be wider than the page."""
    return f"<td>{_INTERVAL.sub(_SMALL, escape(text))}</td>"


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    shown = table.astype(str)
    for name in table.select_dtypes(float).filter(regex="(?<!_low)(?<!_high)$"):
        form = points if name == "difference" else _FORMS.get(name, "{:.1%}").format
        parts = table.filter([name, f"{name}_low", f"{name}_high"])
        layout = "{} ({} to {})" if parts.shape[1] > 1 else "{}"
        shown[name] = [
            "-" if pd.isna(row[0]) else layout.format(*map(form, row))
            for row in parts.to_numpy()
        ]
    return shown.filter(regex="(?<!_low)(?<!_high)$").rename(columns=_HEADINGS)
