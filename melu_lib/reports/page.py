"""`melu report`: executes `report.ipynb`, and keeps its text and pictures as one HTML file."""

import html
import uuid
from pathlib import Path

from melu_lib import __version__
from melu_lib.datasets.load import resolve_source
from melu_lib.models.record import ModelRecord
from melu_lib.runs.execution import Executor
from melu_lib.runs.parameters import absolute
from melu_lib.study.reader import Study
from melu_lib.support.files import atomic, file_hash, json_hash
from melu_lib.support.resources import resource
from melu_lib.support.tables import write_csv

_STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; color: #222; max-width: 58rem; margin: auto; padding: 1rem }
h2 { margin-top: 2.4rem; border-bottom: 1px solid #ddd } h3 { font-size: 1rem; color: #555 }
p, li, h3 { overflow-wrap: anywhere } img { max-width: 100% } .anchor-link { display: none }
li code { display: block; margin: .2rem 0 .8rem; padding: .4rem .6rem; background: #f4f4f4; user-select: all }
.output_html { overflow-x: auto } .marked { font-weight: bold; background: #eef6fb }
table { border-collapse: collapse; border: 0; margin: 1rem 0; font-size: .88rem }
th, td { border: 0; border-bottom: 1px solid #eee; padding: .2rem .6rem; text-align: right }
td small { display: block; color: #555 }
tr > :first-child { text-align: left } @media screen { td { white-space: nowrap } }
@media print {
  h2, .text_cell, .output_area:has(.lead) { break-after: avoid }
  .text_cell, p, img, table, li { break-inside: avoid } img { max-height: 18cm }
  .output_html { overflow: visible } table { font-size: .72rem } td + td { overflow-wrap: anywhere }
}
.finding { font-size: 1.12rem; background: #eef6fb; border-left: 4px solid #0072b2; padding: .1rem 1rem }
"""


def is_current(study: Study) -> bool:
    """Whether the study's report was made from the results that it holds now."""
    page = study.folder / "report.html"
    return page.exists() and _stamp(study).encode() in page.read_bytes()


def _stamp(study: Study) -> str:
    files = sorted(
        path
        for path in study.folder.glob("datasets/**/*")
        if path.suffix in (".json", ".npz")
    )
    states = [
        (path.relative_to(study.folder).parts, path.stat().st_mtime_ns)
        for path in files
    ]
    made_from = json_hash(
        [__version__, file_hash(resource("notebooks/report.ipynb")), states]
    )
    return f'<meta name="made-from" content="{made_from}">'


def write_report(
    study: str | Path,
    data: str | Path | None = None,
    *,
    export: str | Path | None = None,
    model: str | Path | None = None,
    plugin: str | Path | None = None,
) -> None:
    """Writes the study's `report.html` and `summary.csv`. The arguments are the flags of `melu report`.

    >>> write_report("study", export="paper")  # doctest: +SKIP
    """
    import nbformat  # These are slow to import, and a finished run does without them.
    from nbconvert import HTMLExporter

    opened = Study.open(study)
    if not opened.experiments:
        raise ValueError(f"{opened.folder} has no results yet.")
    if model and ModelRecord.read(Path(absolute(model), "model.json")).classes not in [
        experiment.classes for experiment in opened.experiments
    ]:
        raise ValueError(f"The model {model} has other classes than the study.")
    write_csv(opened.summary(), opened.folder / "summary.csv")
    executed = opened.folder / "executed" / f"report_{uuid.uuid4().hex[:6]}.ipynb"
    parameters = {
        "study": str(opened.folder),
        "data": resolve_source(data) if data else None,
    }
    paths = {"export": export, "model": model, "plugin": plugin}
    parameters |= {name: absolute(path) for name, path in paths.items() if path}
    stamp, executor = _stamp(opened), Executor()
    try:
        cause = executor.execute("report.ipynb", executed, parameters)
    finally:
        executor.stop()
    if cause:
        raise RuntimeError(f"The report failed in {executed}: {cause}")
    # The basic template has no scripts, so the page needs no network and no name is read as a formula.
    exporter = HTMLExporter(
        template_name="basic", exclude_input=True, exclude_output_prompt=True
    )
    notebook = nbformat.read(executed, 4)
    for cell in notebook.cells:
        if "outputs" in cell:  # Warnings name the files of this machine.
            cell.outputs = [
                output for output in cell.outputs if output.get("name") != "stderr"
            ]
    pairs = zip(
        notebook.cells, [*notebook.cells[1:], nbformat.NotebookNode()], strict=True
    )
    # A section that has nothing to show goes, with its explanation.
    notebook.cells = [
        cell
        for cell, after in pairs
        if not (
            cell.source.startswith("## ")
            and cell.cell_type == "markdown"
            and after.get("outputs") == []
        )
    ]
    body = exporter.from_notebook_node(notebook)[0]
    head = f'<meta charset="utf-8"><title>{html.escape(opened.folder.name)}</title><style>{_STYLE}</style>'
    head += '<meta name="viewport" content="width=device-width, initial-scale=1">'
    with atomic(opened.folder / "report.html") as scratch:
        scratch.write_text(
            f'<!doctype html><html lang="en"><head>{head}{stamp}</head><body>{body}</body></html>',
            "utf-8",
        )
    executed.replace(executed.with_name("report.ipynb"))
    print(f"Report: {opened.folder / 'report.html'}")
    if export:
        print(f"Figures, tables and predictions: {parameters['export']}")
