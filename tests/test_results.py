import re
from types import SimpleNamespace

import pandas as pd
import pytest
from support import ROOT

from melu_lib import Study
from scripts.results import (
    MAKERS,
    PAGES,
    SETS,
    points,
    renewed,
    tables,
    trained_through,
)


@pytest.fixture(scope="module")
def made():
    return tables(Study.open(ROOT / "data/study"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_published_tables_follow_from_the_shipped_scores(page, made):
    text = page.read_text("utf-8")
    assert text == renewed(text, made), "run: python scripts/results.py"


def test_every_table_is_published_once_and_has_figures(made):
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert sorted(re.findall(r"<!-- table: (\w+) -->\n\n\|", text)) == sorted(MAKERS)
    assert [name for name, table in made.items() if not table] == []


@pytest.mark.parametrize(
    ("high", "cell"),
    [(-0.0002, "**-0.4** (-0.7 to -0.02)"), (0.0002, "-0.4 (-0.7 to +0.02)")],
)
def test_an_interval_that_ends_near_zero_shows_on_which_side(high, cell):
    test = pd.Series({"difference": -0.004, "low": -0.007, "high": high})
    assert points(test) == cell


def test_no_set_is_judged_on_a_training_that_the_cap_cut_short():
    study = Study.open(ROOT / "data/study")
    judged = trained_through(study)
    assert list(judged) == list(SETS)
    for experiment in judged.values():
        for member in experiment.ensembles()["eENS"]:
            epochs = {len(curve) for curve in experiment.losses(member).values()}
            assert min(epochs) >= experiment.settings["epochs"]

    others = [each for each in study.experiments if each is not judged["kather2016"]]
    assert "kather2016" not in trained_through(SimpleNamespace(experiments=others))


def test_the_shipped_study_is_small_and_holds_scores_and_settings_alone():
    found = (ROOT / "data/study/datasets").rglob("*.*")
    files = [path for path in found if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".npz"}
    assert sum(path.stat().st_size for path in files) < 40e6
