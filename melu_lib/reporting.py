"""`melu report`: executes `report.ipynb`, and keeps what it shows as one HTML file."""

import tempfile
import uuid
from pathlib import Path
from typing import Any

from melu_lib.datasets.load import resolve_source
from melu_lib.models.record import ModelRecord
from melu_lib.reports.export import planned_files
from melu_lib.reports.findings import Findings
from melu_lib.reports.templates import render
from melu_lib.runs.execution import Executor
from melu_lib.study.commands import source_of
from melu_lib.study.reader import Study
from melu_lib.support.arguments import absolute
from melu_lib.support.files import file_hash, json_hash
from melu_lib.support.messages import printable
from melu_lib.support.outputs import Run, refuse_protected, renew, settle_folder
from melu_lib.support.resources import resource
from melu_lib.support.tables import csv_bytes
from melu_lib.support.version import __version__


def write_report(
    study: str | Path,
    data: str | Path | None = None,
    *,
    export: str | Path | None = None,
    model: str | Path | None = None,
    plugin: str | Path | None = None,
    baseline: str | None = None,
    dataset: str | None = None,
    recipe: str | None = None,
) -> None:
    """Writes the study's `report.html` and `summary.csv`, as `melu report` does.

    `dataset` and `recipe` limit the report to some of the study's experiments.

    >>> write_report("study", export="paper", baseline="prelu")  # doctest: +SKIP
    """
    opened = Study.open(study)
    findings = Findings.of(opened, baseline, dataset, recipe)
    if model:
        _check_classes(model, findings)
    choices = {"baseline": baseline, "dataset": dataset, "recipe": recipe}
    parameters = {"study": str(opened.folder), **choices}
    parameters["data"] = resolve_source(data) if data else None
    for name, path in {"model": model, "plugin": plugin}.items():
        parameters[name] = absolute(path) if path else None

    writable = _is_writable(opened, exporting=bool(export))
    stamp = _stamp(opened, choices)
    if not export:
        _write_page(opened, parameters, stamp, writable)
        return
    folder = settle_folder(export)
    inputs = [source_of(found.experiment.stored, opened.folder) for found in findings]
    inputs += [str(path) for path in (data, plugin) if path]
    copy, *others = planned_files(findings, folder)
    with Run(copy, others, folder.glob("*/"), inputs) as run:
        draft = run.draft(folder)
        page = _write_page(opened, parameters | {"export": str(draft)}, stamp, writable)
        (draft / copy.name).write_bytes(page)
    if not writable:
        print(f"Report: {copy}")
    print(f"Figures, tables and predictions: {folder}")


def write_summary(study: Study) -> None:
    renew(study.folder / "summary.csv", csv_bytes(study.summary()))


def is_current(study: Study) -> bool:
    """Whether the report is on the whole study, with the results that it holds now."""
    page = study.folder / "report.html"
    return page.exists() and _stamp(study, {}).encode() in page.read_bytes()


def _write_page(
    study: Study, parameters: dict[str, Any], stamp: str, writable: bool
) -> bytes:
    """Returns the page, which a read-only study cannot keep."""
    if writable:
        write_summary(study)
    executed = study.folder / "executed" if writable else Path(tempfile.mkdtemp())
    body = _as_html(_execute(parameters, executed))
    title = printable(study.folder.name)
    page = render("page.jinja", title=title, stamp=stamp, body=body).encode()
    if writable:
        renew(study.folder / "report.html", page)
        print(f"Report: {study.folder / 'report.html'}")
    return page


def _stamp(study: Study, choices: dict[str, str | None]) -> str:
    states = [
        (path.relative_to(study.folder).parts, path.stat().st_mtime_ns)
        for path in sorted(study.folder.glob("datasets/**/*"))
        if path.suffix in (".json", ".npz")
    ]
    chosen = {name: value for name, value in choices.items() if value is not None}
    layout = file_hash(resource("notebooks/report.ipynb"))
    return json_hash([__version__, layout, chosen, states])


def _check_classes(model: str | Path, findings: list[Findings]) -> None:
    classes = ModelRecord.read(Path(absolute(model), "model.json")).classes
    if not any(found.experiment.classes == classes for found in findings):
        raise ValueError(f"The model {model} has other classes than the study.")


def _is_writable(study: Study, exporting: bool) -> bool:
    """A read-only study can still be exported, since the page goes with its files."""
    try:
        settle_folder(study.folder)
        refuse_protected(study.folder / "summary.csv")
        refuse_protected(study.folder / "report.html")
    except PermissionError as error:
        if exporting:
            return False
        way_out = "Write the report to another folder with --export."
        raise PermissionError(f"{error} {way_out}") from None
    return True


def _execute(parameters: dict[str, Any], folder: Path) -> Path:
    """Under a name of its own until it succeeds, since two runs may end together."""
    executed = folder / f"report_{uuid.uuid4().hex[:6]}.ipynb"
    executor = Executor()
    try:
        cause = executor.execute("report.ipynb", executed, parameters)
    finally:
        executor.stop()
    if cause:
        raise RuntimeError(f"The report failed in {executed}: {cause}")
    return executed


def _as_html(executed: Path) -> str:
    import nbformat  # These are slow to import, and a finished run does without them.
    from nbconvert import HTMLExporter

    notebook = nbformat.read(executed, 4)
    executed.replace(executed.with_name("report.ipynb"))
    cells: list[nbformat.NotebookNode] = []
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # Warnings name the files of this machine.
            cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
            if not cell.outputs and cells and "section" in cells[-1].metadata.tags:
                cells.pop()  # A section that has nothing to show loses its text too.
        cells.append(cell)
    notebook.cells = cells
    # The basic template has no scripts: the page needs no network, and reads no name
    # as a formula.
    exporter = HTMLExporter(
        template_name="basic", exclude_input=True, exclude_output_prompt=True
    )
    return exporter.from_notebook_node(notebook)[0]
