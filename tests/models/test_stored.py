"""Studies and models that earlier releases stored."""

import pandas as pd
import pytest
from support import ROOT, TINY

from melu_lib import Study, Training, predict

STORED = ROOT / "tests/study/format1"


def test_a_study_of_format_1_opens_whole_and_is_complete():
    study = Study.open(STORED / "study")
    released = pd.read_csv(STORED / "summary.csv")
    pd.testing.assert_frame_equal(
        study.summary().iloc[:, : released.shape[1]], released
    )
    assert study.experiment().layers("melu4")[0].module().coefficients.abs().max() > 0
    again = Training(
        STORED / "images", STORED / "study", activations="relu,melu4,elm_raf", **TINY
    )
    assert again.plan()["done"].all()


@pytest.mark.parametrize("release", ["format1", "release1.1"])
def test_a_stored_model_predicts_as_it_did(release, monkeypatch):
    monkeypatch.chdir(ROOT / "tests/study" / release)
    expected = pd.read_csv("predictions.csv", keep_default_na=False)
    table = predict("model", "images")
    pd.testing.assert_frame_equal(
        table[expected.columns], expected, atol=1e-3, check_dtype=False
    )
    assert set(table["trained_on"]) == {"image"}
