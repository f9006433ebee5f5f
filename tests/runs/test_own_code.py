"""A result's name covers the user's code that made it, and no other result's does."""

import json
import re
import shutil

import numpy as np
import pytest
from support import ROOT, TINY, result_files
from torch import nn

from melu_lib import (
    Findings,
    Study,
    Training,
    fit,
    make_activation,
    predict,
    register_activation,
    run,
)
from melu_lib.activations import registered_factory
from melu_lib.activations.identity import Identity
from melu_lib.members.plugins import run_checked_plugin, run_plugin
from melu_lib.members.sources import source_hash
from melu_lib.plots import plot_learned
from melu_lib.study.codes import code_in
from melu_lib.support.files import file_hash

STORED = ROOT / "tests/study/format1"
CELL = """
import torch
from melu_lib import register_activation

POWER = {power}

def bend(x):
    return torch.stack([x.relu() ** POWER for _ in range(1)])[0] * {factor}

@register_activation("mine")
class Mine(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()

    def forward(self, x):
        return bend(x)
"""


def run_cell(power=1, factor=1, before=""):
    exec(before + CELL.format(power=power, factor=factor), {"__name__": "a_notebook"})


def missing(images, study, activations, **settings):
    plan = Training(images, study, activations=activations, **TINY | settings).plan()
    return set(plan.query("not done")["member"])


def test_a_plugin_and_each_edit_of_it_train_its_own_members_alone(
    images, study, plugin, tmp_path
):
    def train():
        return Training(
            images, study, activations="relu,gain", plugin=plugin, **TINY
        ).run()

    Training(images, study, activations="relu", **TINY).run()
    assert missing(images, study, "relu,gain", plugin=plugin) == {"gain"}
    first, original, ran = (
        train().scores()["gain"],
        plugin.read_text(),
        tmp_path / "ran",
    )
    assert not missing(
        images, study, "relu,gain", plugin=shutil.copy(plugin, tmp_path / "copy.py")
    )

    plugin.write_text(
        original.replace("torch.ones", "2 * torch.ones")
        + f"\nopen({str(ran)!r}, 'w').close()"
    )
    assert missing(images, study, "relu,gain", plugin=plugin) == {"gain"}
    train()
    ran.unlink()
    experiment = Study.open(study).experiment()
    _, second, superseded = experiment.scores().values()
    np.testing.assert_array_equal(superseded, first)
    assert not np.array_equal(second, first) and experiment.ensembles() == {
        "all": ["relu", "gain"]
    }
    assert experiment.layers("gain") and not ran.exists()
    with pytest.raises(ValueError, match="gain was trained with other code"):
        fit(study, tmp_path / "model", plugin=tmp_path / "copy.py")
    assert len(predict(fit(study, tmp_path / "model", ensemble="relu"), images)) == 16

    plugin.write_text(original)
    before = result_files(study)
    np.testing.assert_array_equal(train().scores()["gain"], first)
    assert result_files(study) == before


def test_an_activation_from_a_notebook_counts_by_its_code(images, study):
    run_cell()
    Training(images, study, activations="mine", **TINY).run()
    run_cell(before="# The same code, further down.\n\n")
    assert not missing(images, study, "mine")
    for change in ({"power": 2}, {"factor": 2}):
        run_cell(**change)
        assert missing(images, study, "mine") == {"mine"}


@pytest.mark.parametrize("with_plugin", [False, True])
def test_run_refuses_an_activation_from_a_notebook_at_once(
    images, study, plugin, with_plugin
):
    run_cell()
    with pytest.raises(
        ValueError, match=r"mine is registered in this process only.*Training.*plugin="
    ):
        run(
            images,
            study,
            activations="relu,mine",
            plugin=plugin if with_plugin else None,
            **TINY,
        )
    assert not study.exists()


def test_a_study_named_after_its_plugin_opens_resumes_and_fits(study, tmp_path):
    shutil.copytree(STORED / "plugin-study", study)
    options = {"activations": "relu,gain", "plugin": STORED / "plugin.py", **TINY}
    before, kept = Study.open(study).experiment().scores(), result_files(study)
    experiment = Training(STORED / "images", study, **options).run()
    assert kept.items() < result_files(study).items() and len(result_files(study)) == 4
    np.testing.assert_array_equal(
        experiment.scores()["gain"][experiment.folds == 0], before["gain"]
    )
    model = fit(study, tmp_path / "model", plugin=STORED / "plugin.py")
    assert len(predict(model, STORED / "images", plugin=model / "plugin.py")) == 6


