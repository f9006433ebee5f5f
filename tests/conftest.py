import pytest

from melu_lib.activations import registry


@pytest.fixture(autouse=True)
def no_registered_activations(monkeypatch):
    """A plugin that one test runs would otherwise appear in every later one."""
    monkeypatch.setattr(registry, "_registered", {})
