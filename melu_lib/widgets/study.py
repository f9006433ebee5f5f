"""Explorers of a stored study: what its activations learned, and what its members add up to."""

from functools import cache
from pathlib import Path

import ipywidgets as widgets
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from melu_lib.analysis.ensembles import sum_rule
from melu_lib.analysis.paired import accuracy_interval
from melu_lib.plots.ensembles import draw_ensemble
from melu_lib.plots.learned import plot_learned
from melu_lib.plots.style import new_figure, styled
from melu_lib.resources import resource
from melu_lib.study.experiment import Experiment
from melu_lib.study.reader import Study, matching
from melu_lib.widgets.base import Explorer, row

Source = Experiment | Study | str | Path | None


def open_experiments(
    study: Source = None, dataset: str | None = None, recipe: str | None = None, backbone: str | None = None
) -> list[Experiment]:
    """The matching experiments of a study (by default the shipped one), those with most members first."""
    if isinstance(study, Experiment):
        found = [study]
    else:
        found = (
            study if isinstance(study, Study) else Study.open(study or resource("data/study"))
        ).experiments
    found = matching(found, dataset, recipe, backbone)
    found = [experiment for experiment in found if experiment.scores()]
    if not found:
        raise ValueError("No member of the study has finished training yet.")
    return sorted(found, key=lambda experiment: (-len(experiment.scores()), -len(experiment.labels)))


def _has_shapes(experiment: Experiment, member: str) -> bool:
    learned = [layer for layer in experiment.layers(member) if layer.parameters]
    try:
        return bool(learned and learned[0].module())
    except ValueError:  # it comes from a plugin that has not been run in this session
        return False


@styled()
def _titled_figure(experiment: Experiment, height: float) -> tuple[Figure, list[Axes]]:
    figure, axes = new_figure(1, 2, size=(9, height))
    figure.suptitle(f"{experiment.title}, {experiment.backbone}", x=0.01, ha="left")
    return figure, list(axes)


def shape_explorer(study: Source = None, dataset: str | None = None, member: str | None = None) -> Explorer:
    """The activations that a study's networks learned, by member, layer and channel."""
    experiment = open_experiments(study, dataset)[0]
    members = [name for name in experiment.scores() if _has_shapes(experiment, name)]
    if not members:
        raise ValueError(f"No member of {experiment.title} has a registered, learnable activation.")
    if member is not None and member not in members:
        raise ValueError(f"{member!r} has no learned shapes here. These have: {', '.join(members)}.")
    member = member or next((name for name in members if name.startswith("melu8")), members[0])
    layers = cache(experiment.layers)
    last = len(layers(member)) - 1
    controls = {
        "member": widgets.Dropdown(options=members, value=member, description="member"),
        "layer": widgets.IntSlider(last, max=last, description="layer"),
        "channel": widgets.IntSlider(0, max=1, description="channel"),
    }
    figure, axes = _titled_figure(experiment, 3.6)

    def draw(member: str, layer: int, channel: int) -> str:
        shown = layers(member)[layer]
        controls["channel"].max = shown.channels - 1
        plot_learned(shown, min(channel, shown.channels - 1), axes)
        return (
            f"Layer {shown.name}. The histogram covers all channels. "
            "Faint curves are other channels, and upright lines are the peaks of hats."
        )

    return Explorer(figure, controls, draw)


def ensemble_explorer(study: Source = None, dataset: str | None = None) -> Explorer:
    """Tick members on and off, and see the accuracy of their sum."""
    experiment = open_experiments(study, dataset)[0]
    scores, presets = experiment.scores(), experiment.ensembles()
    presets["none"] = []
    correct = pd.DataFrame({name: s.argmax(axis=1) == experiment.labels for name, s in scores.items()})
    start = presets.get("eENS", presets["all"])
    boxes = {
        name: widgets.Checkbox(name in start, description=name, indent=False, layout={"width": "108px"})
        for name in scores
    }
    figure, axes = _titled_figure(experiment, max(3.6, 1.1 + 0.16 * len(scores)))

    def draw(**ticks: bool) -> str:
        ticked = [name for name, tick in ticks.items() if tick]
        if not ticked:
            draw_ensemble(axes, correct, ticked, np.empty(0))
            return "Tick at least one member."
        hits = sum_rule([scores[name] for name in ticked]).argmax(axis=1) == experiment.labels
        draw_ensemble(axes, correct, ticked, hits)
        low, high = accuracy_interval(hits, experiment.groups)
        average = correct[ticked].mean(axis=None)
        by_hand = not any(set(ticked) == set(members) for members in presets.values())
        return (
            f"The sum of {len(ticked)} is right on {hits.mean():.1%} "
            f"(95 % interval {low:.1%} to {high:.1%}), its average member on {average:.1%}."
        ) + by_hand * " Members picked by watching this number flatter it."

    def choose(button: widgets.Button) -> None:
        with explorer.together():
            for name, box in boxes.items():
                box.value = name in presets[button.description]

    buttons = [widgets.Button(description=name, layout={"width": "108px"}) for name in presets]
    for button in buttons:
        button.on_click(choose)
    explorer = Explorer(figure, boxes, draw, [widgets.VBox([row(buttons), row(list(boxes.values()))])])
    return explorer
