"""A stored study opens whole, is carried on, and is not fooled by damage or copies."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import ROOT, TINY

from melu_lib import Study, Training, run

RELEASE = ROOT / "tests/study/release1.1"
SETTINGS = {"backbone": "small", "size": 16, "epochs": 2, "folds": 2}


@pytest.fixture
def old(tmp_path):
    """The study of release 1.1, and its images beside it."""
    shutil.copytree(RELEASE / "images", tmp_path / "images")
    return shutil.copytree(RELEASE / "study", tmp_path / "study")


def plan_in(study, **settings):
    images = study.parent / "images"
    return Training(images, study, activations="relu", **SETTINGS | settings)


def test_the_study_of_release_1_1_gives_the_accuracies_that_it_gave():
    columns = ["recipe", "method", "repeat", "accuracy", "accuracy_plain", "auc"]
    pd.testing.assert_frame_equal(
        Study.open(RELEASE / "study").summary()[columns],
        pd.read_csv(RELEASE / "summary.csv")[columns],
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings",
    [
        {"groups": "none"},
        {"groups": "none", "seed": 1},
        {"groups": r"patient(\d+)"},
        {"groups": r"t(\d)_"},
        {},
    ],
)
def test_stored_results_are_found_by_their_groups_however_spelt(old, settings):
    assert plan_in(old, preset="laptop", **settings).plan()["done"].all()


def test_the_librarys_gelu_is_carried_on(old):
    options = {"preset": "laptop", "groups": "none", "activations": "gelu"}
    training = Training(old.parent / "images", old, **SETTINGS | options)
    assert training.plan()["done"].all()


def test_an_old_command_is_told_where_its_results_lie(old):
    with pytest.warns(UserWarning, match="new experiment under tuned") as caught:
        training = plan_in(old)
    assert "in study, add --preset laptop --groups none" in str(caught[0].message)
    assert not training.plan()["done"].any()


def test_it_is_told_so_too_with_no_study_named(old, monkeypatch):
    monkeypatch.chdir(old.parent)
    shutil.copytree(old, "studies/laptop")
    with pytest.warns(UserWarning, match="in laptop, add --preset laptop"):
        run("images", dry_run=True, **SETTINGS)


@pytest.mark.parametrize("copy", ["relu - Copy", "relu (1)", "relu_old"])
def test_a_copy_of_a_members_folder_does_not_vote(old, copy):
    before = Study.open(old).experiment(recipe="laptop-bf808c94").ensembles()
    member = old / "datasets/images/laptop-bf808c94/small/relu"
    shutil.copytree(member, member.with_name(copy))
    with pytest.warns(UserWarning, match="copies of the results of relu"):
        assert (
            Study.open(old).experiment(recipe="laptop-bf808c94").ensembles() == before
        )


def test_a_member_put_aside_and_trained_again_votes_once(images, study):
    def train():
        return Training(images, study, activations="relu", only_fold=0, **TINY).run()

    folder = train().stored.folder
    (folder / "relu").rename(folder / "old")
    with pytest.warns(UserWarning, match="copies"):
        assert train().ensembles() == {"all": ["relu"]}


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("study.json", lambda record: []),
        ("dataset.json", lambda record: record | {"labels": record["labels"][1:]}),
        ("dataset.json", lambda record: record | {"classes": ["dark"]}),
        ("split.json", lambda record: {}),
        ("split.json", lambda record: record | {"folds": [0, 1], "groups": None}),
        ("split.json", lambda record: record | {"notes": [{"kind": "unheard of"}]}),
        ("split.json", lambda record: record | {"ties": [0]}),
        ("dataset.json", lambda record: record | {"hashes": ["0"]}),
        ("recipe.json", lambda record: record | {"settings": {"epochs": "many"}}),
    ],
)
def test_a_damaged_record_is_named(old, file, damage):
    path = next(old.rglob(file))
    path.write_text(json.dumps(damage(json.loads(path.read_text()))))
    with pytest.raises(ValueError, match=f"{file} is damaged"):
        Study.open(old)


def test_a_run_keeps_the_users_notes_in_a_summary_of_an_earlier_release(old):
    notes = pd.read_csv(RELEASE / "summary.csv").assign(remark="checked")
    notes.to_csv(old / "summary.csv", index=False)
    for _ in range(2):
        options = {"activations": "relu", "preset": "laptop", "report": False}
        run(old.parent / "images", old, **options, **SETTINGS)
    (kept,) = old.glob("summary-kept-*.csv")
    assert np.all(pd.read_csv(kept)["remark"] == "checked")
    assert "remark" not in pd.read_csv(old / "summary.csv")
