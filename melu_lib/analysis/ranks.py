"""Comparing methods by ranks, in tables of datasets (rows) by methods (columns)."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from melu_lib.analysis.comparison import holm
from melu_lib.analysis.paired import sign_flip_pvalue

_EXACT_UP_TO = 20


@dataclass(frozen=True)
class Wilcoxon:
    """The smaller rank sum, the two-sided p-value, and the number of unequal pairs."""

    statistic: float
    pvalue: float
    pairs: int
    method: str


@dataclass(frozen=True)
class Friedman:
    """Friedman's test, the mean ranks (1 is best), and Nemenyi's test at 5 %."""

    statistic: float
    pvalue: float
    ranks: pd.Series
    nemenyi: pd.DataFrame
    critical_difference: float


def wilcoxon(a: ArrayLike, b: ArrayLike, method: str = "auto") -> Wilcoxon:
    """Wilcoxon's signed-rank test. Equal pairs are dropped and ties share a rank.

    `method` is "exact" (right with ties too), "approx" (normal, without continuity
    correction, as in the paper), or "auto": exact up to 20 unequal pairs.

    >>> wilcoxon([90, 92, 91, 94, 95], [70, 71, 69, 71, 71]).pvalue
    0.0625
    """
    if method not in ("auto", "exact", "approx"):
        raise ValueError(f"method must be 'auto', 'exact' or 'approx', not {method!r}.")
    a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    if a.ndim != 1 or a.shape != b.shape or len(a) == 0:
        raise ValueError(
            "a and b must be two lists of one length, "
            f"not of shapes {a.shape} and {b.shape}."
        )
    if not np.isfinite([a, b]).all():
        raise ValueError(
            "a or b holds NaN or infinity; drop the datasets that lack a result."
        )
    # Round-off would break ties, and differently for fractions and for percentages.
    differences = np.round((a - b) / (np.abs([a, b]).max() or 1), 10)
    differences = differences[differences != 0]
    ranks = stats.rankdata(np.abs(differences))
    signed = np.sign(differences) * ranks
    if method == "auto":
        method = "exact" if len(ranks) <= _EXACT_UP_TO else "approx"
    if method == "exact" or len(ranks) == 0:
        # Doubled, since shared ranks end in a half.
        pvalue = sign_flip_pvalue(2 * signed)
    else:
        pvalue = float(2 * stats.norm.sf(abs(signed.sum()) / np.linalg.norm(ranks)))
    return Wilcoxon(
        float(ranks.sum() - abs(signed.sum())) / 2, pvalue, len(ranks), method
    )


def pairwise_wilcoxon(
    table: pd.DataFrame, method: str = "auto", corrected: bool = False
) -> pd.DataFrame:
    """The p-value of every pair of columns, with Holm's correction if `corrected`.

    >>> pvalues = pairwise_wilcoxon(paper_accuracy()[["relu", "melu4@255"]])
    >>> pvalues["relu"].round(3).tolist()
    [nan, 0.103]
    """
    _check(table, "Comparing pairs", methods=2)
    pairs = list(combinations(table.columns, 2))
    raw = [wilcoxon(table[a], table[b], method).pvalue for a, b in pairs]
    matrix = pd.DataFrame(np.nan, index=table.columns, columns=table.columns)
    for (a, b), pvalue in zip(pairs, holm(raw) if corrected else raw, strict=True):
        matrix.loc[a, b] = matrix.loc[b, a] = pvalue
    return matrix


def friedman(table: pd.DataFrame) -> Friedman:
    """Do the methods differ at all, and which are too close in rank to tell apart?

    >>> friedman(paper_accuracy()[["relu", "elu", "eENS"]]).ranks.index[0]
    'eENS'
    """
    import scikit_posthocs  # slow to import, and only needed here

    _check(table, "Friedman's test", methods=3, datasets=2)
    table = table.astype(float).round(10).reset_index(drop=True)
    datasets, methods = table.shape
    if (table.nunique(axis=1) == 1).all():
        statistic, pvalue = 0, 1
    else:
        statistic, pvalue = stats.friedmanchisquare(*table.to_numpy().T)
    spread = stats.studentized_range.ppf(0.95, methods, np.inf)
    return Friedman(
        float(statistic),
        float(pvalue),
        table.rank(axis=1, ascending=False).mean().sort_values(),
        scikit_posthocs.posthoc_nemenyi_friedman(table),
        float(spread * np.sqrt(methods * (methods + 1) / (12 * datasets))),
    )


def _check(table: pd.DataFrame, test: str, methods: int, datasets: int = 1) -> None:
    if table.shape[0] < datasets or table.shape[1] < methods:
        raise ValueError(
            f"{test} needs at least {datasets} rows (datasets) and {methods} columns "
            f"(methods), not {table.shape[0]} and {table.shape[1]}. "
            "For one dataset, use compare."
        )
    if table.columns.has_duplicates:
        raise ValueError(
            f"Methods appear twice: {list(table.columns[table.columns.duplicated()])}."
        )
    if missing := list(table.columns[table.isna().any()]):
        raise ValueError(
            f"{test} needs every result, but some are missing for {missing}."
        )
