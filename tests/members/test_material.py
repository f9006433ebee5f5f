"""Related images do not vouch for each other inside a training fold."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import noise, save

from melu_lib import Recipe, load_dataset
from melu_lib.members import member_named
from melu_lib.members.material import Material

RECIPE = Recipe(preset="demo", size=16)


def material_of(data, unlabelled=None):
    return Material(data, RECIPE, torch.device("cpu"), unlabelled)


@pytest.fixture
def mirrored(tmp_path):
    """Noise with arbitrary labels. Each picture stands twice, once mirrored."""
    for number in range(40):
        folder = tmp_path / "set" / "ab"[number % 2]
        pixels = np.random.default_rng(number).integers(0, 256, (16, 16), np.uint8)
        save(folder / f"{2 * number}.png", pixels)
        save(folder / f"{2 * number + 1}.png", pixels.T.copy())
    return load_dataset(tmp_path / "set", 16)


def test_mirrored_copies_do_not_make_a_member_sure_of_noise(mirrored):
    def temperature(data):
        member, material = member_named("readout_melu4"), material_of(data)
        member.fit(material, np.arange(len(data)), None, lambda: None)
        return member.save(material)[0]["readout"]["temperature"]

    assert temperature(mirrored) > 5 * temperature(replace(mirrored, ties=None))


def test_copies_join_the_groups_or_the_given_folds_that_they_lie_in(mirrored):
    rows = np.arange(8)  # four pictures, each beside its copy
    parts = np.resize([0, 0, 0, 1, 1, 1, 2, 2], len(mirrored))

    groups = np.append(parts[:8], [3] * 72).astype(str)
    by_group = material_of(replace(mirrored, groups=groups)).held_out_together(rows)
    assert by_group.tolist() == [0, 0, 0, 0, 0, 0, 1, 1]
    by_fold = material_of(replace(mirrored, given_folds=parts)).held_out_together(rows)
    assert by_fold.tolist() == [0, 0, 0, 0, 1, 1, 2, 2]


def test_a_turned_labelled_image_is_not_taken_as_unlabelled(mirrored, tmp_path):
    labelled = np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)
    save(tmp_path / "more" / "turned.png", np.rot90(labelled).copy())
    save(tmp_path / "more" / "new.png", noise(99))
    kept = material_of(mirrored, str(tmp_path / "more")).unlabelled.files
    assert kept["path"].tolist() == ["new.png"]
