"""Tells the user when the kernel has not heard what the controls say."""

from collections.abc import Iterable
from typing import Any

import anywidget
import ipywidgets as widgets
import traitlets

from melu_lib.widgets.still import STATIC

# These reach the browser as they are, so that it can compare them with its own.
_PLAIN = (int, float, str, tuple, dict)


class Watch(anywidget.AnyWidget):
    """A notice that the browser shows by itself, since a busy kernel can show nothing.

    `heard` has, for each control, its model, the trait that the user changes, and the
    kernel's value of that.
    """

    _esm = (STATIC / "watch.js").read_text(encoding="utf-8")
    _css = (STATIC / "explorer.css").read_text(encoding="utf-8")
    heard: "traitlets.List[Any]" = traitlets.List().tag(sync=True)

    def acknowledge(self, controls: Iterable[widgets.Widget]) -> None:
        heard = []
        for control in controls:
            trait = next(filter(control.has_trait, ("index", "values", "value")))
            if isinstance(value := getattr(control, trait), _PLAIN):
                heard.append([control.model_id, trait, value])
        self.heard = heard
