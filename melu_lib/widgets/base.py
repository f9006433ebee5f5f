"""Controls beside one picture that is redrawn in place."""

import html
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ipywidgets as widgets
from matplotlib.figure import Figure

from melu_lib.plots.style import styled
from melu_lib.widgets.painter import Painter
from melu_lib.widgets.still import Still, as_text

# A slider over a list of options lets one type in its readout, and then ignores it.
_NO_TYPING = """.melu-options .widget-readout {
    pointer-events: none; -webkit-user-modify: read-only
}"""


class Explorer(widgets.VBox):
    """Shows `figure`, and calls `draw(**values)` when one of the `controls` moves.

    `draw` finds the figure's axes emptied, plots on them, and may return a sentence for
    the caption. While limits, ticks and titles stay the same only the data is painted
    again, which is several times faster: so fix the limits, and put what changes in the
    caption. `panel` arranges the controls.

    A saved or exported notebook keeps a *still*: the picture as it was left, with its
    settings and caption.

    >>> from ipywidgets import IntSlider
    >>> from melu_lib.plots import new_figure
    >>> figure, ax = new_figure()
    >>> def draw(power):
    ...     ax.plot([x**power for x in range(10)])
    ...     return f"x to the power of {power}"
    >>> power = IntSlider(2, max=5, description="power")
    >>> explorer = Explorer(figure, {"power": power}, draw)
    >>> explorer.controls["power"].value = 3
    >>> explorer.caption.value
    'x to the power of 3'
    """

    def __init__(
        self,
        figure: Figure,
        controls: Mapping[str, widgets.ValueWidget],
        draw: Callable[..., str | None],
        panel: Sequence[widgets.Widget] | None = None,
    ) -> None:
        self.figure, self.controls, self._draw = figure, dict(controls), draw
        self.image = widgets.Image(
            format="png", layout={"max_width": "100%", "align_self": "flex-start"}
        )
        self.caption = widgets.HTML()
        self._painter = Painter(figure)
        self._still = Still()
        self._paused = False
        super().__init__()
        # While the widget lives, it hides its still.
        style = widgets.HTML(
            f"<style>.{self._still.name} {{ display: none }} {_NO_TYPING}</style>"
        )
        style.layout.display = "none"
        self.children = [
            row(panel or list(controls.values())),
            self.image,
            self.caption,
            style,
        ]
        self.add_class("melu-live")
        for control in controls.values():
            control.observe(lambda _: self.redraw(), names="value")
            if isinstance(control, widgets.SelectionSlider):
                control.add_class("melu-options")
        self.redraw()

    @contextmanager
    def together(self) -> Iterator[None]:
        """Move several controls, then redraw once."""
        was_paused, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = was_paused
        self.redraw()

    @styled()
    def redraw(self) -> None:
        """Draw the controls' present values."""
        if self._paused:
            return
        self._painter.empty()
        self._paused = True  # `draw` may narrow a slider's range, which moves it
        try:
            sentence = self._draw(**self._values()) or ""
            self.image.value = self._painter.png()
        except Exception as error:
            # Jupyter hides a callback's error, so a stale picture would look current.
            self.caption.value = f"<b>Not redrawn:</b> {html.escape(str(error))}"
            raise
        finally:
            self._paused = False
        self.caption.value = as_text(sentence)
        settings = filter(None, map(_setting, self.controls.values()))
        self._still.update(self.image.value, [", ".join(settings), sentence])

    def _values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def _ipython_display_(self) -> None:
        self._still.display_below(super()._repr_mimebundle_() | {"text/plain": ""})

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        view = super()._repr_mimebundle_(**options)
        return view | self._still.data | {"image/png": bytes(self.image.value)}


def row(children: Sequence[widgets.Widget]) -> widgets.Box:
    """Widgets side by side, wrapping at the edge of the page."""
    return widgets.Box(
        list(children), layout={"flex_flow": "row wrap", "max_width": "920px"}
    )


def slider(
    label: str, value: float, low: float, high: float, step: float = 0.05
) -> widgets.FloatSlider:
    """A slider for a real number."""
    is_cut_short = len(label) > 12
    style = {"description_width": "100px"} if is_cut_short else {}
    return widgets.FloatSlider(
        value, min=low, max=high, step=step, description=label, style=style
    )


def show_only(controls: Mapping[str, widgets.Widget], names: Sequence[str]) -> None:
    """Hide the controls that have no meaning at present."""
    for name, control in controls.items():
        control.layout.display = None if name in names else "none"


def _setting(control: widgets.ValueWidget) -> str | None:
    """How a still states a control, unless it is hidden or an unticked box."""
    value = getattr(control, "label", control.value)
    if control.layout.display == "none" or value is False:
        return None
    if value is True:
        return control.description
    if isinstance(value, float):
        value = f"{value:.3g}"
    return f"{control.description} = {value}"
