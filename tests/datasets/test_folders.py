import os
import sys

import numpy as np
import pandas as pd
import pytest
from support import (
    REAL_DATA,
    TINY,
    class_folders,
    needs_real_data,
    noise,
    save,
    write_images,
)

from melu_lib import Training, load_dataset
from melu_lib.datasets.cautions import cautions
from melu_lib.datasets.folders import check_not_among_images
from melu_lib.support.outputs import writing
from melu_lib.support.tables import csv_bytes


def test_clutter_and_a_wrapper_folder_change_nothing_and_are_named(tmp_path):
    clean = load_dataset(class_folders(tmp_path / "clean"), 8)
    inner = class_folders(tmp_path / "messy/wrapper")
    write_images(
        inner,
        [
            ".ipynb_checkpoints/0.png",
            "dark/._0.png",
            "../__MACOSX/wrapper/0.png",
            "logo.png",
        ],
    )
    (inner / "empty").mkdir()
    (inner / "dark/Thumbs.db").touch()
    (inner / "README").touch()
    messy = load_dataset(tmp_path / "messy", 8)
    assert messy.fingerprint == clean.fingerprint
    for name in (
        ".ipynb_checkpoints",
        "._0.png",
        "__MACOSX",
        "logo.png",
        "empty",
        "Thumbs.db",
        "README",
    ):
        assert name in messy.notes[0]


def test_links_that_lead_in_circles_are_passed_over(tmp_path):
    root = class_folders(tmp_path / "set")
    write_images(tmp_path, ["beside/1.png"])
    for name, target in (("itself", "itself"), ("up", ".."), ("out", "../..")):
        (root / "dark" / name).symlink_to(target)
    assert len(load_dataset(root, 8)) == 16


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_in_latin_1_can_be_printed_and_saved(tmp_path):
    write_images(
        tmp_path / "set",
        [os.fsdecode(name) for name in (b"a/10\xb5m.png", b"\xe9/1.png", b"\xb5.png")],
    )
    data = load_dataset(tmp_path / "set", 8)
    assert set(data.classes) == {"a", r"\xe9"} and r"\xb5.png" in data.notes[0]
    table = pd.DataFrame({"path": data.paths}, dtype=object)
    (tmp_path / "paths.csv").write_bytes(csv_bytes(table))
    assert r"a/10\xb5m.png" in (tmp_path / "paths.csv").read_text(encoding="utf-8-sig")


def test_a_study_may_lie_beside_the_images_but_not_in_their_place(tmp_path):
    root = class_folders(tmp_path.resolve() / "set")
    (root / "results").mkdir()
    for fine in (root.parent, root / "results", root / "dark/new"):
        check_not_among_images(fine, str(root))
    for taken in (root, root / "dark"):
        with pytest.raises(ValueError, match="holds images of the set"):
            Training(root, taken, **TINY)


def test_classes_are_in_natural_order(tmp_path):
    assert load_dataset(class_folders(tmp_path, ("10", "2", "1"), 1), 8).classes == [
        "1",
        "2",
        "10",
    ]


def test_subfolders_of_a_class_are_groups(tmp_path):
    write_images(
        tmp_path, ["a/p1/1.png", "a/p2/day1/1.png", "b/p2/1.png", "b/p3/1.png"]
    )
    assert load_dataset(tmp_path, 8).groups.tolist() == ["p1", "p2", "p2", "p3"]
    assert load_dataset(tmp_path, 8, groups="none").groups is None


def test_groups_from_a_pattern_in_the_name(tmp_path):
    write_images(tmp_path, ["a/s01_x.png", "a/s02_x.png", "b/s01_y.png"])
    assert load_dataset(tmp_path, 8, groups=r"s(\d+)").groups.tolist() == [
        "01",
        "02",
        "01",
    ]
    with pytest.raises(ValueError, match=r"does not match b/s01_y\.png"):
        load_dataset(tmp_path, 8, groups="_x")
    with pytest.raises(ValueError, match="not a regular expression"):
        load_dataset(tmp_path, 8, groups="(")


@pytest.mark.parametrize(
    ("splits", "folds"),
    [
        (["Test", "train", "val"], [0, -1, -1]),
        (["FOLD 1", "FOLD 2", "FOLD 10"], [0, 1, 2]),
        (["Validation", "test_set", "training_set"], [-1, 0, -1]),
        (["train", "val"], None),
    ],
)
def test_named_splits(tmp_path, splits, folds):
    data = load_dataset(
        write_images(
            tmp_path, [f"{split}/{c}/1.png" for split in splits for c in "ab"]
        ),
        8,
    )
    assert data.classes == ["a", "b"]
    assert (
        None if data.given_folds is None else data.given_folds[::2].tolist()
    ) == folds


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "holds no images"),
        (["1.png"], "no class folders"),
        (["a/1.png"], "only the class a"),
        (["train/a/1.png", "test/a/1.png", "extra/a/1.png"], "mixes splits"),
        (["train/a/1.png", "test/a/1.png", "test/1.png"], "in no class folder"),
    ],
)
def test_a_layout_that_cannot_be_read_names_the_cause(tmp_path, names, cause):
    with pytest.raises(ValueError, match=cause):
        load_dataset(write_images(tmp_path, names), 8)


