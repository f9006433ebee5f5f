from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from melu_lib.analysis import (
    friedman,
    holm,
    pairwise_wilcoxon,
    paper_accuracy,
    paper_table,
    wilcoxon,
)

SHARED = Path(__file__).resolve().parents[3] / "shared" / "paper"


@pytest.mark.parametrize("unit", [1, 0.01], ids=["percentages", "fractions"])
def test_table_6_follows_from_tables_4_and_5_except_for_aplu(unit):
    printed = paper_table(6)
    recomputed = pairwise_wilcoxon(paper_accuracy()[printed.columns] * unit).round(3)
    agrees = {
        pair: recomputed.loc[pair] == p for pair, p in printed.stack().dropna().items()
    }
    assert [same for pair, same in agrees.items() if "aplu@255" not in pair] == [
        True
    ] * 36
    assert sorted(same for pair, same in agrees.items() if "aplu@255" in pair) == [
        False
    ] * 8 + [True]


@pytest.mark.skipif(
    not SHARED.is_dir(), reason="the reference copy of the paper's tables is absent"
)
def test_the_shipped_tables_match_the_reference_copy():
    reference = pd.read_csv(SHARED / "accuracy.csv").drop_duplicates(
        ["backbone", "method", "Avg"]
    )
    assert (
        pd.concat([paper_table(4), paper_table(5)]).to_numpy()
        == reference.iloc[:, 3:].to_numpy()
    ).all()
    assert list(paper_table(6).stack().dropna()) == list(
        pd.read_csv(SHARED / "wilcoxon.csv").p
    )


@pytest.mark.parametrize("number", [4, 5])
def test_the_printed_averages_follow_from_their_rows(number):
    table = paper_table(number)
    assert table.drop(columns="Avg").mean(axis=1).to_numpy() == pytest.approx(
        table.Avg, abs=0.01
    )


@pytest.mark.parametrize(
    ("n", "used", "scipys"),
    [(5, "exact", "exact"), (20, "exact", "exact"), (21, "approx", "asymptotic")],
)
def test_the_default_is_exact_up_to_20_unequal_pairs(n, used, scipys):
    a, b = np.random.default_rng(n).random((2, n))
    result, expected = (
        wilcoxon([*a, 1, 1], [*b, 1, 1]),
        stats.wilcoxon(a, b, method=scipys),
    )
    assert (result.method, result.pairs) == (used, n)
    assert (result.statistic, result.pvalue) == pytest.approx(
        (expected.statistic, expected.pvalue)
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("method", ["exact", "approx"])
def test_ties_survive_any_unit(seed, method):
    a, b = np.random.default_rng(seed).integers(80, 86, (2, 8))
    scipys = stats.PermutationMethod() if method == "exact" else "asymptotic"
    expected = stats.wilcoxon(a, b, method=scipys).pvalue
    for unit in (1, 0.01, 1 / 374, 1e-12):
        assert wilcoxon(a * unit, b * unit, method).pvalue == pytest.approx(expected)


def test_equal_methods_do_not_differ():
    assert (
        wilcoxon([0, 0], [0, 0]).pvalue
        == wilcoxon([1, 2], [1, 2], "approx").pvalue
        == 1
    )
    assert friedman(pd.DataFrame(np.ones((4, 3)))).pvalue == 1


def test_holm_agrees_with_statsmodels_and_counts_each_pair_once():
    table = paper_accuracy().iloc[:, :6]
    upper = np.triu_indices(6, 1)
    raw = pairwise_wilcoxon(table).to_numpy()[upper]
    assert holm(raw) == pytest.approx(multipletests(raw, method="holm")[1])
    assert pairwise_wilcoxon(table, corrected=True).to_numpy()[upper] == pytest.approx(
        holm(raw)
    )


def test_the_critical_difference_separates_what_nemenyi_does():
    result = friedman(paper_accuracy())
    assert result.ranks.index[0] == "eENS"
    assert result.pvalue < 1e-6
    ranks = result.ranks[result.nemenyi.index].to_numpy()
    assert (
        (abs(ranks - ranks[:, None]) > result.critical_difference)
        == (result.nemenyi < 0.05)
    ).all(axis=None)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: wilcoxon([1], [1, 2]), "one length"),
        (lambda: wilcoxon([1, np.nan], [1, 2]), "NaN"),
        (lambda: wilcoxon([1], [2], "fast"), "'fast'"),
        (lambda: holm([0.1, 2]), "from 0 to 1"),
        (lambda: friedman(pd.DataFrame([[1, 2, 3]])), "use compare"),
        (
            lambda: pairwise_wilcoxon(pd.DataFrame({"a": [1], "b": [None]})),
            r"missing for \['b'\]",
        ),
        (
            lambda: pairwise_wilcoxon(pd.DataFrame([[1, 2]], columns=["a", "a"])),
            "twice",
        ),
        (lambda: paper_table(3), "Tables 4 to 8"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
