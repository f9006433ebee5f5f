import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from melu_lib import make_activation, plots, register_activation
from melu_lib.activations import canonical_name
from melu_lib.analysis import (
    describe_layers,
    disagreement,
    friedman,
    paired_test,
    paper_table,
    response,
)
from melu_lib.plots.ensembles import draw_ensemble

NAMES = ["$x_$", "<b>", "_first"]


def texts(figure):
    figure._repr_png_()
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def test_importing_and_drawing_leave_matplotlibs_settings_alone():
    script = (
        "import matplotlib as mpl; before = mpl.rcParams.copy()\n"
        "from melu_lib.plots import plot_hats; plot_hats()._repr_png_()\n"
        "assert dict.items(mpl.rcParams) == dict.items(before)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)


def test_an_activation_has_one_colour_of_its_own():
    names = [
        "relu",
        "leaky_relu",
        "elu",
        "selu",
        "prelu",
        "srelu",
        "aplu",
        "melu4",
        "melu8",
        "galu4",
        "swish",
        "mish",
    ]
    assert len({plots.colour(name) for name in names}) == len(names)
    assert all(
        plots.colour(name) == plots.colour(canonical_name(name) + "#3")
        for name in names
    )
    assert all(plots.colour(name) == plots.colour(f"{name} seeds") for name in names)
    assert plots.colour("MeLU (k=4)") == plots.colour("melu4@255")


@pytest.mark.parametrize(
    "plot",
    [
        lambda table: plots.plot_activations(
            {name: make_activation("elu", 1) for name in table}
        ),
        lambda table: plots.plot_lines(table, "$x_$"),
        lambda table: plots.plot_tests({name: [] for name in table}),
        lambda table: plots.plot_pvalues(table.corr().abs(), "$x_$"),
        lambda table: plots.plot_critical_difference(friedman(table)),
        lambda table: plots.plot_differences(
            {name: paired_test([1, 0], [0, 0]) for name in table}
        ),
        lambda table: plots.plot_disagreement(
            disagreement(dict.fromkeys(table, np.eye(2)))
        ),
        lambda table: plots.plot_size_curves(
            dict.fromkeys(
                table,
                pd.DataFrame({"size": [1], "accuracy": 0.5, "low": 0.4, "high": 0.6}),
            )
        ),
    ],
)
def test_names_are_drawn_as_they_are_written(plot):
    drawn = " ".join(
        texts(
            plot(pd.DataFrame(np.random.default_rng(0).random((6, 3)), columns=NAMES))
        )
    )
    assert all(name in drawn for name in NAMES)


def test_a_logarithmic_axis_has_plain_labels():
    figure, ax = plots.new_figure()
    ax.loglog([2, 8], [0.001, 10])
    assert "0.01" in texts(figure)
    assert not any("$" in text for text in texts(figure))


def test_the_heat_map_puts_each_pvalue_in_its_cell():
    table = paper_table(6)
    ax = plots.plot_pvalues(table).axes[0]
    rows, columns = (
        [label.get_text() for label in axis.get_ticklabels()]
        for axis in (ax.yaxis, ax.xaxis)
    )
    cells = {
        (
            rows[int(t.get_position()[1])],
            columns[int(t.get_position()[0])],
        ): t.get_text()
        for t in ax.texts
    }
    assert len(cells) == 45
    assert (cells["relu", "melu4@255"], cells["elu", "eENS"]) == (".103", "<.001")


def test_figure_1_has_the_hats_of_table_1():
    peaks = [
        tuple(line.get_xydata()[1]) for line in plots.plot_hats(8, 256).axes[0].lines
    ]
    assert peaks == [
        (512, 512),
        (256, 256),
        (768, 256),
        (128, 128),
        (384, 128),
        (640, 128),
        (896, 128),
    ]


def test_a_layer_is_drawn_over_its_inputs(small_study):
    layers = small_study.experiment().layers("melu8@1")
    left = plots.plot_learned(layers[0]).axes[0]
    x, y = left.collections[0].get_paths()[0].vertices.T
    fullest = layers[0].counts.argmax()
    assert x[y == y.max()].min() == pytest.approx(layers[0].edges[fullest])
    crosses = plots.plot_input_ranges(describe_layers(layers)).axes[0].lines[0]
    assert list(crosses.get_xdata()) == [layer.edges[-1] for layer in layers]
    with pytest.raises(ValueError, match="has channels 0 to"):
        plots.plot_learned(layers[0], channel=1000)


def test_a_learned_formula_is_drawn(small_study):
    register_activation("lifted", lambda x, height=0.0: x.relu() + height)
    stored = small_study.experiment().layers("melu8@1")[0]
    heights = np.full(stored.channels, 0.5, np.float32)
    layer = replace(stored, activation="lifted", parameters={"height": heights})
    difference = plots.plot_learned(layer).axes[1].lines[-1].get_ydata()
    assert difference == pytest.approx(0.5, abs=1e-5)


def test_the_gallery_shows_every_layer_unmagnified(small_study):
    layers = small_study.experiment().layers("melu8@1")
    axes = plots.plot_gallery(layers).axes
    assert [ax.get_title("left") for ax in axes] == [layer.name for layer in layers]
    assert all(ax.get_xlim() == ax.get_ylim() and ax.get_aspect() == 1 for ax in axes)
    x, y = axes[-1].lines[0].get_data()
    assert y == pytest.approx(np.median(response(layers[-1].module(), x), axis=1))


def test_the_few_images_that_members_miss_fill_their_panel():
    members = pd.DataFrame(True, index=range(200), columns=["relu", "elu"])
    members.loc[:5, "relu"] = members.loc[:1, "elu"] = False
    axes = plots.new_figure(1, 2)[1]
    draw_ensemble(axes, members, ["relu", "elu"], members.elu.to_numpy())
    missed, mended = (bars.get_paths()[0].vertices for bars in axes[1].collections)
    assert set(missed[:, 1]) == {0, 1, 2} and set(mended[:, 1]) == {0, 2}
    assert 2 < axes[1].get_ylim()[1] < 3


def test_small_disagreements_are_told_apart():
    shares = pd.DataFrame([[0, 0.003, 0.026], [0.003, 0, 0.034], [0.026, 0.034, 0]])
    ax, _ = plots.plot_disagreement(shares.rename(index=str, columns=str)).axes
    assert {text.get_text() for text in ax.texts} == {"0.3", "2.6", "3.4"}
