"""What a sweep trains once, what its dry run shows, and who gets further seeds."""

import numpy as np
from support import TINY, class_folders

from melu_lib import batch, register_activation, run
from melu_lib.analysis import Verdict


def test_a_setting_that_cannot_affect_a_member_trains_it_once(images, study, trained):
    members = "relu,prelu,prelu-frozen=slope,elm_raf"
    options = {"activations": members, "only_fold": 0, "report": False, **TINY}
    swept = run(images, study, activation_rate="1,30", **options)
    assert sorted(trained) == sorted([*members.split(","), "prelu"])
    first, second = (each.scores() for each in swept.experiments)
    assert np.array_equal(first["relu"], second["relu"]) and len(second) == 4

    trained.clear()
    run(images, study, max_steps=1000, **options)  # a cap that is never reached
    assert trained == []
    run(images, study, learning_rate=0.1, **options)
    assert sorted(trained) == ["prelu", "prelu-frozen=slope", "relu"]


def test_a_dry_run_shows_each_recipe_and_the_total(images, study, capsys):
    options = {"activations": "relu,prelu", "dry_run": True, **TINY}
    run(images, study, activation_rate="3,30", **options)
    said = capsys.readouterr().out
    assert "--activation-rate 3.0" in said and "--activation-rate 30.0" in said
    assert "In all: 6 trainings" in said and not study.exists()
    run(images, study, weights="auto,none", **options)
    assert "--weights none" in capsys.readouterr().out


def test_a_default_run_settles_a_member_that_stands_out(
    tmp_path, study, trained, monkeypatch
):
    register_activation("wavy", lambda x: (40 * x).cos())
    monkeypatch.setattr(batch, "refuse_unreachable_code", lambda plan: None)
    monkeypatch.setattr(
        "melu_lib.runs.job.default_members", lambda *_: ("relu", "wavy")
    )
    cells = class_folders(tmp_path / "cells", ("dark", "grey", "light"), count=20)
    options = {"report": False, **TINY, "epochs": 8}
    row = run(cells, study, **options).compare().loc["wavy"]
    assert (row.seeds, row.verdict) == (3, Verdict.WORSE)
    trained.clear()
    run(cells, study, **options)
    assert trained == []
