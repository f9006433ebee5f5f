"""The lessons' cells, and a way to run them without a kernel."""

import ast
import contextlib
import io
import re
from dataclasses import dataclass, field
from unittest import mock

import nbformat
from matplotlib.figure import Figure

from melu_lib import resource

START, *LESSONS = sorted(resource("notebooks").glob("[0-9]*.ipynb"))


def code(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def with_solutions(path):
    """The lesson, with the code of its folded solutions as further cells."""
    notebook = nbformat.read(path, 4)
    prose = "\n".join(c.source for c in notebook.cells if c.cell_type == "markdown")
    for solution in re.findall(r"<details>.*?</details>", prose, re.S):
        for source in re.findall(r"```python\n(.*?)```", solution, re.S):
            notebook.cells.append(nbformat.v4.new_code_cell(source))
    return notebook


@dataclass
class Run:
    """What some cells defined, printed and showed."""

    names: dict = field(default_factory=dict)
    printed: str = ""
    shown: list = field(default_factory=list)

    def then(self, sources, **names):
        """This run, continued by more cells."""
        shown, printed = [], io.StringIO()
        names = self.names | names | {"display": shown.append}
        with (
            contextlib.redirect_stdout(printed),
            mock.patch("IPython.display.display", shown.append),
        ):
            for source in sources:
                tree = ast.parse(source)
                last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
                exec(compile(tree, "<cell>", "exec"), names)
                if last:
                    shown.append(eval(ast.unparse(last), names))
        return Run(names, printed.getvalue(), shown)

    @property
    def figures(self):
        return [each for each in self.shown if isinstance(each, Figure)]

    def axes(self, **labels):
        """The first axes with these labels, such as ylabel="p-value"."""
        for figure in self.figures:
            for ax in figure.axes:
                if all(getattr(ax, f"get_{k}")() == v for k, v in labels.items()):
                    return ax
        raise LookupError(labels)
