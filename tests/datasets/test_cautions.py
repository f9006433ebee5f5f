import shlex

import numpy as np
import pytest
from support import class_folders, noise, save

from melu_lib import load_dataset
from melu_lib.datasets.cautions import cautions
from melu_lib.datasets.listing import groups_from_pattern, likely_group_pattern


def said(source, **options):
    return cautions(load_dataset(source, 16), 96, 0, **options)


def test_kathers_slides_are_pointed_out_with_an_option_that_works():
    (advice,) = said("kather_sample")
    flag, pattern = shlex.split(advice[advice.index("--groups") :])
    assert (flag, pattern) == ("--groups", r"CRC-Prim-HE-(\d+)")
    grouped = load_dataset("kather_sample", 16, groups=pattern)
    assert len(set(grouped.groups)) == 10 and not cautions(grouped, 96, 0)


def names(template):
    """Two classes of four subjects with five images each."""
    rows = [
        (label, 4 * place + i // 5, i)
        for place, label in enumerate("ab")
        for i in range(20)
    ]
    paths = [
        f"{label}/"
        + template.format(label=label, subject=subject, tile=i % 5, serial=i)
        for label, subject, i in rows
    ]
    return paths, [row[0] for row in rows], [row[1] for row in rows]


@pytest.mark.parametrize(
    "template",
    [
        "patient{subject}_{tile}.png",
        "tile{tile}_Slide {subject}.png",
        "{subject:03}_{serial}.png",
        "sj-03-281{subject}_00{tile}.tif",
        "{label}_P{subject}_x{tile}_y0.png",
        "scan2024_case-{subject}-{serial}.png",
    ],
)
def test_a_subjects_number_is_found(template):
    paths, labels, subjects = names(template)
    groups = groups_from_pattern(paths, likely_group_pattern(paths, labels))
    assert len(set(groups)) == len(set(zip(groups, subjects, strict=True))) == 8


@pytest.mark.parametrize(
    "template",
    [
        "{serial}.png",
        "img_{serial:04}.png",
        "{label}{serial}_40x.png",
        "2024_{serial}.png",
        "row{subject}_col{tile}.png",
    ],
)
def test_serial_numbers_and_positions_are_not_subjects(template):
    assert likely_group_pattern(*names(template)[:2]) is None


def test_blank_images_and_masks_are_named(tmp_path):
    assert not said(class_folders(tmp_path))
    save(tmp_path / "dark/nothing.png", np.full((16, 16), 255, np.uint8))
    save(tmp_path / "dark/outline.png", noise(0) > 127)
    save(tmp_path / "light/0_mask.png", noise(1))
    blank, masks = said(tmp_path)
    assert "1 of 19 images are blank as read: dark/nothing.png" in blank
    assert (
        "2 files look like masks" in masks
        and "dark/outline.png, light/0_mask.png" in masks
    )


def test_class_weights_are_suggested_only_to_those_without_them(tmp_path):
    class_folders(tmp_path, count=2)
    class_folders(tmp_path, ["dark"], count=8)
    assert "--class-weights" in said(tmp_path)[0]
    assert said(tmp_path, class_weights=True) == [
        "Classes have from 2 to 8 images. Read the balanced accuracy."
    ]
