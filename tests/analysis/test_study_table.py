"""One table across datasets, and tuned against tuned, on made-up scores."""

import numpy as np
import pytest
from made_up import DIVERGES, LABELS, RELU, store

from melu_lib import Findings, Page, Study
from melu_lib.analysis import Basis, Verdict
from melu_lib.analysis.contests import Contest, Entry, standings
from melu_lib.reports.comparison import settling_command, table_verdicts
from melu_lib.reports.export import planned_files


def seeds(method, accuracy, count=4):
    return {f"{method}#{seed}": accuracy for seed in range(count)}


def test_one_dataset_gives_the_experiments_own_table(study):
    experiment = store(study, RELU | seeds("elu", 0.7) | {"prelu": 0.8})
    own = experiment.compare()
    assert Study.open(study).compare().loc[own.index, own.columns].equals(own)


def test_a_gain_is_the_mean_over_the_sets_that_a_method_has(study):
    sets = [
        store(study, RELU | seeds("elu", 0.85) | seeds("prelu", 0.9), dataset="easy"),
        store(study, seeds("relu", 0.6) | seeds("elu", 0.63), dataset="seeds"),
    ]
    table = Study.open(study).compare()
    tests = [each.difference("elu") for each in sets]
    elu = table.loc["elu"]
    assert elu.difference == pytest.approx(np.mean([t.difference for t in tests]))
    assert elu.high - elu.low < min(t.high - t.low for t in tests)
    assert (elu["seeds"], elu["easy"]) == (4, sets[0].right("elu").mean())
    assert elu["seeds (set)"] == sets[1].right("elu").mean()
    prelu = table.loc["prelu"]
    assert np.isnan(prelu["mean"]) and prelu.sets == 1
    assert prelu.difference == sets[0].difference("prelu").difference
    assert "only the sets that they have: prelu." in " ".join(table_verdicts(table))
    assert Study.open(study).compare("elu")["verdict"]["relu"] is Verdict.WORSE
    with pytest.raises(ValueError, match="Did you mean 'elu'"):
        Study.open(study).compare("ellu")


def contest(random, dataset):
    entries = {m: Entry(random.random((4, 300)) < 0.8) for m in ("relu", "elu")}
    return Contest(dataset, entries, "relu", 0.5)


def test_equal_methods_are_seldom_told_apart_over_three_sets():
    random = np.random.default_rng(0)
    tables = (standings([contest(random, name) for name in "abc"]) for _ in range(120))
    assert np.mean([table["p"]["elu"] < 0.05 for table in tables]) <= 0.08


def test_the_same_images_twice_are_no_more_evidence():
    once = contest(np.random.default_rng(0), "a")
    again = Contest("a", once.entries, "relu", 0.5, variant="again")
    twice = standings([once, again])["high"]["elu"]
    assert twice == pytest.approx(standings([once])["high"]["elu"])


def test_each_method_of_a_sweep_gets_its_own_setting(study):
    store(study, seeds("relu", 0.7) | seeds("elu", 0.9), learning_rate=0.1)
    store(study, seeds("relu", 0.9) | seeds("elu", 0.6), learning_rate=0.2)
    store(study, seeds("elu", 0.99) | {"elu#4": DIVERGES}, learning_rate=0.3)
    table = Study.open(study).compare()
    assert list(table["setting"]) == ["learning_rate=0.2", "learning_rate=0.1"]
    assert list(table["tried"]) == [2, 3]
    assert table["verdict"]["elu"] is Verdict.UNCLEAR


def test_no_fold_chooses_the_setting_that_it_is_scored_under(study):
    first_fold = np.arange(600) < 300
    store(study, {"relu": np.where(first_fold, 1, 0.0)}, learning_rate=0.1)
    store(study, {"relu": np.where(first_fold, 0.0, 1)}, learning_rate=0.2)
    assert Study.open(study).compare()["mean"]["relu"] == 0


def test_validation_images_choose_where_a_set_has_them(study):
    folds = np.where(np.arange(600) < 200, -2, 0)
    for rate, on_validation, on_test in ((0.1, 0.0, 1), (0.2, 1, 0.0)):
        accuracy = np.where(folds == -2, on_validation, on_test)
        store(study, {"relu": accuracy}, folds=folds, learning_rate=rate)
    row = Study.open(study).compare().loc["relu"]
    assert (row.setting, row["mean"]) == ("learning_rate=0.2", 0)


def test_diverged_seeds_on_either_side_allow_no_verdict(study):
    experiment = store(study, RELU | seeds("elu", 0.99) | {"elu#4": DIVERGES})
    for pair in (("elu", "relu"), ("relu", "elu"), ("elu seeds", "relu")):
        assert np.isnan(experiment.difference(*pair).pvalue)
    assert experiment.compare("elu")["verdict"]["relu"] is Verdict.NONE
    assert "diverged" in Findings(experiment, "elu").verdicts()[0]


def test_two_methods_that_only_guess_get_no_verdict(study):
    always_a = (LABELS == 0).astype(float)
    experiment = store(study, seeds("relu", always_a) | seeds("elu", 0.3))
    row = experiment.compare().loc["elu"]
    assert (row.basis, row.verdict) == (Basis.GUESSING, Verdict.NONE)
    assert "commonest class" in Findings(experiment).verdicts()[0]
    assert settling_command(experiment, None, "study") is None


def test_one_seed_that_stands_out_is_offered_more(study):
    experiment = store(study, RELU | {"elu": 0.7, "prelu": 0.8})
    assert experiment.compare()["verdict"]["elu"] is Verdict.UNCLEAR
    command = settling_command(experiment, None, "study")
    assert "--activations elu " in command and command.endswith("--repeats 3")


def test_the_report_of_six_sets_has_the_papers_tests_and_narrow_tables(study, tmp_path):
    for number in range(6):
        members = seeds("relu", 0.8, 2) | seeds("elu", 0.9, 2) | seeds("prelu", 0.7, 2)
        store(study, members, dataset=f"set{number}")
    findings, export = Findings.of(Study.open(study)), tmp_path / "paper"
    Page(findings, export).all_sets()
    assert "elu & 6 & 0.031" in (export / "wilcoxon.tex").read_text()
    assert set(export.glob("[a-z]*")) <= set(planned_files(findings, export))
    for file in export.glob("all_sets*.tex"):
        assert max(line.count("&") for line in file.read_text().splitlines()) <= 6
