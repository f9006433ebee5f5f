import shutil

import pytest
from support import TINY, class_folders, noise, save

from melu_lib import Training, fit


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Fitted from a study that has moved, and parted from the study and its images."""
    root = tmp_path_factory.mktemp("fit")
    images = class_folders(root / "old/cells", ("<b>", "=1+1", "$x_$"))
    Training(
        images,
        root / "old/study",
        activations="melu4@auto,stochastic,elm_rbf",
        **TINY | {"epochs": 30},
    ).run()
    (root / "old").rename(root / "new")
    fit(root / "new/study", root / "fitted")
    shutil.rmtree(root / "new")
    return (root / "fitted").rename(root / "shared")


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """A folder with `cells`, their `study` and its `model`, of the patients 1 to 6."""
    root = tmp_path_factory.mktemp("clinic")
    for patient in range(1, 7):
        name, low = ("dark", 0) if patient <= 3 else ("light", 120)
        for view in range(3):
            pixels = noise([patient, view], (16, 16, 3), low, low + 60)
            save(root / f"cells/{name}/patient{patient}_{view}.png", pixels)
    Training(root / "cells", root / "study", activations="elm_rbf", **TINY).run()
    fit(root / "study", root / "model")
    return root
