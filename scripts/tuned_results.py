"""The tables of docs/results.md on the `tuned` preset."""

from itertools import combinations

import numpy as np
import pandas as pd
from scored import Column, Scored, by_dataset, gain, gain_over_seeds, having, percent

from melu_lib.analysis import describe_layers, response
from melu_lib.members.names import Name
from melu_lib.study.experiment import Experiment

MELU = "melu8@1"
SETS = ("lymphoma", "laryngeal", "kather2016")


def seeds_of(s: Scored, method: str) -> list[str]:
    return [member for member in s.scores[True] if Name.parse(member).method == method]


def coefficients(experiment: Experiment, member: str, fold: int) -> list[np.ndarray]:
    """For each layer, (hats, channels)."""
    return [
        layer.parameters["coefficients"] for layer in experiment.layers(member, fold)
    ]


def last_loss(s: Scored, member: str) -> float:
    return float(np.mean([curve[-1] for curve in s.experiment.losses(member).values()]))


def figures_of(s: Scored) -> Column:
    column = {
        f"`{method}`": f"{100 * s.each(seeds_of(s, method)).mean():.1f}"
        for method in ("relu", MELU)
    }
    if "eENS" in s.pools:
        column["`elu`"] = f"{100 * s.summed(['elu']).mean():.1f}"
        column["eENS"] = f"{100 * s.summed(s.pools['eENS']).mean():.1f}"
    folds = np.unique(s.experiment.folds)
    sizes = np.abs(
        np.hstack(
            [
                layer
                for fold in folds
                for layer in coefficients(s.experiment, MELU, fold)
            ]
        )
    )
    return column | {
        "Last training loss of `relu`": f"{last_loss(s, 'relu'):.2f}",
        "Median hat coefficient": f"{np.median(sizes):.3f}",
        "Largest hat coefficient": f"{sizes.max():.2f}",
    }


def compared(ours: Scored, method: str, theirs: Scored, rival: str) -> Column:
    """Every seed of one method against every seed of another, on the same images."""
    a, b = seeds_of(ours, method), seeds_of(theirs, rival)
    hits = (
        (ours.summed(a), theirs.summed(b))
        if len(a) == len(b) == 1
        else (ours.average(a), theirs.average(b))
    )
    return {
        "Networks": f"{len(a)} and {len(b)}",
        "Over networks": gain_over_seeds(ours.each(a), theirs.each(b)),
        "Over images": gain(*hits, ours.slides),
    }


def recipes(laptop: Scored, tuned: Scored) -> Column:
    before, relu = figures_of(laptop), compared(tuned, "relu", laptop, "relu")
    column = {
        name: f"{before[name]} → {after}" for name, after in figures_of(tuned).items()
    }
    return column | {
        f"ReLU's gain, {unit.lower()}": relu[unit]
        for unit in ("Over networks", "Over images")
    }


def transposed(rows: dict[str, Column]) -> dict[str, Column]:
    return {
        str(name): column.dropna().to_dict()
        for name, column in pd.DataFrame(rows).T.items()
    }


def hats_and_slope(tuned: dict[str, Scored]) -> dict[str, Column]:
    rows = {
        f"`{name}`: `{method}` minus `{rival}`": compared(s, method, s, rival)
        for name, s in tuned.items()
        for method, rival in ((MELU, "relu"), (MELU, "prelu"), ("prelu", "relu"))
        if seeds_of(s, method) and seeds_of(s, rival)
    }
    return transposed(rows)


def precisions(s: Scored) -> dict[str, Column]:
    """ReLU's seeds by the precision that their folds trained in."""
    seeds: dict[str, list[str]] = {}
    for member in s.seeds:
        used = {
            result.about["precision"]
            for result in s.experiment.stored.results[member].values()
        }
        seeds.setdefault(" and ".join(sorted(used)), []).append(member)
    each = {precision: 100 * s.each(members) for precision, members in seeds.items()}
    return {
        precision: {
            "ReLU seeds": str(len(a)),
            "Mean (range)": f"{a.mean():.1f} ({a.min():.1f} to {a.max():.1f})",
        }
        for precision, a in each.items()
    }


