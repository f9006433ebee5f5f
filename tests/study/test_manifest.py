"""What `run` settled of each image is read by workers, `fit` and the report."""

import json

import numpy as np
import pytest
from PIL import Image
from support import TINY, noise, save

from melu_lib import Findings, Study, Training, fit
from melu_lib.datasets import decode, load
from melu_lib.runs.dealing import deal
from melu_lib.study.origin import read_dataset

OPTIONS = TINY | {"activations": "elm_rbf"}


@pytest.fixture
def cells(tmp_path):
    """Noise from eight patients. The first picture is mirrored in the last patient."""
    for patient in range(8):
        for view in range(3):
            name = f"{'ab'[patient % 2]}/patient{patient}_{view}.png"
            save(tmp_path / "cells" / name, noise([patient, view]))
    save(tmp_path / "cells/b/patient7_3.png", noise([0, 0]).T.copy())
    return tmp_path / "cells"


@pytest.fixture
def settled(monkeypatch):
    """After this is called, nothing can make a manifest."""
    return lambda: monkeypatch.delattr(load, "make_manifest")


def worker_of(training):
    plan = training._plan
    plan.register()
    job = deal(plan, 1, "cpu")[0].job.model_dump(mode="json")
    return lambda: Training.from_notebook({"job": job})


def test_a_worker_trains_on_the_manifest_whatever_is_added_meanwhile(
    cells, study, settled
):
    planned = Training(cells, study, **OPTIONS)
    start = worker_of(planned)
    save(cells / "a/stray.png", noise(99))
    settled()
    worker = start()
    for column in ("paths", "hashes", "labels", "groups", "ties", "folds", "notes"):
        expected = getattr(planned.data, column)
        np.testing.assert_array_equal(getattr(worker.data, column), expected)
    assert planned.data.ties is not None and worker.data.images.equal(
        planned.data.images
    )
    worker.run()
    assert planned.plan()["done"].all()


def test_a_worker_refuses_an_image_that_has_changed(cells, study):
    start = worker_of(Training(cells, study, **OPTIONS))
    save(cells / "a/patient0_1.png", noise(99))
    with pytest.raises(FileNotFoundError, match="have changed"):
        start()


def test_fit_makes_no_manifest_and_overlooks_no_new_image(cells, study, settled):
    Training(cells, study, **OPTIONS).run()
    settled()
    card = (fit(study, study.with_name("model")) / "README.md").read_text()
    assert "25 images of 8 patients" in card
    save(cells / "a/patient8_0.png", noise(99))
    with pytest.raises(FileNotFoundError, match=r"have changed.*--data"):
        fit(study, study.with_name("other"))


def as_older(study):
    """Without the columns and the typed notes that release 1.2 lacked."""
    (dataset,), (split,) = study.rglob("dataset.json"), study.rglob("split.json")
    for path, column in ((dataset, "hashes"), (split, "ties")):
        record = json.loads(path.read_text())
        del record[column]
        path.write_text(json.dumps(record | {"notes": ["A {sentence}."]}))


@pytest.mark.parametrize("older", [False, True])
def test_the_report_decodes_only_what_it_shows(cells, study, monkeypatch, older):
    Training(cells, study, **OPTIONS).run()
    if older:
        as_older(study)
    findings, read, reader = (
        Findings(Study.open(study).experiment()),
        [],
        decode.read_image,
    )
    monkeypatch.setattr(
        decode,
        "read_image",
        lambda path, *more: read.append(path) or reader(path, *more),
    )
    pictures, errors = findings.confident_errors(count=2)
    assert len(pictures) == 2 and sorted(read) == sorted(cells / errors["path"])

    Image.open(read[0]).rotate(90).save(read[0])
    with pytest.raises(FileNotFoundError, match="have changed"):
        findings.confident_errors(count=2)


def test_an_older_study_keeps_its_notes_and_its_copies(cells, study):
    training = Training(cells, study, **OPTIONS)
    assert training.run().stored.manifest.remarks[0].kind == "copies"
    as_older(study)
    experiment = Study.open(study).experiment()
    assert experiment.notes == ["A {sentence}."]
    assert (
        read_dataset(experiment.stored).units.tolist() == training.data.units.tolist()
    )
