"""Read-outs: pooling, hats and solving, and that no held-out image has a say."""

import numpy as np
import pytest
import torch
from support import TINY, class_folders, noise, save

from melu_lib import Findings, Recipe, Training, fit, predict, reference_path
from melu_lib.activations import hats
from melu_lib.activations.formulas import hat
from melu_lib.activations.kernels.fused import hinge_means
from melu_lib.elm import KernelELMClassifier, SemiSupervisedKernelELM
from melu_lib.members import member_named
from melu_lib.members.features import fit_features
from melu_lib.members.head import READOUT_GAMMA
from melu_lib.members.material import Material
from melu_lib.members.pooling import GRID, Pooling
from melu_lib.members.readout import Design, fit_readout
from melu_lib.runs.job import source_and_recipe
from melu_lib.widgets import PooledImages, readout_explorer

MEMBERS = "readout_relu,readout_melu4,readout_melu8_linear"


class Simulated:
    """Pooled rows of simulated inputs, (images, positions, channels)."""

    def __init__(self, inputs):
        knots = torch.cat([torch.zeros(1), GRID])[:, None].expand(-1, inputs.shape[2])
        self.rows, self.widths = (
            hinge_means(inputs, knots).transpose(1, 2),
            [inputs.shape[2]],
        )

    def __getitem__(self, rows):
        return self.rows[rows]


def bumpy(count, gap=0.06, seed=0):
    """Classes with the same mean input and mean ReLU, which differ in their spread."""
    labels = np.arange(count) % 2
    noise = torch.randn(count, 100, 6, generator=torch.Generator().manual_seed(seed))
    return Simulated(
        1.6 + noise * (0.3 + gap * torch.tensor(labels)[:, None, None]).float()
    ), labels


def solved(design, pooled, labels, training, groups=None, **options):
    rows = np.arange(training)
    readout = fit_readout(
        design,
        pooled,
        rows,
        labels[rows],
        2,
        rows if groups is None else groups,
        **options,
    )
    return readout, readout.probabilities(pooled, np.arange(len(labels))[-400:])


@pytest.mark.parametrize("shape", [(3, 49, 20), (2, 1, 5), (5, 3000, 33)])
def test_the_fused_means_are_the_plain_ones(shape):
    torch.manual_seed(0)
    x, knots = torch.randn(shape), torch.randn(7, shape[2])
    expected = torch.cat(
        [x.mean(1, keepdim=True), (x[:, None] - knots[:, None]).relu().mean(2)], 1
    )
    torch.testing.assert_close(hinge_means(x, knots), expected)
    with reference_path():
        torch.testing.assert_close(hinge_means(x, knots), expected)


def test_each_channels_features_are_melus_functions_over_its_own_inputs():
    torch.manual_seed(0)
    centres, spreads = torch.tensor([-0.5, 0.8]), torch.tensor([1.0, 0.9])
    x = centres + spreads * torch.randn(40, 2000, 2)
    features, _ = fit_features(Simulated(x), np.arange(40), k=4)
    for channel, inputs in enumerate(x.unbind(2)):
        low, high = np.quantile(inputs, [0.02, 0.98])
        bumps = [
            hat(inputs - low, *each)
            for each in zip(*hats(4, (high - low) / 4), strict=True)
        ]
        expected = [
            each.mean() for each in (inputs.relu(), inputs.clamp(max=0), *bumps)
        ]
        np.testing.assert_allclose(
            features.mean[channel], expected, rtol=0.05
        )  # The grid rounds each bend.


@pytest.mark.parametrize("kernel", ["raf", "linear"])
def test_hats_see_what_relu_cannot_and_the_scores_are_calibrated(kernel):
    pooled, labels = bumpy(600, gap=0.025)
    relu, melu = (solved(Design(k, kernel), pooled, labels, 200)[1] for k in (0, 4))
    accuracy = np.mean(melu.argmax(1) == labels[-400:])
    assert np.mean(relu.argmax(1) == labels[-400:]) < 0.6 < 0.8 < accuracy
    assert melu.max(1).mean() == pytest.approx(accuracy, abs=0.06)


