"""Controls beside one picture that is redrawn in place."""

import base64
import html
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ipywidgets as widgets
import numpy as np
from IPython.display import display, update_display
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from melu_lib.plots.style import styled

# In a reopened notebook, JupyterLab puts an error where the widget was. The still below it takes its place.
_HIDE_DEAD_WIDGET = (
    ".jp-OutputArea-child:has(+ * .melu-still):not(:has(.melu-live)) { display: none }"
)
# A slider over a list of options lets one type in its readout, and then ignores it.
_NO_TYPING = ".melu-options .widget-readout { pointer-events: none; -webkit-user-modify: read-only }"


class Explorer(widgets.VBox):
    """Calls `draw(**values)` whenever one of the named `controls` moves, and shows `figure`.

    `draw` finds the figure's axes emptied, plots on them, and may return a sentence for the caption.
    While limits, ticks and titles stay the same only the data is painted again, which is several times
    faster: so fix the limits, and put what changes in the caption. `panel` arranges the controls.

    A saved or exported notebook keeps the picture as it was left, with its settings and caption.

    >>> from ipywidgets import IntSlider
    >>> from melu_lib.plots import new_figure
    >>> figure, ax = new_figure()
    >>> def draw(power):
    ...     ax.plot([x**power for x in range(10)])
    ...     return f"x to the power of {power}"
    >>> explorer = Explorer(figure, {"power": IntSlider(2, max=5, description="power")}, draw)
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
        self._frame: tuple[Any, ...] = (None, None)
        self._paused = self._shown = False
        self._sentence = ""
        super().__init__()
        self._still_id = f"melu-{self.model_id}"
        style = widgets.HTML(
            f"<style>.{self._still_id} {{ display: none }} {_NO_TYPING}</style>"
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
        for ax in self.figure.axes:
            _empty(ax)
        self._paused = True  # `draw` may narrow a slider's range, which moves it
        try:
            self._sentence = self._draw(**self._values()) or ""
            self.image.value = self._paint()
        except Exception as error:
            # Jupyter hides an error in a callback, which would leave a stale picture looking current.
            self.caption.value = f"<b>Not redrawn:</b> {html.escape(str(error))}"
            raise
        finally:
            self._paused = False
        self.caption.value = _as_text(self._sentence)
        if self._shown:
            update_display(self._still(), raw=True, display_id=self._still_id)

    def _values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def _paint(self) -> bytes:
        canvas: Any = self.figure.canvas
        data = [artist for ax in self.figure.axes for artist in _data(ax)]
        for artist in data:
            artist.set_animated(True)  # leaves it out of the background
        frame = _frame(self.figure)
        if frame != self._frame:
            if frame[0] == self._frame[0]:
                self.figure.set_layout_engine(
                    "none"
                )  # it takes longer than the drawing
            else:
                self.figure.set_layout_engine(
                    "constrained", w_pad=0.2
                )  # room for ticks to grow longer
            canvas.draw()
            # A new layout can change the ticks, so look again.
            self._frame, self._background = (
                _frame(self.figure),
                canvas.copy_from_bbox(self.figure.bbox),
            )
        canvas.restore_region(self._background)
        for artist in data:
            self.figure.draw_artist(artist)
        png = io.BytesIO()
        Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(
            png, "png", compress_level=1
        )
        return png.getvalue()

    def _still(self) -> dict[str, str]:
        """What a notebook stores: the present picture, its settings and its caption."""
        png = base64.b64encode(self.image.value).decode()
        shown = [
            control
            for control in self.controls.values()
            if control.layout.display != "none"
        ]
        lines = [", ".join(filter(None, map(_setting, shown))), self._sentence]
        page = (
            f'<div class="melu-still {self._still_id}"><style>{_HIDE_DEAD_WIDGET}</style>'
            f'<img src="data:image/png;base64,{png}" alt="The picture of an explorer">'
            f"{''.join(f'<div>{_as_text(line)}</div>' for line in lines)}</div>"
        )
        return {"text/html": page, "image/png": png, "text/plain": "\n".join(lines)}

    def _ipython_display_(self) -> None:
        """Two outputs, since a widget dies with its kernel. While it lives, it hides the still."""
        display(super()._repr_mimebundle_() | {"text/plain": ""}, raw=True)
        display(self._still(), raw=True, display_id=self._still_id)
        self._shown = True

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return (
            super()._repr_mimebundle_(**options)
            | self._still()
            | {"image/png": bytes(self.image.value)}
        )


def row(children: Sequence[widgets.Widget]) -> widgets.Box:
    """Widgets side by side, wrapping at the edge of the page."""
    return widgets.Box(
        list(children), layout={"flex_flow": "row wrap", "max_width": "920px"}
    )


def slider(
    label: str, value: float, low: float, high: float, step: float = 0.05
) -> widgets.FloatSlider:
    """A slider for a real number."""
    style = (
        {"description_width": "100px"} if len(label) > 12 else {}
    )  # or the label is cut short
    return widgets.FloatSlider(
        value, min=low, max=high, step=step, description=label, style=style
    )


def show_only(controls: Mapping[str, widgets.Widget], names: Sequence[str]) -> None:
    """Hide the controls that have no meaning at present."""
    for name, control in controls.items():
        control.layout.display = None if name in names else "none"


def _setting(control: widgets.ValueWidget) -> str:
    value = getattr(control, "label", control.value)
    if isinstance(value, bool):
        return control.description * value
    return f"{control.description} = {format(value, '.3g' if isinstance(value, float) else '')}"


def _as_text(text: str) -> str:
    # Jupyter typesets what lies between two dollar signs, unless an element comes between them.
    return html.escape(text).replace("$", "<span>$</span>")


def _data(ax: Axes) -> list[Artist]:
    legend = [ax.legend_] if ax.legend_ else []
    artists = [*ax.images, *ax.collections, *ax.patches, *ax.lines, *ax.texts, *legend]
    return sorted(artists, key=lambda artist: artist.get_zorder())


def _empty(ax: Axes) -> None:
    """Much faster than `ax.clear()`, which builds every tick anew."""
    for artist in _data(ax):
        artist.remove()
    ax.containers.clear()
    ax.set_prop_cycle(None)
    ax.relim()
    ax.set_autoscale_on(True)


def _frame(figure: Figure) -> tuple[list[Any], list[Any]]:
    """All that the background shows: what needs a new layout when it changes, and what does not."""
    titles = [
        (ax.get_title("left"), ax.get_title(), ax.get_xlabel(), ax.get_ylabel())
        for ax in figure.axes
    ]
    scales = [
        (
            *axis.get_view_interval(),
            axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs())),
        )
        for ax in figure.axes
        for axis in (ax.xaxis, ax.yaxis)
    ]
    return titles, scales
