import nbformat
import pytest

from melu_lib import Recipe, resource
from melu_lib.cli import _parser
from melu_lib.study.storage import recipe_name
from melu_lib.training.recipe import PRESETS, stored_recipe


def test_paper_preset_is_the_protocol():
    expected = {
        "optimiser": "sgd",
        "schedule": "constant",
        "learning_rate": 1e-4,
        "head_rate": 20,
    }
    expected |= {
        "batch_size": 30,
        "epochs": 30,
        "max_steps": 0,
        "weight_decay": 1e-4,
        "decay": "all",
    }
    expected |= {
        "size": 224,
        "oversample": 1,
        "zoom": 2,
        "flip": True,
        "shift": False,
        "views": (),
    }
    assert Recipe(preset="paper").model_dump(include=set(expected)) == expected


def test_strings_from_flags_and_papermill_are_coerced():
    typed = Recipe(
        epochs="5",
        flip="false",
        views="[1.5, 2]",
        channels=0,
        learning_rate="1e-2",
        size=None,
    )
    assert typed == Recipe(
        epochs=5, flip=False, views=(1.5, 2.0), channels=(0,), learning_rate=0.01
    )
    assert Recipe(views="none").views == ()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"epochs": 0}, "epochs = 0"),
        ({"epochs": 2.5}, "epochs = 2.5"),
        ({"learning_rate": "nan"}, "learning_rate"),
        ({"preset": "desktop"}, "'laptop'"),
        ({"backbone": "vgg16", "size": 16}, "at least 32"),
    ],
)
def test_bad_settings_are_named(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Recipe(**fields)


def test_field_flag_and_notebook_parameter_share_a_name():
    cells = nbformat.read(resource("notebooks/train.ipynb"), 4).cells
    parameters = {}
    exec(
        next(
            cell.source
            for cell in cells
            if "parameters" in cell.metadata.get("tags", ())
        ),
        parameters,
    )
    for name, field in Recipe.model_fields.items():
        words = [f"--{name.replace('_', '-')}"] + ["1"] * (field.annotation is not bool)
        assert parameters[name] is None and name in _parser().parse_args(
            ["run", *words]
        )


def test_the_presets_keep_the_names_that_stored_studies_know_them_by():
    names = {recipe_name(Recipe(preset=preset), {}) for preset in PRESETS}
    assert names == {
        "paper-44136fa3",
        "laptop-09f74cd4",
        "demo-49184fb0",
        "scratch-5273d5d1",
        "tuned-3a9777f8",
        "quick-4bbded75",
    }


def test_a_stored_recipe_lacking_a_field_takes_the_default_not_the_presets_value():
    older = Recipe(preset="laptop").model_dump(mode="json", exclude={"shift"})
    assert Recipe(**older).shift and not stored_recipe(older).shift
    set_by_presets = {name for preset in PRESETS.values() for name in preset}
    assert all(Recipe.model_fields[name].default is not None for name in set_by_presets)


@pytest.mark.parametrize("backbone", ["resnet18", "resnet50", "vgg16"])
def test_the_default_gives_each_backbone_its_own_weights(backbone):
    for recipe in (Recipe(backbone=backbone), Recipe().replace(backbone=backbone)):
        assert (recipe.preset, recipe.weights) == ("tuned", f"timm/{backbone}.tv_in1k")
    assert Recipe(weights="none").replace(backbone=backbone).weights == "none"
