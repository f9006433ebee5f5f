"""What a notebook stores of an explorer, since a widget dies with its kernel."""

import base64
import html
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython import get_ipython
from IPython.display import display, update_display

STATIC = Path(__file__).parent / "static"
# In a reopened notebook JupyterLab puts an error where the widget was.
_HIDE_DEAD_WIDGET = (
    ".jp-OutputArea-child:has(+ * .melu-still):not(:has(.melu-live)) { display: none }"
)


class Still:
    """A picture and lines of text, in an output of their own below the live widget."""

    def __init__(self) -> None:
        self.name = f"melu-{uuid.uuid4().hex}"  # of its display, and its class in HTML
        self.data: dict[str, str] = {}
        self._keeper: _Keeper | None = None

    def update(self, png: bytes, lines: Sequence[str]) -> None:
        encoded = base64.b64encode(png).decode()
        text = "".join(f"<div>{as_text(line)}</div>" for line in lines)
        page = (
            f'<div class="melu-still {self.name}"><style>{_HIDE_DEAD_WIDGET}</style>'
            f'<img src="data:image/png;base64,{encoded}" alt="An explorer">{text}</div>'
        )
        self.data = {
            "text/html": page,
            "image/png": encoded,
            "text/plain": "\n".join(lines),
        }
        if self._keeper:
            update_display(self.data, raw=True, display_id=self.name)
            self._keeper.still = self.data

    def display_below(self, view: dict[str, Any]) -> None:
        """Show the widget whose output is `view`, and then this."""
        display(view, raw=True)
        display(self.data, raw=True, display_id=self.name)
        self._keeper = _Keeper(name=self.name, view=view, still=self.data)


class _Keeper(anywidget.AnyWidget):
    """Never shown. Brings a cell up to date when its notebook is opened again.

    JupyterLab forgets, with the tab, both the outputs that were not yet saved and where
    `update_display` should write. It does ask the running kernel for its widgets.
    """

    _esm = (STATIC / "keeper.js").read_text(encoding="utf-8")
    _of_cell: ClassVar[dict[str, "_Keeper"]] = {}
    name = traitlets.Unicode().tag(sync=True)
    view = traitlets.Dict().tag(sync=True)
    still = traitlets.Dict().tag(sync=True)
    cell = traitlets.Unicode().tag(sync=True)
    code = traitlets.Unicode().tag(sync=True)

    def __init__(self, **state: Any) -> None:
        request = _running_request()
        cell = request.get("metadata", {}).get("cellId", "")
        code = request.get("content", {}).get("code", "")
        super().__init__(cell=cell, code=code, **state)
        if earlier := self._of_cell.get(cell):
            earlier.code = ""  # so that only a cell's latest explorer is put back
        self._of_cell[cell] = self


def _running_request() -> dict[str, Any]:
    """The message by which a notebook asked for the present cell to be run, if any."""
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel.get_parent() if kernel else {}


def as_text(text: str) -> str:
    # Jupyter typesets what lies between two dollar signs, unless an element parts them.
    return html.escape(text).replace("$", "<span>$</span>")
