"""Renews the tables of the manual and the README: python scripts/results.py

With the folder of another study as its argument, it prints that study's tables.
In a page, a table follows a line such as <!-- table: by_image -->.
"""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from melu_lib import Experiment, Study, league, league_ensembles, resource
from melu_lib.analysis import (
    Verdict,
    accuracy_interval,
    activations_against_seeds,
    describe_layers,
    ensemble_pools,
    paper_table,
    response,
    size_curve,
    sum_rule,
)
from melu_lib.analysis.comparison import Comparison
from melu_lib.datasets.catalogue import catalogue
from melu_lib.datasets.splits import most_trained_on
from melu_lib.members.names import QUICK_MEMBER
from melu_lib.study.commands import changed_settings
from melu_lib.support.messages import points as as_in_reports
from melu_lib.training.recipe import is_cut_short

ROOT = Path(__file__).parent.parent
PAGES = (ROOT / "docs/results.md", ROOT / "docs/league.md", ROOT / "README.md")
SETS = ("cho", "kather2016", "laryngeal", "lymphoma")
MELU = "melu8@1"

Column = dict[str, str]  # cells by the name of their row
Table = dict[str, Column]  # columns by their heading


def find(
    study: Study, dataset: str, preset: str, grouped: bool = False, **changes: object
) -> Experiment | None:
    """The experiment that differs from its preset by just these `changes`."""
    for experiment in study.experiments:
        changed = changed_settings(experiment.settings)
        changed.pop("groups", None)
        if preset == "quick":  # Its size follows from the images.
            changed.pop("size", None)
        if (
            experiment.dataset == dataset
            and experiment.settings["preset"] == preset
            and (experiment.groups is not None) == grouped
            and changed == changes
        ):
            return experiment
    return None


def by_set(study: Study, preset: str, **changes: object) -> dict[str, Experiment]:
    """Each set that the study has under a preset, split by image."""
    found = {name: find(study, name, preset, **changes) for name in SETS}
    return {name: each for name, each in found.items() if each}


def trained_through(study: Study) -> dict[str, Experiment]:
    """Each set that has all its epochs under `tuned`, split by image."""
    found = by_set(study, "tuned") | by_set(study, "tuned", max_steps=0)
    through = {}
    for name, experiment in sorted(found.items()):
        stored = experiment.stored
        if not is_cut_short(stored.recipe, most_trained_on(stored.manifest.folds)):
            through[name] = experiment
    return through


def tuned_experiments(study: Study) -> dict[str, Experiment]:
    """By heading, with those that keep slides apart first."""
    found = {
        f"`{name}`, by slide": find(study, name, "tuned", grouped=True)
        for name in ("kather2016", "kather_sample")
    }
    found |= {f"`{name}`": each for name, each in trained_through(study).items()}
    return {heading: each for heading, each in found.items() if each}


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def accuracy(experiment: Experiment, name: str) -> str:
    """The mean over the seeds of a method or an ensemble."""
    return percent(experiment.right(name).mean())


def with_interval(right: np.ndarray, groups: np.ndarray | None) -> str:
    low, high = accuracy_interval(right, groups)
    return f"{percent(right.mean())} ({percent(low)} to {percent(high)})"


def hundredths(share: float) -> str:
    return f"{100 * share:+.2f}"


def points(
    test: Comparison | pd.Series, form: Callable[[float], str] = as_in_reports
) -> str:
    """In bold where the interval leaves out zero."""
    difference, low, high = map(form, (test.difference, test.low, test.high))
    if np.isnan(test.low):
        return f"{difference}, no verdict"
    if not test.low <= 0 <= test.high:
        difference = f"**{difference}**"
    return f"{difference} ({low} to {high})"


def between(a: Experiment, b: Experiment, method: str) -> str:
    """One method under two recipes, over the groups of the first."""
    if a.paths != b.paths:
        raise ValueError(f"{a} and {b} scored different images.")
    entries = [*a.contest.entries.values(), *b.contest.entries.values()]
    both = replace(a.contest, entries=dict(enumerate(entries)))
    return points(both.test(a.entry(method), b.entry(method)))


