"""`experiment.compare()` in words, for the terminal, the report and the notebooks."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from melu_lib.analysis.comparison import (
    BASELINE_SEEDS,
    ENOUGH_SEEDS,
    Basis,
    Comparison,
    Verdict,
)
from melu_lib.analysis.contests import FURTHER_COLUMNS, set_accuracies
from melu_lib.members import kind_of
from melu_lib.members.names import Name
from melu_lib.reports.tables import as_text
from melu_lib.study.commands import run_command
from melu_lib.study.experiment import Experiment
from melu_lib.study.sweeps import compare_recipes, sweeps
from melu_lib.support.messages import points, printable, some

_NAMED = 15  # methods in one sentence: a default run has twelve or thirteen
SETS_ON_A_PAGE = 3
_WITHHELD = {
    Basis.NONE: "no seed was repeated, so the luck of training is unknown",
    Basis.DIVERGED: "a training diverged, and the seeds that are left would flatter it",
    Basis.GUESSING: "neither side beats always naming the commonest class",
}


def comparison_text(experiment: Experiment, baseline: str | None = None) -> str:
    """The table, its verdicts and any command that would settle them, to be printed.

    >>> study = Study.open(resource("data/study"))
    >>> "Holm's p" in comparison_text(study.experiment("lymphoma", "laptop"))
    True
    """
    lines = [_printed(experiment.compare(baseline))]
    lines += [textwrap.fill(text, 88) for text in verdicts(experiment, baseline)]
    if settling := settling_command(experiment, baseline, experiment.stored.study):
        lines += ["To settle it, run:", f"    {settling}"]
    return printable("\n".join(lines))


def recipes_text(experiments: Sequence[Experiment]) -> str:
    """A table for each sweep among the experiments, to be printed."""
    lines = []
    for sweep in sweeps(experiments):
        first = sweep[0]
        lines.append(f"The recipes of {first.title}, {first.backbone}, side by side:")
        lines.append(_printed(recipes_table(sweep)))
        if settling := settling_recipes(sweep, first.stored.study):
            lines += ["To settle it, run:", f"    {settling}"]
    return printable("\n".join(lines))


def recipes_table(sweep: Sequence[Experiment]) -> pd.DataFrame:
    """The recipes side by side, for the methods that several of them have."""
    table = compare_recipes(sweep)
    shared = table.index.get_level_values("method").duplicated(keep=False)
    return table[shared] if shared.any() else table


def for_reading(table: pd.DataFrame) -> pd.DataFrame:
    """A table of comparisons, under the names that put an interval by its value."""
    return table.rename(columns={"low": "difference_low", "high": "difference_high"})


def in_brief(table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that are empty or that the verdicts put into words."""
    unshown = ["basis"]
    if "sets" in table:  # It has to fit a page beside a column for each set.
        unshown += ["sd", "p", *set_accuracies(table), *FURTHER_COLUMNS]
    return for_reading(table.drop(columns=unshown)).dropna(axis=1, how="all")


def by_set(table: pd.DataFrame) -> list[pd.DataFrame]:
    """The rest of `Study.compare`, in tables that each fit a page."""
    accuracies = set_accuracies(table)
    starts = range(0, accuracies.shape[1], SETS_ON_A_PAGE)
    tables = [accuracies.iloc[:, first : first + SETS_ON_A_PAGE] for first in starts]
    costs = table[["parameters", "step_ms", "setting"]].replace("", np.nan)
    found = [
        each.dropna(how="all").dropna(axis=1, how="all") for each in [*tables, costs]
    ]
    return [each for each in found if not each.empty]


def study_text(table: pd.DataFrame) -> str:
    """The table of `Study.compare` and its verdicts, to be printed."""
    lines = [_printed(table)]
    for part in by_set(table):
        lines += ["", as_text(part.reset_index()).to_string(index=False)]
    lines += ["", *(textwrap.fill(text, 88) for text in table_verdicts(table))]
    return printable("\n".join(lines))


def verdicts(experiment: Experiment, baseline: str | None = None) -> list[str]:
    """What the comparison shows, and what it rests on. A lone method has none.

    >>> study = Study.open(resource("data/study"))
    >>> sentences = verdicts(study.experiment("lymphoma", "laptop"))
    """
    table = experiment.compare(baseline)
    if len(table) > 1 and Verdict.BASELINE not in set(table["verdict"]):
        return [f"The baseline, {experiment.baseline}, has no results to compare with."]
    return table_verdicts(table)


def table_verdicts(table: pd.DataFrame) -> list[str]:
    """The sentences for a table of `Experiment.compare` or `Study.compare`."""
    is_baseline = table["verdict"] == Verdict.BASELINE
    rows, rival = table[~is_baseline], " or ".join(table.index[is_baseline])
    if rows.empty:
        return []
    if not rival:
        return ["The baseline has no results to compare with."]
    sentences = [*_outcomes(rows, rival), *_grounds(rows)]
    if (table["basis"][is_baseline] == Basis.DIVERGED).any():
        sentences.insert(0, f"The baseline, {rival}, diverged in training.")
    if "sets" in table:
        sentences += _reach(table)
    return sentences


