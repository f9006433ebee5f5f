"""Lessons 4 to 7 on every shipped experiment, and on small studies of one's own.

Each must run with no error or warning, and print nothing that its figures contradict.
"""

import re
from functools import cache

import numpy as np
import pytest
from lessons.cells import LESSONS, Run, code, with_solutions

from melu_lib import Study, resource
from melu_lib.widgets import open_experiments

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

SHIPPED = resource("data/study")
EXPERIMENTS = sorted(
    "/".join(path.parts[-3:]) for path in SHIPPED.glob("datasets/*/*/*/")
)
_open_once = cache(Study)


@pytest.fixture(autouse=True)
def studies_open_once(monkeypatch, tmp_path):
    monkeypatch.setattr(Study, "open", _open_once)
    monkeypatch.chdir(tmp_path)


@cache
def prepared(number):
    """A lesson run until it opens a study, which is done once, and its other cells."""
    (path,) = [path for path in LESSONS if path.name.startswith(f"{number:02}")]
    sources = [cell.source for cell in code(with_solutions(path))]
    start = next(i for i, each in enumerate(sources) if "open_experiments(" in each)
    return Run().then(sources[:start]), sources[start:]


def run_lesson(number, **parameters):
    beginning, rest = prepared(number)
    return beginning.then(rest, **parameters)


def numbers(pattern, run):
    return [float(number) for number in re.search(pattern, run.printed).groups()]


def line(ax, label):
    (found,) = [each for each in ax.lines if each.get_label() == label]
    return found.get_ydata()


def check_shapes(run):
    if not run.names["layers"]:
        assert "shapes to look at: none" in run.printed
        return
    changes = run.axes(ylabel="distance from ReLU")
    assert len(changes.lines) == len(run.names["layers"])
    for member, layers in run.names["layers"].items():
        furthest = layers[np.argmax(line(changes, member))].name
        assert f"{member} is furthest from ReLU in {furthest}." in run.printed


def check_ensembles(run):
    story = run.printed.partition("Under ")[0]
    if len(run.names["pools"]) < 2:
        assert "There is no control" in story and "melu run" in story
        return
    random_sums = run.axes(ylabel="accuracy (%)")
    size, *said = numbers(r"With (\d+) .* score ([\d.]+)% .* seeds ([\d.]+)%", run)
    drawn = [curve.get_ydata()[int(size) - 1] for curve in random_sums.lines]
    assert said == pytest.approx(drawn, abs=0.051)
    low, high = numbers(r"interval (\S+) to (\S+),", run)
    if "is better than the sum of seeds" in story:
        assert drawn[0] > drawn[1] and low >= 0
    elif "is worse than the sum of seeds" in story:
        assert drawn[0] < drawn[1] and high <= 0
    else:
        assert "cannot be told apart" in story and low <= 0 <= high


def alarms_drawn(run):
    _, naive, fair = run.axes(ylabel="p-value").lines
    return [np.sum(np.less(each.get_ydata(), 0.05)) for each in (naive, fair)]


def check_significance(run):
    said = re.findall(r"(\d+) of \d+ pairs differ", run.printed)
    assert list(map(int, said)) == (alarms_drawn(run) if run.names["pairs"] else [])
    assert ("no pair of seeds" in run.printed) == (not run.names["pairs"])
    if run.names["table"].difference.isna().all():
        return
    (ax,) = run.figures[-1].axes
    for method, verdict in zip(ax.get_yticklabels(), ax.texts, strict=True):
        (methods,) = re.findall(rf"(?m)^{verdict.get_text()}: (.*)", run.printed)
        assert method.get_text() in methods.split(", ")


def check_beside_the_paper(run):
    experiment = run.names["experiment"]
    ours = run.figures[-1].axes[0].lines[-1]
    gains = dict(zip(ours.get_ydata(), ours.get_xdata(), strict=True))
    if experiment.baseline == "relu":
        differences = 100 * experiment.compare()["difference"].dropna()
        for method in differences.index.intersection(gains):
            assert gains[method] == pytest.approx(differences[method])
    for name in {"ENS@1", "ENS@255", "eENS"} & set(experiment.ensembles()):
        said = numbers(rf"{name} against relu: (\S+) points", run)
        assert said == pytest.approx([gains[name]], abs=0.051)


CHECKS = {
    4: check_shapes,
    5: check_ensembles,
    6: check_significance,
    7: check_beside_the_paper,
}


@pytest.mark.parametrize("folder", EXPERIMENTS)
def test_the_lessons_are_true_of_a_shipped_experiment(folder):
    (experiment,) = [
        each
        for each in Study.open(SHIPPED).experiments
        if folder.startswith(f"{each.dataset}/{each.recipe}/")
    ]
    for number, check in CHECKS.items():
        # Lesson 6 would otherwise go through the whole study each time.
        check(run_lesson(number, study=experiment))


@pytest.mark.parametrize(
    ("study", "missing"),
    [
        ("small_study", "Not in this study: leaky_relu"),
        ("bare_study", "Not in this study: relu, relu#1"),
        ("readout_study", "Not in this study: relu, elu, melu8@1"),
    ],
)
def test_the_lessons_are_true_of_a_small_study(study, missing, request):
    folder, printed = str(request.getfixturevalue(study).folder), ""
    for number, check in CHECKS.items():
        run = run_lesson(number, study=folder)
        check(run)
        for figure in run.figures:
            figure.draw_without_rendering()
            for ax in figure.axes:
                assert np.isfinite(ax.dataLim.bounds).all() or ax.texts, "blank axes"
        assert not re.search(r"\b0 pairs", run.printed)
        printed += run.printed
    assert missing in printed


@pytest.mark.parametrize("dataset", ["lymphoma", "laryngeal", "cho"])
def test_every_lesson_opens_the_same_experiment_of_a_dataset(dataset):
    for number in CHECKS:
        beginning, rest = prepared(number)
        chosen = beginning.then(rest[:1], dataset=dataset).names["experiment"]
        assert chosen is open_experiments(dataset=dataset)[0]
    assert chosen.dataset == dataset
    assert chosen.settings["preset"] == "tuned"


def test_relu_beats_itself_until_the_luck_of_training_counts():
    run = run_lesson(6)
    naive, fair = alarms_drawn(run)
    assert naive > 5 * 0.05 * len(run.names["pairs"]) > 5 * fair
    alarms = run.names["alarms"].query("pairs > 50")
    excess = alarms.scatter / alarms["from images alone"]
    assert list(excess.rank()) == list(alarms.paired_test.rank())
    assert list(alarms.scatter.rank()) != list(alarms.paired_test.rank())
    total = run.names["total"]
    assert total["paired_test"] > 0.05 * total["pairs"] > total["compare"]


def test_the_dataset_that_is_left_out_is_not_among_those_that_choose():
    run = run_lesson(5, dataset="kather_sample")
    assert "kather2016" in [each.dataset for each in run.names["alike"]]
    assert "kather2016" not in [each.dataset for each in run.names["apart"]]
