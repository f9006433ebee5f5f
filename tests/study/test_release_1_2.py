"""What release 1.2 stored, with a plugin, patients and DICOM, is read as it was."""

import shutil

import pandas as pd
import pytest
from support import ROOT

from melu_lib import Findings, Study, Training, fit, predict

SETTINGS = {"preset": "demo", "size": 16, "epochs": 25, "folds": 2}
PLUGIN = "model/plugin.py"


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


def test_the_model_predicts_as_it_did():
    table = predict("model", ["images", "new"], "again.csv", plugin=PLUGIN)
    assert_as_stored(table, "predictions.csv", atol=1e-3)
    groups = pd.read_csv("again-groups.csv")
    assert_as_stored(groups, "predictions-groups.csv", atol=1e-3)


@pytest.mark.parametrize("study", ["study", "outside"])
def test_a_report_finds_the_patients_and_their_pictures(study):
    findings = Findings(Study.open(study).experiment())
    assert "patients were found in the DICOM files" in findings.grouping()[0]
    pictures, errors = findings.confident_errors()
    assert len(pictures) == len(errors) > 0


def test_a_model_fitted_from_the_study_reads_files_as_the_study_did():
    fit("study", "refitted", ensemble="gbump,gain,elm_raf", plugin="plugin.py")
    table = predict("refitted", ["images", "new"], plugin=PLUGIN)
    # Training rounds differently on each machine.
    assert_as_stored(table, "predictions.csv", atol=0.05)
