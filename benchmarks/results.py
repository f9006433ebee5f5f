"""The tables of docs/results.md and readouts.md, from stored scores: python benchmarks/results.py [STUDY]

A dataset enters a table when the study holds the members that the table compares.
"""

import sys
from collections.abc import Mapping

import numpy as np
import pandas as pd
from readout_results import readout_tables
from scored import Column, Scored, gain, gain_over_seeds, interval, papers_best, percent, points
from tuned_results import tuned_tables

from melu_lib import Study, resource
from melu_lib.analysis import describe_layers, disagreement, paired_test
from melu_lib.names import PAPER_MEMBERS

MELUS = [member for member in PAPER_MEMBERS if member.startswith("melu")]
SIZES = (1, 2, 3, 5, 8)
PAIR = ("relu", "melu4@1")


def against_the_paper(s: Scored) -> Column:
    right, paper = s.summed(PAPER_MEMBERS), papers_best(s.experiment.dataset)
    return {
        "Images": f"{len(right):,}",
        "eENS": percent(right),
        "Its 95 % interval": interval(right),
        "The paper's better eENS": f"{paper:.2f}",
        "Ours minus the paper's": f"{100 * right.mean() - paper:+.2f}",
    }


def members(s: Scored) -> Column:
    pools = {f"`{m}`": [m] for m in PAPER_MEMBERS} | {e: s.pools[e] for e in ("ENS@1", "ENS@255", "eENS")}
    column = {name: f"{percent(s.summed(p))} ({percent(s.summed(p, False))})" for name, p in pools.items()}
    ends = (np.mean([curve[-1] for curve in s.experiment.losses(m).values()]) for m in ("relu", "elu"))
    return column | {"Last training loss, `relu` and `elu`": " and ".join(f"{end:.2f}" for end in ends)}


def activations_or_seeds(s: Scored) -> Column:
    if len(s.seeds) != len(PAPER_MEMBERS):
        return {}
    control = s.summed(s.seeds)
    elevens = [100 * s.summed(np.delete(s.seeds, seed)).mean() for seed in range(len(s.seeds))]
    rest = [s.summed(np.delete(pool, s.each(pool).argmax())) for pool in (PAPER_MEMBERS, s.seeds)]
    column = {
        "12 ReLU seeds": percent(control),
        "Any 11 of them": f"{min(elevens):.1f} to {max(elevens):.1f}",
        "eENS minus the 12 seeds": gain(s.summed(PAPER_MEMBERS), control),
        "The same, each without its best member": gain(*rest),
    }
    for name, pool in {"activations": PAPER_MEMBERS, "ReLU seeds": s.seeds}.items():
        pairs = disagreement({member: s.scores[True][member] for member in pool}).to_numpy()
        column[f"Images on which two {name} disagree, %"] = percent(pairs[np.triu_indices(len(pool), 1)])
    return column


def melu_or_a_seed(s: Scored) -> Column:
    if len(s.seeds) != len(PAPER_MEMBERS):
        return {}
    seeds = 100 * s.each(s.seeds)
    return {
        "ReLU seeds: mean ± SD": f"{seeds.mean():.1f} ± {seeds.std(ddof=1):.1f}",
        "Their range": f"{seeds.min():.1f} to {seeds.max():.1f}",
        "4 MeLUs minus the seeds, over networks": gain_over_seeds(s.each(MELUS), s.each(s.seeds)),
        "The same, over images": gain(s.average(MELUS), s.average(s.seeds)),
        "`elu` minus the seeds, over networks": gain_over_seeds(s.each(["elu"]), s.each(s.seeds)),
    }


def hats(s: Scored) -> Column:
    column = {}
    for member in ("melu8@1", "melu8@255"):
        folds = np.unique(s.experiment.folds)
        layers = pd.concat(describe_layers(s.experiment.layers(member, fold)) for fold in folds)
        column[f"`{member}`: largest input"] = f"{layers.largest.max():.1f}"
        column[f"`{member}`: inputs past a peak, in a million"] = f"{1e6 * layers.past_a_peak.mean():,.0f}"
        column[f"`{member}` minus `prelu`"] = gain(s.summed([member]), s.summed(["prelu"]))
    return column


def fewer_members(s: Scored) -> Column:
    random, whole = np.random.default_rng(0), s.summed(PAPER_MEMBERS)
    # Rotating each order uses every member equally often.
    orders = [np.roll(o, shift) for o in map(random.permutation, [PAPER_MEMBERS] * 20) for shift in range(12)]
    return {
        f"{size} minus all 12": gain(np.mean([s.summed(order[:size]) for order in orders], axis=0), whole)
        for size in SIZES
    }


