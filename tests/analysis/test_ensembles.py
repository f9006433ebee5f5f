from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special

from melu_lib.analysis import Pool, disagreement, size_curve, sum_rule
from melu_lib.analysis.selection import cross_entropy, learned, penalised_weights

CHOOSERS = pytest.mark.parametrize("method", ["learned", "forward"])


def simulated(skills, images=200, classes=3, seed=0):
    """Members with independent errors. One of skill 0 knows nothing."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, classes, images)
    logits = [
        skill * np.eye(classes)[labels] + rng.normal(0, 2, (images, classes))
        for skill in skills
    ]
    return Pool(
        {f"m{i}": special.softmax(x, axis=1) for i, x in enumerate(logits)},
        labels,
        np.arange(images) % 4,
    )


def true_class(pool):
    images = len(pool.labels)
    return np.array(
        [s[range(images), pool.labels] for s in pool.scores.values()]
    ).T, np.full(images, 1 / images)


def test_a_confident_member_outweighs_two_doubtful_ones():
    scores = [[[0.45, 0.55]], [[0.45, 0.55]], [[0.9, 0.1]]]
    assert sum_rule(scores) == pytest.approx(np.array([[0.6, 0.4]]))
    assert sum_rule(np.array(scores), [2, 0, 1]) == pytest.approx(
        np.array([[0.6, 0.4]])
    )
    assert sum_rule(scores, [1, 1, 0]).argmax() == 1


def test_disagreement_counts_different_predictions():
    shares = disagreement({"a": np.eye(3)[[0, 1, 2, 0]], "b": np.eye(3)[[0, 1, 2, 1]]})
    assert shares.to_dict() == {"a": {"a": 0, "b": 0.25}, "b": {"a": 0.25, "b": 0}}


@pytest.mark.parametrize(("gamma", "strength"), [(1, 0), (0.5, 0.02), (0.75, 0.1)])
def test_a_general_solver_cannot_improve_the_weights(gamma, strength):
    truth, importance = true_class(simulated([3, 3, 2.5, 2, 0]))
    (found,) = penalised_weights(
        truth, importance, np.array([gamma]), np.array([strength], dtype=float)
    )

    def loss(w):
        return cross_entropy(truth, importance, w) + strength * np.sum(w**gamma)

    simplex = {
        "bounds": [(1e-30, 1)] * 5,
        "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1},
    }
    assert loss(found) < optimize.minimize(loss, np.full(5, 0.2), **simplex).fun + 1e-5


def test_learned_ensembles_are_not_nested():
    # The best single member is a generalist, but the best pair is two specialists.
    truth = np.array([[0.45, 0.99, 0.05], [0.45, 0.05, 0.99]])
    weights = learned(np.repeat(truth, 5, axis=0), np.full(10, 0.1))
    assert weights[0] == pytest.approx([1, 0, 0])
    assert weights[1] == pytest.approx([0, 0.5, 0.5], abs=1e-3)


@CHOOSERS
def test_each_size_has_that_many_members_and_the_skilled_come_first(method):
    curve = size_curve(simulated([0, 3, 0, 3, 3]), method)
    for size, weights in zip(curve["size"], curve.weights, strict=True):
        assert (weights >= 0).all(axis=None)
        assert list(weights.sum(axis=1)) == pytest.approx([1] * 4)
        assert list((weights > 0).sum(axis=1)) == [size] * 4
    assert (curve.weights[2][["m1", "m3", "m4"]] > 0.1).all(axis=None)
    assert curve.accuracy[2] > curve.accuracy[0] + 0.1
    assert ((curve.low < curve.accuracy) & (curve.accuracy < curve.high)).all()


@CHOOSERS
def test_the_fold_that_is_scored_has_no_say_in_the_choice(method):
    pool = simulated([2, 2, 2, 2])
    relabelled = replace(
        pool,
        labels=np.where(pool.folds == 0, pool.scores["m3"].argmax(axis=1), pool.labels),
    )
    before, after = (
        np.array(list(size_curve(p, method).weights)) for p in (pool, relabelled)
    )
    assert (before[:, 0] == after[:, 0]).all()
    assert not np.allclose(before[:, 1:], after[:, 1:])


@CHOOSERS
def test_several_datasets_are_left_out_whole_and_count_alike(method):
    pools = [
        simulated([30, 0], 300, classes=2),
        simulated([0, 30], 60, classes=5, seed=1),
    ]
    first = size_curve(pools, method).iloc[0]
    assert list(first.weights.idxmax(axis=1)) == ["m1", "m0"]
    chance = [
        np.mean(p.scores[m].argmax(axis=1) == p.labels)
        for p, m in zip(pools, ["m1", "m0"], strict=True)
    ]
    assert first.accuracy == pytest.approx(np.mean(chance))


def test_one_fold_is_split_by_whole_groups():
    # Each member is right on one group alone, so any mixing of groups would score.
    labels, groups = np.zeros(40, dtype=int), np.arange(40) % 2
    pool = Pool(
        {"a": np.eye(2)[groups], "b": np.eye(2)[1 - groups]},
        labels,
        np.zeros(40),
        groups,
    )
    assert size_curve(pool, "forward").accuracy[0] == 0
    with pytest.raises(ValueError, match="one group"):
        size_curve(replace(pool, groups=np.zeros(40)), "forward")


def test_the_random_curve_runs_from_the_average_member_to_the_sum():
    pool = simulated([1, 2, 3, 2])
    curve = size_curve(pool)
    single = [np.mean(s.argmax(axis=1) == pool.labels) for s in pool.scores.values()]
    assert list(curve.loc[0, ["low", "accuracy", "high"]]) == pytest.approx(
        [min(single), np.mean(single), max(single)]
    )
    assert curve.accuracy[3] == pytest.approx(
        np.mean(sum_rule(pool.scores).argmax(axis=1) == pool.labels)
    )
    assert curve.equals(size_curve(pool))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sum_rule([]), "at least one member"),
        (lambda: sum_rule([np.eye(2), np.eye(3)]), "one shape"),
        (lambda: sum_rule(np.eye(2)), "one shape"),
        (lambda: sum_rule({"elu": np.full((2, 2), np.nan)}), "member elu hold NaN"),
        (lambda: sum_rule([np.eye(2)], [-1]), "none negative"),
        (lambda: Pool({"a": -np.eye(2)}, [0, 1]), "softmax"),
        (lambda: Pool({"a": np.eye(2)}, [0, 2]), "class numbers"),
        (lambda: Pool({"a": np.eye(2)}, [0, 1], folds=[0]), "folds must"),
        (lambda: size_curve(simulated([1]), "best"), "'best'"),
        (lambda: size_curve([]), "at least one pool"),
        (lambda: size_curve([simulated([1]), simulated([1, 1])]), "lack m1"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
