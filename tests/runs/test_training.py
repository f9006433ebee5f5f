import errno
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import DEVICES, TINY, class_folders, noise, result_files, save

from melu_lib import Recipe, Study, Training
from melu_lib.members import network
from melu_lib.members.names import PAPER_MEMBERS, headline_ensemble, named_ensembles
from melu_lib.runs.job import choose_members
from melu_lib.study.results import load_result


def train(images, study, activations="relu", **settings):
    return Training(images, study, activations=activations, **TINY | settings).run()


@pytest.mark.parametrize("device", DEVICES)
def test_a_members_scores_depend_on_its_name_not_on_its_company(
    images, tmp_path, device
):
    state = torch.get_rng_state()
    alone = train(images, tmp_path / "a", "aplu", device=device).scores()
    together = train(
        images, tmp_path / "b", "relu,aplu", repeats=2, device=device
    ).scores()
    assert list(together) == ["relu", "aplu@1", "relu#1", "aplu@1#1"]
    np.testing.assert_array_equal(alone["aplu@1"], together["aplu@1"])
    assert not np.array_equal(together["relu"], together["relu#1"])
    assert torch.equal(state, torch.get_rng_state())


def test_no_fold_is_trained_on_its_own_images(images, study, monkeypatch):
    used, real = [], network.train
    monkeypatch.setattr(
        network, "train", lambda *given: used.append(given[3]) or real(*given)
    )
    folds = train(images, study).folds
    assert [rows.tolist() for rows in used] == [
        np.flatnonzero(folds != fold).tolist() for fold in (0, 1)
    ]


def test_everything_that_the_analyses_need_is_stored(images, study):
    experiment = train(images, study, "melu4", epochs=20)
    assert experiment.summary().query("kind == 'member'")["accuracy"].item() == 1
    assert not np.array_equal(
        experiment.scores()["melu4@1"], experiment.scores(views=False)["melu4@1"]
    )
    assert [len(curve) for curve in experiment.losses("melu4").values()] == [20, 20]
    layer = experiment.layers("melu4", fold=1)[0]
    assert (
        layer.module().coefficients.abs().max() > 0
        and layer.counts.sum() == 8 * 16 * 8 * 8
    )
    about = load_result(next(study.rglob("*.npz"))).about
    assert (
        about["train_seconds"] > 0 and about["versions"]["torch"] in torch.__version__
    )


def test_the_held_out_loss_is_stored_and_changes_no_score(
    images, study, tmp_path, monkeypatch
):
    experiment = train(images, study, epochs=20)
    checks = experiment.held_out_losses("relu").query("fold == 0")
    assert (
        checks["step"].tolist() == [5, 10, 15, 20]
        and checks["loss"].iloc[-1] < checks["loss"].iloc[0]
    )
    monkeypatch.setattr(network, "_CHECKED_SHARES", ())
    np.testing.assert_equal(
        train(images, tmp_path / "unchecked", epochs=20).scores(), experiment.scores()
    )


def test_running_again_trains_only_what_is_missing(images, study):
    assert (
        train(images, study, only_fold=1).summary()["folds"].tolist() == ["1 of 2"] * 2
    )
    before = result_files(study)
    train(images, study, "relu,elu")
    assert (
        len(result_files(study)) == 4 and before.items() <= result_files(study).items()
    )


def test_a_changed_recipe_or_image_goes_beside_the_old(images, study):
    train(images, study)
    before = result_files(study)
    train(images, study, epochs=1)
    save(images / "dark/0.png", noise(99))
    train(images, study)
    assert (
        len(result_files(study)) == 6 and before.items() <= result_files(study).items()
    )
    opened = Study.open(study)
    assert (
        len({e.dataset for e in opened.experiments})
        == len({e.recipe for e in opened.experiments})
        == 2
    )
    with pytest.raises(ValueError, match=r"(?s)Several experiments.*epochs=1"):
        opened.experiment("cells")


