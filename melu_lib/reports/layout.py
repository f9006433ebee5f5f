"""How `report.ipynb` shows its text, tables and figures, and saves them for a paper."""

import base64
import io
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import pandas as pd
from IPython.display import HTML, display
from matplotlib.figure import Figure

from melu_lib.analysis.export import save_table
from melu_lib.reports.advice import Reason
from melu_lib.reports.findings import Findings
from melu_lib.reports.tables import as_html, as_text
from melu_lib.study.experiment import Experiment
from melu_lib.support.files import atomic
from melu_lib.support.messages import printable


class Page:
    """Shows a report's parts in a notebook, and saves each in the folder `export`.

    >>> study = Study.open(resource("data/study"))
    >>> page = Page([Findings(study.experiment("lymphoma", "laptop"))])
    >>> [found.ensemble for found, experiment in page.each()]
    ['eENS']
    """

    def __init__(
        self, findings: Sequence[Findings], export: str | Path | None = None
    ) -> None:
        self._findings = findings
        self._export = None if export is None else Path(str(export)).expanduser()
        self._folder = self._export

    def each(
        self, scored: bool = True, trained: bool = False
    ) -> Iterator[tuple[Findings, Experiment]]:
        """The experiments in turn. Of several, each gets a heading and a subfolder.

        `scored` skips those with no result, and `trained` those with no trained network.
        """
        for found in self._findings:
            experiment = found.experiment
            if scored and not found.ensemble:
                continue
            if trained and not any(map(experiment.losses, experiment.status())):
                continue
            if len(self._findings) > 1:
                _display(f"<h3>{escape(repr(experiment))}</h3>", "lead")
                subfolder = "_".join(experiment.stored.folder.parts[-3:])
                self._folder = self._export and self._export / subfolder
            yield found, experiment

    def say(self, *paragraphs: str, style: str = "") -> None:
        """The style "finding" stands out, and "lead" is printed with what follows."""
        for text in paragraphs:
            _display(f"<p>{escape(text)}</p>", style)

    def draw(self, name: str, figure: Figure, description: str) -> None:
        png = io.BytesIO()
        figure.savefig(png, format="png")
        source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        _display(f'<img alt="{escape(description)}" src="{source}">')
        if self._folder:
            for kind in ("pdf", "svg"):
                with atomic(self._folder / f"{name}.{kind}") as scratch:
                    figure.savefig(scratch, format=kind, dpi=300)

    def show(self, name: str, table: pd.DataFrame, marked: str | None = None) -> None:
        """Rounded, with each interval by its value. The CSV file is not rounded."""
        if not isinstance(table.index, pd.RangeIndex):
            table = table.reset_index(names=table.index.name or "name")
        _display(as_html(table, marked))
        self.save(name, table)
        if self._folder:
            save_table(as_text(table), self._folder / f"{name}.tex")

    def save(self, name: str, table: pd.DataFrame) -> None:
        """As CSV, without showing it."""
        if self._folder:
            save_table(table, self._folder / f"{name}.csv")

    def next_steps(self, fitted: bool = False) -> None:
        """One list for all the experiments."""
        commands: dict[Reason, list[str]] = {}
        for found in self._findings:
            for reason, command in found.steps(fitted):
                if command not in commands.setdefault(reason, []):
                    commands[reason].append(command)
        items = []
        for reason, lines in commands.items():
            code = "".join(f"<code>{escape(line)}</code>" for line in lines)
            items.append(f"<li>{escape(str(reason))}{code}</li>")
        _display(f"<ol>{''.join(items)}</ol>")


def _display(markup: str, style: str = "") -> None:
    # Jupyter would take a name with two dollar signs for a formula.
    block = f'<div class="{style} tex2jax_ignore mathjax_ignore">{markup}</div>'
    display(HTML(printable(block)))
