"""Releases and marks `solution.ipynb` with nbgrader, in a temporary course folder."""

import logging
import os
import shutil
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nbformat
import pandas as pd
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbformat import NotebookNode
from nbgrader.converters import Autograde, GenerateAssignment, NbGraderException
from nbgrader.coursedir import CourseDirectory
from nbgrader.utils import determine_grade, is_grade, is_solution
from traitlets.config import Config

from assignment.submission import name_of, with_answers
from docs.site.downloads import installing_cell
from melu_lib.support.outputs import renew, settle_file, settle_folder, writing
from melu_lib.support.tables import csv_bytes

SOLUTION = Path(__file__).with_name("solution.ipynb")
SECONDS_FOR_A_CELL = 180
_NAME = "assignment"
_FILE = f"{_NAME}/{_NAME}.ipynb"
_ERRORS_ONLY = logging.Logger("nbgrader", logging.ERROR)


class _ThisPython(AsyncKernelManager):
    """Whatever "python3" means on the marker's machine."""

    @property
    def kernel_spec(self) -> KernelSpec:
        # To nbgrader, a warning in a check is a failure.
        python = [sys.executable, "-W", "ignore"]
        kernel = ["-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(
            argv=[*python, *kernel, "--log-level=ERROR"], language="python"
        )


def release(out: str | Path, address: str = "") -> Path:
    """Writes the students' copy. Given the site's address, it installs from there."""
    first = [installing_cell(address)] if address else []
    path = settle_file(out, [SOLUTION], ".ipynb")
    with _course() as (_, blank), writing(path) as scratch:
        for cell in blank.cells:
            cell.source = cell.source.strip()  # What was cut out leaves empty lines.
        blank.cells[:0] = first
        nbformat.write(blank, scratch)
    return path


def mark(answers: str | Path, out: str | Path) -> Path:
    """Writes `marks.csv`, and each notebook as it ran. Returns the table's path."""
    folder = Path(answers).expanduser()
    files = _handed_in(folder)
    marked = settle_folder(out, empty=True)
    if marked.is_relative_to(folder.resolve()):
        raise ValueError(f"{marked} lies among the answers. Name a folder elsewhere.")
    marked.mkdir(parents=True, exist_ok=True)
    rows = []
    with _course() as (root, blank):
        graded = [name_of(cell) for cell in blank.cells if is_grade(cell)]
        columns = ["file", "student", "note", "automatic", *graded, "notebook"]
        for number, path in enumerate(files, 1):
            row: dict[str, Any] = {"file": str(path.relative_to(folder))}
            try:
                notebook = _run(root, str(number), with_answers(blank, path))
            except ValueError as error:
                row["note"] = str(error)
            else:
                row |= _marks(notebook) | {"notebook": f"{number}.ipynb"}
                nbformat.write(notebook, marked / row["notebook"])
            rows.append(row)
            # After each one, so that an interruption loses nothing.
            renew(marked / "marks.csv", csv_bytes(_table(rows, columns)))
            outcome = row.get("note") or f"{row['automatic']:g} marks"
            print(f"{number} of {len(files)}, {row['file']}: {outcome}", flush=True)
    return marked / "marks.csv"


def _handed_in(folder: Path) -> list[Path]:
    """Every file, so that a PDF or an archive gets a row and nobody is overlooked."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder. Unpack the answers first.")
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise FileNotFoundError(f"{folder} holds no answers.")
    return files


@contextmanager
def _course() -> Iterator[tuple[Path, NotebookNode]]:
    """The folder in which nbgrader knows the assignment, and the students' copy."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        (root / "source" / _NAME).mkdir(parents=True)
        shutil.copyfile(SOLUTION, root / "source" / _FILE)
        _convert(GenerateAssignment, root, ".")
        yield root, nbformat.read(root / "release" / _FILE, 4)


def _convert(converter: type, root: Path, student: str) -> None:
    config = Config()
    config.ClearSolutions.code_stub = {"python": "# Your answer here"}
    config.ClearSolutions.text_stub = "Your answer here"
    config.Execute.kernel_manager_class = _ThisPython
    config.Execute.timeout = SECONDS_FOR_A_CELL
    course = CourseDirectory(root=str(root), assignment_id=_NAME, student_id=student)
    # nbgrader calls the program `alembic`, which lies beside this Python.
    programs = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    with patch.dict(os.environ, PATH=programs), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="nbgrader")  # about its own database
        converter(coursedir=course, config=config, log=_ERRORS_ONLY).start()


def _run(root: Path, student: str, notebook: NotebookNode) -> NotebookNode:
    submitted = root / "submitted" / student / _FILE
    submitted.parent.mkdir(parents=True)
    nbformat.write(notebook, submitted)
    try:
        _convert(Autograde, root, student)
    except NbGraderException:
        raise ValueError("Its kernel died or hung. Run it by hand.") from None
    return nbformat.read(root / "autograded" / student / _FILE, 4)


def _marks(notebook: NotebookNode) -> dict[str, Any]:
    """The texts are left for a person to mark."""
    cells = {name_of(cell): cell for cell in notebook.cells}
    marks = {
        name: float(determine_grade(cell)[0] or 0)
        for name, cell in cells.items()
        if is_grade(cell) and not is_solution(cell)
    }
    row = marks | {"automatic": sum(marks.values())}
    printed = "".join(output.get("text", "") for output in cells["brief"].outputs)
    if not printed:
        return row | {"note": "It gives no student number."}
    return row | {"student": printed.splitlines()[0].removeprefix("Student ")}


def _table(rows: list[dict[str, Any]], columns: list[str | None]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=columns, dtype=object)
    repeated = table.student.notna() & table.student.duplicated(keep=False)
    table.loc[repeated, "note"] = "Another file has this student number."
    return table
