import io
import re
import runpy
import shlex
import shutil

import ipywidgets as widgets
import numpy as np
import pytest
import torch
from PIL import Image

from melu_lib import (
    Study,
    Training,
    make_activation,
    reference_path,
    register_activation,
    resource,
)
from melu_lib import widgets as explorers
from melu_lib.analysis import response, sum_rule
from melu_lib.analysis.comparison import Basis, Comparison
from melu_lib.analysis.pools import Control
from melu_lib.cli import _parser
from melu_lib.plots import colour, new_figure
from melu_lib.widgets.base import slider


def curve(explorer, panel, label):
    (line,) = (
        line
        for line in explorer.figure.axes[panel].lines
        if line.get_label().startswith(label)
    )
    return line.get_data()


def height(explorer, panel, label, x):
    return np.interp(x, *curve(explorer, panel, label))


def move(explorer, **values):
    with explorer.together():
        for name, value in values.items():
            explorer.controls[name].value = value


def descendants(widget):
    found = [widget]
    for child in getattr(widget, "children", ()):
        found += descendants(child)
    return found


def another_value(control):
    if isinstance(control, widgets.Checkbox):
        return not control.value
    if hasattr(control, "options"):
        values = control._options_values
        return values[(control.index + 1) % len(values)]
    step = 1 if isinstance(control.value, int) else 0.6
    fits = control.value + step <= control.max
    return control.value + step if fits else control.value - step


def assert_each_changes_the_picture(explorer, names):
    """Moves each control as a user can: where it is shown, or else in the scene."""
    for name in names:
        control, before = explorer.controls[name], bytes(explorer.image.value)
        value = another_value(control)
        if control in descendants(explorer):
            control.value = value
        else:
            assert explorer.scene in descendants(explorer)
            assert explorer.scene.values[name] == control.value
            explorer.scene.values = explorer.scene.values | {name: value}
        assert control.value == value
        assert bytes(explorer.image.value) != before, name


def shown_sliders(explorer):
    return [
        name
        for name, control in explorer.controls.items()
        if isinstance(control, widgets.FloatSlider) and control.layout.display != "none"
    ]


def test_every_slider_of_every_activation_moves_its_curve():
    tour, counts = explorers.activation_explorer(), {}
    for name in tour.controls["activation"].options:
        move(tour, activation=name)
        assert np.isfinite(curve(tour, 0, name)[1]).all()
        shown = shown_sliders(tour)
        counts[name] = len(shown)
        # Slopes first: a threshold or a hinge shows only once its slope has moved.
        shown.sort(key=lambda slider: "slope" not in slider)
        assert_each_changes_the_picture(tour, shown[:8])
    expected = {
        "relu": 0,
        "leaky_relu": 1,
        "elu": 1,
        "selu": 2,
        "srelu@1": 4,
        "aplu@1": 6,
        "melu8@1": 8,
        "mish": 1,
    }
    assert expected.items() <= counts.items()


def test_the_tour_draws_the_value_and_the_derivative():
    tour = explorers.activation_explorer("selu")
    x, y = curve(tour, 0, "selu")
    assert y == pytest.approx(torch.selu(torch.tensor(x)).numpy(), abs=1e-3)
    move(tour, **{"activation": "prelu", "prelu slope": -0.5})
    assert height(tour, 0, "prelu", -2) == pytest.approx(1)
    assert np.interp(
        [-2, 2], *tour.figure.axes[1].lines[-1].get_data()
    ) == pytest.approx([-0.5, 1])


def test_an_activation_of_ones_own_is_shown_alone_and_whole():
    @register_activation("steep")
    class Steep(torch.nn.Module):
        def __init__(self, channels, power=2.0):
            super().__init__()
            self.power, self.gain = power, torch.nn.Parameter(torch.ones(channels))

        def forward(self, x):
            return self.gain.view(1, -1, 1, 1) * x.relu() ** self.power

    register_activation("broken", lambda channels: 1 / 0)
    alone = explorers.activation_explorer("steep", menu=False)
    assert shown_sliders(alone) == ["steep gain", "steep power"]
    assert alone.controls["activation"] not in descendants(alone)
    assert alone.figure.axes[0].get_ylim()[1] > 5**2
    move(alone, **{"steep gain": 0.5, "steep power": 3})
    assert height(alone, 0, "steep", 2) == pytest.approx(4)
    assert height(alone, 0, "ReLU", 2) == 2


def test_an_activation_that_cannot_be_drawn_is_named_and_spoils_no_other():
    register_activation("broken", lambda channels: 1 / 0)
    register_activation("mixing", lambda x: x * x.mean(1, keepdim=True))
    tour = explorers.activation_explorer("prelu")
    for name in ("broken", "mixing"):
        move(tour, activation=name)
        assert tour.caption.value.startswith(name)
        assert not tour.figure.axes[0].lines and not shown_sliders(tour)
    move(tour, activation="prelu")
    assert height(tour, 0, "prelu", 2) == pytest.approx(2)
    alone = explorers.activation_explorer("broken", menu=False)
    assert "division by zero" in alone.caption.value