def has(experiment: Experiment | None, *names: str) -> bool:
    if experiment is None:
        return False
    return set(names) <= {*experiment.methods(), *experiment.ensembles()}


def summed_right(experiment: Experiment, members: list[str], views: bool) -> np.ndarray:
    scores = experiment.scores(views=views)
    summed = sum_rule([scores[member] for member in members])
    return summed.argmax(axis=1) == experiment.labels


def last_loss(experiment: Experiment, member: str) -> str:
    return f"{np.mean([curve[-1] for curve in experiment.losses(member).values()]):.2f}"


def all_layers(experiment: Experiment, member: str) -> list[list]:
    return [experiment.layers(member, fold) for fold in np.unique(experiment.folds)]


def hat_coefficients(layers: list) -> list[np.ndarray]:
    """For each layer, (hats, channels)."""
    return [layer.parameters["coefficients"] for layer in layers]


def turned(rows: Table) -> Table:
    """A table that was given row by row."""
    frame = pd.DataFrame(rows).T
    return {str(name): column.dropna().to_dict() for name, column in frame.items()}


def papers_best(dataset: str) -> float:
    """The better of the paper's two eENS, in percent."""
    code = catalogue()[dataset].code
    return max(paper_table(number).loc["eENS", code] for number in (4, 5))


def unseen_slides(study: Study) -> Table:
    rows = {}
    for dataset in ("kather2016", "kather_sample"):
        for preset in ("quick", "tuned"):
            apart = find(study, dataset, preset, grouped=True)
            mixed = find(study, dataset, preset)
            for method in (QUICK_MEMBER, "readout_melu8", "relu"):
                if not has(apart, method):
                    continue
                row = {"By slide": with_interval(apart.right(method)[0], apart.groups)}
                if has(mixed, method):
                    row["By tile"] = percent(mixed.right(method)[0].mean())
                    row["Difference"] = between(apart, mixed, method)
                rows[f"`{dataset}`, `{preset}`, `{method}`"] = row
    return turned(rows)


def activations(study: Study) -> Table:
    table = {}
    for heading, experiment in tuned_experiments(study).items():
        compared = experiment.compare()
        relu = compared.loc["relu"]
        column = table[heading] = {"`relu`": percent(relu["mean"])}
        if relu.seeds > 1:
            column["`relu`"] += f" ± {percent(relu.sd)}"
        seeds = compared["seeds"].reindex(["relu", "prelu", MELU], fill_value=0)
        column["Seeds of `relu`, `prelu`, `melu8@1`"] = ", ".join(map(str, seeds))
        for method, rival in (("prelu", "relu"), (MELU, "relu"), (MELU, "prelu")):
            if has(experiment, method, rival):
                test = experiment.difference(method, rival)
                column[f"`{method}` minus `{rival}`"] = points(test)
        if relu.seeds > 1 and has(experiment, MELU):
            detectable = experiment.difference(MELU).detectable()
            column["Detectable, for `melu8@1`"] = percent(detectable)
        if relu.seeds > 1 and has(experiment, "eENS"):
            for verdict in (Verdict.BETTER, Verdict.WORSE):
                found = compared.index[compared["verdict"] == verdict]
                names = ", ".join(f"`{name}`" for name in found)
                column[f"Of all eleven, {verdict} than `relu`"] = names or "none"
    return table


def ensembles(study: Study) -> Table:
    table = {}
    for name, experiment in trained_through(study).items():
        control = activations_against_seeds(experiment)
        if control is None or not has(experiment, "eENS"):
            continue
        curve = size_curve(ensemble_pools(experiment)["ACT ENS"]).set_index("size")
        table[f"`{name}`"] = {
            "Networks in each ensemble": str(control.size),
            "Different activations": percent(control.activations),
            "Different seeds of `relu`": percent(control.seeds),
            "Difference": points(control.test),
            "Ensembles of 1, 3, 5 and 12 activations": ", ".join(
                percent(curve["accuracy"][size]) for size in (1, 3, 5, 12)
            ),
        }
    return table


