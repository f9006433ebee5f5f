"""Exploring read-outs of a frozen network, on real images."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from melu_lib.datasets.folds import make_folds
from melu_lib.members.head import Readout
from melu_lib.members.material import Material
from melu_lib.members.pooling import GRID
from melu_lib.members.readout import (
    Design,
    ReadoutMember,
    fit_readout,
    pooled_images,
    pooling_of,
)
from melu_lib.plots.report import draw_image
from melu_lib.plots.style import new_figure, styled
from melu_lib.runs.job import source_and_recipe
from melu_lib.support.progress import Progress
from melu_lib.training.hardware import pick_device
from melu_lib.training.inputs import load_for
from melu_lib.widgets.base import Explorer

_SHOWN = 14
_FUNCTIONS = {"ReLU alone": 0, "0 (PReLU)": 1, "1": 2, "3": 4, "7": 8, "15": 16}


class PooledImages:
    """Images after one pass through a frozen network. A read-out then takes a second.

    `settings` override the `quick` preset. `data` is the dataset, and `layers` names
    the pooled layers in order. `training` marks the images that are learned from: about
    half, with each group on one side and every class on both. Nothing is stored.

    >>> tiles = PooledImages("kather_sample")  # doctest: +SKIP
    >>> tiles.classify(k=8).right.mean()  # doctest: +SKIP
    """

    def __init__(self, source: str | Path = "kather_sample", **settings: Any) -> None:
        source, recipe = source_and_recipe(source, {"preset": "quick"} | settings)
        self.data = load_for(source, recipe)
        halves = make_folds(self.data, 2, recipe.seed, use_given=False)[0]
        self.training = halves == 1
        self._material = Material(self.data, recipe, pick_device())
        progress = Progress(self.data.name, ReadoutMember.shared_steps)
        self._pooled = pooled_images(self._material, progress.step)
        progress.close()
        self._pooling = self._material.once(pooling_of).cpu()
        self.layers = [site.name.removeprefix("body.") for site in self._pooling.sites]

    def classify(
        self,
        k: int = 8,
        layers: Sequence[int] | None = None,
        labels_per_class: int | None = None,
        kernel: str = "raf",
        training: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """The images outside `training`: path, label, prediction, confidence and right.

        `k` is MeLU's, so it has k - 1 hats; 1 is PReLU and 0 is ReLU alone. `layers`
        count from 0.
        """
        learned = self.training if training is None else np.asarray(training)
        is_a_mask = learned.dtype == bool and learned.shape == (len(self.data),)
        if not is_a_mask or learned.all() or not learned.any():
            raise ValueError(
                f"training must mark some, but not all, of {len(self.data)} images "
                "as True."
            )
        classes = np.array(self.data.classes)
        if len(absent := np.setdiff1d(self.data.labels, self.data.labels[learned])):
            raise ValueError(
                f"training has no image of {', '.join(classes[absent])}, so none could "
                "be recognised. Put every class among the training images."
            )
        design, rows = Design(k, kernel, layers=layers), np.flatnonzero(~learned)
        readout = self._solve(design, learned, labels_per_class)
        scores = readout.probabilities(self._pooled, rows)
        columns = {
            "path": np.array(self.data.paths)[rows],
            "label": classes[self.data.labels[rows]],
            "prediction": classes[scores.argmax(1)],
            "confidence": scores.max(1),
        }
        table = pd.DataFrame(columns, rows)
        return table.assign(right=table["label"] == table["prediction"])

    @styled()
    def plot_shapes(self, k: int = 8, layer: int = 0, channels: int = 3) -> Figure:
        """The MeLU that each class learns, for a layer's most weighted channels.

        The kernel is linear.
        """
        self._check(Design(k, layers=[layer]))
        readout = self._solve(Design(k, "linear"), self.training)
        scales = readout.features.weight
        weights = readout.centres.view(-1, *scales.shape) * scales
        first = sum(self._pooling.widths[:layer])
        of_layer = weights[:, first : first + self._pooling.widths[layer]]
        heaviest = of_layer.norm(dim=(0, 2)).topk(channels).indices.tolist()

        size = (3 * channels + 1.5, 3.2)
        figure, (axes,) = new_figure(1, channels, size, sharey=True, squeeze=False)
        for ax, channel in zip(axes, heaviest, strict=True):
            x, features = self._features_by_input(readout, first + channel, k)
            ax.plot(x, features @ of_layer[:, channel].T)
            ax.set(title=f"Channel {channel}", xlabel="the activation's input")
        axes[0].set_ylabel("evidence for the class")
        classes = np.array(self.data.classes)[readout.columns.argmax(1)]
        figure.legend(axes[0].lines, classes, loc="outside right center")
        figure.suptitle(f"{self.data.name}, layer {layer} ({self.layers[layer]})")
        return figure

    def _features_by_input(
        self, readout: Readout, channel: int, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Inputs across a channel's hats, and the features of an image full of each."""
        features, spread = readout.features, self._pooling.spreads[channel]
        centre = self._pooling.centres[channel] / spread
        bends = GRID[features.basis[channel, 2:].any(1)] if k > 1 else GRID
        x = torch.linspace(bends.min(), bends.max(), 200)[:, None] + centre
        pooled = torch.cat([x, x.relu(), (x - centre - GRID).relu()], 1)
        values = pooled @ features.basis[channel]
        return x * spread, (values - features.mean[channel]) / features.scale[channel]

    def _check(self, design: Design) -> None:
        if design.k not in range(17) or design.kernel not in ("raf", "linear"):
            raise ValueError(
                "k runs from 0 to 16, and the kernel is 'raf' or 'linear'."
            )
        if design.layers is None:
            return
        if not design.layers or not set(design.layers) <= set(range(len(self.layers))):
            raise ValueError(f"Layers are numbered from 0 to {len(self.layers) - 1}.")

    def _solve(
        self, design: Design, training: np.ndarray, most: int | None = None
    ) -> Readout:
        self._check(design)
        labels = self.data.labels
        rows = np.random.default_rng(0).permutation(np.flatnonzero(training))
        if most is not None:
            earlier_of_class = pd.Series(rows).groupby(labels[rows]).cumcount()
            rows = rows[earlier_of_class < max(1, most)]
        groups = self._material.held_out_together(rows)
        return fit_readout(
            design, self._pooled, rows, labels[rows], len(self.data.classes), groups
        )


