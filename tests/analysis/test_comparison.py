"""The level and power of the comparison, on simulated networks and on real seeds."""

from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit
from support import ROOT

from melu_lib import Study
from melu_lib.analysis import (
    Basis,
    Pool,
    Verdict,
    activations_against_seeds,
    compare,
    paired_test,
    size_curve,
)
from melu_lib.analysis.pools import ensemble_pools

SLIDES = np.repeat(range(10), [90, 70, 60, 50, 40, 30, 25, 15, 10, 10])


@pytest.fixture(scope="module")
def shipped():
    return Study.open(ROOT / "data/study")


def networks(random, seeds, luck, groups=None, gap=0.0):
    """Two methods on 400 images, a better than b by `gap` in log odds.

    Images and groups differ in how hard they are, and in which method they suit.
    """
    ease = random.normal(3.5, 2.5, 400)
    if groups is not None:
        ease += random.normal(0, 1, 10)[groups]
    sides = []
    for count, skill in zip(seeds, (gap, 0), strict=True):
        odds = ease + skill + random.normal(0, 0.5, 400)
        odds = odds + random.normal(0, luck, (count, 1))
        if groups is not None:
            odds += random.normal(0, 0.3, 10)[groups]
            odds += random.normal(0, luck, (count, 10))[:, groups]
        sides.append(random.random(odds.shape) < expit(odds))
    return sides


def share_found(seeds, luck, groups=None, gap=0.0, trials=400):
    random = np.random.default_rng(0)
    found = 0
    for _ in range(trials):
        test = compare(*networks(random, seeds, luck, groups, gap), groups)
        assert (test.pvalue < 0.05) == (not test.low <= 0 <= test.high)
        found += test.pvalue < 0.05
    return found / trials


@pytest.mark.parametrize("groups", [None, SLIDES], ids=["images", "slides"])
@pytest.mark.parametrize("seeds", [(1, 5), (3, 3), (3, 12)])
def test_equal_methods_are_seldom_told_apart_and_unequal_ones_usually(seeds, groups):
    assert share_found(seeds, 0.0, groups, trials=200) <= 0.08
    assert share_found(seeds, 0.4, groups) <= 0.08
    gap = -1.5 if seeds[0] > 1 else -3  # One seed settles only a very large one.
    assert share_found(seeds, 0.15, groups, gap=gap, trials=100) >= 0.8


@pytest.mark.parametrize("seeds", [(1, 5), (1, 12), (2, 5), (2, 12), (3, 5), (3, 12)])
def test_an_unsteady_challenger_is_seldom_told_from_an_equal_baseline(seeds):
    random, alarms = np.random.default_rng(0), []
    for _ in range(500):
        sides = [
            random.random((count, 1000)) < random.normal(0.7, spread, (count, 1))
            for count, spread in zip(seeds, (0.09, 0.03), strict=True)
        ]
        alarms.append(compare(*sides).pvalue < 0.05)
    assert np.mean(alarms) <= 0.08


def test_the_test_over_images_alone_mistakes_luck_for_a_difference():
    random = np.random.default_rng(0)
    pairs = [networks(random, (1, 1), 0.4) for _ in range(100)]
    assert np.mean([paired_test(a[0], b[0]).pvalue < 0.05 for a, b in pairs]) > 0.2


def test_the_detectable_difference_is_found_about_four_times_in_five():
    random = np.random.default_rng(0)
    tests = [compare(*networks(random, (3, 5), 0.1, gap=-0.65)) for _ in range(400)]
    true = -np.mean([test.difference for test in tests])
    assert np.mean([t.detectable() for t in tests]) == pytest.approx(true, rel=0.15)
    assert 0.7 < np.mean([test.verdict is Verdict.WORSE for test in tests]) < 0.92


def splits(seeds, sizes, most=300):
    found = []
    for a in combinations(range(seeds), sizes[0]):
        rest = [seed for seed in range(seeds) if seed not in a]
        found += [(list(a), list(b)) for b in combinations(rest, sizes[1])]
    return [found[i] for i in np.random.default_rng(0).permutation(len(found))[:most]]


@pytest.mark.parametrize("sizes", [(1, 2), (1, 4), (2, 3), (3, 3)])
def test_relu_is_seldom_told_from_relu_in_any_shipped_pool(shipped, sizes):
    pools = [e for e in shipped.experiments if len(e.methods().get("relu", [])) >= 5]
    assert len(pools) >= 3
    for experiment in pools:
        right = experiment.right("relu")
        alarms = [
            compare(right[a], right[b], experiment.groups).pvalue < 0.05
            for a, b in splits(len(right), sizes)
        ]
        assert sum(alarms) <= 0.08 * len(alarms), experiment