def test_folders_that_look_like_a_split_are_pointed_out(tmp_path):
    write_images(tmp_path, ["seg_train/a/1.png", "seg_test/a/1.png"])
    assert "read as classes" in load_dataset(tmp_path, 8).notes[0]


def test_a_class_may_be_called_test(tmp_path):
    assert load_dataset(class_folders(tmp_path, ("control", "test"), 1), 8).classes == [
        "control",
        "test",
    ]


def test_npz_joins_validation_to_training(tmp_path):
    arrays = {
        f"{s}_images": noise(i, (2, 8, 8, 3))
        for i, s in enumerate(("train", "val", "test"))
    }
    arrays |= {f"{s}_labels": np.array([[0], [1]]) for s in ("train", "val", "test")}
    np.savez(tmp_path / "set.npz", **arrays)
    data = load_dataset(tmp_path / "set.npz", 8)
    assert (data.name, data.given_folds.tolist()) == ("set", [-1, -1, -1, -1, 0, 0])
    np.testing.assert_allclose(
        data.images[4].permute(1, 2, 0), arrays["test_images"][0] / 255, atol=1e-3
    )
    np.savez(tmp_path / "set.npz", **arrays | {"val_labels": np.eye(2)})
    with pytest.raises(ValueError, match="one label for each image"):
        load_dataset(tmp_path / "set.npz")


@needs_real_data
@pytest.mark.parametrize(
    ("name", "count", "warning"),
    [
        ("cho", 327, "Image size"),
        ("laryngeal", 1320, "File format"),
        ("lymphoma", 374, ""),
    ],
)
def test_real_sets_by_name(monkeypatch, name, count, warning):
    monkeypatch.setenv("MELU_DATA", str(REAL_DATA))
    data = load_dataset(name, 8)
    found = " ".join(map(str, cautions(data, 96, 0)))
    assert len(data) == count
    assert f"{warning} alone predicts" in found if warning else not found


def two_levels(root, outer, inner):
    names = [f"{one}/{other}/{one}{other}.png" for one in outer for other in inner]
    return write_images(root, names)


@pytest.mark.parametrize(
    "patients",
    [["patient1", "patient2"], ["P01", "P02", "P03"], ["8863", "9022", "10253", "12"]],
)
def test_patients_may_hold_the_classes(tmp_path, patients):
    data = load_dataset(two_levels(tmp_path, patients, "01"), 8)
    assert data.classes == ["0", "1"] and set(data.groups) == set(patients)


@pytest.mark.parametrize("outer", ["123456", "abcdef"])
def test_either_level_as_the_classes_is_asked_about(tmp_path, outer):
    two_levels(tmp_path, outer, ["left", "right"])
    with pytest.raises(ValueError, match=r"--label-column 2  if they are left, right"):
        load_dataset(tmp_path, 8)
    first, second = (
        load_dataset(tmp_path, 8, label_column=level, groups="folder")
        for level in (1, 2)
    )
    assert first.classes == list(outer) and set(second.groups) == set(outer)


@pytest.mark.parametrize("test", ["test/1.png", "test/unknown/1.png"])
def test_an_unlabelled_test_folder_is_left_out(tmp_path, test):
    alone = load_dataset(class_folders(tmp_path / "train", count=2), 8)
    data = load_dataset(write_images(tmp_path, [test]), 8)
    assert data.fingerprint == alone.fingerprint and data.given_folds is None
    assert "1 images in test" in data.notes[0]


def test_a_class_of_unreadable_files_does_not_vanish(tmp_path):
    class_folders(tmp_path, count=1)
    for name in ("notes/a.txt", "notes/b.txt", "rare/1.heic", "rare/2.heic"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match=r"cannot be read: rare \(2 \.heic\)\."):
        load_dataset(tmp_path, 8)


def test_what_melu_drew_is_no_image_of_a_class(tmp_path):
    class_folders(tmp_path, count=1)
    with writing(tmp_path / "dark/sheet.png") as scratch:
        save(scratch, noise(1), format="PNG")
    save(tmp_path / "dark/0.map.png", noise(2))
    assert load_dataset(tmp_path, 8).paths == ["dark/0.png", "light/0.png"]


def test_an_npz_spells_its_split_as_a_folder_may_and_names_the_rest(tmp_path):
    arrays = {"ages": np.arange(6)}
    for seed, split in enumerate(("testing", "valid", "train")):
        arrays[f"{split}_images"] = noise(seed, (2, 8, 8))
        arrays[f"{split}_labels"] = np.arange(2)
    np.savez(tmp_path / "set.npz", **arrays)
    data = load_dataset(tmp_path / "set.npz", 8)
    assert data.paths[::2] == ["train/0", "valid/0", "testing/0"]
    assert data.given_folds.tolist() == [-1, -1, -1, -1, 0, 0]
    assert data.notes == ["Arrays not used: ages."]
