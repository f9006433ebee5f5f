"""Published results, on data that is not ours to ship."""

import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT.parent / "shared" / "tabular"
pytestmark = pytest.mark.skipif(
    not FOLDER.is_dir(), reason="needs Yale.mat and g50c.mat in ../shared/tabular"
)


@pytest.fixture(scope="module")
def paper():
    return runpy.run_path(str(ROOT / "scripts" / "elm_paper.py"))


def test_only_rbf_units_are_ill_conditioned_on_yale(paper):
    numbers = paper["conditioning"](FOLDER, n_seeds=3)
    assert numbers.loc["sigmoid", "max"] < 1e3
    assert numbers.loc["raf", "max"] < 1e6
    assert numbers.loc["rbf", "min"] > 1e12


def test_ss_elm_on_g50c(paper):
    assert np.mean(paper["g50c_errors"](FOLDER, np.logspace(-6, 6, 13))) <= 7.5
