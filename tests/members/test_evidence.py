"""A linear read-out's maps average to its scores, and point at the right place."""

import numpy as np
import pytest
import torch
from support import TINY
from torch import nn

from melu_lib import Recipe, Training
from melu_lib.members.evidence import CELLS, exact_evidence
from melu_lib.members.features import CLIP, combine
from melu_lib.members.pooling import Pooled, Pooling
from melu_lib.members.readout import Design, fit_readout

SIZE = 64


def spotted(count, corner=None):
    """Simulated: grey noise, and in every second image a red square."""
    generator = torch.Generator().manual_seed(count)
    images = 0.4 + 0.2 * torch.rand(count, 3, SIZE, SIZE, generator=generator)
    for image in images[1::2]:
        top, left = corner or torch.randint(SIZE - 16, (2,), generator=generator)
        image[0, top : top + 16, left : left + 16] = 1
    return images


def fitted(backbone="small", kernel="linear", **settings):
    """It knows the classes 0 and 2 of three."""
    torch.manual_seed(0)
    recipe = Recipe(backbone=backbone, size=SIZE, **settings)
    pooling, rows = Pooling(recipe, None).lay_grid(), np.arange(24)
    pooled = Pooled(pooling, [spotted(24)], lambda _: None)
    readout = fit_readout(Design(4, kernel), pooled, rows, 2 * (rows % 2), 3, rows)
    return nn.Sequential(pooling, readout)


@pytest.mark.parametrize(
    ("backbone", "flip"), [("small", True), ("small", False), ("timm/test_vit", True)]
)
@torch.no_grad()
def test_a_map_averages_to_the_score_and_peaks_on_the_cause(backbone, flip):
    pooling, readout = member = fitted(backbone, flip=flip)
    images = torch.cat([spotted(2, corner=(0, 48)), torch.ones(1, 3, SIZE, SIZE)])
    pooled, features = pooling(images), readout.features
    white = features.standardise(combine(pooled, features.basis))[2]
    assert white.abs().max() > CLIP

    maps = exact_evidence(member, images)
    scores = readout.scores(pooled) / readout.settings["temperature"]
    torch.testing.assert_close(maps.mean((2, 3))[:, [0, 2]], scores, atol=1e-3, rtol=0)
    assert not maps[:, 1].any()
    row, column = divmod(int(maps[1, 2].argmax()), CELLS)
    assert row < CELLS / 3 and column > 2 * CELLS / 3


def test_a_read_out_with_the_raf_kernel_has_no_exact_map():
    assert exact_evidence(fitted(kernel="raf"), spotted(2)) is None


def test_a_fold_keeps_the_maps_of_a_few_of_its_own_images(images, study):
    experiment = Training(
        images, study, activations="readout_melu4_linear", **TINY
    ).run()
    (scores,) = experiment.scores().values()
    for fold, result in experiment.stored.results["readout_melu4_linear"].items():
        rows, maps = result.arrays["evidence_rows"], result.arrays["evidence"]
        assert (experiment.folds[rows] == fold).all()
        assert sorted(experiment.labels[rows]) == [0, 1]
        logs = np.log(scores[rows])
        expected = logs.max(1) - logs.mean(1)
        np.testing.assert_allclose(maps.astype(float).mean((1, 2)), expected, rtol=0.01)
