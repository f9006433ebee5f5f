"""Watching a toy network learn."""

from functools import cache

import ipywidgets as widgets

from melu_lib.activations import activation_names, canonical_name
from melu_lib.plots.style import new_figure
from melu_lib.plots.toy import draw_epoch, film
from melu_lib.training.toy import PROBLEMS, train_toy
from melu_lib.widgets.base import Explorer
from melu_lib.widgets.drawn import DrawnExplorer, Scene


def training_explorer(
    activation: str = "melu8",
    problem: str = "wave",
    width: int = 4,
    epochs: int = 200,
    seed: int = 0,
) -> Explorer:
    """Play through the training of `train_toy`. Choosing another activation or problem trains again.

    >>> training = training_explorer("melu8", "stripes", epochs=10)
    >>> training.controls["epoch"].value = 5
    >>> training.caption.value
    'Toy problem, epoch 5: ...'
    """
    train = cache(
        lambda activation, problem: train_toy(activation, problem, width, epochs, seed)
    )
    filmed = cache(lambda activation, problem: film(train(activation, problem)))
    activation = canonical_name(activation)
    scene = Scene(
        "training.js", filmed(activation, problem)
    )  # names a bad argument, as a dropdown would not
    names = dict.fromkeys([*map(canonical_name, activation_names()), activation])
    controls = {
        "activation": widgets.Dropdown(
            options=list(names), value=activation, description="activation"
        ),
        "problem": widgets.Dropdown(
            options=list(PROBLEMS), value=problem, description="problem"
        ),
        "epoch": widgets.IntSlider(epochs, min=0, max=epochs, description="epoch"),
    }
    figure, axes = new_figure(1, 3, width_ratios=[1.1, 1.1, 0.8])

    def draw(activation: str, problem: str, epoch: int) -> str:
        run, scene.data = train(activation, problem), filmed(activation, problem)
        draw_epoch(axes, run, epoch)
        return f"Toy problem, epoch {epoch}: {run.accuracies[epoch]:.1%} of 1,000 new points are right."

    return DrawnExplorer(
        figure, controls, draw, scene, [controls["activation"], controls["problem"]]
    )
