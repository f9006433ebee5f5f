"""A timm backbone through a whole study. `test_vit` is tiny, with patches of 16."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import TINY, class_folders

from melu_lib import Findings, Recipe, Study, Training, fit, predict
from melu_lib.analysis import describe_layers
from melu_lib.models.loading import Members
from melu_lib.runs.job import overridden, source_and_recipe

VIT = {**TINY, "backbone": "timm/test_vit", "weights": "none"}
MEMBERS = "unchanged,gelu,melu4@auto,elm_raf"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timm")
    Training(
        class_folders(folder / "cells"), folder / "study", activations=MEMBERS, **VIT
    ).run()
    return folder


def test_the_study_knows_the_backbone_with_or_without_its_tag(folder):
    experiment = Study.open(folder / "study").experiment(backbone="timm/test_vit")
    assert experiment.backbone == "timm/test_vit.r160_in1k"
    assert experiment.stored.folder.name == "timm-test_vit.r160_in1k"
    assert (
        set(experiment.scores()) == set(MEMBERS.split(","))
        and experiment.layers("unchanged") == []
    )
    assert (
        Training(folder / "cells", folder / "study", activations=MEMBERS, **VIT)
        .plan()["done"]
        .all()
    )
    methods = Findings(experiment).methods()
    assert (
        "timm's test_vit" in methods
        and "built with gelu" in methods
        and "called unchanged" in methods
    )


def test_a_stored_layer_is_rebuilt_on_its_axis_and_its_function(folder):
    layer = Study.open(folder / "study").experiment().layers("melu4@auto")[0]
    assert (layer.axis, layer.function) == (-1, "gelu") and layer.parameters[
        "slope"
    ].any()
    x = torch.full((1, 3, layer.channels), -1.0)
    expected = torch.nn.functional.gelu(x) - torch.tensor(layer.parameters["slope"])
    torch.testing.assert_close(layer.module()(x), expected)
    fixed = Study.open(folder / "study").experiment().layers("gelu")
    assert np.allclose(describe_layers(fixed)["change"], 0)


def test_a_model_keeps_its_normalisation_and_predicts_without_the_hub(
    folder, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    model = fit(folder / "study", folder / "model")
    for name in ("unchanged", "backbone"):
        assert (
            load_file(model / f"{name}.safetensors")["normalise.std"].flatten().tolist()
            == [0.5] * 3
        )
    monkeypatch.setattr("melu_lib.predicting.write_report", lambda *_, **__: None)
    new_images = class_folders(folder / "new", seed=1)
    predict(model, new_images, report=folder / "outside")
    light = predict(model, folder / "cells").groupby("label")["p_light"]
    assert (
        Study.open(folder / "outside").experiment().backbone
        == "timm/test_vit.r160_in1k"
    )
    assert light.min()["light"] > light.max()["dark"]
    members, images = Members(model).eval(), torch.rand(2, 3, 16, 16)
    members.members = members.members[1:2]
    torch.testing.assert_close(
        torch.export.export(members, (images,)).module()(images), members(images)
    )


def test_a_presets_size_is_adjusted_and_said_but_a_given_one_is_refused():
    backbone = {"backbone": "timm/vit_small_patch14_dinov2"}
    with pytest.warns(UserWarning, match="96 pixels, the preset's size, so it gets 98"):
        assert source_and_recipe(None, overridden(Recipe(), backbone))[1].size == 98
    with pytest.raises(ValueError, match="nearest size that works is 98"):
        source_and_recipe(None, backbone | {"size": 96})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"backbone": "convnext_atto"}, "such as timm/convnext_atto"),
        ({"backbone": "timm/../x"}, "such as timm/convnext_atto"),
        ({"backbone": "timm/convnext_ato"}, "Did you mean 'convnext_atto'"),
        (
            {"backbone": "timm/convnext_atto.d3_in1k"},
            "Did you mean 'convnext_atto.d2_in1k'",
        ),
        (
            {"backbone": "timm/test_vit", "weights": "timm/resnet18.a1_in1k"},
            "as the backbone",
        ),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_one(fields, cause):
    with pytest.raises(ValueError, match=cause):
        source_and_recipe(None, fields)
