"""An experiment's table of comparisons, on studies of made-up scores."""

import numpy as np
import pytest
from made_up import DIVERGES, LABELS, RELU, store
from statsmodels.stats.multitest import multipletests

from melu_lib import Study
from melu_lib.analysis import Basis, Verdict, compare, ensemble_pools, paired_test
from melu_lib.plots.significance import plot_comparison
from melu_lib.study.sweeps import compare_recipes, sweeps


def test_each_method_has_one_row_and_a_verdict_after_holm(study):
    others = {"elu": 0.6, "prelu": 0.8, "melu4@1": 0.95, "melu4@1#1": 0.95}
    experiment = store(study, RELU | others)
    table = experiment.compare()
    assert list(table[["seeds", "basis", "verdict"]].itertuples(name=None)) == [
        ("relu", 5, None, Verdict.BASELINE),
        ("elu", 1, Basis.BORROWED, Verdict.WORSE),
        ("prelu", 1, Basis.BORROWED, Verdict.UNCLEAR),
        ("melu4@1", 2, Basis.SEEDS, Verdict.BETTER),
    ]
    right = {m: s.argmax(axis=1) == LABELS for m, s in experiment.scores().items()}
    relu = np.array([right[member] for member in right if member.startswith("relu")])
    assert table["sd"]["relu"] == pytest.approx(relu.mean(axis=1).std(ddof=1))
    assert table["low"]["elu"] == compare([right["elu"]], relu).low
    holm = multipletests(table["p"][1:], method="holm")[1]
    assert list(table["p_holm"][1:]) == pytest.approx(holm)
    assert table["verdict"]["elu"] is Verdict.WORSE
    shown = [text.get_text() for text in plot_comparison(table).axes[0].texts]
    assert shown == ["baseline", "worse", "cannot be told apart", "better"]


def test_a_baseline_with_one_seed_borrows_from_the_method_with_most(study):
    experiment = store(study, RELU | {"elu": 0.6, "melu4@1": 0.8})
    table = experiment.compare("melu4")
    assert list(table.index) == ["melu4@1", "relu", "elu"]
    assert list(table.loc["elu", ["basis", "verdict"]]) == [
        Basis.BORROWED,
        Verdict.WORSE,
    ]
    with pytest.raises(ValueError, match="Did you mean 'elu'"):
        experiment.compare("ellu")


def test_without_a_repeated_seed_there_is_a_difference_and_no_verdict(study):
    experiment = store(study, {"relu": 0.9, "elu": 0.5})
    row = experiment.compare().loc["elu"]
    assert row.difference < -0.3 and np.isnan(row.p)
    assert (row.basis, row.verdict) == (Basis.NONE, Verdict.NONE)
    assert experiment.difference("all").verdict is Verdict.NONE


def test_read_outs_keep_the_test_over_images(study):
    experiment = store(study, {"readout_relu": 0.8, "readout_melu8": 0.9})
    row = experiment.compare().loc["readout_melu8"]
    relu, melu = (s.argmax(axis=1) == LABELS for s in experiment.scores().values())
    assert (row.basis, row.verdict) == (Basis.IMAGES, Verdict.BETTER)
    assert row.p == paired_test(melu, relu).pvalue


def test_relu_is_never_the_baseline_of_a_backbone_built_with_gelu(study):
    damaged = store(study, RELU | {"elu": 0.95}, function="gelu")
    assert damaged.baseline == "unchanged"
    assert set(damaged.compare()["verdict"]) == {Verdict.NONE}
    whole = store(study, RELU | {"unchanged": 0.95}, function="gelu")
    assert list(whole.compare()["verdict"]) == [Verdict.BASELINE, Verdict.WORSE]


@pytest.mark.filterwarnings("error")
def test_the_seeds_that_survived_do_not_win_for_a_method_that_diverges(study):
    unsteady = {"elu": 0.99, "elu#1": DIVERGES, "prelu": DIVERGES}
    experiment = store(study, RELU | unsteady)
    table = experiment.compare()
    assert table["seeds"].to_dict() == {"relu": 5, "elu": 1, "prelu": 0}
    assert list(table["verdict"][1:]) == [Verdict.DIVERGED] * 2
    with pytest.raises(ValueError, match="prelu cannot be the baseline"):
        experiment.compare("prelu")


def test_the_pools_hold_one_seed_of_each_activation_and_every_seed_of_relu(study):
    names = ["relu", "elu", "melu8@auto", "stochastic", "elm_raf", "relu#1", "elu#1"]
    pools = ensemble_pools(store(study, dict.fromkeys(names, 0.8)))
    assert {name: list(pool.scores) for name, pool in pools.items()} == {
        "ACT ENS": ["relu", "elu", "melu8@auto"],
        "RELU ENS": ["relu", "relu#1"],
    }


def test_a_sweep_sets_each_method_against_itself_under_the_first_recipe(study):
    store(study, {"prelu": 0.5}, activation_rate=100)
    store(study, {"prelu": 0.8, "elu": 0.8}, activation_rate=30)
    store(study, RELU | {"prelu": 0.8})
    other_folds = store(study, RELU, folds=np.arange(600) // 2 % 2, seed=1)
    (sweep,) = sweeps(Study.open(study).experiments)
    assert compare_recipes(sweep)["verdict"].to_dict() == {
        ("activation_rate=1", "relu"): Verdict.BASELINE,
        ("activation_rate=1", "prelu"): Verdict.BASELINE,
        ("activation_rate=30", "elu"): Verdict.NONE,
        ("activation_rate=30", "prelu"): Verdict.UNCLEAR,
        ("activation_rate=100", "prelu"): Verdict.WORSE,
    }
    with pytest.raises(ValueError, match="cannot be paired"):
        compare_recipes([sweep[0], other_folds])
