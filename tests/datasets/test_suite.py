import gzip
from collections import Counter

import numpy as np
import pytest

from melu_lib import Training, load_dataset
from melu_lib.datasets import suite
from melu_lib.members.network import NetworkMember


@pytest.fixture
def no_fashion(monkeypatch, tmp_path):
    monkeypatch.setattr(suite, "_DEBIANS_COPY", tmp_path / "absent")
    monkeypatch.setenv("MELU_DATA", str(tmp_path))
    return tmp_path / suite.FASHION


def test_fashion_has_its_own_test_images():
    if not suite._DEBIANS_COPY.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    listing = suite.list_task(suite.FASHION)
    assert Counter(listing.folds) == {-1: 12_000, -2: 3_000, 0: 10_000}
    assert set(Counter(listing.labels[-10_000:]).values()) == {1000}
    assert listing.labels[-10_000:][:3] == ["boot", "pullover", "trouser"]


def test_without_a_network_the_other_two_tasks_remain(no_fashion, monkeypatch, capsys):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(suite.pooch, "retrieve", offline)
    assert suite.available_tasks() == ["kather_by_tile", "simulated_cells"]
    assert str(no_fashion) in capsys.readouterr().out


def test_fashion_is_downloaded_once_and_checked(no_fashion, monkeypatch):
    asked = []

    def download(address, _hash, name, folder):
        asked.append(address)
        folder.mkdir(exist_ok=True)
        (folder / name).write_bytes(gzip.compress(b"a login page"))

    monkeypatch.setattr(suite.pooch, "retrieve", download)
    assert len(suite.available_tasks()) == 3
    with pytest.raises(ValueError, match="is not Fashion-MNIST's"):
        suite.list_task(suite.FASHION)
    assert len(asked) == 4


def test_the_suite_is_not_one_set():
    with pytest.raises(ValueError, match="name one: fashion_mnist"):
        load_dataset("suite")


def test_validation_images_are_neither_trained_on_nor_tested(study, monkeypatch):
    seen, fit = [], NetworkMember.fit

    def watched(member, material, rows, *rest):
        seen.append(rows)
        fit(member, material, rows, *rest)

    monkeypatch.setattr(NetworkMember, "fit", watched)
    options = {"activations": "relu", "repeats": 1, "max_steps": 40}
    experiment = Training("kather_by_tile", study, **options).run()
    assert np.array_equal(seen, [range(2000)])
    assert experiment.paths == [str(number) for number in range(3000, 5000)]
    assert experiment.right_on_validation("relu").shape == (1, 1000)
    assert experiment.right("relu").mean() > 0.4
    assert experiment.settings["preset"] == "scratch"
    assert "split by tile" in experiment.notes[0]
