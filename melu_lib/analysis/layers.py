"""What the activations of a trained network saw, and how far they moved from ReLU."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from melu_lib.activations import MeLU, hats
from melu_lib.activations.bases import Fixed
from melu_lib.analysis.shapes import response
from melu_lib.networks.learned import Layer


def input_quantiles(layer: Layer, shares: ArrayLike) -> np.ndarray:
    """The values under which these shares of the layer's inputs lie, to within a bin of its histogram."""
    return np.interp(np.asarray(shares), _cumulative(layer), layer.edges)


def describe_layers(layers: Sequence[Layer]) -> pd.DataFrame:
    """A row for each layer: quantiles of its inputs, and `change`, the root mean square of f - ReLU on them.

    At a site that had another function, such as GELU, `change` is measured from that.
    For MeLU, `on_hats` is the share of inputs under any hat, and `past_a_peak` the share beyond the first
    peak. Short of that peak, every hat is a straight line.

    >>> layers = Study.open(resource("data/study")).experiment("cho", "laptop").layers("melu8@1")
    >>> describe_layers(layers[:3]).shape
    (3, 8)
    """
    rows = []
    for layer in layers:
        module, x = layer.module(), (layer.edges[1:] + layer.edges[:-1]) / 2
        squares = np.mean(
            (response(module, x) - response(Fixed(layer.function), x)) ** 2, axis=1
        )
        on_hats = past_a_peak = np.nan
        if isinstance(module, MeLU) and module.k > 1:
            marks = [0, min(hats(module.k, module.max_input)[0]), 4 * module.max_input]
            zero, peak, end = np.interp(marks, layer.edges, _cumulative(layer))
            on_hats, past_a_peak = end - zero, 1 - peak
        quantiles = input_quantiles(layer, [0.001, 0.25, 0.75, 0.999])
        change = np.sqrt(np.average(squares, weights=layer.counts))
        rows.append([*quantiles, layer.edges[-1], on_hats, past_a_peak, change])
    columns = [
        "0.1%",
        "25%",
        "75%",
        "99.9%",
        "largest",
        "on_hats",
        "past_a_peak",
        "change",
    ]
    return pd.DataFrame(
        rows, pd.Index([layer.name for layer in layers], name="layer"), columns
    )


def _cumulative(layer: Layer) -> np.ndarray:
    return np.append(0, np.cumsum(layer.counts)) / layer.counts.sum()