def settling_command(
    experiment: Experiment, baseline: str | None, study: str | Path
) -> str | None:
    """The run that gives a verdict where there is none. `study` is its `--out`."""
    table = experiment.compare(baseline)
    unsettled = table.index[table["basis"] == Basis.NONE]
    rival = baseline or experiment.baseline
    if len(table) < 2 or experiment.outside or rival in experiment.diverged():
        return None
    if unsettled.empty:
        thin = replace(experiment.contest, baseline=rival).standing_out()
        thin = [name for name in thin if table["verdict"][name] == Verdict.UNCLEAR]
        if not thin:
            return None
        return run_command(experiment.stored, thin, study, repeats=ENOUGH_SEEDS)
    if kind_of(Name.parse(rival)).has_seeds:
        return run_command(experiment.stored, [rival], study, repeats=BASELINE_SEEDS)
    if rival not in table.index:
        return run_command(experiment.stored, [rival], study)
    # A read-out has no seeds to lend, so the networks need their own.
    return run_command(experiment.stored, unsettled, study, repeats=BASELINE_SEEDS)


def settling_recipes(sweep: Sequence[Experiment], study: str | Path) -> str | None:
    """As `settling_command`. One repeated network lends its spread to a whole sweep."""
    table = compare_recipes(sweep)
    unsettled = table[(table["basis"] == Basis.NONE) & table["difference"].notna()]
    if unsettled.empty:
        return None
    _, method = unsettled.index[0]
    return run_command(sweep[0].stored, [method], study, repeats=BASELINE_SEEDS)


def difference_sentence(subject: str, rival: str, test: Comparison | pd.Series) -> str:
    """`subject` starts it, and is singular. A table's row goes by Holm's p."""
    verdict = Verdict.NONE if test.basis in _WITHHELD else test.verdict
    said = f"{subject} {verdict.against(rival)}"
    if verdict == Verdict.NONE:
        return f"{said}: {_WITHHELD[test.basis]}."
    pvalue = test.pvalue if isinstance(test, Comparison) else test.p_holm
    interval = f"95% interval {points(test.low)} to {points(test.high)}"
    return f"{said}: {points(test.difference)} points ({interval}, p = {pvalue:.2g})."


def place_sentence(table: pd.DataFrame, method: str) -> str:
    """Where a method stands by its gain, and between which places it might."""
    row, gains = table.loc[method], table["difference"].drop(method)
    if pd.isna(row.low):
        return f"{method} has no place among the {len(table)}, for want of a verdict."
    gains[table["verdict"].drop(method) == Verdict.BASELINE] = 0
    place, best, worst = (
        1 + (gains > row[end]).sum() for end in ("difference", "high", "low")
    )
    return (
        f"{method} takes place {place} of {len(table)}. Its interval reaches from "
        f"place {best} to place {worst}."
    )


def _printed(comparisons: pd.DataFrame) -> str:
    return as_text(in_brief(comparisons).reset_index()).to_string(index=False)


def _outcomes(rows: pd.DataFrame, rival: str) -> Iterator[str]:
    for verdict in (Verdict.BETTER, Verdict.WORSE, Verdict.UNCLEAR):
        having = rows[rows["verdict"] == verdict]
        if having.empty:
            continue
        heading = verdict.against(rival).removeprefix("is ")
        text = f"{heading[0].upper()}{heading[1:]}: {some(having.index, _NAMED)}."
        if verdict == Verdict.UNCLEAR:
            text += (
                " That does not make them equal, since this study could miss a "
                f"difference of under about {100 * having['detectable'].median():.1f} "
                "points."
            )
        yield text
    if diverged := some(rows.index[rows["verdict"] == Verdict.DIVERGED], _NAMED):
        yield f"Diverged in training: {diverged}."
    unsettled = rows[rows["verdict"] == Verdict.NONE]
    for basis, reason in _WITHHELD.items():
        if names := some(unsettled.index[unsettled["basis"] == basis], _NAMED):
            yield f"No verdict on {names}: {reason}."


def _grounds(rows: pd.DataFrame) -> Iterator[str]:
    if borrowing := some(rows.index[rows["basis"] == Basis.BORROWED], _NAMED):
        yield (
            "One seed does not show how unsteady a network is, so it is taken to vary "
            f"three times as much as a repeated one. That holds for: {borrowing}."
        )
    if solved := some(rows.index[rows["basis"] == Basis.IMAGES], _NAMED):
        yield f"Solved without seeds, so only the luck of the images counts: {solved}."


def _reach(table: pd.DataFrame) -> Iterator[str]:
    """What a table over several sets or recipes does and does not cover."""
    sets = set_accuracies(table).shape[1]
    if sets > 1:
        yield (
            f"A difference is the mean over these {sets} sets. Its interval does not "
            "say how a method would fare on another."
        )
    if partial := some(table.index[table["sets"] < sets], _NAMED):
        yield f"Compared on only the sets that they have: {partial}."
    if table["tried"].max() > 1:
        yield (
            "Each method has the best of the settings that it was tried with, chosen "
            "on other images than it is scored on."
        )
    if less := some(table.index[table["tried"] < table["tried"].max()], _NAMED):
        yield f"Tried with fewer settings than others, which may cost them: {less}."
