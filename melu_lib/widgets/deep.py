"""Watching each layer of a deep toy network."""

import math
import time
from functools import lru_cache
from typing import Any

import ipywidgets as widgets

from melu_lib.activations import canonical_name
from melu_lib.plots.deep import draw_layers, layer_film
from melu_lib.plots.style import new_figure, styled
from melu_lib.training.deep import NORMALISATIONS, DeepRun, train_deep
from melu_lib.widgets.base import Explorer, activation_menu
from melu_lib.widgets.drawn import DrawnExplorer, Scene

_EPOCHS = 100
_PAUSE = 0.5  # seconds between two pictures of a network that is still training
_CHOICES: dict[str, tuple[float, ...]] = {
    "depth": (1, 2, 3, 4, 6, 8, 12, 16, 20),
    "width": (4, 8, 16, 24, 32, 48),
    "scale": (0.25, 0.5, 0.7, 1, 1.2, 1.41, 1.7, 2, 3, 4, 8),
    "learning_rate": (0.001, 0.003, 0.01, 0.05, 0.1, 0.3, 1, 3),
    "seed": tuple(range(10)),
}


@styled()
def deep_explorer(
    activation: str = "sigmoid",
    depth: int = 12,
    width: int = 24,
    scale: float = 1,
    learning_rate: float = 0.05,
    normalisation: str = "none",
    seed: int = 0,
) -> Explorer:
    """Each layer's signal, gradient and dead units while `train_deep` trains it.

    Every argument is a control. A change shows the start at once, and trains again.

    >>> deep = deep_explorer("tanh", depth=2)
    >>> deep.controls["normalisation"].value = "batch"
    >>> deep.caption.value
    'Toy problem: ... of 1,000 new points are right after 100 epochs.'
    """
    activation = canonical_name(activation)
    # This names a bad argument, as a control would not.
    train_deep(activation, depth, width, scale, learning_rate, normalisation, epochs=0)
    panel = {
        "activation": activation_menu(activation),
        "depth": _slider("depth", depth),
        "width": _slider("width", width),
        "normalisation": widgets.Dropdown(
            options=list(NORMALISATIONS),
            value=normalisation,
            description="normalisation",
        ),
        "scale": _slider("scale", scale),
        "learning_rate": _slider("learning_rate", learning_rate),
        "seed": _slider("seed", seed),
    }
    epoch = widgets.IntSlider(_EPOCHS, max=_EPOCHS, description="epoch")
    scene = Scene("deep.js", {})
    figure, ax = new_figure(size=(9, 4.8))
    ax.remove()
    rows: Any = figure.add_gridspec(2)
    axes = [
        *rows[0].subgridspec(1, 3).subplots(),
        *rows[1].subgridspec(1, 2).subplots(),
    ]

    @lru_cache(maxsize=1)  # Another epoch needs no training.
    def train(**settings: Any) -> dict[str, Any]:
        about = {"about": _in_words(**settings), "epochs": _EPOCHS}
        due = 0.0

        def show(so_far: DeepRun) -> None:
            nonlocal due
            if time.monotonic() >= due:
                scene.data = layer_film(so_far) | about | {"result": "Training…"}
                due = time.monotonic() + _PAUSE

        run = train_deep(epochs=_EPOCHS, watch=show, **settings)
        result = (
            f"Toy problem: {run.accuracy:.1%} of 1,000 new points are right "
            f"after {_EPOCHS} epochs."
        )
        if not math.isfinite(run.losses[-1]):
            result = "Toy problem: the numbers overflowed, and nothing was learned."
        return layer_film(run) | about | {"result": result}

    def draw(epoch: int, **settings: Any) -> str:
        try:
            scene.data = train(**settings)
        except Exception:
            scene.data = {}  # or the earlier run would stand under these settings
            raise
        draw_layers(axes, scene.data, epoch)
        return scene.data["result"]

    controls = panel | {"epoch": epoch}
    return DrawnExplorer(figure, controls, draw, scene, list(panel.values()))


def _slider(name: str, value: float) -> widgets.SelectionSlider:
    """It acts when it is let go, since each stop on the way would train a network."""
    options = sorted({*_CHOICES[name], value})
    return widgets.SelectionSlider(
        options=[(f"{option:g}", option) for option in options],
        value=value,
        description=name.replace("_", " "),
        continuous_update=False,
    )


def _in_words(**settings: Any) -> str:
    return (
        "{activation}, depth {depth}, width {width}, scale {scale:g}, learning rate "
        "{learning_rate:g}, normalisation: {normalisation}, seed {seed}"
    ).format(**settings)
