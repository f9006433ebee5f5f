"""The tables of docs/results.md and elm.md, from stored scores: python scripts/results.py [STUDY]

A dataset enters a table when the study holds the members that the table compares.
"""

import sys
from collections.abc import Mapping

import numpy as np
import pandas as pd
from readout_results import readout_tables
from scored import (
    Column,
    Scored,
    by_dataset,
    gain,
    having,
    interval,
    papers_best,
    percent,
)
from seed_results import activations_or_seeds
from tuned_results import tuned_tables

from melu_lib import Study, resource
from melu_lib.analysis import describe_layers, paper_table
from melu_lib.members.names import PAPER_MEMBERS

SIZES = (1, 2, 3, 5, 8)
PAIR = ("relu", "melu4@1")


def against_the_paper(s: Scored, tuned: Scored | None) -> Column:
    paper = papers_best(s.experiment.dataset)
    column = {
        "Images": f"{len(s.experiment.labels):,}",
        "The paper's better eENS": f"{paper:.2f}",
    }
    for each in filter(None, (s, tuned)):
        preset, right = each.experiment.settings["preset"], each.summed(PAPER_MEMBERS)
        column[f"Our eENS, `{preset}`"] = (
            f"{percent(right)} ({interval(right, each.slides)})"
        )
        column[f"`{preset}` minus the paper"] = f"{100 * right.mean() - paper:+.2f}"
    return column


def members(s: Scored) -> Column:
    pools = {f"`{m}`": [m] for m in PAPER_MEMBERS} | {
        e: s.pools[e] for e in ("ENS@1", "ENS@255", "eENS")
    }
    return {
        name: f"{percent(s.summed(p))} ({percent(s.summed(p, False))})"
        for name, p in pools.items()
    }


def hats(s: Scored) -> Column:
    column = {}
    for member in ("melu8@1", "melu8@255"):
        folds = np.unique(s.experiment.folds)
        layers = pd.concat(
            describe_layers(s.experiment.layers(member, fold)) for fold in folds
        )
        column[f"`{member}`: largest input"] = f"{layers.largest.max():.1f}"
        column[f"`{member}`: inputs past a peak, in a million"] = (
            f"{1e6 * layers.past_a_peak.mean():,.0f}"
        )
    return column | {
        "`melu8@255` minus `prelu`": gain(s.summed(["melu8@255"]), s.summed(["prelu"]))
    }