def lymphoma(study, preset):
    wanted = ("lymphoma", preset, "")
    (found,) = (
        each
        for each in study.experiments
        if (each.dataset, each.settings["preset"], each.overrides) == wanted
    )
    return found


def test_three_seeds_find_that_tuned_beats_laptop_on_lymphoma(shipped):
    tuned, laptop = (lymphoma(shipped, p).right("relu") for p in ("tuned", "laptop"))
    for start in range(0, 12, 3):
        three = slice(start, start + 3)
        assert compare(tuned[three], laptop[three]).verdict is Verdict.BETTER


def test_each_basis_is_named():
    a, b = networks(np.random.default_rng(0), (3, 3), 0.1, gap=2)
    assert compare(a, b).basis is Basis.SEEDS
    assert compare(a[:1], b).basis is compare(a, b[:1]).basis is Basis.BORROWED
    assert compare(a[:1], b[:1], lender=b).basis is Basis.BORROWED
    assert compare(a[:1], b).error > compare(a[:1], b, seeded=(False, True)).error

    alone = compare(a[:1], b[:1])
    assert (alone.basis, alone.verdict) == (Basis.NONE, Verdict.NONE)
    assert alone.difference == pytest.approx(a[0].mean() - b[0].mean())
    assert np.isnan([alone.low, alone.high, alone.pvalue, alone.detectable()]).all()

    fixed = compare(a[:1], b[:1], seeded=(False, False))
    assert (fixed.basis, fixed.pvalue) == (Basis.IMAGES, paired_test(a[0], b[0]).pvalue)


@pytest.mark.filterwarnings("error")
def test_no_evidence_claims_nothing():
    perfect = np.ones((3, 50), dtype=bool)
    same = compare(perfect, perfect)
    assert same.pvalue == 1 and same.low < 0 < same.high
    assert compare(perfect, ~perfect, np.zeros(50)).verdict is Verdict.UNCLEAR
    five = compare(perfect[:1], ~perfect[:1], np.arange(50) % 5, seeded=(False, False))
    assert five.verdict is Verdict.UNCLEAR and five.detectable() == 1


@pytest.mark.parametrize(
    ("a", "b", "cause"),
    [
        ([[0.9, 0.8]], [[1, 0]], "right_a must be"),
        ([[1, 0]], [], "right_b must be"),
        ([[1, 0]], [[1], [0]], "same images"),
    ],
)
def test_bad_input_is_named(a, b, cause):
    with pytest.raises(ValueError, match=cause):
        compare(a, b)


class Relabelled:
    """An experiment in which some members pass as activations, and some as seeds."""

    baseline = "relu"

    def __init__(self, experiment, scores, activations, seeds):
        self.labels, self.folds = experiment.labels, experiment.folds
        self.groups = experiment.groups
        self.scores = lambda: scores
        self.methods = lambda: {"relu": seeds}
        self.activation_members = lambda: activations


def test_seeds_that_pass_as_activations_seldom_beat_other_seeds(shipped):
    for preset in ("tuned", "laptop"):
        experiment = lymphoma(shipped, preset)
        seeds, scores = np.array(experiment.methods()["relu"]), experiment.scores()
        alarms = []
        for a, b in splits(12, (7, 5), most=200):
            pretended = Relabelled(experiment, scores, seeds[a], seeds[b])
            alarms.append(activations_against_seeds(pretended).test.pvalue < 0.05)
        assert np.mean(alarms) <= 0.08


def test_activations_against_seeds_takes_every_choice_in_any_order(shipped):
    experiment = lymphoma(shipped, "tuned")
    scores, labels = experiment.scores(), experiment.labels
    activations, seeds = experiment.activation_members(), experiment.methods()["relu"]
    control, backwards = (
        activations_against_seeds(Relabelled(experiment, scores, order, seeds[:5]))
        for order in (activations, activations[::-1])
    )
    every = [
        np.mean(sum(scores[member] for member in five).argmax(axis=1) == labels)
        for five in combinations(activations, 5)
    ]
    assert control == backwards
    assert (control.size, control.activations) == (5, pytest.approx(np.mean(every)))
    curve = size_curve(ensemble_pools(experiment)["ACT ENS"]).set_index("size")
    assert curve["accuracy"][5] == pytest.approx(control.activations)
    lone = Relabelled(experiment, scores, activations, seeds[:1])
    assert activations_against_seeds(lone) is None


def test_a_large_pool_is_sampled_with_every_member_used_alike():
    labels = np.zeros(30, dtype=int)
    scores = {f"m{i}": np.eye(2)[(np.arange(30) < i).astype(int)] for i in range(16)}
    curve = size_curve(Pool(scores, labels))
    turned = size_curve(Pool(dict(reversed(scores.items())), labels))
    assert curve.equals(turned)
    assert curve["accuracy"][0] == pytest.approx(1 - 7.5 / 30)
