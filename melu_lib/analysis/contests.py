"""Methods that were scored on the same images, and the table over such sets."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from melu_lib.analysis.comparison import (
    ENOUGH_SEEDS,
    LEVEL,
    Basis,
    Comparison,
    Verdict,
    compare,
    holm,
)
from melu_lib.support.messages import unknown

_NUMBERS = ["mean", "sd", "difference", "low", "high", "p", "p_holm", "detectable"]
COLUMNS = ["seeds", *_NUMBERS, "basis", "verdict"]
FURTHER_COLUMNS = ["sets", "parameters", "step_ms", "tried", "setting"]
_WEAKEST_FIRST = [
    Basis.DIVERGED,
    Basis.GUESSING,
    Basis.NONE,
    Basis.BORROWED,
    Basis.SEEDS,
    Basis.IMAGES,
]


@dataclass(frozen=True)
class Entry:
    """One method's results on one set of images."""

    right: np.ndarray  # (seeds, images), of the seeds that have scores
    networks: int = 1  # trained for one seed: none for a read-out, more for an ensemble
    diverged: bool = False  # in any seed
    parameters: float = np.nan  # that its activations learn
    step_seconds: float = np.nan
    tried: int = 1  # settings, of which it was given the best
    setting: str = ""


@dataclass(frozen=True)
class Contest:
    """Methods on one set of images."""

    dataset: str
    entries: Mapping[Any, Entry]
    baseline: Hashable
    commonest: float  # the share of the largest class
    groups: np.ndarray | None = None
    variant: str = ""  # what sets it apart from other contests on the same dataset

    @property
    def name(self) -> str:
        name = f"{self.dataset}, {self.variant}" if self.variant else self.dataset
        return f"{name} (set)" if name in COLUMNS + FURTHER_COLUMNS else name

    def test(self, a: Entry, b: Entry) -> Comparison:
        """Every verdict on two methods comes from here."""
        difference = _accuracy(a) - _accuracy(b)
        if a.diverged or b.diverged:
            return Comparison.withheld(difference, Basis.DIVERGED)
        if not (self._beats_guessing(a) or self._beats_guessing(b)):
            return Comparison.withheld(difference, Basis.GUESSING)
        trained = [each.right for each in self.entries.values() if each.networks]
        return compare(
            a.right,
            b.right,
            self.groups,
            seeded=(a.networks, b.networks),
            lender=max(trained, key=len, default=None),
        )

    def standing_out(self) -> list[Any]:
        """Those of too few seeds that would differ, were they as steady as others."""
        baseline, found = self.entries.get(self.baseline), []
        for key, entry in self.entries.items():
            is_thin = entry.networks and 0 < len(entry.right) < ENOUGH_SEEDS
            if baseline and is_thin and entry is not baseline:
                steady = replace(entry, networks=ENOUGH_SEEDS**2)
                if self.test(steady, baseline).pvalue < LEVEL:
                    found.append(key)
        return found

    def _beats_guessing(self, entry: Entry) -> bool:
        """By more than the luck of the images."""
        variance = self.commonest * (1 - self.commonest) / entry.right.shape[1]
        return _accuracy(entry) > self.commonest + ndtri(1 - LEVEL) * np.sqrt(variance)


def comparison_table(
    contests: Sequence[Contest],
    rival_of: Callable[[Contest, Any], Hashable] = lambda contest, _: contest.baseline,
) -> pd.DataFrame:
    """A row for each entry, with its mean gain in the contests that it has entered.

    An entry that is its own rival is a baseline, and comes first. The verdicts allow
    for the number of tests.
    """
    gains: dict[Any, list[tuple[str, Comparison]]] = {}
    baselines = []
    for contest in contests:
        for key, entry in contest.entries.items():
            gains.setdefault(key, [])
            rival = contest.entries.get(rival_of(contest, key))
            if rival is entry:
                baselines.append(key)
            elif rival:
                gains[key].append((contest.dataset, contest.test(entry, rival)))
    tests = {
        key: _mean_gain(each)
        for key, each in gains.items()
        if each and key not in baselines
    }
    pvalues = {key: t.pvalue for key, t in tests.items() if not np.isnan(t.pvalue)}
    corrected = dict(zip(pvalues, holm(list(pvalues.values())), strict=True))

    rows = {}
    for key in dict.fromkeys([*baselines, *gains]):
        entries = [each.entries[key] for each in contests if key in each.entries]
        row = _over_seeds(entries) | {"basis": Basis.NONE, "verdict": Verdict.NONE}
        if len(entries) < len(contests):  # It would flatter one that skips a hard set.
            row |= {"mean": np.nan, "sd": np.nan}
        if test := tests.get(key):
            row |= _tested(test, corrected.get(key, np.nan), len(pvalues))
        if any(entry.diverged for entry in entries):
            row |= {"basis": Basis.DIVERGED, "verdict": Verdict.DIVERGED}
        if key in baselines:
            basis = Basis.DIVERGED if row["basis"] == Basis.DIVERGED else None
            row |= {"basis": basis, "verdict": Verdict.BASELINE}
        rows[key] = row
    # As objects, so that pandas keeps the enums and does not turn them into strings.
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows)), COLUMNS, object)
    return table.astype({"seeds": int} | dict.fromkeys(_NUMBERS, float))


