import pytest
from support import PLUGIN, class_folders

from melu_lib import Training, batch
from melu_lib.activations import registry


@pytest.fixture(autouse=True)
def no_registered_activations(monkeypatch):
    """A plugin that one test runs would otherwise appear in every later one."""
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture
def images(tmp_path):
    return class_folders(tmp_path / "cells")


@pytest.fixture
def study(tmp_path):
    return tmp_path / "study"


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return tmp_path / "mine.py"


@pytest.fixture
def trained(monkeypatch):
    """Does the workers' jobs in this process, and lists what they trained."""
    names = []

    def run_here(hands, *_):
        for hand in hands:
            names.extend(path.parent.name for path in hand.results)
            Training.of_job(hand.job).run()
        return [None] * len(hands)

    monkeypatch.setattr(batch, "run_locally", run_here)
    return names
