"""`experiment.compare()` in words, for the terminal, the report and the notebooks."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from melu_lib.analysis.comparison import BASELINE_SEEDS, Basis, Comparison, Verdict
from melu_lib.members import kind_of
from melu_lib.members.names import Name
from melu_lib.reports.tables import as_text, points
from melu_lib.study.commands import run_command
from melu_lib.study.experiment import Experiment
from melu_lib.study.sweeps import compare_recipes, sweeps
from melu_lib.support.messages import printable, some

_NAMED = 15  # methods in one sentence: a default run has twelve or thirteen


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


def verdicts(experiment: Experiment, baseline: str | None = None) -> list[str]:
    """What the comparison shows, and what it rests on. A lone method has none.

    >>> study = Study.open(resource("data/study"))
    >>> sentences = verdicts(study.experiment("lymphoma", "laptop"))
    """
    table = experiment.compare(baseline)
    if len(table) < 2:
        return []
    if Verdict.BASELINE not in set(table["verdict"]):
        return [f"The baseline, {experiment.baseline}, has no results to compare with."]
    rival, rows = table.index[0], table.iloc[1:]
    return [*_outcomes(rows, rival), *_grounds(rows, rival, table["seeds"].iloc[0])]


def settling_command(
    experiment: Experiment, baseline: str | None, study: str | Path
) -> str | None:
    """The run that gives a verdict where there is none. `study` is its `--out`."""
    table = experiment.compare(baseline)
    unsettled = table.index[table["verdict"] == Verdict.NONE]
    rival = baseline or experiment.baseline
    if len(table) < 2 or unsettled.empty:
        return None
    if experiment.outside or rival in experiment.diverged():
        return None
    if not kind_of(Name.parse(rival)).closed_form:
        return run_command(experiment.stored, [rival], study, repeats=BASELINE_SEEDS)
    if rival not in table.index:
        return run_command(experiment.stored, [rival], study)
    # A read-out has no seeds to lend, so the networks need their own.
    return run_command(experiment.stored, unsettled, study, repeats=BASELINE_SEEDS)


def settling_recipes(sweep: Sequence[Experiment], study: str | Path) -> str | None:
    """As `settling_command`. One repeated network lends its spread to a whole sweep."""
    table = compare_recipes(sweep)
    unsettled = table[(table["verdict"] == Verdict.NONE) & table["difference"].notna()]
    if unsettled.empty:
        return None
    _, method = unsettled.index[0]
    return run_command(sweep[0].stored, [method], study, repeats=BASELINE_SEEDS)


def difference_sentence(subject: str, rival: str, test: Comparison) -> str:
    """`subject` starts the sentence, and is singular."""
    gain = f"{points(test.difference)} points"
    if test.verdict == Verdict.NONE:
        return f"{subject} differs from {rival} by {gain}, which may be luck."
    relation = {
        Verdict.BETTER: "is better than",
        Verdict.WORSE: "is worse than",
        Verdict.UNCLEAR: "cannot be told apart from",
    }[test.verdict]
    interval = f"95% interval {points(test.low)} to {points(test.high)}"
    return f"{subject} {relation} {rival}: {gain} ({interval}, p = {test.pvalue:.2g})."


def _printed(comparisons: pd.DataFrame) -> str:
    """Without the columns that are empty or that the verdicts put into words."""
    table = for_reading(comparisons).drop(columns="basis").dropna(axis=1, how="all")
    return as_text(table.reset_index()).to_string(index=False)


def _outcomes(rows: pd.DataFrame, rival: str) -> Iterator[str]:
    def having(verdict: Verdict) -> str:
        return some(rows.index[rows["verdict"] == verdict], _NAMED)

    if better := having(Verdict.BETTER):
        yield f"Better than {rival}: {better}."
    if worse := having(Verdict.WORSE):
        yield f"Worse than {rival}: {worse}."
    if unclear := having(Verdict.UNCLEAR):
        detectable = rows.loc[rows["verdict"] == Verdict.UNCLEAR, "detectable"]
        yield (
            f"Cannot be told apart from {rival}: {unclear}. That does not make them "
            "equal, since this study could miss a difference of under about "
            f"{100 * np.median(detectable):.1f} points."
        )
    if diverged := having(Verdict.DIVERGED):
        yield f"Diverged in training: {diverged}."
    if unsettled := having(Verdict.NONE):
        yield (
            f"No verdict on {unsettled}: no seed was repeated, so the luck of training "
            "is unknown."
        )


def _grounds(rows: pd.DataFrame, rival: str, rival_seeds: int) -> Iterator[str]:
    def resting_on(basis: Basis) -> str:
        return some(rows.index[rows["basis"] == basis], _NAMED)

    borrowing = resting_on(Basis.BORROWED)
    if borrowing and rival_seeds > 1:
        yield (
            f"A network that was trained with one seed borrows the spread of {rival}'s "
            f"{rival_seeds} seeds: {borrowing}."
        )
    elif borrowing:
        yield (
            "A network that was trained with one seed borrows the spread of one that "
            "was trained with several."
        )
    if solved := resting_on(Basis.IMAGES):
        yield f"Solved without seeds, so only the luck of the images counts: {solved}."