def by_image(study: Study) -> Table:
    table, through = {}, trained_through(study)
    for name in SETS:
        column = table[f"`{name}`"] = {"The paper's eENS": f"{papers_best(name):.2f}"}
        quick = find(study, name, "quick")
        if has(quick, QUICK_MEMBER):
            right = quick.right(QUICK_MEMBER)[0]
            column["Read-out, `quick`"] = with_interval(right, None)
        tuned = through.get(name)
        if has(tuned, "eENS"):
            plain = summed_right(tuned, tuned.ensembles()["eENS"], views=False)
            column["Our eENS, `tuned`"] = with_interval(tuned.right("eENS")[0], None)
            column["The same without test views"] = with_interval(plain, None)
    return table


def headline(study: Study) -> Table:
    """The README's table: `by_image` without its intervals."""
    return {
        heading: {row: cell.partition(" (")[0] for row, cell in column.items()}
        for heading, column in by_image(study).items()
    }


def more_training(study: Study) -> Table:
    """What the cap on the steps costs on Kather, by tile."""
    capped = find(study, "kather2016", "tuned")
    through = trained_through(study).get("kather2016")
    if not (has(capped, "relu") and has(through, "relu")):
        return {}
    table = {}
    for heading, experiment in {"3 epochs": capped, "12 epochs": through}.items():
        right = summed_right(experiment, experiment.methods()["relu"], views=True)
        table[heading] = {
            "`relu`": accuracy(experiment, "relu"),
            "The sum of its seeds": with_interval(right, None),
        }
    table["Difference"] = {"`relu`": between(through, capped, "relu")}
    return table


def recipes(study: Study) -> Table:
    laptop, tuned = (find(study, "lymphoma", name) for name in ("laptop", "tuned"))
    methods = ("relu", "elu", MELU)
    if not (has(laptop, *methods) and has(tuned, *methods)):
        return {}
    table = {}
    for experiment in (laptop, tuned):
        column = {f"`{method}`": accuracy(experiment, method) for method in methods}
        column["Last training loss of `relu`"] = last_loss(experiment, "relu")
        networks = map(hat_coefficients, all_layers(experiment, MELU))
        sizes = np.abs(np.hstack([np.hstack(network) for network in networks]))
        column["Median size of a hat's coefficient"] = f"{np.median(sizes):.3f}"
        table[f"`{experiment.settings['preset']}`"] = column
    table["Difference"] = {f"`{m}`": between(tuned, laptop, m) for m in methods}
    return table


def readouts(study: Study) -> Table:
    rivals = {
        "MeLU minus ReLU": "readout_relu",
        "MeLU minus PReLU": "readout_prelu",
        "RAF kernel minus linear": QUICK_MEMBER,
    }
    last = by_set(study, "quick", read_layers="last")
    table = {}
    for name, quick in by_set(study, "quick").items():
        if name not in last or not has(quick, "readout_melu8", *rivals.values()):
            continue
        column = table[f"`{name}`"] = {
            "Every layer minus the last alone": between(
                quick, last[name], "readout_melu8"
            )
        }
        for row, rival in rivals.items():
            column[row] = points(quick.difference("readout_melu8", rival))
    return table


def shapes(study: Study) -> Table:
    """Over every channel and fold of the first seed."""
    table = {}
    for name, experiment in trained_through(study).items():
        if not has(experiment, MELU, "melu8@255"):
            continue
        layers = [layer for each in all_layers(experiment, MELU) for layer in each]
        values = np.hstack([response(layer.module(), [-1, 1]) for layer in layers])
        column = table[f"`{name}`"] = {
            f"f({x})": f"{row.mean():z.2f} ± {row.std():.2f}"
            for x, row in zip((-1, 1), values, strict=True)
        }
        for member in (MELU, "melu8@255"):
            described = pd.concat(map(describe_layers, all_layers(experiment, member)))
            past = described["past_a_peak"].mean()
            column[f"Inputs past a peak of `{member}`, %"] = percent(past)
        column["Largest input of `melu8@255`"] = f"{described['largest'].max():.0f}"
        column |= agreement(experiment)
    return table


