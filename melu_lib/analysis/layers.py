"""What the activations of a trained network saw, and how far they moved from ReLU."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import nn

from melu_lib.activations import MeLU, hats
from melu_lib.activations.bases import Fixed
from melu_lib.analysis.shapes import response
from melu_lib.networks.learned import Layer

_QUANTILES = {"0.1%": 0.001, "25%": 0.25, "75%": 0.75, "99.9%": 0.999}
_COLUMNS = [*_QUANTILES, "largest", "on_hats", "past_a_peak", "change"]


def input_quantiles(layer: Layer, shares: ArrayLike) -> np.ndarray:
    """The values under which these shares of a layer's inputs lie, to within a bin."""
    return np.interp(np.asarray(shares), _cumulative(layer), layer.edges)


def describe_layers(layers: Sequence[Layer]) -> pd.DataFrame:
    """A row for each layer: quantiles of its inputs, and its `change` on them.

    `change` is the root mean square of its distance from the backbone's own function.
    For MeLU, `on_hats` is the share of inputs under any hat, and `past_a_peak` the
    share beyond the first peak. Short of that peak, every hat is a straight line.

    >>> experiment = Study.open(resource("data/study")).experiment("lymphoma", "laptop")
    >>> describe_layers(experiment.layers("melu8@1")[:3]).shape
    (3, 8)
    """
    rows = []
    for layer in layers:
        module, change = layer.module(), _change(layer)
        quantiles = input_quantiles(layer, list(_QUANTILES.values()))
        rows.append([*quantiles, layer.edges[-1], *_hat_shares(layer, module), change])
    names = pd.Index([layer.name for layer in layers], name="layer")
    return pd.DataFrame(rows, names, _COLUMNS)


def _change(layer: Layer) -> float:
    try:
        curve = layer.curve()
    except ValueError:  # It mixes channels or pixels.
        return np.nan
    x = (layer.edges[1:] + layer.edges[:-1]) / 2
    distance = response(curve, x) - response(Fixed(layer.function), x)
    return np.sqrt(np.average((distance**2).mean(axis=1), weights=layer.counts))


def _hat_shares(layer: Layer, module: nn.Module) -> tuple[float, float]:
    if not isinstance(module, MeLU) or module.k < 2:
        return np.nan, np.nan
    peaks, _ = hats(module.k, module.max_input)
    marks = [0, min(peaks), 4 * module.max_input]
    zero, peak, end = np.interp(marks, layer.edges, _cumulative(layer))
    return end - zero, 1 - peak


def _cumulative(layer: Layer) -> np.ndarray:
    return np.append(0, np.cumsum(layer.counts)) / layer.counts.sum()
