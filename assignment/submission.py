"""Turns a notebook as it was handed in into one that nbgrader can mark."""

import copy
import re
from collections import defaultdict
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbgrader.utils import is_solution

# It would change the marker's own environment.
_INSTALLING = re.compile(r"(?m)^( *)[%!].*\b(pip3?|conda|mamba)\b.*")


def name_of(cell: NotebookNode) -> str | None:
    return cell.metadata.get("nbgrader", {}).get("grade_id")


def with_answers(blank: NotebookNode, path: Path) -> NotebookNode:
    """A fresh copy of the assignment, with the student's answers and added cells.

    So it does not matter what became of the checks: deleted, edited or moved.
    """
    answers = {name_of(cell) for cell in blank.cells if is_solution(cell)}
    unseen = {name_of(cell) for cell in blank.cells} - {None}
    written: dict[str | None, str] = {}
    added_after = defaultdict(list)
    last = None
    for name, cell in _read(path):
        # A pasted cell has its original's name, and counts as added.
        if name in unseen:
            unseen.remove(name)
            written[name], last = cell.source, name
        else:
            added_after[last].append(cell)
    if not answers & set(written):
        raise ValueError("It has none of the assignment's answer cells.")

    notebook = copy.deepcopy(blank)
    cells = added_after.pop(None, [])
    for cell in notebook.cells:
        name = name_of(cell)
        if name in answers:
            cell.source = written.get(name, cell.source)
        cells += [cell, *added_after[name]]
    notebook.cells = cells
    return notebook


def _read(path: Path) -> list[tuple[str | None, NotebookNode]]:
    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), 4)
        return [(name_of(cell), _plain(cell)) for cell in notebook.cells]
    except Exception as error:  # nbformat has no one error for a damaged file
        raise ValueError("It cannot be read as a notebook.") from error


def _plain(cell: NotebookNode) -> NotebookNode:
    """Its text alone, without outputs or metadata."""
    if cell.cell_type == "code":
        return nbformat.v4.new_code_cell(_INSTALLING.sub(r"\1pass", cell.source))
    return nbformat.v4.new_markdown_cell(cell.source)
