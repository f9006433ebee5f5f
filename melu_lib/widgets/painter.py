"""Paints one figure again and again, sparing the parts that have not changed."""

import io
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image


class _Frame(NamedTuple):
    """All that the background shows. New titles need a new layout; scales do not."""

    titles: list[tuple[str, ...]]
    scales: list[tuple[Any, ...]]


class Painter:
    """Keeps the painted titles, ticks and grids of `figure`, and adds the data."""

    def __init__(self, figure: Figure) -> None:
        self._figure = figure
        self._canvas: Any = figure.canvas
        self._frame: _Frame | None = None

    def empty(self) -> None:
        """Much faster than `ax.clear()`, which builds every tick anew."""
        for ax in self._figure.axes:
            for artist in _data(ax):
                artist.remove()
            ax.containers.clear()
            ax.set_prop_cycle(None)
            ax.relim()
            ax.set_autoscale_on(True)

    def png(self) -> bytes:
        data = [artist for ax in self._figure.axes for artist in _data(ax)]
        for artist in data:
            artist.set_animated(True)  # leaves it out of the background
        frame = _frame_of(self._figure)
        if frame != self._frame:
            self._paint_background(frame)
        self._canvas.restore_region(self._background)
        for artist in data:
            self._figure.draw_artist(artist)
        picture = Image.fromarray(np.asarray(self._canvas.buffer_rgba()))
        png = io.BytesIO()
        picture.convert("RGB").save(png, "png", compress_level=1)
        return png.getvalue()

    def _paint_background(self, frame: _Frame) -> None:
        if self._frame and frame.titles == self._frame.titles:
            self._figure.set_layout_engine("none")  # it takes longer than the drawing
        else:
            # The padding leaves room for ticks to grow longer.
            self._figure.set_layout_engine("constrained", w_pad=0.2)
        self._canvas.draw()
        self._background = self._canvas.copy_from_bbox(self._figure.bbox)
        self._frame = _frame_of(self._figure)  # a new layout can change the ticks


def _data(ax: Axes) -> list[Artist]:
    legend = [ax.legend_] if ax.legend_ else []
    artists = [*ax.images, *ax.collections, *ax.patches, *ax.lines, *ax.texts, *legend]
    return sorted(artists, key=lambda artist: artist.get_zorder())


def _frame_of(figure: Figure) -> _Frame:
    frame = _Frame([], [])
    for ax in figure.axes:
        titles = ax.get_title("left"), ax.get_title(), ax.get_xlabel(), ax.get_ylabel()
        frame.titles.append(titles)
        for axis in (ax.xaxis, ax.yaxis):
            ticks = list(axis.get_majorticklocs())
            labels = axis.get_major_formatter().format_ticks(ticks)
            frame.scales.append((*axis.get_view_interval(), labels))
    return frame