def test_a_bare_formula_gets_a_slider_for_each_argument():
    @register_activation("gbump")
    def gbump(x, height=0.0):
        return x.relu() + height * torch.exp(-x * x)

    alone = explorers.activation_explorer("gbump", menu=False)
    assert shown_sliders(alone) == ["gbump height"]
    move(alone, **{"gbump height": 1.5})
    assert height(alone, 0, "gbump", 0) == pytest.approx(1.5)


def test_a_read_out_is_never_trained_without_a_class(images):
    tiles = explorers.PooledImages(images, backbone="small", size=16)
    with pytest.raises(ValueError, match="training has no image of light"):
        tiles.classify(training=tiles.data.labels == 0)


def test_a_kept_drawing_comes_back_and_another_file_is_left_alone(tmp_path):
    path = tmp_path / "drawing.json"
    drawing = explorers.melu_explorer(keep=path)
    drawing.scene.values = drawing.scene.values | {"k": 4, "max_input": 16, "c3": 1.5}
    assert explorers.melu_explorer(keep=path).scene.values == drawing.scene.values
    for other in ['{"k": 3}', "[[1]]", "notes", path.read_text().replace("16", "17")]:
        path.write_text(other)
        with pytest.raises(ValueError, match="is not a drawing"):
            explorers.melu_explorer(keep=path)
        assert path.read_text() == other


def test_a_drawing_says_whether_it_is_still_the_example(tmp_path):
    drawing = explorers.melu_explorer(keep=tmp_path / "drawing.json")
    assert (
        "not changed" in explorers.melu_explorer(tmp_path / "drawing.json").describe()
    )
    move(drawing, k=2, c1=1.5)
    assert drawing.describe() == "your drawing, with slope = 0.25, c1 = 1.50"


def test_the_melu_builder_adds_up_its_parts():
    builder = explorers.melu_explorer()
    move(builder, k=4, max_input=2, slope=0.5, c1=0.25, c2=-1, c3=0, c7=1)
    assert height(builder, 1, "MeLU", [-2, 2, 7, 9]) == pytest.approx(
        [-1, 2 + 0.5 - 2, 7.25, 9]
    )
    assert [text.get_text().strip() for text in builder.figure.axes[0].texts] == [
        "slope",
        "c1",
        "c2",
    ]
    assert builder.controls["c4"].layout.display == "none"
    move(builder, k=16, max_input=1)
    assert_each_changes_the_picture(builder, reversed(builder.controls))


def test_a_drawing_becomes_a_layer_and_a_plugin_and_no_file_is_lost(tmp_path):
    drawing, x = explorers.melu_explorer(), np.linspace(-1, 1.5, 41)
    move(drawing, k=4, max_input=0.25, c3=7)
    assert drawing.figure.axes[1].get_xlim() == (-0.5, 1.25)
    drawn = np.tile(height(drawing, 1, "MeLU", x.clip(-0.5, 1.25)), (3, 1)).T
    first = drawing.save_plugin("mine", tmp_path)
    assert drawing.save_plugin("mine", tmp_path) == first
    runpy.run_path(first)
    for layer in (drawing.module(3), make_activation("mine", 3)):
        assert response(layer, x.clip(-0.5, 1.25)) == pytest.approx(drawn, abs=1e-5)
    saved = first.read_text()
    move(drawing, k=1)
    runpy.run_path(drawing.save_plugin("mine", tmp_path))
    assert first.read_text() == saved and make_activation("mine_2", 3).k == 1
    with pytest.raises(ValueError, match="lower-case"):
        drawing.save_plugin('") or print("')


def test_the_command_for_what_a_study_lacks_supplies_it(small_study, tmp_path):
    folder = shutil.copytree(small_study.folder, tmp_path / "my study")
    next(folder.glob("datasets/*/*/*/melu8@1/*fold1.npz")).unlink()
    *named, command = explorers.describe_gaps(
        Study.open(folder).experiment(), ["prelu", "aplu"]
    ).splitlines()
    assert named[:2] == [
        "Not in this study: prelu.",
        "Unfinished, so left out: melu8@1.",
    ]
    flags = flags_of(command)
    (source,) = flags.pop("sources")
    with reference_path():  # `melu run` would do the same in a kernel
        Training(source, device="cpu", **flags).run()
    assert (
        explorers.describe_gaps(Study.open(folder).experiment(), ["prelu"])
        == "No member is missing."
    )


