import json
import shutil

import numpy as np
import pytest
import tifffile
import torch
from support import TINY, noise, save

from melu_lib import (
    Findings,
    Study,
    Training,
    fit,
    load_model,
    predict,
    register_activation,
)
from melu_lib.activations import registry
from melu_lib.members.elm import ElmMember


def test_fit_needs_the_same_images_or_to_be_told(images, study, tmp_path):
    Training(images, study, activations="relu,melu4", **TINY).run()
    with pytest.raises(ValueError, match="Unknown ensemble or member 'eENS'"):
        fit(study, tmp_path / "model", ensemble="eENS")
    save(images / "dark/0.png", noise(99))
    with pytest.raises(FileNotFoundError, match=r"have changed.*--data"):
        fit(study, tmp_path / "model")
    model = fit(study, tmp_path / "model", data=images, ensemble="melu4")
    assert [path.name for path in model.glob("*.safetensors")] == [
        "melu4@1.safetensors"
    ]


def test_a_plugin_runs_only_when_it_is_named(images, study, plugin, tmp_path):
    Training(images, study, activations="gain", plugin=plugin, **TINY).run()
    with pytest.raises(ValueError, match="--plugin"):
        fit(study, tmp_path / "model")
    model = fit(study, tmp_path / "model", plugin=plugin)
    plugin.write_text("changed = True")
    for given, cause in ((None, "--plugin"), (plugin, "not the plugin")):
        with pytest.raises(ValueError, match=cause):
            predict(model, images, plugin=given)
    assert (
        predict(model, images, plugin=model / "plugin.py")["prediction"].count() == 16
    )


def test_an_activation_from_a_cell_must_be_as_it_was(images, study, tmp_path):
    register_activation("bent")(lambda x: x.relu() * 2)
    Training(images, study, activations="bent", **TINY).run()
    model = fit(study, tmp_path / "model")
    assert predict(model, images)["prediction"].count() == 16
    register_activation("bent")(lambda x: x.relu() * 3)
    with pytest.raises(ValueError, match="other code than it has now"):
        load_model(model)
    registry._registered.clear()
    with pytest.raises(ValueError, match="code of your own"):
        load_model(model)


def test_prediction_uses_the_stored_scale_and_projection(tmp_path):
    for name, level in (("dim", 300), ("bright", 3000)):
        (tmp_path / "set" / name).mkdir(parents=True)
        for index in range(6):
            stack = noise([level, index], (5, 16, 16)).astype(np.uint16) + level
            tifffile.imwrite(
                tmp_path / f"set/{name}/{index}.tif", stack, metadata={"axes": "ZYX"}
            )
    Training(
        tmp_path / "set",
        tmp_path / "study",
        activations="relu",
        projection="max",
        **TINY | {"epochs": 30},
    ).run()
    model = fit(tmp_path / "study", tmp_path / "model")
    assert set(predict(model, tmp_path / "set/dim")["prediction"]) == {"dim"}


def test_a_file_with_a_zeroed_tail_is_refused(model, tmp_path):
    path = shutil.copytree(model, tmp_path / "copy") / "stochastic.safetensors"
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    with pytest.raises(ValueError, match=r"stochastic\.safetensors is damaged"):
        load_model(tmp_path / "copy")


@pytest.mark.filterwarnings("ignore:.*unlike any in training")
def test_a_loaded_model_gives_predicts_probabilities_and_gradients(model, tmp_path):
    module = load_model(model)
    assert module.classes == ["$x_$", "<b>", "=1+1"] and not module.training
    for shape in ((9, 40), (33, 21, 3)):
        pixels = noise(0, shape, 30, 90)
        expected = predict(model, save(tmp_path / "1.png", pixels)).filter(like="p_")
        batch = (
            torch.tensor(np.atleast_3d(pixels))
            .permute(2, 0, 1)[None]
            .float()
            .requires_grad_()
        )
        np.testing.assert_allclose(module(batch).detach(), expected, atol=1e-4)
    assert torch.autograd.grad(module(batch)[0, 0], batch)[0].abs().sum() > 0
    with pytest.raises(ValueError, match="N, C, H, W"):
        module(torch.zeros(1, 16, 16, 3))
    with pytest.raises(ValueError, match="trained on 8-bit"):
        load_model(model, depth="16-bit")


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(ElmMember, "fit", lambda *_: pytest.fail("it trained"))