@styled()
def readout_explorer(images: PooledImages) -> Explorer:
    """Choose a read-out's layers, hats and labels, and see its surest errors.

    >>> readout_explorer(PooledImages("kather_sample"))  # doctest: +SKIP
    """
    last = len(images.layers) - 1
    most = int(np.bincount(images.data.labels[images.training]).max())
    counts = [count for count in (1, 2, 5, 10, 25, 100) if count < most] + [most]
    # A solve takes up to a second, so a slider acts when it is let go.
    slow = {"continuous_update": False}
    controls = {
        "layers": widgets.IntRangeSlider(
            value=(0, last), max=last, description="layers", **slow
        ),
        "k": widgets.SelectionSlider(
            options=_FUNCTIONS, value=4, description="hats", **slow
        ),
        "labels": widgets.SelectionSlider(
            options=counts, value=most, description="most labels a class", **slow
        ),
    }
    figure, ax = new_figure(size=(9, 3.3))
    ax.axis("off")

    def draw(layers: tuple[int, int], k: int, labels: int) -> str:
        table = images.classify(k, range(layers[0], layers[1] + 1), labels)
        errors = table[~table["right"]].sort_values("confidence", ascending=False)
        shown = errors.head(_SHOWN)
        for place, (row, error) in enumerate(shown.iterrows()):
            _draw_error(ax, place, images.data.images[row].numpy(), error)
        ax.set(xlim=(0, _SHOWN // 2), ylim=(2.6, 0))
        return (
            f"{images.data.name}: {table['right'].mean():.1%} of {len(table)} "
            f"unseen images are right. Shown are {len(shown)} of the {len(errors)} "
            "errors, the most confident first."
        )

    return Explorer(figure, controls, draw)


def _draw_error(ax: Axes, place: int, image: np.ndarray, error: pd.Series) -> None:
    line, x = divmod(place, _SHOWN // 2)
    y = 1.3 * line
    draw_image(ax, image, extent=(x, x + 0.94, y + 0.94, y))
    label = textwrap.wrap(error["label"], 14)[0]
    prediction = textwrap.wrap(error["prediction"], 14)[0]
    ax.text(x, y + 0.98, f"{label}\ncalled {prediction}", size=8, va="top")