@pytest.mark.parametrize("kernel", ["raf", "linear"])
def test_nystroem_comes_close_to_the_exact_kernel(kernel, monkeypatch):
    pooled, labels = bumpy(1000, gap=0.025)
    exact = solved(Design(4, kernel), pooled, labels, 600)[1]
    monkeypatch.setattr("melu_lib.members.readout.EXACT_ROWS", 300)
    monkeypatch.setattr("melu_lib.members.readout.LANDMARKS", 200)
    readout, near = solved(Design(4, kernel), pooled, labels, 600)
    assert (
        readout.settings["centres"] == 200
        and np.mean(exact.argmax(1) == near.argmax(1)) > 0.93
    )


def test_groups_keep_near_copies_from_flattering_the_calibration():
    pooled, labels = bumpy(490, gap=0)
    groups = np.repeat(np.arange(30), 3)
    pooled.rows[:90], labels[:90] = pooled.rows[groups], labels[groups]
    leaky, honest = (
        solved(Design(8), pooled, labels, 90, given)[1] for given in (None, groups)
    )
    assert honest.max(1).mean() < 0.7 < leaky.max(1).mean()


@pytest.mark.parametrize("semi_supervised", [False, True])
def test_it_solves_the_kernel_elm_or_with_unlabelled_images_sk_elm(semi_supervised):
    pooled, labels = bumpy(470)
    extra = np.arange(10, 70 if semi_supervised else 10)
    readout, scores = solved(
        Design(4, semi_supervised=semi_supervised), pooled, labels, 10, unlabelled=extra
    )
    X, settings = readout.features(pooled.rows).numpy(), readout.settings
    model = KernelELMClassifier("raf", C=settings["C"], gamma=READOUT_GAMMA)
    if semi_supervised:
        graph = {
            "lam": settings["strength"] / settings["C"],
            "n_neighbors": 10,
            "power": 4,
        }
        model = SemiSupervisedKernelELM(**model.get_params(), **graph)
    model.fit(
        X[: 10 + len(extra)], np.append(labels[:10], [-1] * len(extra)).astype(int)
    )
    margins = 2 * model.decision_function(X[-400:]) / settings["temperature"]
    np.testing.assert_allclose(scores[:, 1], 1 / (1 + np.exp(-margins)), atol=1e-3)


@pytest.mark.parametrize("name", MEMBERS.split(","))
def test_a_held_out_image_or_label_changes_no_other_images_score(images, name):
    training = Training(images, **TINY)
    data, (rows, held_out) = (
        training.data,
        (np.flatnonzero(training.folds == fold) for fold in (1, 0)),
    )

    def scores():
        member, material = (
            member_named(name),
            Material(data, training.recipe, torch.device("cpu")),
        )
        member.fit(material, rows, 0, lambda: None)
        return member.score(material, held_out).arrays["scores"]

    before = scores()
    data.images[held_out[0]], data.labels[held_out[0]] = 1, 1 - data.labels[held_out[0]]
    after = scores()
    np.testing.assert_array_equal(after[1:], before[1:])
    assert not np.allclose(after[0], before[0])