def test_a_folder_in_use_is_refused_before_training(clinic, no_training):
    with pytest.raises(FileExistsError, match="not empty"):
        fit(clinic / "study", clinic / "cells")


def test_a_limit_is_refused_before_training(clinic, tmp_path, no_training, monkeypatch):
    def refuse(_member, _material, images):
        raise ValueError(f"{images} are too many")

    monkeypatch.setattr(ElmMember, "check_limits", refuse)
    with pytest.raises(ValueError, match="18 are too many"):
        fit(clinic / "study", tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_fit_follows_a_link_to_an_empty_folder(clinic, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "model").symlink_to(tmp_path / "disk", target_is_directory=True)
    fit(clinic / "study", tmp_path / "model")
    assert (tmp_path / "model").is_symlink()
    assert load_model(tmp_path / "disk").classes == ["dark", "light"]


def test_fit_takes_the_groups_that_the_study_stored(clinic, tmp_path):
    settings = TINY | {"activations": "elm_rbf", "groups": "none"}
    Training(clinic / "cells", tmp_path / "study", **settings).run()
    model = fit(tmp_path / "study", tmp_path / "model")
    assert json.loads((model / "model.json").read_text())["trained_on_groups"] == []
    assert "The split was by image" in (model / "README.md").read_text()


def test_the_card_says_what_the_model_is_and_names_no_patient(clinic):
    summary = Study.open(clinic / "study").summary().iloc[0]
    card = " ".join((clinic / "model/README.md").read_text().split())
    for fact in (
        "`dark`: 9 training images",
        "18 images of 6 patients",
        f"right for {summary.accuracy:.1%} of 18 images",
        f"interval {summary.accuracy_low:.1%} to {summary.accuracy_high:.1%}",
        "The split was by patient",
        "16 pixels wide",
        "0 is black and 255 is white",
        "random weights",
        "melu predict model IMAGES",
    ):
        assert fact in card
    shared = card + (clinic / "model/model.json").read_text()
    assert "patient1" not in shared and str(clinic) not in shared


def test_names_stay_text_in_the_card(model):
    card = (model / "README.md").read_text()
    assert card.count("<b>") == card.count("`<b>`") == 1


@pytest.mark.parametrize(
    "damage",
    [
        {"classes": ["dark"]},
        {"classes": ["dark", "light", "more"]},
        {"members": {"elm_rbf": {}}},
        {"scaling": {}},
        {"traits": {}},
    ],
)
def test_a_damaged_record_is_named(clinic, tmp_path, damage):
    record = shutil.copytree(clinic / "model", tmp_path / "model") / "model.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | damage))
    with pytest.raises(ValueError, match=r"model\.json is damaged"):
        predict(record.parent, clinic / "cells")


def test_a_card_and_a_headline_say_what_else_was_tried(clinic, images, study):
    assert "chosen" not in (clinic / "model/README.md").read_text()
    for seed in range(3):
        options = TINY | {"activations": "elm_rbf,elm_raf", "only_fold": 0}
        experiment = Training(images, study, seed=seed, **options).run()
    assert "one of 3 recipes" in Findings(experiment).headline()
    model = study.with_name("model")
    fit(study, model, recipe=experiment.recipe, ensemble="elm_raf")
    card = " ".join((model / "README.md").read_text().split())
    assert "chosen afterwards, from 2 members and 3 recipes that were tried" in card
    assert "Only 1 of the 2 folds was scored" in card