def test_a_stored_models_plugin_keeps_a_name_that_is_now_built_in(plugin):
    plugin.write_text(plugin.read_text().replace('"gain"', '"gelu"'))
    with pytest.raises(ValueError, match="built-in"):
        run_plugin(plugin)
    run_checked_plugin(plugin, file_hash(plugin), "model")
    assert make_activation("gelu", 3).gain.shape == (3,)


def test_a_new_activation_joins_a_copy_of_a_stored_study(study, plugin):
    shutil.copytree(STORED / "study", study)
    stored = Study.open(study).experiments[0]
    before, kept = stored.scores(), result_files(study)
    options = {"activations": [*before, "gain"], "plugin": plugin}
    joined = Training(STORED / "images", study, recipe=stored.stored.recipe, **options)
    assert set(joined.plan().query("not done")["member"]) == {"gain"}
    after = joined.run().scores()
    assert after.pop("gain").shape == before["relu"].shape
    np.testing.assert_equal(after, before)
    assert kept.items() < result_files(study).items()


def test_an_edit_holds_under_every_argument_and_in_every_recipe(images, study):
    def train(activations, **settings):
        Training(images, study, activations=activations, **TINY | settings).run()
        return [list(each.scores()) for each in Study.open(study).experiments]

    def first(x, width=1.0, *, power=1):
        return width * x.relu() ** power

    register_activation("mine", first)
    train("mine,mine-width=2,mine-power=2")
    register_activation("mine", lambda x, w=1.0, *, power=1: w * x.relu() * power)
    names = sorted(train("mine", epochs=1), key=len)
    shown = [re.sub(r"~\w+", "~", name) for name in names[1]]
    assert names[0] == ["mine"] and shown == ["mine", "mine-power=2~", "mine-width=2~"]

    old = max(Study.open(study).experiments, key=lambda each: len(each.scores()))
    layer = old.layers("mine")[0]
    np.testing.assert_array_equal(layer.module().w.data, layer.parameters["width"])
    with pytest.raises(ValueError, match="other code"):
        old.layers(names[1][1])[0].module()

    register_activation("mine", first)
    assert ["mine", "mine-power=2", "mine-width=2"] in train("mine", epochs=1)


def test_a_formula_is_the_same_in_a_cell_and_in_a_file(images, study, plugin):
    run_cell()
    Training(images, study, activations="mine", **TINY).run()
    plugin.write_text('"""My file."""' + CELL.format(power=1, factor=1))
    assert not missing(images, study, "mine", plugin=plugin)


def test_the_librarys_results_are_not_credited_to_a_plugin_of_that_name(images, study):
    Training(images, study, activations="tanh", **TINY).run()
    register_activation("tanh", lambda x: (2 * x).tanh())
    assert missing(images, study, "tanh") == {"tanh"}


def test_results_stored_under_a_hash_of_the_source_keep_their_credit(images, study):
    run_cell()
    folder = Training(images, study, activations="mine", **TINY).run().stored.folder
    codes = {"mine": source_hash(registered_factory("mine"), None)}
    (folder / "code.json").write_text(json.dumps({"first": codes, "current": codes}))
    run_cell(power=2)
    assert missing(images, study, "mine") == {"mine"}
    run_cell()
    kept = result_files(study)
    Training(images, study, activations="mine", **TINY).run()
    register_activation("mine", nn.ReLU)
    assert result_files(study) == kept and not missing(images, study, "mine")


def test_a_source_whose_tuple_was_fixed_is_not_credited_now_that_it_learns(tmp_path):
    codes = {"mine": "abcdef12"}
    (tmp_path / "code.json").write_text(json.dumps({"first": codes, "current": codes}))
    for factory, credited in {
        lambda x, *, c=(1.0, 2.0): c[0] * x + c[1]: True,
        lambda x, c=(1.0, 2.0): c[0] * x + c[1]: False,
    }.items():
        register_activation("mine", factory)
        code = code_in(tmp_path, "mine", Identity.of("mine", "abcdef12"))
        assert (code == "abcdef12") == credited


def test_a_report_draws_own_shapes_only_with_the_code_that_learned_them(plugin):
    release = ROOT / "tests/study/release1.2"
    found = Findings(Study.open(release / "study").experiment())
    layers = found.learned_layers(count=0)
    assert sorted(layers) == ["gain", "gbump"]
    with pytest.raises(ValueError, match="--plugin"):
        found.load_code("gain", None)
    with pytest.raises(ValueError, match="other code"):
        found.load_code("gain", plugin)
    found.load_code("gbump", release / "plugin.py")
    assert plot_learned(layers["gbump"]).axes
