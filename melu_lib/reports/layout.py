"""How `report.ipynb` shows its text, tables and figures, and saves them for a paper."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import groupby
from pathlib import Path

import pandas as pd
from IPython.display import HTML, display
from matplotlib.figure import Figure

from melu_lib.analysis.contests import against, standings
from melu_lib.analysis.export import table_bytes
from melu_lib.plots.significance import plot_standings
from melu_lib.reports.advice import in_order
from melu_lib.reports.comparison import (
    by_set,
    for_reading,
    in_brief,
    recipes_table,
    settling_recipes,
    table_verdicts,
)
from melu_lib.reports.export import FIGURE_SUFFIXES, folder_of, named_sweeps
from melu_lib.reports.findings import Findings
from melu_lib.reports.standings import rank_tests
from melu_lib.reports.tables import as_html, as_text
from melu_lib.study.experiment import Experiment
from melu_lib.study.sweeps import tuned_contests
from melu_lib.support.messages import printable
from melu_lib.support.outputs import settle_file, writing
from melu_lib.support.tables import csv_bytes

# A file's name may hold these, and XML may not.
_CONTROL_CHARACTERS = bytes(code for code in range(32) if code not in b"\t\n\r")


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
        self,
        scored: bool = True,
        trained: bool = False,
        where: Callable[[Findings], object] | None = None,
    ) -> Iterator[tuple[Findings, Experiment]]:
        """The experiments in turn. Of several, each gets a heading and a subfolder.

        `scored` skips those with no result, `trained` those with no trained network,
        and `where` those of which it is false.
        """
        for found in self._findings:
            experiment = found.experiment
            if scored and not found.ensemble:
                continue
            if trained and not any(map(experiment.losses, experiment.scores())):
                continue
            if where and not where(found):
                continue
            if len(self._findings) > 1:
                _display(f"<h3>{escape(repr(experiment))}</h3>", "lead")
            if self._export:
                self._folder = folder_of(found, self._findings, self._export)
            yield found, experiment

    def say(self, *paragraphs: str, style: str = "") -> None:
        """The style "finding" stands out, and "lead" is printed with what follows."""
        for text in paragraphs:
            _display(f"<p>{escape(text)}</p>", style)

    def command(self, line: str) -> None:
        _display(_code(line))

    def draw(self, name: str, figure: Figure, description: str) -> None:
        png = base64.b64encode(_rendered(figure, ".png")).decode()
        _display(f'<img alt="{escape(description)}" src="data:image/png;base64,{png}">')
        if self._folder:
            for suffix in FIGURE_SUFFIXES:
                self._write(name + suffix, _rendered(figure, suffix))

    def show(
        self,
        name: str,
        table: pd.DataFrame,
        marked: str | None = None,
        rows: Sequence[str] | None = None,
    ) -> None:
        """Rounded, with each interval by its value, and only these `rows` if given.

        The CSV file has every row and digit.
        """
        shown = _flat(table if rows is None else table.loc[list(rows)])
        _display(as_html(shown, marked))
        if self._folder:
            self.save(name, table)
            self._write(f"{name}.tex", table_bytes(as_text(shown), ".tex"))

    def save(self, name: str, table: pd.DataFrame) -> None:
        """As CSV, without showing it."""
        if self._folder:
            self._write(f"{name}.csv", csv_bytes(_flat(table)))

    def standings(
        self, name: str, table: pd.DataFrame, marked: str | None = None
    ) -> None:
        """A table of `Study.compare`, in parts that each fit a page."""
        for number, part in enumerate([in_brief(table), *by_set(table)], 1):
            _display(as_html(_flat(part), marked))
            if self._folder:
                file = f"{name}_{number}.tex" if number > 1 else f"{name}.tex"
                self._write(file, table_bytes(as_text(_flat(part)), ".tex"))
        self.save(name, for_reading(table))

    def all_sets(self, baseline: str | None = None) -> None:
        """Of several experiments, one table and one figure of their methods."""
        self._folder = self._export
        scored = [found.experiment for found in self._findings if found.ensemble]
        contests = against(tuned_contests(scored), baseline) if len(scored) > 1 else []
        if not contests or len(table := standings(contests)) < 2:
            return
        self.say(*table_verdicts(table))
        self.standings("all_sets", table)
        if table["difference"].notna().any():
            figure = plot_standings(table)
            self.draw("all_sets", figure, "Each method's mean gain, with its interval.")
        if (datasets := len({contest.dataset for contest in contests})) > 1:
            sentences, tests = rank_tests(table, datasets)
            self.say(*sentences)
            if not tests.empty:
                self.show("wilcoxon", tests)
        _display("<h2>Each experiment</h2>")

    def sweeps(self) -> None:
        """A table for each set of recipes that were scored on the same folds."""
        self._folder = self._export
        found = named_sweeps(self._findings)
        for name, sweep in found.items():
            if len(found) > 1:
                title = f"{sweep[0].title}, {sweep[0].backbone}"
                _display(f"<h3>{escape(title)}</h3>", "lead")
            self.show(name, for_reading(recipes_table(sweep)))
            if settling := settling_recipes(sweep, sweep[0].stored.study.name):
                self.say("No seed was repeated. For a verdict, run:", style="lead")
                self.command(settling)

    def next_steps(self, fitted: bool = False) -> None:
        """One list for all the experiments."""
        steps = [step for found in self._findings for step in found.steps(fitted)]
        items = []
        for reason, alike in groupby(in_order(steps), lambda step: step.reason):
            commands = "".join(_code(step.command) for step in alike)
            items.append(f"<li>{escape(str(reason))}{commands}</li>")
        _display(f"<ol>{''.join(items)}</ol>")

    def _write(self, name: str, content: bytes) -> None:
        with writing(settle_file(Path(str(self._folder), name))) as scratch:
            scratch.write_bytes(content)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """With its index as the first columns, unless that only counts the rows."""
    if table.index.names == [None] and pd.api.types.is_integer_dtype(table.index):
        return table
    names = [name or "name" for name in table.index.names]
    return table.reset_index(names=names, allow_duplicates=True)


def _rendered(figure: Figure, suffix: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=suffix[1:], dpi="figure" if suffix == ".png" else 300)
    if suffix == ".svg":
        return file.getvalue().translate(None, _CONTROL_CHARACTERS)
    return file.getvalue()


def _code(command: str) -> str:
    return f'<code class="command">{escape(command)}</code>'


def _display(markup: str, style: str = "") -> None:
    # Jupyter would take a name with two dollar signs for a formula.
    block = f'<div class="{style} tex2jax_ignore mathjax_ignore">{markup}</div>'
    display(HTML(printable(block)))
