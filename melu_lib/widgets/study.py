"""Explorers of a study: what its activations learned, and what its members sum to."""

import base64
from functools import cache

import ipywidgets as widgets
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from melu_lib.activations import MeLU
from melu_lib.analysis.ensembles import sum_rule
from melu_lib.analysis.intervals import accuracy_interval
from melu_lib.members.names import Name
from melu_lib.plots.ensembles import draw_ensemble
from melu_lib.plots.learned import plot_learned
from melu_lib.plots.style import BLUE, ORANGE, colour, new_figure
from melu_lib.study.choosing import Source, learned_members, open_experiments
from melu_lib.study.experiment import Experiment
from melu_lib.widgets.base import Explorer, nothing_to_show
from melu_lib.widgets.drawn import DrawnExplorer, Scene


def _titled_figure(experiment: Experiment, height: float) -> tuple[Figure, list[Axes]]:
    figure, axes = new_figure(1, 2, size=(9, height))
    figure.suptitle(f"{experiment.title}, {experiment.backbone}")
    return figure, list(axes)


def shape_explorer(
    study: Source = None,
    dataset: str | None = None,
    member: str | None = None,
    fold: int | None = None,
) -> Explorer:
    """The activations that a study learned, by member, fold, layer and channel.

    >>> shapes = shape_explorer(dataset="lymphoma", member="prelu")
    >>> shapes.controls["fold"].options
    (0, 1, 2, 3, 4)
    """
    experiment = open_experiments(study, dataset)[0]
    members = learned_members(experiment)
    if member is not None and member not in members:
        raise ValueError(
            f"{member!r} has no learned shapes here. "
            f"These have: {', '.join(members) or 'none'}."
        )
    if not members:
        return nothing_to_show(
            f"No member of {experiment.title} has a registered, learnable activation."
        )
    melus = [name for name in members if name.startswith("melu8")]
    member = member or (melus or members)[0]
    layers = cache(experiment.layers)
    last = len(layers(member, fold)) - 1  # names a fold that is not there
    folds = np.unique(experiment.folds).tolist()
    controls = {
        "member": widgets.Dropdown(options=members, value=member, description="member"),
        "fold": widgets.Dropdown(
            options=folds, value=fold or folds[0], description="fold"
        ),
        "layer": widgets.IntSlider(last, max=last, description="layer"),
        "channel": widgets.IntSlider(0, max=1, description="channel"),
    }
    figure, axes = _titled_figure(experiment, 3.6)

    def draw(member: str, fold: int, layer: int, channel: int) -> str:
        shown = layers(member, fold)[layer]
        controls["channel"].max = shown.channels - 1
        plot_learned(shown, min(channel, shown.channels - 1), axes)
        sentences = [
            f"Layer {shown.name} of the network tested on fold {fold}.",
            "The histogram covers all channels. Faint curves are other channels.",
        ]
        if isinstance(shown.module(), MeLU):
            sentences.append("Upright lines, if any, are the peaks of hats.")
        return " ".join(sentences)

    return Explorer(figure, controls, draw)


def ensemble_explorer(study: Source = None, dataset: str | None = None) -> Explorer:
    """Tick members on and off, and see the accuracy of their sum.

    Each member's name is a control.

    >>> ensemble = ensemble_explorer(dataset="lymphoma")
    >>> ensemble.controls["relu"].value = False
    >>> ensemble.caption.value
    'The sum of 11 is right on ...'
    """
    experiment = open_experiments(study, dataset)[0]
    scores = experiment.scores()
    ensembles: dict[str, list[str]] = experiment.ensembles() | {"none": []}
    correct = pd.DataFrame(
        {name: s.argmax(axis=1) == experiment.labels for name, s in scores.items()}
    )
    start = ensembles.get("eENS", ensembles.get("all", []))
    boxes = {name: widgets.Checkbox(name in start, description=name) for name in scores}
    figure, axes = _titled_figure(experiment, max(3.6, 1.1 + 0.16 * len(scores)))

    def draw(**ticks: bool) -> str:
        ticked = [name for name, tick in ticks.items() if tick]
        if not ticked:
            draw_ensemble(axes, correct, ticked, np.empty(0))
            return "Tick at least one member."
        summed = sum_rule([scores[name] for name in ticked])
        hits = summed.argmax(axis=1) == experiment.labels
        draw_ensemble(axes, correct, ticked, hits)
        low, high = accuracy_interval(hits, experiment.groups)
        average = correct[ticked].mean(axis=None)
        sentences = [
            f"The sum of {len(ticked)} is right on {hits.mean():.1%}",
            f"(95 % interval {low:.1%} to {high:.1%}),",
            f"its average member on {average:.1%}.",
        ]
        if set(ticked) not in map(set, ensembles.values()):
            sentences.append("Members picked by watching this number flatter it.")
        return " ".join(sentences)

    data = {
        "title": experiment.title,
        "members": [_for_the_browser(name, own) for name, own in scores.items()],
        "labels": experiment.labels.tolist(),
        "ensembles": list(ensembles.items()),
        "right": BLUE,
        "wrong": ORANGE,
    }
    return DrawnExplorer(figure, boxes, draw, Scene("ensemble.js", data))


def _for_the_browser(member: str, scores: np.ndarray) -> dict[str, str]:
    return {
        "name": member,
        "row": Name.parse(member).method,
        "tint": colour(member),
        "scores": base64.b64encode(scores.astype("<f4").tobytes()).decode(),
    }