def agreement(experiment: Experiment) -> Column:
    """The mean correlation of the hats' coefficients in two folds' networks."""
    networks = list(map(hat_coefficients, all_layers(experiment, MELU)))
    vectors = {
        "channel by channel": [np.hstack(each).ravel() for each in networks],
        "of each layer's mean": [
            np.ravel([layer.mean(axis=1) for layer in each]) for each in networks
        ],
    }
    column = {}
    for name, each in vectors.items():
        correlations = [np.corrcoef(a, b)[0, 1] for a, b in combinations(each, 2)]
        column[f"Correlation of two networks, {name}"] = f"{np.mean(correlations):.2f}"
    return column


def frozen(study: Study) -> Table:
    free = find(study, "lymphoma", "tuned")
    rates = {"0.0003": {}, "0.03": {"learning_rate": 0.03, "activation_rate": 1}}
    rows = {}
    for rate, changes in rates.items():
        fixed = find(study, "lymphoma", "tuned", trainable="activations", **changes)
        for method in ("relu", MELU, "melu8@255"):
            if has(fixed, method) and has(free, method):
                rows[f"`{method}`, {rate}"] = {
                    "Accuracy": accuracy(fixed, method),
                    "Minus the same with everything trained": between(
                        fixed, free, method
                    ),
                }
    return turned(rows)


def paper_preset(study: Study) -> Table:
    ours = find(study, "cho", "paper", weights="timm/resnet50.tv_in1k")
    members = ("relu", "melu4@1")
    if not has(ours, *members):
        return {}
    printed = paper_table(4)["CH"]
    return {
        "The paper, all folds": {f"`{m}`": f"{printed[m]:.2f}" for m in members},
        f"Here, {len(ours.labels)} images": {
            f"`{m}`": with_interval(summed_right(ours, [m], views=False), None)
            for m in members
        },
    }


def past_the_paper(study: Study) -> Table:
    laptop = find(study, "lymphoma", "laptop")
    pairs = {
        "`melu8@auto` minus `melu8@1`": ("melu8@auto", MELU),
        "`stochastic` minus `relu`": ("stochastic", "relu"),
    }
    column = {
        row: points(laptop.difference(*pair))
        for row, pair in pairs.items()
        if has(laptop, *pair)
    }
    return {"Difference": column}


def league_questions(_: Study) -> Table:
    """Each pair by itself, from the tables that `league.ipynb` shows."""
    pairs = [("prelu", "relu"), (MELU, "relu"), ("melu4@1", "prelu"), (MELU, "prelu")]
    rows = {
        f"`{a}` minus `{b}`": league(b).loc[a] for a, b in [*pairs, (MELU, "melu4@1")]
    }
    rows["Eight activations minus eight seeds of `relu`"] = league_ensembles().iloc[1]
    return {"Points": {name: points(row, hundredths) for name, row in rows.items()}}


MAKERS: dict[str, Callable[[Study], Table]] = {
    make.__name__: make
    for make in (
        unseen_slides,
        activations,
        ensembles,
        by_image,
        headline,
        more_training,
        recipes,
        readouts,
        shapes,
        frozen,
        paper_preset,
        past_the_paper,
        league_questions,
    )
}
_MARKED = re.compile(r"<!-- table: (\w+) -->\n\n(?:\|.*\n)*")


def markdown(table: Table) -> str:
    columns = {heading: column for heading, column in table.items() if column}
    if not columns:
        return ""
    names = dict.fromkeys(max(columns.values(), key=len))
    for column in columns.values():
        names |= dict.fromkeys(column)
    rows = [["", *columns]]
    for name in names:
        rows.append([name, *(column.get(name, "") for column in columns.values())])
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|\n")
    return "".join(lines)


def tables(study: Study) -> dict[str, str]:
    """As Markdown. One for which the study has no members is empty."""
    return {name: markdown(make(study)) for name, make in MAKERS.items()}


def renewed(page: str, made: dict[str, str]) -> str:
    return _MARKED.sub(lambda at: f"<!-- table: {at[1]} -->\n\n{made[at[1]]}", page)


if __name__ == "__main__":
    if sys.argv[1:]:
        for name, table in tables(Study.open(sys.argv[1])).items():
            print(name, table or "The study lacks the members for this.\n", sep="\n\n")
    else:
        made = tables(Study.open(resource("data/study")))
        for path in PAGES:
            path.write_text(renewed(path.read_text("utf-8"), made), "utf-8")
