"""Explorers whose picture is the control. The browser draws it, with no delay."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import anywidget
import ipywidgets as widgets
import traitlets
from matplotlib.figure import Figure

from melu_lib.widgets.base import Explorer, row
from melu_lib.widgets.still import STATIC


class Scene(anywidget.AnyWidget):
    """Runs a script of `static`, which draws `data` as `values` say.

    The user's hand changes `values`. With no `data`, the scene asks the user to wait.
    """

    _esm = traitlets.Unicode().tag(sync=True)
    _css = (STATIC / "scene.css").read_text(encoding="utf-8")
    data = traitlets.Dict().tag(sync=True)
    # An echo of an earlier drag would undo the later ones.
    values = traitlets.Dict().tag(sync=True, echo_update=False)

    def __init__(self, script: str, data: dict[str, Any]) -> None:
        shared = (STATIC / "scene.js").read_text(encoding="utf-8")
        own = (STATIC / script).read_text(encoding="utf-8")
        # A widget is one module, so the import gives way to the file that it names.
        super().__init__(_esm=shared + re.sub(r"(?m)^import .*$", "", own), data=data)
        self.on_msg(lambda _, values, buffers: self.set_state({"values": values}))


class DrawnExplorer(Explorer):
    """Shows `scene` in place of the figure and the controls, which follow it.

    The controls in `panel` go above the scene, and are not among its values: a late
    message from the browser would put them back.
    """

    def __init__(
        self,
        figure: Figure,
        controls: Mapping[str, widgets.ValueWidget],
        draw: Callable[..., str | None],
        scene: Scene,
        panel: Sequence[widgets.Widget] = (),
    ) -> None:
        self.scene, self._panel = scene, panel
        self._in_scene = [name for name in controls if controls[name] not in panel]
        super().__init__(figure, controls, draw)
        self.children = [row(panel), scene, *self.children[2:]]
        scene.observe(lambda change: self._follow(change.new), names="values")

    def redraw(self) -> None:
        super().redraw()
        if not self._paused:
            self.scene.values = self._scene_values()
            self._watch.acknowledge(self._watched())

    def _watched(self) -> list[widgets.Widget]:
        return [self.scene, *self._panel]

    def _scene_values(self) -> dict[str, Any]:
        return {name: self.controls[name].value for name in self._in_scene}

    def _follow(self, values: dict[str, Any]) -> None:
        if values != self._scene_values():
            with self.together():
                for name, value in values.items():
                    self.controls[name].value = value
