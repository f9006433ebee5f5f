"""The tables of docs/results.md on the `tuned` preset."""

from itertools import combinations

import numpy as np
from scored import Column, Scored, by_dataset, gain, gain_over_seeds, percent

from melu_lib.analysis import describe_layers, response
from melu_lib.names import Name
from melu_lib.study.experiment import Experiment

TRIO = ("relu", "prelu", "melu8@1")
MELU = "melu8@1"


def seeds_of(s: Scored, method: str) -> list[str]:
    return [member for member in s.scores[True] if Name.parse(member).method == method]


def coefficients(experiment: Experiment, member: str, fold: int) -> list[np.ndarray]:
    """For each layer, (hats, channels)."""
    return [layer.parameters["coefficients"] for layer in experiment.layers(member, fold)]


def recipe(s: Scored) -> Column:
    column = {}
    for method in TRIO:
        each = 100 * s.each(seeds_of(s, method))
        column[f"`{method}`"] = f"{each.mean():.1f}" + (f" (mean of {len(each)})" if len(each) > 1 else "")
    loss = np.mean([curve[-1] for curve in s.experiment.losses("relu").values()])
    folds = np.unique(s.experiment.folds)
    sizes = np.abs(np.hstack([layer for fold in folds for layer in coefficients(s.experiment, MELU, fold)]))
    return column | {
        "Last training loss of `relu`": f"{loss:.2f}",
        "Median hat coefficient": f"{np.median(sizes):.3f}",
        "Largest hat coefficient": f"{sizes.max():.2f}",
    }


def hats_and_slope(s: Scored) -> dict[str, Column]:
    columns: dict[str, Column] = {"Over networks": {}, "Over images": {}}
    for rival, method in combinations(TRIO, 2):
        ours, theirs = seeds_of(s, method), seeds_of(s, rival)
        if min(len(ours), len(theirs)) > 1:
            row = f"`{method}` minus `{rival}`"
            columns["Over networks"][row] = gain_over_seeds(s.each(ours), s.each(theirs))
            columns["Over images"][row] = gain(s.average(ours), s.average(theirs))
    return columns


def activations_alone(frozen: Scored, free: Scored) -> dict[str, Column]:
    columns = {}
    for method in TRIO:
        right = frozen.summed([method])
        columns[f"`{method}`"] = {
            "Accuracy": percent(right),
            "Minus `relu`": "" if method == "relu" else gain(right, frozen.summed(["relu"])),
            "Minus the same with everything trained": gain(right, free.average(seeds_of(free, method))),
        }
    return columns


def shapes(experiment: Experiment) -> dict[str, Column]:
    """Over every channel of every fold of the first seed."""
    networks = [experiment.layers(MELU, fold) for fold in np.unique(experiment.folds)]
    x, columns = np.array([-1.0, 1.0]), {}
    for name, part in {"All layers but the last": slice(-1), "The last": slice(-1, None)}.items():
        layers = [layer for network in networks for layer in network[part]]
        values = np.hstack([response(layer.module(), x) for layer in layers])
        columns[name] = {
            f"f({at:g}), where ReLU gives {max(at, 0):g}": f"{row.mean():.2f} ± {row.std():.2f}"
            for at, row in zip(x, values, strict=True)
        }
        columns[name]["Inputs past the first hat's peak, %"] = percent(describe_layers(layers).past_a_peak)
    return columns


def agreement(tuned: dict[str, Scored]) -> dict[str, Column]:
    """The mean correlation of two networks' hat coefficients. All start from the same weights."""
    learned = {
        (name, member, fold): coefficients(s.experiment, member, fold)
        for name, s in tuned.items()
        for member in seeds_of(s, MELU)
        for fold in np.unique(s.experiment.folds)
    }
    views = {
        "Channel by channel": {key: np.hstack(layers).ravel() for key, layers in learned.items()},
        "Each layer's mean": {key: np.ravel([c.mean(1) for c in layers]) for key, layers in learned.items()},
    }
    columns: dict[str, Column] = {}
    for view, vectors in views.items():
        found: dict[str, list[float]] = {}
        for a, b in combinations(vectors, 2):
            kind = "Another set" if a[0] != b[0] else "Another fold" if a[2] != b[2] else "Another seed"
            if a[0] != b[0] or a[0] == "lymphoma":
                found.setdefault(kind, []).append(np.corrcoef(vectors[a], vectors[b])[0, 1])
        columns[view] = {
            kind: f"{np.mean(r):.2f} ({min(r):.2f} to {max(r):.2f})"
            for kind, r in sorted(found.items(), key=lambda item: -np.mean(item[1]))
        }
    return columns


def tuned_tables(everything: list[Scored]) -> dict[str, dict[str, Column]]:
    tuned = by_dataset(everything, preset="tuned", trainable="all")
    free = tuned.get("lymphoma")
    frozen = by_dataset(everything, preset="tuned", trainable="activations").get("lymphoma")
    laptop = by_dataset(everything, preset="laptop").get("lymphoma")
    if not (free and laptop):
        return {}
    tables = {
        "tuned_recipe": {"`laptop`": recipe(laptop), "`tuned`": recipe(free)},
        "tuned_hats": hats_and_slope(free),
        "tuned_alone": activations_alone(frozen, free) if frozen else {},
        "tuned_shapes": shapes(free.experiment),
        "tuned_agreement": agreement(tuned),
    }
    return {name: columns for name, columns in tables.items() if any(columns.values())}
