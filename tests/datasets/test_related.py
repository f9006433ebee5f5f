"""Related images stay in one fold, and masks stay out of all."""

import numpy as np
import pytest
from PIL import Image
from support import (
    REAL_DATA,
    ROOT,
    class_folders,
    needs_real_data,
    noise,
    save,
    write_images,
)

from melu_lib import load_dataset
from melu_lib.datasets.folds import make_folds
from melu_lib.support.files import read_json

TILES = sorted((ROOT / "data/kather_sample/tiles").glob("0[12]_*/*.jpg"))[::10]


def folds_of(source, count=5, **options):
    data = load_dataset(source, 8, **options)
    return dict(zip(data.paths, make_folds(data, count, 0)[0].tolist(), strict=True))


def test_kathers_slides_stay_apart_and_every_fold_trains_on_every_class():
    data = load_dataset("kather_sample", 8)
    slides = [path.split("HE-")[1][:2] for path in data.paths]
    assert data.groups.tolist() == slides and data.ties is None
    assert (data.grouping.noun, data.grouping.option) == ("slide", r"CRC-Prim-HE-(\d+)")
    for seed in range(20):
        folds = make_folds(data, 5, seed)[0]
        assert len(set(zip(slides, folds, strict=True))) == 10
        assert all(len(set(data.labels[folds != fold])) == 8 for fold in range(5))


@needs_real_data
def test_a_set_that_is_only_numbered_keeps_its_shipped_folds():
    shipped = sorted((ROOT / "data/study/datasets/lymphoma").glob("*/split.json"))[0]
    folds = folds_of(REAL_DATA / "lymphoma")
    assert list(folds.values()) == read_json(shipped)["folds"]


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_turned_copies_share_a_fold_even_if_saved_again(tmp_path, suffix):
    for number, tile in enumerate(TILES):
        pixels = np.asarray(Image.open(tile))[:120]
        turns = pixels, pixels[::-1], np.rot90(pixels), np.rot90(pixels)[:, ::-1]
        for turn, copy in enumerate(turns):
            name = f"{'ab'[number % 2]}/{number + 10 * turn}.{suffix}"
            save(tmp_path / name, np.ascontiguousarray(copy))
    data = load_dataset(tmp_path, 8)
    originals = [int(path[2:-4]) % 10 for path in data.paths]
    assert (
        len(set(data.units)) == len(set(zip(data.units, originals, strict=True))) == 10
    )
    assert len(set(zip(make_folds(data, 5, 0)[0], originals, strict=True))) == 10
    assert "30 images are flipped" in data.notes[0]
    by_image = load_dataset(tmp_path, 8, groups="none")
    assert by_image.ties is None and len(set(by_image.units)) == 40


