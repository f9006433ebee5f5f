"""Watching a toy network learn."""

from functools import cache
from typing import Any

import ipywidgets as widgets

from melu_lib.activations import canonical_name
from melu_lib.plots.style import new_figure
from melu_lib.plots.toy import draw_epoch, film
from melu_lib.training.toy import PROBLEMS, ToyRun, train_toy
from melu_lib.widgets.base import Explorer, activation_menu
from melu_lib.widgets.drawn import DrawnExplorer, Scene


def training_explorer(
    activation: str = "melu8",
    problem: str = "wave",
    width: int = 4,
    epochs: int = 200,
    seed: int = 0,
) -> Explorer:
    """Play the training of `train_toy`. Another activation or problem trains again.

    >>> training = training_explorer("melu8", "stripes", epochs=10)
    >>> training.controls["epoch"].value = 5
    >>> training.caption.value
    'Toy problem, epoch 5: ...'
    """

    @cache
    def train(activation: str, problem: str) -> tuple[ToyRun, dict[str, Any]]:
        run = train_toy(activation, problem, width, epochs, seed)
        return run, film(run)

    activation = canonical_name(activation)
    # Training first names a bad argument, as a dropdown would not.
    scene = Scene("training.js", train(activation, problem)[1])
    controls = {
        "activation": activation_menu(activation),
        "problem": widgets.Dropdown(
            options=list(PROBLEMS), value=problem, description="problem"
        ),
        "epoch": widgets.IntSlider(epochs, min=0, max=epochs, description="epoch"),
    }
    menus = [controls["activation"], controls["problem"]]
    for menu in menus:
        # Training takes seconds, during which the earlier run must not play on.
        menu.observe(lambda _: setattr(scene, "data", {}), names="value")
    figure, axes = new_figure(1, 3, width_ratios=[1.1, 1.1, 0.8])

    def draw(activation: str, problem: str, epoch: int) -> str:
        run, scene.data = train(activation, problem)
        draw_epoch(axes, run, epoch)
        right = run.accuracies[epoch]
        return f"Toy problem, epoch {epoch}: {right:.1%} of 1,000 new points are right."

    return DrawnExplorer(figure, controls, draw, scene, menus)
