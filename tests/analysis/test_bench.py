"""The bench, from its notebook, with a tiny network on a few made-up images."""

import os
import sys
from pathlib import Path

import nbformat
import papermill
import pytest
import torch
from support import ROOT, TINY, class_folders, result_files

from melu_lib import Study, register_activation
from melu_lib.analysis import Verdict
from melu_lib.bench import Bench

PLUGIN = """
from melu_lib import register_activation

register_activation("noisy", lambda x: (40 * x).cos())
"""
SETTINGS = TINY | {"epochs": 8}


@pytest.fixture
def cells(tmp_path):
    return class_folders(tmp_path / "cells", ("dark", "grey", "light"), count=20)


def test_the_notebook_finds_a_harmful_activation_worse(cells, tmp_path, monkeypatch):
    # The kernel is started as "python", in another folder.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    (tmp_path / "mine.py").write_text(PLUGIN)
    parameters = {"activation": "noisy", "plugin": "mine.py", "dataset": str(cells)}
    parameters |= {"rivals": "prelu", "seeds": 3, "settings": SETTINGS}
    done = papermill.execute_notebook(
        ROOT / "notebooks/bench.ipynb",
        None,
        parameters,
        cwd=tmp_path,
        progress_bar=False,
        start_timeout=600,
    )
    outputs = [output for cell in done.cells for output in cell.get("outputs", [])]
    assert [output for output in outputs if output.output_type == "error"] == []
    assert "noisy is worse than relu: -" in nbformat.writes(done)

    table = Study.open(tmp_path / "studies/bench").experiment().compare()
    assert table["seeds"].to_dict() == {"relu": 5, "prelu": 3, "noisy": 3}
    exported = tmp_path / "studies/bench/bench/noisy"
    assert "worse" in (exported / "comparison.tex").read_text()
    assert (exported / "shapes.pdf").read_bytes().startswith(b"%PDF")


def test_relu_by_another_name_is_not_told_apart_until_its_code_changes(cells, study):
    register_activation("mine", lambda x: x.clamp(min=0))
    bench = Bench("mine", cells, study, rivals=None, seeds=3, **SETTINGS)
    (answer,) = bench.answers(bench.race())
    assert answer.startswith("mine cannot be told apart from relu: ")

    register_activation("mine", lambda x: (40 * x).cos())
    verdicts = list(bench.race().compare()["verdict"].items())
    assert verdicts[1] == ("mine", Verdict.WORSE)
    assert verdicts[2][0].startswith("mine~") and verdicts[2][1] is Verdict.UNCLEAR


def test_a_broken_activation_is_stopped_before_any_training(cells, study):
    register_activation("soft", lambda x: torch.log(1 + torch.exp(x)))
    bench = Bench("soft", cells, study, **SETTINGS)
    for step in (bench.check, bench.race):
        with pytest.raises(ValueError, match=r"not ready to train\. Mend: fp32"):
            step()
    assert not study.exists()


def test_a_fault_can_be_overruled_and_a_layer_needs_no_curve(cells, study):
    register_activation("mine", lambda x, spare=1.0: x.relu() - x.mean(1, keepdim=True))
    options = {"rivals": None, "seeds": 1, **TINY}
    with pytest.raises(ValueError, match=r"reaches spare.*overrule=True") as refusal:
        Bench("mine", cells, study, overrule="false", **options).race()
    assert refusal.value._render_traceback_() == [str(refusal.value)]
    bench = Bench("mine", cells, study, overrule=True, **options)
    bench.show_shapes(bench.race())
    assert not (bench.export / "shapes.pdf").exists()


def test_a_file_of_the_users_stops_the_race_before_it_starts(cells, study):
    bench = Bench("elu", cells, study, **SETTINGS)
    bench.export.mkdir(parents=True)
    (bench.export / "comparison.tex").write_text("edited for the journal")
    with pytest.raises(FileExistsError, match=r"comparison\.tex"):
        bench.race()
    assert not result_files(study)


def test_on_the_shipped_tiles_only_the_users_activation_has_to_train(
    study, monkeypatch
):
    monkeypatch.setattr("melu_lib.Training.run", lambda training: training.plan())
    plan = Bench("elu", "kather_sample", study).race()
    assert list(plan["member"][~plan["done"]].unique()) == ["elu", "elu#1"]
    assert plan["done"].sum() == 5 * (5 + 2 + 2)