def activations_alone(everything: list[Scored], free: Scored) -> dict[str, Column]:
    """Frozen convolutions, by the rate at which batch norm and the last layer learn."""
    rows = {}
    frozen = [
        s
        for s in having(everything, preset="tuned", trainable="activations")
        if s.experiment.dataset == "lymphoma"
    ]
    for s in sorted(frozen, key=lambda s: s.experiment.settings["learning_rate"]):
        for method in (
            member for member in s.scores[True] if not Name.parse(member).repeat
        ):
            seeds, cost = seeds_of(s, method), compared(s, method, free, method)
            lead = compared(s, method, s, "relu") if method != "relu" else {}
            rows[f"{s.experiment.settings['learning_rate']:g}: `{method}`"] = {
                "Networks": str(len(seeds)),
                "Accuracy": percent(s.average(seeds)),
                "Last training loss": f"{last_loss(s, method):.2f}",
                "Minus frozen `relu`, over images": lead.get("Over images", ""),
                "The same, over networks": lead.get("Over networks", ""),
                "Minus the same with everything trained, over images": cost[
                    "Over images"
                ],
            }
    return transposed(rows)


def shapes(experiment: Experiment) -> Column:
    """Over every channel of every fold of the first seed."""
    networks = [experiment.layers(MELU, fold) for fold in np.unique(experiment.folds)]
    x, column = np.array([-1.0, 1.0]), {}
    for name, part in {
        "Inner layers": slice(-1),
        "Last layer": slice(-1, None),
    }.items():
        layers = [layer for network in networks for layer in network[part]]
        values = np.hstack([response(layer.module(), x) for layer in layers])
        for at, row in zip(x, values, strict=True):
            column[f"{name}: f({at:g})"] = f"{row.mean():z.2f} ± {row.std():.2f}"
        column[f"{name}: inputs past a peak, %"] = (
            f"{100 * describe_layers(layers).past_a_peak.mean():.0f}"
        )
    return column


def agreement(tuned: dict[str, Scored]) -> dict[str, Column]:
    """The mean correlation of two networks' hat coefficients. All start from the same weights."""
    learned = {
        (name, member, fold): coefficients(s.experiment, member, fold)
        for name, s in tuned.items()
        for member in seeds_of(s, MELU)
        for fold in np.unique(s.experiment.folds)
    }
    views = {
        "Channel by channel": {
            key: np.hstack(layers).ravel() for key, layers in learned.items()
        },
        "Each layer's mean": {
            key: np.ravel([c.mean(1) for c in layers])
            for key, layers in learned.items()
        },
    }
    columns: dict[str, Column] = {}
    for view, vectors in views.items():
        found: dict[str, list[float]] = {}
        for a, b in combinations(vectors, 2):
            kind = (
                "Another set"
                if a[0] != b[0]
                else "Another fold"
                if a[2] != b[2]
                else "Another seed"
            )
            if a[0] != b[0] or a[0] == "lymphoma":
                found.setdefault(kind, []).append(
                    np.corrcoef(vectors[a], vectors[b])[0, 1]
                )
        columns[view] = {
            kind: f"{np.mean(r):.2f} ({min(r):.2f} to {max(r):.2f})"
            for kind, r in sorted(found.items(), key=lambda item: -np.mean(item[1]))
        }
    return columns


def tuned_tables(everything: list[Scored]) -> dict[str, dict[str, Column]]:
    """The best-studied set comes first."""
    found = by_dataset(everything, preset="tuned", trainable="all")
    tuned = {
        name: found[name]
        for name in SETS
        if name in found and {"relu", MELU} <= set(found[name].scores[True])
    }
    laptop = by_dataset(everything, preset="laptop", groups=None)
    free = tuned.get("lymphoma")
    return {
        "recipes": {
            f"`{name}`": recipes(laptop[name], s)
            for name, s in tuned.items()
            if name in laptop
        },
        "hats_and_slope": hats_and_slope(tuned),
        "shapes": {f"`{name}`": shapes(s.experiment) for name, s in tuned.items()},
        "agreement": agreement(tuned),
        "activations_alone": activations_alone(everything, free) if free else {},
        "precisions": precisions(free) if free else {},
    }
