"""The ELM lessons' explorers: each control is moved, and its picture checked."""

import re

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from melu_lib.plots import plot_boundaries, plot_hidden_outputs
from melu_lib.widgets import few_labels_explorer, hidden_unit_explorer, outlier_explorer


def move(explorer, name, value):
    before = bytes(explorer.image.value)
    explorer.controls[name].value = value
    assert bytes(explorer.image.value) != before


def accuracies(explorer):
    return [
        float(number) for number in re.findall(r"([\d.]+)%", explorer.caption.value)
    ]


def points(ax, label):
    (line,) = (line for line in ax.lines if line.get_label() == label)
    return line.get_xydata()


def region(ax):
    """The outline of what is painted as class 1."""
    return ax.collections[0].get_paths()[1]


def test_rbf_units_go_black_with_the_dimension_and_return_with_gamma():
    explorer = hidden_unit_explorer(2)

    def dead():
        return [np.mean(ax.images[0].get_array() < -11) for ax in explorer.figure.axes]

    assert dead() == [0, 0, 0]
    move(explorer, "dimensions", 500)
    assert dead()[1] > 0.8
    assert dead()[2] == 0
    move(explorer, "gamma", 0.01)
    assert dead() == [0, 0, 0]


def test_outliers_hurt_only_rbf_and_rings_only_raf():
    explorer = outlier_explorer(share=0)
    (rbf, raf), wedges = accuracies(explorer), region(explorer.figure.axes[1])
    assert explorer.controls["stretch"].layout.display == "none"
    move(explorer, "share", 0.4)
    assert explorer.controls["stretch"].layout.display is None
    move(explorer, "stretch", 12)
    assert np.abs(points(explorer.figure.axes[0], "class 1")).max() > 8
    assert accuracies(explorer)[0] < rbf - 5
    assert accuracies(explorer)[1] == raf
    probes = np.random.default_rng(0).uniform(-1.5, 1.5, (200, 2))
    stretched = region(explorer.figure.axes[1]).contains_points(12 * probes)
    assert (stretched == wedges.contains_points(probes)).all()

    move(explorer, "share", 0)
    move(explorer, "problem", "rings")
    assert accuracies(explorer)[0] > 95 > 60 > accuracies(explorer)[1]


def test_lambda_and_the_labels_move_the_boundary():
    explorer = few_labels_explorer()
    ax = explorer.figure.axes[1]
    plain, graph, spreading = accuracies(explorer)
    assert graph > 99 > plain
    move(explorer, "lam", 0)
    assert accuracies(explorer) == [plain, plain, spreading]

    move(explorer, "labels", 7)
    labelled = points(ax, "class 1")
    assert (len(labelled), len(points(ax, "unlabelled"))) == (7, 286)
    move(explorer, "seed", 1)
    assert not np.array_equal(points(ax, "class 1"), labelled)
    move(explorer, "problem", "halves")
    assert points(ax, "class 1")[:, 0].min() > 0


@pytest.mark.parametrize(
    "model", [LogisticRegression(), KNeighborsClassifier(1)], ids=repr
)
def test_boundaries_paint_each_class_on_its_side(model):
    X, y = [[-1, 0], [1, 0]], [0, 1]
    (ax,) = plot_boundaries({"model": model.fit(X, y)}, X, y).axes
    assert region(ax).contains_points([[1, -1.5], [-1, 1.5]]).tolist() == [True, False]


def test_hidden_outputs_are_drawn_in_decades():
    (ax,) = plot_hidden_outputs({"layer": np.array([[1, 1e-3, 0]])}).axes
    np.testing.assert_allclose(ax.images[0].get_array(), [[0, -3, -12]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hidden_unit_explorer(0), "at least 1"),
        (lambda: outlier_explorer("spiral"), "problem must be one of"),
        (lambda: plot_boundaries({}, np.ones((2, 3)), [0, 1]), "two features"),
        (lambda: plot_boundaries({}, np.ones((2, 2)), [0, 2]), "label 0, 1 or -1"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