def test_changed_groups_in_a_table_do_not_reuse_old_folds(images, study):
    for size in (2, 4):
        rows = [
            f"{name}/{index}.png,{name},{index // size}"
            for name in ("dark", "light")
            for index in range(8)
        ]
        (images / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
        assert len(set(train(images / "labels.csv", study).groups)) == 8 // size
    assert len(Study.open(study).experiments) == 2


def test_moved_images_are_the_same_dataset(images, study, tmp_path):
    train(images, study)
    moved = shutil.move(images, tmp_path / "elsewhere/cells")
    assert Training(moved, study, activations="relu", **TINY).plan()["done"].all()


def test_a_given_test_split_alone_is_scored(tmp_path, study):
    class_folders(tmp_path / "set/train")
    class_folders(tmp_path / "set/test", count=3, seed=1)
    assert {path.split("/")[0] for path in train(tmp_path / "set", study).paths} == {
        "test"
    }


def test_a_diverged_member_is_marked_and_in_no_ensemble(images, study, plugin):
    experiment = train(images, study, "relu,explodes", plugin=plugin)
    summary = experiment.summary().set_index("method")
    assert summary["status"].to_dict() == {
        "relu": "ok",
        "explodes": "diverged",
        "all": "without explodes (diverged)",
    }
    assert np.isnan(summary.loc["explodes", "accuracy"]) and experiment.ensembles() == {
        "all": ["relu"]
    }


def test_elm_members_join_all_and_unlabelled_images_name_the_member(
    images, study, tmp_path
):
    extra = class_folders(tmp_path / "extra", seed=5)
    shutil.copy(images / "dark/0.png", extra / "also-labelled.png")
    experiment = train(images, study, "relu,elm_raf,skelm_raf", unlabelled=extra)
    _, elm, skelm = experiment.ensembles()["all"]
    assert (experiment.scores()[elm].argmax(1) == experiment.labels).mean() > 0.8
    assert (
        skelm.startswith("skelm_raf+")
        and experiment.stored.results[skelm][0].about["elm"]["unlabelled_rows"] == 16
    )
    (extra / "dark/0.png").unlink()
    assert (
        skelm
        not in Training(
            images, study, activations="skelm_raf", unlabelled=extra, **TINY
        ).members
    )


def test_named_ensembles_need_all_their_members_and_take_no_others():
    sizes = {
        name: len(pool)
        for name, pool in named_ensembles([*PAPER_MEMBERS, "elm_raf", "relu#1"]).items()
    }
    assert sizes == {
        "all": 14,
        "ENS@1": 8,
        "ENS@255": 5,
        "eENS": 12,
        "first seeds": 13,
        "relu seeds": 2,
    }
    control_added = named_ensembles(["relu", "elu", "relu#1"])
    assert control_added[headline_ensemble(control_added)] == ["relu", "elu"]
    assert set(named_ensembles(set(PAPER_MEMBERS) - {"elu"})) == {"all", "ENS@255"}


def test_the_default_members_come_with_seeds_of_the_baseline():
    seeds = ["relu#1", "relu#2", "relu#3", "relu#4"]
    assert choose_members(None, None, Recipe()) == [*PAPER_MEMBERS, *seeds]
    assert choose_members(None, "3", Recipe()) == [*PAPER_MEMBERS, *seeds[:2]]
    assert choose_members(None, 3, Recipe(preset="quick")) == ["readout_melu8_linear"]
    gelu_network = Recipe(backbone="timm/test_convnext")
    expected = ["unchanged", *PAPER_MEMBERS, "unchanged#1"]
    assert choose_members(None, 2, gelu_network) == expected


def test_named_members_are_trained_once_each(images, study):
    named = Training(images, study, activations="['melu4', 'melu4@1', 'elu']", **TINY)
    assert named.members == ["melu4@1", "elu"]


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_truncated_result_is_never_read_and_is_trained_again(images, study, kept):
    before = train(images, study).scores()["relu"]
    path = next(study.rglob("*.npz"))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.warns(UserWarning, match="damaged"):
        assert len(Study.open(study).experiment().labels) == 8
        np.testing.assert_array_equal(train(images, study).scores()["relu"], before)


def test_a_full_disk_loses_only_the_fold_in_progress(images, study, monkeypatch):
    train(images, study)
    before = result_files(study)

    def fills_up(file, **_):
        file.write(b"PK half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"is full"):
        patch.setattr(np, "savez_compressed", fills_up)
        train(images, study, "relu,elu")
    assert result_files(study) == before and not list(study.rglob("*.part"))
    assert list(train(images, study, "relu,elu").scores()) == ["relu", "elu"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"activations": "mellu4"}, "Did you mean 'melu4'"),
        ({"only_fold": 2}, "no fold 2"),
        ({"activations": "gain~12345678"}, "Ask for gain"),
        ({"activations": "skelm_raf+12345678"}, "Ask for skelm_raf"),
        ({"recipe": "demo"}, "must be a Recipe"),
        ({"repeats": 0}, "at least 1"),
        ({"device": "gpu"}, "Unknown device"),
        ({"plugin": "absent.py"}, "no plugin file"),
    ],
)
def test_bad_arguments_write_nothing(images, study, options, cause):
    with pytest.raises((ValueError, OSError), match=cause):
        train(images, study, **options)
    assert not study.exists()


def test_a_folder_of_other_work_and_a_newer_format_are_refused(images, study):
    study.mkdir()
    (study / "summary.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="not a study"):
        train(images, study)
    (study / "study.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        Study.open(study)


def test_activations_and_training_load_no_notebook_or_plotting_package():
    code = (
        "import sys; from melu_lib import MeLU, Training, run; "
        "print(*{'papermill', 'matplotlib', 'ipywidgets', 'nbformat', 'seaborn', "
        "'torch._dynamo'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
    )