@pytest.mark.parametrize("saves", [4, 40])
def test_any_number_of_saves_of_a_picture_share_a_fold(tmp_path, saves):
    for number, tile in enumerate(TILES):
        for step in range(saves):
            name = tmp_path / f"{'ab'[number % 2]}/{number + 10 * step}.jpg"
            save(name, np.asarray(Image.open(tile)), quality=99 - step * 24 // saves)
    data = load_dataset(tmp_path, 8)
    originals = [int(path[2:-4]) % 10 for path in data.paths]
    pairs = set(zip(data.units, originals, strict=True))
    assert len(set(data.units)) == len(pairs) == 10


def test_a_blank_tile_joins_no_slides_and_a_shared_picture_does(tmp_path):
    slides = [f"{'ab'[slide % 2]}/slide{slide}" for slide in range(10)]
    write_images(tmp_path, [f"{slide}_0.png" for slide in slides])
    for slide in slides:
        save(tmp_path / f"{slide}_1.png", np.full((16, 16, 3), 255, np.uint8))
    data = load_dataset(tmp_path, 8)
    assert len(set(data.units)) == 10 and data.ties is None
    for slide in slides[:2]:
        save(tmp_path / f"{slide}_2.png", noise(99))
    assert len(set(load_dataset(tmp_path, 8).units)) == 9


def test_groups_copies_ties_what_groups_none_does_not(tmp_path):
    class_folders(tmp_path, count=2)
    save(tmp_path / "dark/2.png", np.asarray(Image.open(tmp_path / "dark/0.png"))[::-1])
    tied, apart = (load_dataset(tmp_path, 8, groups=g) for g in ("copies", "none"))
    assert (tied.groups, len(set(tied.units)), len(set(apart.units))) == (None, 4, 5)


def test_pictures_of_one_pattern_are_no_copies(tmp_path):
    stripes = np.uint8(200) * (np.arange(32) // 4 % 2).astype(np.uint8)
    for seed in range(12):
        pixels = stripes + noise(seed, (32, 32), high=20)
        save(tmp_path / f"{'ab'[seed % 2]}/{seed}.jpg", pixels)
    assert load_dataset(tmp_path, 8).ties is None


@pytest.mark.parametrize(
    "name", ["{}_{}.png", "{1}-{0}.png", "{1}/{0}.png", "{}_{} enhanced.png"]
)
@pytest.mark.parametrize("views", [("red", "Green"), ("ch00", "ch01"), ("40X", "100X")])
def test_the_files_of_one_field_share_a_fold(tmp_path, name, views):
    fields = [(label, field) for label in "ab" for field in "qrstu"]
    files = [[f"{c}/{name.format(c + f, view)}" for view in views] for c, f in fields]
    folds = folds_of(write_images(tmp_path, [path for pair in files for path in pair]))
    assert all(folds[first] == folds[second] for first, second in files)


def test_patients_that_cross_a_given_split_are_refused_with_both_ways_on(tmp_path):
    splits = ["train", "train", "test"]
    names = [
        f"{split}/{'ab'[patient % 2]}/patient{patient}_{tile}.png"
        for patient in range(6)
        for tile, split in enumerate(splits)
    ]
    data = load_dataset(write_images(tmp_path, names), 8)
    with pytest.raises(ValueError, match=r"(?s)6 of these patients.*given-folds.*none"):
        make_folds(data, 3, 0)
    folds = make_folds(data, 3, 0, use_given=False)[0]
    assert len(set(zip(folds, data.groups, strict=True))) == 6
    assert set(folds_of(tmp_path, groups="none").values()) == {-1, 0}


def test_a_test_image_that_copies_a_training_image_is_not_tested(tmp_path):
    write_images(tmp_path, [f"{s}/{c}/1.png" for s in ("train", "test") for c in "ab"])
    save(tmp_path / "test/a/2.png", noise(0)[::-1].copy())
    folds = folds_of(tmp_path)
    assert (folds["test/a/1.png"], folds["test/a/2.png"]) == (0, -1)
    assert folds_of(tmp_path, groups="none")["test/a/2.png"] == 0


def test_a_class_on_one_plate_stops_and_offers_the_wells(tmp_path):
    names = [
        f"{label}/plate{plate}_wellA0{well}_{site}.png"
        for plate, label in enumerate("ab")
        for well in range(5)
        for site in range(2)
    ]
    data = load_dataset(write_images(tmp_path, names), 8)
    with pytest.raises(
        ValueError, match=r"(?s)one plate.*--groups 'well.*--groups none"
    ):
        make_folds(data, 5, 0)


def disc(seed):
    rows, columns = np.ogrid[:64, :64]
    return np.uint8(255) * ((rows - 25 - seed) ** 2 + (columns - 30) ** 2 < 400)


@pytest.mark.parametrize(
    "name",
    [
        "{}/{}_mask.png",
        "{}/{}_Segmentation_1.png",
        "{}/mask_{}.png",
        "{}/{}-d.bmp",
        "{}/{}.bmp",
        "{}/masks/{}.jpg",
        "masks/{}/{}.png",
        "labels/{}{}.png",
    ],
)
def test_masks_leave_the_set_as_it_is_without_them(tmp_path, name):
    clean = load_dataset(class_folders(tmp_path, count=3), 8)
    for label in clean.classes:
        for index in range(3):
            save(tmp_path / name.format(label, index), disc(index))
    data = load_dataset(tmp_path, 8)
    assert data.fingerprint == clean.fingerprint
    assert data.notes[0].startswith("6 masks are left out")


def test_a_class_may_be_called_mask_and_a_set_may_be_all_masks(tmp_path):
    faces = class_folders(tmp_path / "faces", ("mask", "no_mask"), 3)
    assert len(load_dataset(faces, 8)) == 6
    for index in range(6):
        save(tmp_path / f"shapes/{'ab'[index % 2]}/{index}_mask.png", disc(index))
    assert len(load_dataset(tmp_path / "shapes", 8)) == 6