def test_one_pass_serves_all_members_and_folds_and_a_model_predicts(
    images, study, tmp_path, monkeypatch
):
    seen, forward = [], Pooling.forward
    monkeypatch.setattr(
        Pooling,
        "forward",
        lambda self, batch: seen.append(len(batch)) or forward(self, batch),
    )
    extra = class_folders(tmp_path / "extra", count=3, seed=5)
    experiment = Training(
        images,
        study,
        activations=f"{MEMBERS},readout_prelu_sk",
        unlabelled=extra,
        **TINY,
    ).run()
    mapped = 2 * 2  # the linear read-out maps an image of each class and fold
    assert sum(seen) == 16 + 6 + mapped and len(experiment.ensembles()["all"]) == 4
    assert (experiment.summary()["accuracy"] == 1).all()
    assert "every activation" in Findings(experiment).methods()
    training = [
        how
        for _, how in Findings(experiment).next_steps()
        if how.split()[1] in ("run", "fit")
    ]
    assert training and all("--unlabelled YOUR_FOLDER" in how for how in training)

    model = fit(study, tmp_path / "model", unlabelled=extra)
    seen.clear()
    table = predict(model, class_folders(tmp_path / "new", count=4, seed=9))
    assert sum(seen) == 8 and (table["prediction"] == table["label"]).all()


def test_a_transformer_is_pooled_over_its_tokens_in_both_views():
    recipe = Recipe(backbone="timm/test_vit", size=32)
    pooling, images = Pooling(recipe, None).lay_grid(), torch.rand(2, 3, 32, 32)
    with torch.no_grad():
        assert pooling(images).shape == (2, 6 * 192, 2 + len(GRID))
        torch.testing.assert_close(pooling(images.transpose(2, 3)), pooling(images))
    assert Pooling(recipe.replace(read_layers="last"), None).widths == [192]


@pytest.mark.parametrize(("side", "size"), [(28, 64), (150, 160), (600, 224)])
def test_quick_follows_the_images_size_unless_it_is_given_one(tmp_path, side, size):
    for name in ("a/1.png", "b/1.png"):
        save(tmp_path / name, noise(0, (side, side)))
    quick = {"preset": "quick", "backbone": "small"}
    assert source_and_recipe(tmp_path, quick)[1].size == size
    assert source_and_recipe(tmp_path, quick | {"size": 48})[1].size == 48


@pytest.mark.parametrize(
    "name", ["readout_melu1", "readout_melu99", "readout_relu_raf"]
)
def test_a_misspelt_read_out_is_told_the_names(name):
    with pytest.raises(ValueError, match="readout_melu2 to readout_melu16"):
        member_named(name)


def test_the_lessons_shapes_are_the_linear_read_outs_and_its_controls_act(tmp_path):
    tiles = PooledImages(class_folders(tmp_path, "abc"), backbone="small", size=16)
    explorer = readout_explorer(tiles)
    assert "100.0% of 12 unseen" in explorer.caption.value
    with explorer.together():
        explorer.controls["layers"].value, explorer.controls["labels"].value = (3, 3), 1
    assert f"{tiles.classify(4, [3], 1).right.mean():.1%}" in explorer.caption.value
    assert not np.allclose(
        tiles.classify(4, [3], 1).confidence, tiles.classify(4, [3]).confidence
    )
    assert not np.allclose(
        tiles.classify(4, [3]).confidence, tiles.classify(4).confidence
    )

    # A class's score is a constant plus the mean of its shapes over the positions.
    ax = tiles.plot_shapes(k=4, channels=1).axes[0]
    channel, readout = (
        int(ax.get_title("left").split()[1]),
        tiles._solve(Design(4, "linear"), tiles.training),
    )
    centre, spread = tiles._pooling.centres[channel], tiles._pooling.spreads[channel]
    x = torch.tensor(ax.lines[0].get_xdata()).view(1, -1, 1).float()
    pooled = (
        hinge_means(x, torch.cat([torch.zeros(1), centre + spread * GRID])[:, None])[
            0, :, 0
        ]
        / spread
    )
    features = readout.features
    z = (pooled @ features.basis[channel] - features.mean[channel]) / features.scale[
        channel
    ]
    votes = readout.centres.view(3, -1, 5)[:, channel] @ (z * features.weight[channel])
    np.testing.assert_allclose(
        [line.get_ydata().mean() for line in ax.lines], votes, rtol=1e-2, atol=1e-5
    )
    with pytest.raises(ValueError, match="numbered from 0 to 3"):
        tiles.classify(layers=[4])
