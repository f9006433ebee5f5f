"""Explorers whose picture is the control. The browser draws them, so they follow the hand at once."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets
import traitlets
from matplotlib.figure import Figure

from melu_lib.widgets.base import Explorer, row

_STATIC = Path(__file__).parent / "static"


class Scene(anywidget.AnyWidget):
    """Runs a script of `static`, which draws `data` as `values` say. The user's hand changes `values`."""

    _esm = traitlets.Unicode().tag(sync=True)
    _css = (_STATIC / "scene.css").read_text(encoding="utf-8")
    data = traitlets.Dict().tag(sync=True)
    values = traitlets.Dict().tag(sync=True)

    def __init__(self, script: str, data: dict[str, Any]) -> None:
        # A widget is one module, so the script's import gives way to the file that it names.
        shared, own = (
            (_STATIC / name).read_text(encoding="utf-8")
            for name in ("scene.js", script)
        )
        super().__init__(_esm=shared + re.sub(r"(?m)^import .*$", "", own), data=data)


class DrawnExplorer(Explorer):
    """Shows `scene` in place of the figure and the controls, which follow it. `panel` goes above it."""

    def __init__(
        self,
        figure: Figure,
        controls: Mapping[str, widgets.ValueWidget],
        draw: Callable[..., str | None],
        scene: Scene,
        panel: Sequence[widgets.Widget] = (),
    ) -> None:
        self.scene = scene
        super().__init__(figure, controls, draw)
        self.children = [row(panel), scene, *self.children[2:]]
        scene.observe(lambda change: self._follow(change.new), names="values")

    def redraw(self) -> None:
        super().redraw()
        if not self._paused:
            self.scene.values = self._values()

    def _follow(self, values: dict[str, Any]) -> None:
        if values != self._values():
            with self.together():
                for name, value in values.items():
                    self.controls[name].value = value