@pytest.fixture(scope="module")
def shipped():
    return Study.open(resource("data/study"))


def flags_of(command):
    flags = vars(_parser().parse_args(shlex.split(command)[1:]))
    return {k: v for k, v in flags.items() if k not in ("call", "debug")}


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_command_for_a_quick_study_starts_unwarned_and_says_where_to_look(
    readout_study, tmp_path
):
    folder = shutil.copytree(readout_study.folder, tmp_path / "quick")
    advice = explorers.describe_gaps(Study.open(folder).experiment(), ["relu"])
    *_, command, last_step = advice.splitlines()
    flags = flags_of(command) | {"backbone": "small", "weights": "none"}
    Training(*flags.pop("sources"), device="cpu", **flags)
    assert f"recipe = '{flags['preset']}'" in last_step


def test_the_advice_for_the_shipped_study_can_be_followed(
    shipped, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    cho = explorers.open_experiments(shipped, "cho")[0]
    _, copy, command, last = explorers.describe_gaps(cho, ["swish"]).splitlines()
    folder, name = re.match(
        r"Copy the folder (.*) to here, name it (.*),", copy
    ).groups()
    shutil.copytree(f"{folder}/datasets/cho", f"{name}/datasets/cho")
    shutil.copy(f"{folder}/study.json", name)
    parameters = dict(re.findall(r"(\w+) = '(.*?)'", last))
    assert parameters["study"] == str(flags_of(command)["out"])
    assert explorers.open_experiments(**parameters)[0].recipe == cho.recipe


def test_a_sample_is_not_set_beside_the_images_that_it_came_from(shipped, capsys):
    names = ["kather_sample", "cho", "kather2016", "lymphoma", "cho"]
    experiments = [explorers.open_experiments(shipped, name)[0] for name in names]
    apart = explorers.without_shared_images(experiments)
    assert [each.dataset for each in apart] == ["kather_sample", "cho", "lymphoma"]
    assert capsys.readouterr().out.startswith("kather2016 is not used: 400 of")


def test_a_toy_network_takes_a_layer_written_for_images():
    @register_activation("for_images")
    class ForImages(torch.nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.register_buffer("gain", torch.ones(1, channels, 1, 1))

        def forward(self, x):
            return (self.gain * x).relu_()

    for train in (explorers.train_toy, explorers.train_deep):
        own, relu = (train(name, epochs=3).losses for name in ("for_images", "relu"))
        assert own == pytest.approx(relu)


def test_the_fit_improves_with_k():
    fit = explorers.fit_explorer(
        lambda x: np.where(x > 0, x + np.sin(np.pi * x / 2), 0)
    )
    errors = []
    for k in (2, 8, 32):
        move(fit, k=k)
        errors.append(
            np.abs(curve(fit, 0, "MeLU")[1] - curve(fit, 0, "target")[1]).max()
        )
    assert errors[0] > 5 * errors[1] > 25 * errors[2]
    assert_each_changes_the_picture(fit, fit.controls)


def test_a_hat_is_local_and_a_hinge_is_not():
    locality = explorers.locality_explorer()
    move(locality, place=1.5, lift=0.5)
    melu, aplu = (
        np.interp([-4, 1.5, 3], *ax.lines[1].get_data()) for ax in locality.figure.axes
    )
    assert melu == pytest.approx([0, 2, 3])
    assert aplu == pytest.approx([6, 2, 3])
    assert_each_changes_the_picture(locality, locality.controls)


def test_playing_shows_the_toy_network_leave_relu():
    training = explorers.training_explorer("melu4", epochs=30)
    x, bent = training.figure.axes[1].lines[1].get_data()
    assert training.scene.data["frames"][-1]["units"][0][2] == pytest.approx(
        bent, abs=0.006
    )
    training.scene.values = training.scene.values | {"epoch": 0}  # as the browser does
    assert training.figure.axes[1].lines[1].get_ydata() == pytest.approx(
        np.maximum(x, 0)
    )
    assert np.abs(bent - np.maximum(x, 0)).max() > 0.1
    assert "Toy problem, epoch 0" in training.caption.value
    film = training.scene.data
    assert_each_changes_the_picture(training, reversed(training.controls))
    assert training.scene.data != film and training.scene.values["epoch"] == 1


def test_another_run_replaces_the_film_and_a_late_frame_cannot_bring_it_back():
    training = explorers.training_explorer("relu", epochs=5)
    films, late = [], training.scene.values | {"epoch": 3}
    training.scene.observe(lambda change: films.append(change.new), names="data")
    training.controls["activation"].value = "melu4@1"
    training.scene.values = late  # the earlier film ends while the new run trains
    assert training.controls["activation"].value == "melu4@1"
    assert [film.get("colour") for film in films] == [None, colour("melu4")]


def test_toy_runs_learn_from_the_same_start_and_leave_the_global_seed_alone():
    state = torch.get_rng_state()
    relu, melu = (
        explorers.train_toy(name, "stripes", epochs=100) for name in ("relu", "melu8")
    )
    assert relu.losses[0] == melu.losses[0]
    assert melu.accuracies[0] < 0.7 < 0.9 < melu.accuracies[-1]
    assert torch.equal(state, torch.get_rng_state())


def test_learned_shapes_are_the_stored_ones(small_study):
    shapes = explorers.shape_explorer(small_study)
    assert shapes.controls["member"].options == ("melu8@1", "aplu@1", "melu8@255")
    move(shapes, channel=shapes.controls["channel"].max)
    move(shapes, member="melu8@255", layer=0)  # a narrower layer
    layer = small_study.experiment().layers("melu8@255")[0]
    x, y = curve(shapes, 0, f"melu8@255, channel {layer.channels - 1}")
    assert y == pytest.approx(response(layer.module(), x)[:, -1])
    assert shapes.figure.axes[1].lines[-1].get_ydata() == pytest.approx(
        y - np.maximum(x, 0), abs=1e-6
    )
    assert "hats" in shapes.caption.value
    assert_each_changes_the_picture(shapes, shapes.controls)
    move(shapes, member="aplu@1", fold=1)
    assert "fold 1" in shapes.caption.value and "hats" not in shapes.caption.value


def test_ticking_members_draws_their_sum(small_study):
    experiment, ensemble = (
        small_study.experiment(),
        explorers.ensemble_explorer(small_study.folder),
    )

    def press(preset):
        ticked = dict(ensemble.scene.data["ensembles"])[preset]
        ensemble.scene.values = {
            member: member in ticked for member in ensemble.controls
        }

    press("none")
    assert "Tick at least one" in ensemble.caption.value
    move(ensemble, **{"elu": True, "melu8@1": True})
    summed = sum_rule([experiment.scores()[member] for member in ("elu", "melu8@1")])
    assert curve(ensemble, 0, "their sum")[0][0] == pytest.approx(
        100 * np.mean(summed.argmax(1) == experiment.labels)
    )
    assert "flatter" in ensemble.caption.value
    assert "simulated" in ensemble.figure.get_suptitle()
    press("relu seeds")
    assert [name for name, box in ensemble.controls.items() if box.value] == [
        "relu",
        "relu#1",
    ]
    assert_each_changes_the_picture(ensemble, ensemble.controls)


def test_a_quick_redraw_paints_what_a_full_one_does():
    quick, full = explorers.melu_explorer(), explorers.melu_explorer()
    move(quick, c1=-1)
    move(quick, c1=1)
    move(full, c1=1, max_input=4)
    move(full, max_input=1)
    assert bytes(quick.image.value) == bytes(full.image.value)
    still = quick._repr_mimebundle_()["image/png"]
    assert Image.open(io.BytesIO(still)).size == (900, 340)


def test_an_error_is_shown_as_text_and_the_explorer_recovers():
    figure, ax = new_figure()

    def draw(value):
        if value < 0:
            raise ValueError("<i> is negative")
        ax.plot([0, value])
        return "<b> $x_$"

    explorer = explorers.Explorer(figure, {"value": slider("value", 1, -1, 1)}, draw)
    with pytest.raises(ValueError, match="negative"):
        explorer.controls["value"].value = -1
    assert "&lt;i&gt; is negative" in explorer.caption.value
    explorer.controls["value"].value = 0.5
    assert explorer.caption.value == "&lt;b&gt; <span>$</span>x_<span>$</span>"
    assert [line.get_ydata()[1] for line in ax.lines] == [0.5]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda study: explorers.activation_explorer("mellu8"), "Did you mean 'melu8'"),
        (lambda study: explorers.training_explorer(problem="moons"), "Known: rings"),
        (lambda study: explorers.train_toy(width=0), "at least 1"),
        (lambda study: explorers.ensemble_explorer(study, "cho"), "no dataset 'cho'"),
        (
            lambda study: explorers.shape_explorer(study, member="relu"),
            "These have: melu8@1",
        ),
    ],
)
def test_bad_input_is_named(small_study, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(small_study)


def test_a_study_without_learned_shapes_says_so(bare_study):
    assert "learnable activation" in explorers.shape_explorer(bare_study).caption.value


def test_the_control_shows_on_which_side_of_zero_its_interval_ends():
    test = Comparison(0.004, 0.0002, 0.0078, 0.04, Basis.SEEDS, 0.0019, 60)
    said = explorers.describe_control(Control(3, 0.965, 0.961, test))
    assert "+0.4 points (95 % interval +0.02 to +0.8, p = 0.04)" in said
