"""Controls beside one picture that is redrawn in place."""

import html
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ipywidgets as widgets
from matplotlib.figure import Figure

from melu_lib.activations import activation_names, canonical_name
from melu_lib.plots.style import new_figure, styled
from melu_lib.widgets.painter import Painter
from melu_lib.widgets.still import Still, as_text
from melu_lib.widgets.watch import Watch


class Explorer(widgets.VBox):
    """Shows `figure`, and calls `draw(**values)` when one of the `controls` moves.

    `draw` finds the figure's axes emptied, plots on them, and may return a sentence for
    the caption. While limits, ticks and titles stay the same only the data is painted
    again, which is several times faster: so fix the limits, and put what changes in the
    caption. `panel` arranges the controls.

    A saved or exported notebook keeps a *still*: the picture as it was left, with its
    settings and caption. While the kernel is busy or gone, the explorer says so.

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
        self._watch = Watch()
        self._paused = False
        super().__init__()
        # While the widget lives, it hides its still.
        style = widgets.HTML(f"<style>.{self._still.name} {{ display: none }}</style>")
        style.layout.display = "none"
        self.children = [
            row(panel or list(controls.values())),
            self.image,
            self.caption,
            self._watch,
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
        self._watch.acknowledge(self._watched())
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
            self._watch.acknowledge(self._watched())
        self.caption.value = as_text(sentence)
        settings = filter(None, map(_setting, self.controls.values()))
        self._still.update(self.image.value, [", ".join(settings), sentence])

    def _watched(self) -> list[widgets.Widget]:
        return list(self.controls.values())

    def _values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def _ipython_display_(self) -> None:
        self._still.display_below(self._view() | {"text/plain": ""})

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return self._view() | self._still.data | {"image/png": bytes(self.image.value)}

    def _view(self) -> dict[str, Any]:
        return {"application/vnd.jupyter.widget-view+json": self.get_view_spec()}


def nothing_to_show(reason: str) -> Explorer:
    figure, ax = new_figure(size=(9, 0.1))
    ax.remove()
    return Explorer(figure, {}, lambda: reason)


def row(children: Sequence[widgets.Widget]) -> widgets.Box:
    """Widgets side by side, wrapping at the edge of the page."""
    return widgets.Box(
        list(children), layout={"flex_flow": "row wrap", "max_width": "920px"}
    )


def slider(
    label: str, value: float, low: float, high: float, step: float = 0.05
) -> widgets.FloatSlider:
    """A slider for a real number."""
    return widgets.FloatSlider(value, min=low, max=high, step=step, description=label)


def activation_menu(name: str) -> widgets.Dropdown:
    """Every known activation in alphabetical order, with `name` chosen."""
    names = {*map(canonical_name, activation_names()), name}
    return widgets.Dropdown(options=sorted(names), value=name, description="activation")


def show_only(controls: Mapping[str, widgets.Widget], names: Sequence[str]) -> None:
    """Hide the controls that have no meaning at present."""
    for name, control in controls.items():
        control.layout.display = None if name in names else "none"


def _setting(control: widgets.ValueWidget) -> str | None:
    """How a still states a control, unless it is hidden or an unticked box."""
    value = getattr(control, "label", None) or control.value
    if control.layout.display == "none" or value is False:
        return None
    if value is True:
        return control.description
    if isinstance(value, float):
        value = f"{value:.3g}"
    return f"{control.description} = {value}"