def views(s: Scored) -> Column:
    plain, viewed = s.average(PAPER_MEMBERS, False), s.average(PAPER_MEMBERS)
    whole = s.summed(PAPER_MEMBERS)
    return {
        "Average member, whole image": percent(plain),
        "Views add": gain(viewed, plain),
        "Summing the 12 then adds": gain(whole, viewed),
        "eENS with views minus without": gain(whole, s.summed(PAPER_MEMBERS, False)),
    }


def past_the_paper(s: Scored) -> Column:
    column = {}
    if "melu8@auto" in s.scores[True]:
        auto = s.summed(["melu8@auto"])
        column = {"`melu8@auto`": percent(auto), "Minus `melu8@1`": gain(auto, s.summed(["melu8@1"]))}
    if (drawn := s.pools.get("stochastic seeds")) and len(s.seeds) >= len(drawn):
        whole = s.summed(drawn)
        column["Average `stochastic` network"] = percent(s.average(drawn))
        column[f"{len(drawn)} of them summed"] = percent(whole)
        column[f"Minus {len(drawn)} ReLU seeds"] = gain(whole, s.summed(s.seeds[: len(drawn)]))
        column["Minus eENS"] = gain(whole, s.summed(PAPER_MEMBERS))
    return column


def with_the_pair(scored: list[Scored], dataset: str) -> list[Scored]:
    return [s for s in scored if s.experiment.dataset == dataset and set(PAIR) <= set(s.scores[True])]


def folds_by_slide(scored: list[Scored]) -> dict[str, Column]:
    """Kather's tiles split two ways. The slide is the unit of the test."""
    splits = {s.experiment.groups is not None: s for s in with_the_pair(scored, "kather2016")}
    if len(splits) < 2 or splits[False].experiment.paths != splits[True].experiment.paths:
        return {}
    mixed, apart = splits[False], splits[True]
    slides, labels = np.asarray(apart.experiment.groups), apart.experiment.labels
    every, tissue = labels >= 0, labels != apart.experiment.classes.index("08_EMPTY")
    rows = {f"`{member}`": ((member,), every) for member in PAIR}
    rows |= {"Their sum": (PAIR, every), "The same, on tissue alone": (PAIR, tissue)}
    columns: dict[str, Column] = {"By tile": {}, "By slide": {}, "Difference, over slides": {}}
    for name, (pool, tiles) in rows.items():
        by_tile, by_slide = mixed.summed(pool)[tiles], apart.summed(pool)[tiles]
        fall = points(**vars(paired_test(by_slide, by_tile, slides[tiles])))
        for column, cell in zip(columns.values(), (percent(by_tile), percent(by_slide), fall), strict=True):
            column[name] = cell
    return columns


def paper_preset(scored: list[Scored]) -> dict[str, Column]:
    """Both presets, on the folds of `cho` that the paper's has finished."""
    runs = {s.experiment.settings["preset"]: s for s in with_the_pair(scored, "cho")}
    if not {"paper", "laptop"} <= set(runs):
        return {}
    tested, columns = runs["paper"].experiment, {}
    for preset in ("paper", "laptop"):
        s = runs[preset]
        images, column = np.isin(s.experiment.paths, tested.paths), {}
        for member in PAIR:
            right = s.summed([member], False)[images]
            curve = np.mean([s.experiment.losses(member)[fold] for fold in set(tested.folds)], axis=0)
            column[f"`{member}`"] = f"{percent(right)} ({interval(right)})"
            column[f"`{member}`: first and last training loss"] = f"{curve[0]:.2f} and {curve[-1]:.2f}"
        columns[f"`{preset}`, {s.experiment.backbone}"] = {"Test images": str(images.sum())} | column
    return columns


def markdown(columns: Mapping[str, Column]) -> str:
    table = pd.DataFrame({name: column for name, column in columns.items() if column})
    rows = [["", *table.columns], ["---"] * (1 + table.shape[1]), *table.reset_index().to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if table.size else ""


def tables(study: Study) -> dict[str, str]:
    everything = [Scored(experiment) for experiment in study.experiments]
    scored = [s for s in everything if s.experiment.settings["preset"] in ("laptop", "paper")]
    with_eens = {s.experiment.dataset: s for s in scored if "eENS" in s.pools}
    makers = (
        *(against_the_paper, members, activations_or_seeds, melu_or_a_seed),
        *(hats, fewer_members, views, past_the_paper),
    )
    columns = {make.__name__: {f"`{name}`": make(s) for name, s in with_eens.items()} for make in makers}
    columns |= {make.__name__: make(scored) for make in (folds_by_slide, paper_preset)}
    columns |= readout_tables(everything) | tuned_tables(everything)
    return {name: markdown(table) for name, table in columns.items()}


if __name__ == "__main__":
    for name, table in tables(Study.open(sys.argv[1] if sys.argv[1:] else resource("data/study"))).items():
        print(f"{name.replace('_', ' ')}\n\n{table or 'The study lacks the members for this.'}\n")
