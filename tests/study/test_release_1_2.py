"""What release 1.2 stored, with a plugin, patients and DICOM, is read as it was."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT

from melu_lib import Findings, Study, Training, fit, predict
from melu_lib.models.record import ModelRecord

SETTINGS = {"preset": "demo", "size": 16, "epochs": 25, "folds": 2}
PLUGIN, SETS = "model/plugin.py", ("images", "new")


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(ROOT / "tests/study/release1.2", tmp_path / "old")
    )


def assert_as_stored(table, file, atol=1e-8):
    expected = pd.read_csv(file)
    table = table[expected.columns].mask(lambda values: values == "")
    for column in expected.dropna(axis=1, how="all"):
        pd.testing.assert_series_equal(
            table[column], expected[column], atol=atol, check_dtype=False
        )


@pytest.mark.parametrize(
    ("study", "summary"), [("study", "summary.csv"), ("outside", "outside/summary.csv")]
)
def test_a_study_gives_the_summary_that_it_gave(study, summary):
    assert_as_stored(Study.open(study).summary(), summary)


def test_the_study_is_complete_with_its_plugin():
    members = "relu,gbump,gain,elm_raf"
    again = Training(
        "images", "study", activations=members, plugin="plugin.py", **SETTINGS
    )
    assert again.plan()["done"].all()
    assert "through its own window" in again.notes[-1]


def predictions_of(model):
    tables = [predict(model, each, f"{each}.csv", plugin=PLUGIN) for each in SETS]
    return pd.concat(tables, ignore_index=True)


def test_the_model_predicts_as_it_did():
    assert_as_stored(predictions_of("model"), "predictions.csv", atol=1e-3)
    groups = pd.concat(pd.read_csv(f"{each}-groups.csv") for each in SETS)
    # That release gave one answer for the P07 of both folders.
    expected = pd.read_csv("predictions-groups.csv").query("group != 'P07'")
    pd.testing.assert_frame_equal(
        groups.query("group != 'P07'").set_index("group"),
        expected.set_index("group"),
        atol=1e-3,
    )


def test_the_model_knows_its_patients_however_they_are_spelt():
    record = ModelRecord.read(Path("model/model.json"))
    names = ["P07", "p7", "7.0", "Patient 7", "P17", "h7"]
    assert list(map(record.has_group, names)) == [True] * 4 + [False] * 2


@pytest.mark.parametrize("study", ["study", "outside"])
def test_a_report_finds_the_patients_and_their_pictures(study):
    findings = Findings(Study.open(study).experiment())
    assert "patients were found in the DICOM files" in findings.grouping()[0]
    pictures, errors = findings.confident_errors()
    assert len(pictures) == len(errors) > 0


def test_a_model_fitted_from_the_study_reads_files_as_the_study_did():
    fit("study", "refitted", ensemble="gbump,gain,elm_raf", plugin="plugin.py")
    # Training rounds differently on each machine.
    assert_as_stored(predictions_of("refitted"), "predictions.csv", atol=0.05)