def standings(contests: Sequence[Contest]) -> pd.DataFrame:
    """`comparison_table` by gain, with each set's accuracy and each method's costs."""
    table = comparison_table(contests).rename_axis("method")
    order = table["difference"].where(table["verdict"] != Verdict.BASELINE, np.inf)
    table = table.loc[order.sort_values(ascending=False, kind="stable").index]
    for contest in contests:
        accuracies = {key: _accuracy(entry) for key, entry in contest.entries.items()}
        table[contest.name] = pd.Series(accuracies, dtype=float)

    further = []
    for key in table.index:
        entries = [each.entries[key] for each in contests if key in each.entries]
        costs = pd.DataFrame([(e.parameters, e.step_seconds) for e in entries])
        further.append(
            {
                "sets": len(entries),
                "parameters": costs[0].max(),
                "step_ms": 1000 * costs[1].mean(),
                "tried": max(entry.tried for entry in entries),
                "setting": _in_one([entry.setting for entry in entries]),
            }
        )
    further_table = pd.DataFrame(further, table.index, FURTHER_COLUMNS)
    return table.join(further_table.astype({"parameters": "Int64"}))


def against(contests: Sequence[Contest], baseline: str | None) -> list[Contest]:
    """The contests with another baseline, if one is named."""
    if baseline is None:
        return list(contests)
    methods = dict.fromkeys(key for contest in contests for key in contest.entries)
    # `melu4` is stored as `melu4@1`.
    name = next((n for n in (baseline, f"{baseline}@1") if n in methods), None)
    if name is None:
        raise unknown("baseline", baseline, methods)
    return [replace(contest, baseline=name) for contest in contests]


def set_accuracies(table: pd.DataFrame) -> pd.DataFrame:
    """The columns of `standings` that hold a set's accuracies."""
    return table.drop(columns=COLUMNS + FURTHER_COLUMNS, errors="ignore")


def _in_one(settings: list[str]) -> str:
    """One for each set in turn, unless they agree. A lone name is not repeated."""
    if len(set(settings)) == 1:
        return settings[0]
    text = "; ".join(setting or "-" for setting in settings)
    names = set(re.findall(r"\w+=", text))
    return f"{min(names)}{text.replace(min(names), '')}" if len(names) == 1 else text


def _accuracy(entry: Entry) -> float:
    return float(entry.right.mean()) if len(entry.right) else np.nan


def _over_seeds(entries: list[Entry]) -> dict[str, Any]:
    """Of the mean accuracy over the sets, with one training on each."""
    variances = [pd.Series(entry.right.mean(axis=1)).var() for entry in entries]
    return {
        "seeds": min(len(entry.right) for entry in entries),
        "mean": np.mean([_accuracy(entry) for entry in entries]),
        "sd": np.sqrt(sum(variances)) / len(entries),
    }


def _tested(test: Comparison, p_holm: float, tests: int) -> dict[str, Any]:
    return {
        "difference": test.difference,
        "low": test.low,
        "high": test.high,
        "p": test.pvalue,
        "p_holm": p_holm,
        "detectable": test.detectable(LEVEL / max(tests, 1)),
        "basis": test.basis,
        "verdict": Verdict.of(test.difference, p_holm),
    }


def _mean_gain(gains: list[tuple[str, Comparison]]) -> Comparison:
    """On these very sets, each counting alike. Satterthwaite's freedom again."""
    if len(gains) == 1:
        return gains[0][1]
    difference = float(np.mean([test.difference for _, test in gains]))
    basis = min((test.basis for _, test in gains), key=_WEAKEST_FIRST.index)
    # Contests on one dataset share its luck, so their errors add up in full.
    parts = pd.DataFrame(
        [(dataset, test.error / len(gains), test.freedom) for dataset, test in gains],
        columns=["dataset", "error", "freedom"],
    )
    if parts["error"].isna().any():
        return Comparison.withheld(difference, basis)
    if np.isinf(parts["error"]).any():
        return Comparison.by_student(difference, np.inf, 1, basis)
    sets = parts.groupby("dataset").agg({"error": "sum", "freedom": "min"})
    variances = sets["error"] ** 2
    doubt = (variances**2 / sets["freedom"]).sum()
    freedom = variances.sum() ** 2 / doubt if doubt else np.inf
    return Comparison.by_student(difference, np.sqrt(variances.sum()), freedom, basis)
