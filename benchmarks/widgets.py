"""Time from moving a slider to a finished PNG: python benchmarks/widgets.py [STUDY]"""

import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from melu_lib import widgets


def report(
    title: str, explorer: widgets.Explorer, control: str, values: Iterable[Any]
) -> None:
    times = []
    for value in values:
        if value != explorer.controls[control].value:
            start = time.perf_counter()
            explorer.controls[control].value = value
            times.append(1000 * (time.perf_counter() - start))
    print(f"| `{title}` | {control} | {np.median(times):.0f} | {max(times):.0f} |")


def main(study: str | None = None) -> None:
    sweep = np.linspace(-1, 1, 15)
    print("| Explorer | Control | Median, ms | Slowest, ms |\n|---|---|---|---|")
    tour = widgets.activation_explorer("melu8")
    report("activation_explorer", tour, "melu8@1 coefficient 1", sweep)
    report("fit_explorer", widgets.fit_explorer(), "k", range(4, 65, 4))
    report("locality_explorer", widgets.locality_explorer(), "lift", sweep)

    deep = widgets.deep_explorer()
    report("deep_explorer", deep, "activation", ["tanh", "relu", "gelu", "melu8@1"])

    shapes = widgets.shape_explorer(study)
    report("shape_explorer", shapes, "channel", range(15))
    report("shape_explorer", shapes, "layer", range(shapes.controls["layer"].max + 1))

    units = widgets.hidden_unit_explorer()
    report("hidden_unit_explorer", units, "dimensions", [2, 10, 50, 200, 1000] * 2)
    report("outlier_explorer", widgets.outlier_explorer(), "stretch", range(1, 12))
    few = widgets.few_labels_explorer()
    report("few_labels_explorer", few, "lam", [10.0**power for power in range(-7, 4)])
    report("few_labels_explorer", few, "labels", range(1, 12))


if __name__ == "__main__":
    main(*sys.argv[1:])
