"""A run that names no preset trains every epoch, and says first how long that takes."""

import shlex

import pytest
import torch
from support import ROOT, class_folders

from melu_lib import Recipe, Study, Training, run
from melu_lib.reports.findings import Findings
from melu_lib.runs import forecast
from melu_lib.study.choosing import describe_gaps

# 8 training images make 4 steps, so these epochs are just past the cap of 400.
LONG = {"backbone": "small", "size": 16, "folds": 2, "batch_size": 2, "epochs": 101}
ONE = {"activations": "relu", "only_fold": 0}


def steps(training):
    return set(training.plan()["steps"])


@pytest.mark.parametrize(
    ("each_class", "wanted", "cap"), [(630, 396, 400), (650, 408, 0)]
)
def test_the_cap_is_lifted_only_for_a_set_that_would_reach_it(
    tmp_path, study, each_class, wanted, cap
):
    images = class_folders(tmp_path / "cells", count=each_class)
    training = Training(images, study, size=32, activations="relu")
    assert steps(training) == {wanted}
    assert (training.recipe.preset, training.recipe.max_steps) == ("tuned", cap)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (LONG, 404),
        (LONG | {"preset": None, "max_steps": None}, 404),
        ({"recipe": Recipe(**LONG)}, 404),
        ({"recipe": Recipe(**LONG).replace(seed=1)}, 404),
        (LONG | {"preset": "tuned"}, 400),
        (LONG | {"preset": "laptop"}, 400),
        (LONG | {"max_steps": 400}, 400),
        ({"recipe": Recipe(**LONG), "max_steps": 402}, 402),
        ({"recipe": Recipe(**LONG).replace(max_steps=400)}, 400),
        ({"recipe": Recipe(preset="tuned", **LONG).replace(seed=1)}, 400),
    ],
)
def test_a_preset_or_a_cap_that_is_named_is_kept(images, study, given, wanted):
    assert steps(Training(images, study, **ONE, **given)) == {wanted}


def test_the_suite_keeps_the_cap_of_its_own_preset(study):
    assert steps(Training("kather_by_tile", study, activations="relu")) == {300}


def test_a_run_trains_through_and_finds_its_results_again(
    images, study, trained, capsys
):
    experiment = run(images, study, report=False, **ONE, **LONG).experiment()
    assert len(experiment.losses("relu")[0]) == 101
    assert capsys.readouterr().out.count("404 steps. That will take about") == 1

    run(images, study, report=False, **ONE, **LONG)
    run(images, study, report=False, preset="tuned", max_steps=0, **ONE, **LONG)
    assert trained == ["relu"] and len(Study.open(study).experiments) == 1
    assert "will take" not in capsys.readouterr().out


def test_a_notebook_is_told_the_time_too(images, study, capsys):
    Training(images, study, **ONE, **LONG).run()
    assert "101 epochs, up to 404 steps. That will take" in capsys.readouterr().out


def test_capped_results_are_kept_and_lead_to_the_run_that_lifts_the_cap(images, study):
    capped = Training(images, study, preset="tuned", **ONE, **LONG).run()
    advice = [
        step for step in Findings(capped).next_steps() if "cap on the" in str(step[0])
    ]
    words = shlex.split(advice[0][1])
    assert words[words.index("--max-steps") + 1] == "0"

    with pytest.warns(UserWarning, match=r"(?s)with no cap.*add --preset tuned"):
        through = Training(images, study, **ONE, **LONG)
    assert not through.plan()["done"].any()
    assert Training(images, study, preset="tuned", **ONE, **LONG).plan()["done"].all()


def test_a_lesson_offers_no_capped_training_for_a_large_set():
    shipped = Study.open(ROOT / "data/study")
    for dataset, lifted in (("kather2016", True), ("laryngeal", False)):
        quick = [each for each in shipped.experiments if each.dataset == dataset]
        quick = [each for each in quick if each.settings["preset"] == "quick"]
        assert ("--max-steps 0" in describe_gaps(quick[0], ["relu"])) == lifted


@pytest.mark.parametrize(("workers", "time"), [(1, "11 hours"), (2, "6 hours")])
def test_a_dry_run_gives_the_time_of_the_busiest_worker(
    images, study, monkeypatch, capsys, workers, time
):
    monkeypatch.setattr(forecast, "step_seconds", lambda _: 25)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    members = "relu,prelu,elm_raf"
    options = {"workers": workers, "device": "cpu", "dry_run": True}
    run(images, study, activations=members, **options, **LONG)
    assert f"That will take about {time}." in capsys.readouterr().out
    assert not study.exists()


def test_timing_leaves_the_random_state_and_the_threads_as_they_were(images, study):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    run(images, study, workers=2, dry_run=True, **ONE, **LONG)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads


def test_a_cluster_is_not_timed_on_its_login_node(images, study, capsys):
    run(images, study, slurm={}, dry_run=True, **ONE, **LONG)
    said = capsys.readouterr().out
    assert "404 steps" in said and "will take" not in said
