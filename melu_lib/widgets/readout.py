"""Exploring read-outs of a frozen network, on real images."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from melu_lib.datasets.folds import make_folds
from melu_lib.members.material import Material
from melu_lib.members.readout import ReadoutMember, pooled_images, pooling_of
from melu_lib.plots.report import draw_image
from melu_lib.plots.style import new_figure, styled
from melu_lib.readout.pooling import GRID
from melu_lib.readout.solver import Design, Readout, fit_readout
from melu_lib.runs.parameters import source_and_recipe
from melu_lib.runs.progress import Progress
from melu_lib.training.hardware import pick_device
from melu_lib.training.inputs import load_for
from melu_lib.widgets.base import Explorer

_SHOWN = 14
_FUNCTIONS = {"ReLU alone": 0, "0 (PReLU)": 1, "1": 2, "3": 4, "7": 8, "15": 16}


class PooledImages:
    """A set of images after one pass through a frozen network, on which a read-out solves in a second.

    `settings` override the `quick` preset. `data` is the dataset, `layers` names the pooled layers in order,
    and `training` marks the half of the images that is learned from. Nothing is stored.

    >>> tiles = PooledImages("kather_sample")  # doctest: +SKIP
    >>> tiles.classify(k=8).right.mean()  # doctest: +SKIP
    """

    def __init__(self, source: str | Path = "kather_sample", **settings: Any) -> None:
        source, recipe = source_and_recipe(source, {"preset": "quick"} | settings)
        self.data = load_for(source, recipe)
        self.training = make_folds(self.data, 2, recipe.seed, use_given=False)[0] == 1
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
        """A row for each image outside `training`: `path`, `label`, `prediction`, `confidence` and `right`.

        `k` is MeLU's, so it has k - 1 hats; 1 is PReLU and 0 is ReLU alone. `layers` count from 0.
        """
        learned = self.training if training is None else np.asarray(training)
        if (
            learned.dtype != bool
            or learned.shape != (len(self.data),)
            or learned.all()
            or not learned.any()
        ):
            raise ValueError(
                f"training must mark some, but not all, of {len(self.data)} images as True."
            )
        rows, classes = np.flatnonzero(~learned), np.array(self.data.classes)
        scores = self._solve(
            Design(k, kernel, layers=layers), learned, labels_per_class
        ).probabilities(self._pooled, rows)
        table = pd.DataFrame(
            {
                "path": np.array(self.data.paths)[rows],
                "label": classes[self.data.labels[rows]],
            },
            rows,
        )
        table = table.assign(
            prediction=classes[scores.argmax(1)], confidence=scores.max(1)
        )
        return table.assign(right=table["label"] == table["prediction"])

    @styled()
    def plot_shapes(self, k: int = 8, layer: int = 0, channels: int = 3) -> Figure:
        """The MeLU that each class learns with a linear kernel, for a layer's most weighted channels."""
        self._check(Design(k, layers=[layer]))
        readout, widths = (
            self._solve(Design(k, "linear"), self.training),
            self._pooling.widths,
        )
        features, first = readout.features, sum(widths[:layer])
        weights = readout.centres.view(-1, *features.weight.shape) * features.weight
        chosen = (
            first
            + weights[:, first : first + widths[layer]]
            .norm(dim=(0, 2))
            .topk(channels)
            .indices
        )
        figure, axes = new_figure(
            1, channels, (3 * channels + 1.5, 3.2), sharey=True, squeeze=False
        )
        for ax, channel in zip(axes.flat, chosen, strict=True):
            centre, spread = (
                self._pooling.centres[channel],
                self._pooling.spreads[channel],
            )
            bends = GRID[features.basis[channel, 2:].any(1)] if k > 1 else GRID
            x = torch.linspace(bends.min(), bends.max(), 200)[:, None] + centre / spread
            pooled = torch.cat([x, x.relu(), (x - centre / spread - GRID).relu()], 1)
            values = pooled @ features.basis[channel]
            standardised = (values - features.mean[channel]) / features.scale[channel]
            ax.plot(x * spread, standardised @ weights[:, channel].T)
            ax.set(title=f"Channel {channel - first}", xlabel="the activation's input")
        axes[0, 0].set_ylabel("evidence for the class")
        figure.legend(
            ax.lines,
            np.array(self.data.classes)[readout.columns.argmax(1)],
            loc="outside right center",
        )
        figure.suptitle(
            f"{self.data.name}, layer {layer} ({self.layers[layer]})", x=0.01, ha="left"
        )
        return figure

    def _check(self, design: Design) -> None:
        if design.k not in range(17) or design.kernel not in ("raf", "linear"):
            raise ValueError(
                "k runs from 0 to 16, and the kernel is 'raf' or 'linear'."
            )
        if design.layers is not None and not (
            design.layers and set(design.layers) <= set(range(len(self.layers)))
        ):
            raise ValueError(f"Layers are numbered from 0 to {len(self.layers) - 1}.")

    def _solve(
        self, design: Design, training: np.ndarray, most: int | None = None
    ) -> Readout:
        self._check(design)
        labels, rows = (
            self.data.labels,
            np.random.default_rng(0).permutation(np.flatnonzero(training)),
        )
        if most is not None:
            rows = rows[pd.Series(rows).groupby(labels[rows]).cumcount() < max(1, most)]
        groups = self._material.groups[rows]
        return fit_readout(
            design, self._pooled, rows, labels[rows], len(self.data.classes), groups
        )


@styled()
def readout_explorer(images: PooledImages) -> Explorer:
    """Choose the layers, hats and labels of a read-out, and see its accuracy and its most confident errors.

    >>> readout_explorer(PooledImages("kather_sample"))  # doctest: +SKIP
    """
    last, most = (
        len(images.layers) - 1,
        int(np.bincount(images.data.labels[images.training]).max()),
    )
    counts = [count for count in (1, 2, 5, 10, 25, 100) if count < most] + [most]
    # A solve takes up to a second, so a slider acts when it is let go.
    slow = {"continuous_update": False, "style": {"description_width": "initial"}}
    controls = {
        "layers": widgets.IntRangeSlider(
            value=(0, last), max=last, description="layers", **slow
        ),
        "k": widgets.SelectionSlider(
            options=_FUNCTIONS, value=4, description="hats", **slow
        ),
        "labels": widgets.SelectionSlider(
            options=counts, value=most, description="labels a class", **slow
        ),
    }
    figure, ax = new_figure(size=(9, 3.3))
    ax.axis("off")

    def draw(layers: tuple[int, int], k: int, labels: int) -> str:
        table = images.classify(k, range(layers[0], layers[1] + 1), labels)
        errors = table[~table["right"]].sort_values("confidence", ascending=False)
        for number, (row, error) in enumerate(errors.head(_SHOWN).iterrows()):
            x, y = number % (_SHOWN // 2), number // (_SHOWN // 2) * 1.3
            draw_image(
                ax, images.data.images[row].numpy(), extent=(x, x + 0.94, y + 0.94, y)
            )
            names = (
                textwrap.wrap(name, 14)[0]
                for name in (error["label"], error["prediction"])
            )
            ax.text(x, y + 0.98, "\ncalled ".join(names), size=8, va="top")
        ax.set(xlim=(0, _SHOWN // 2), ylim=(2.6, 0))
        return (
            f"{images.data.name}: {table['right'].mean():.1%} of {len(table)} unseen images are right. "
            f"Shown are {min(len(errors), _SHOWN)} of the {len(errors)} errors, the most confident first."
        )

    return Explorer(figure, controls, draw)
