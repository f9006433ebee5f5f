"""The shipped league, and the bench's race against it."""

import pandas as pd
import pytest
from support import result_files

from melu_lib import (
    Bench,
    Study,
    league,
    league_layers,
    load_dataset,
    register_activation,
    resource,
)
from melu_lib.analysis import Verdict
from melu_lib.datasets.suite import KATHER, SIMULATED_CELLS, TASKS
from melu_lib.runs import races
from melu_lib.study.league import league_fingerprint
from melu_lib.training import recipe


def test_every_activation_was_treated_alike():
    table = league()
    assert len(table) >= 20 and list(table.columns[11:14]) == list(TASKS)
    assert {tuple(row) for row in table[["seeds", "tried", "sets"]].values} == {
        (6, 3, 3)
    }
    assert table["parameters"]["melu8@1"] == 8 * (16 + 16 + 32 + 32 + 64)
    assert league("melu8")["difference"]["relu"] == -table["difference"]["melu8@1"]


def test_its_order_is_near_the_published_one():
    published = pd.read_csv(resource("data/league/published.csv"), index_col="method")
    ours = league()["mean"][published.index]
    assert round(ours.corr(published["accuracy"], method="spearman"), 2) == 0.83


@pytest.mark.parametrize("folder", ["data/league", "data/suite"])
def test_it_is_small(folder):
    assert sum(file.stat().st_size for file in resource(folder).iterdir()) < 5e6


def test_its_shapes_load_into_todays_layers():
    for method in league().index:
        assert league_layers(method)[0].module() is not None
    assert league_layers("prelu")[0].module().slope.abs().max() > 0.01


def test_the_simulated_cells_are_still_those_that_it_was_scored_on():
    cells = load_dataset(SIMULATED_CELLS, 8)
    assert cells.simulated and cells.fingerprint == league_fingerprint(SIMULATED_CELLS)


@pytest.fixture
def one_short_task(monkeypatch):
    monkeypatch.setattr(races, "available_tasks", lambda: [KATHER])
    monkeypatch.setitem(recipe.PRESETS["scratch"], "max_steps", 10)


def test_a_newcomer_is_tuned_and_placed_and_relu_is_not_trained(study, one_short_task):
    register_activation("wavy", lambda x: (8 * x).cos())
    bench = Bench("wavy", out=study, seeds=3)
    raced = bench.race()
    assert [path.parent.name for path in result_files(study)] == ["wavy"] * 7
    table = bench.compare(raced)
    assert table["seeds"].to_dict() == {"relu": 24, "wavy": 3}
    assert (table["tried"]["wavy"], table["verdict"]["wavy"]) == (3, Verdict.WORSE)
    bench.show_race(raced)
    assert (bench.export / "league.pdf").exists()


def test_under_other_settings_relu_is_trained_as_well(study, one_short_task):
    bench = Bench("elu", out=study, seeds=2, learning_rate=0.01)
    bench.show_race(bench.race())
    assert Study.open(study).compare()["seeds"].to_dict() == {"relu": 5, "elu": 2}
    assert not (bench.export / "league.pdf").exists()
