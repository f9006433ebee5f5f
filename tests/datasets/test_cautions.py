import numpy as np
from support import class_folders, noise, save

from melu_lib import load_dataset
from melu_lib.datasets.cautions import cautions


def said(source):
    return list(map(str, cautions(load_dataset(source, 16), 96, 0)))


def test_blank_and_drawn_images_are_named(tmp_path):
    assert not said(class_folders(tmp_path))
    save(tmp_path / "dark/nothing.png", np.full((16, 16), 255, np.uint8))
    save(tmp_path / "dark/outline.png", noise(0) > 127)
    blank, drawn = said(tmp_path)
    assert "1 of 18 images are blank as read: dark/nothing.png" in blank
    assert "very few grey levels" in drawn and "dark/outline.png" in drawn


def test_unbalanced_classes_are_pointed_out(tmp_path):
    class_folders(tmp_path, count=2)
    class_folders(tmp_path, ["dark"], count=8)
    assert said(tmp_path) == [
        "Classes have from 2 to 8 images. Read the balanced accuracy."
    ]
