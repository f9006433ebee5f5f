"""What the paper's tests by rank say of a table over several sets."""

import pandas as pd

from melu_lib.analysis.comparison import LEVEL, Verdict, holm
from melu_lib.analysis.contests import set_accuracies
from melu_lib.analysis.ranks import friedman, wilcoxon

# With fewer, even winning on every set has a chance of more than 5 %.
ENOUGH_SETS = 6


def rank_tests(table: pd.DataFrame, datasets: int) -> tuple[list[str], pd.DataFrame]:
    """Sentences, and Wilcoxon's test of each method against the baseline, if possible.

    `datasets` counts the different sets of images among the table's columns.
    """
    accuracies = set_accuracies(table)[table["verdict"] != Verdict.DIVERGED].dropna().T
    baselines = [m for m in accuracies if table["verdict"][m] == Verdict.BASELINE]
    if datasets < ENOUGH_SETS:
        return [
            "Whether a method is better on sets in general takes Wilcoxon's test, and "
            f"that takes {ENOUGH_SETS} sets or more."
        ], pd.DataFrame()
    if datasets < len(accuracies) or not baselines or accuracies.shape[1] < 2:
        return [
            "Wilcoxon's test needs one column for each set, with results of the "
            "baseline and another method in all. Choose a --recipe."
        ], pd.DataFrame()

    baseline = accuracies[baselines[0]]
    others = accuracies.drop(columns=baselines[0])
    tests = pd.DataFrame({"sets won": others.gt(baseline, axis=0).sum()})
    tests["p"] = [wilcoxon(others[method], baseline).pvalue for method in others]
    tests["p_holm"] = holm(tests["p"])
    sentences = [
        f"Wilcoxon's test asks whether a method differs from {baselines[0]} on sets in "
        "general, and counts each set as one case."
    ]
    if accuracies.shape[1] > 2:
        found = friedman(accuracies)
        outcome = "differ" if found.pvalue < LEVEL else "cannot be shown to differ"
        sentences.append(
            f"By Friedman's test the methods' ranks {outcome} (p = {found.pvalue:.2g})."
        )
    return sentences, tests.rename_axis("method")