def fewer_members(s: Scored) -> Column:
    random, whole = np.random.default_rng(0), s.summed(PAPER_MEMBERS)
    # Rotating each order uses every member equally often.
    orders = [
        np.roll(o, shift)
        for o in map(random.permutation, [PAPER_MEMBERS] * 20)
        for shift in range(12)
    ]
    return {
        f"{size} minus all 12": gain(
            np.mean([s.summed(order[:size]) for order in orders], axis=0), whole
        )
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
        column = {
            "`melu8@auto`": percent(auto),
            "Minus `melu8@1`": gain(auto, s.summed(["melu8@1"])),
        }
    if (drawn := s.pools.get("stochastic seeds")) and len(s.seeds) >= len(drawn):
        whole = s.summed(drawn)
        column["Average `stochastic` network"] = percent(s.average(drawn))
        column[f"{len(drawn)} of them summed"] = percent(whole)
        column[f"Minus {len(drawn)} ReLU seeds"] = gain(
            whole, s.summed(s.seeds[: len(drawn)])
        )
        column["Minus eENS"] = gain(whole, s.summed(PAPER_MEMBERS))
    return column


def folds_by_slide(everything: list[Scored]) -> dict[str, Column]:
    """Kather's tiles split two ways. The slide is the unit of the test."""
    kather = [s for s in having(everything, preset="laptop") if s.slides is not None]
    splits = {
        s.experiment.groups is not None: s
        for s in kather
        if set(PAIR) <= set(s.scores[True])
    }
    if (
        len(splits) < 2
        or splits[False].experiment.paths != splits[True].experiment.paths
    ):
        return {}
    mixed, apart = splits[False], splits[True]
    slides, labels = np.asarray(apart.experiment.groups), apart.experiment.labels
    every, tissue = labels >= 0, labels != apart.experiment.classes.index("08_EMPTY")
    rows = {f"`{member}`": ((member,), every) for member in PAIR}
    rows |= {"Their sum": (PAIR, every), "The same, on tissue alone": (PAIR, tissue)}
    columns: dict[str, Column] = {
        "By tile": {},
        "By slide": {},
        "Difference, over slides": {},
    }
    for name, (pool, tiles) in rows.items():
        by_tile, by_slide = mixed.summed(pool)[tiles], apart.summed(pool)[tiles]
        fall = gain(by_slide, by_tile, slides[tiles])
        for column, cell in zip(
            columns.values(), (percent(by_tile), percent(by_slide), fall), strict=True
        ):
            column[name] = cell
    return columns


def paper_preset(everything: list[Scored]) -> dict[str, Column]:
    """The paper's figures for all of `cho`, and ours on the folds that the `paper` preset has finished."""
    ours = by_dataset(everything, preset="paper", weights="timm/resnet50.tv_in1k").get(
        "cho"
    )
    laptop = by_dataset(everything, preset="laptop").get("cho")
    if not (ours and laptop and set(PAIR) <= set(ours.scores[True])):
        return {}
    printed, tested = paper_table(4).CH, ours.experiment
    columns = {
        "The paper, ResNet50": {"Test images": str(len(laptop.experiment.labels))}
    }
    columns["The paper, ResNet50"] |= {
        f"`{member}`": f"{printed[member]:.2f}" for member in PAIR
    }
    for name, s in {"`paper`, ResNet50": ours, "`laptop`, ResNet18": laptop}.items():
        images = np.isin(s.experiment.paths, tested.paths)
        column = columns[name] = {"Test images": str(images.sum())}
        for member in PAIR:
            right = s.summed([member], False)[images]
            curve = np.mean(
                [s.experiment.losses(member)[fold] for fold in set(tested.folds)],
                axis=0,
            )
            column[f"`{member}`"] = f"{percent(right)} ({interval(right)})"
            column[f"`{member}`: first and last training loss"] = (
                f"{curve[0]:.2f} and {curve[-1]:.2f}"
            )
    return columns


def markdown(columns: Mapping[str, Column]) -> str:
    table = pd.DataFrame({name: column for name, column in columns.items() if column})
    rows = [
        ["", *table.columns],
        ["---"] * (1 + table.shape[1]),
        *table.fillna("").reset_index().to_numpy(),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if table.size else ""


def tables(study: Study) -> dict[str, str]:
    everything = [Scored(experiment) for experiment in study.experiments]
    with_eens = [s for s in everything if "eENS" in s.pools]
    laptop, tuned = (
        by_dataset(with_eens, preset=preset) for preset in ("laptop", "tuned")
    )
    both, best = [*tuned.values(), *laptop.values()], list((laptop | tuned).values())
    makers = {
        activations_or_seeds: both,
        members: both,
        hats: best,
        fewer_members: best,
        views: best,
        past_the_paper: list(laptop.values()),
    }
    columns = tuned_tables(everything)
    columns["against_the_paper"] = {
        f"`{n}`": against_the_paper(s, tuned.get(n)) for n, s in laptop.items()
    }
    columns |= {
        make.__name__: {s.title: make(s) for s in scored}
        for make, scored in makers.items()
    }
    columns |= {
        make.__name__: make(everything) for make in (folds_by_slide, paper_preset)
    }
    columns |= readout_tables(everything)
    return {name: markdown(table) for name, table in columns.items()}


if __name__ == "__main__":
    for name, table in tables(
        Study.open(sys.argv[1] if sys.argv[1:] else resource("data/study"))
    ).items():
        print(
            f"{name.replace('_', ' ')}\n\n{table or 'The study lacks the members for this.'}\n"
        )
