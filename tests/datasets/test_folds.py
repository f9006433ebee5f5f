import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import class_folders, noise, save

from melu_lib import Dataset, load_dataset
from melu_lib.datasets.folds import make_folds


def described(labels, groups=None, given_folds=None, pictures=None):
    paths = [f"{index}.png" for index in range(len(labels))]
    return Dataset(
        name="set",
        source="set",
        images=None,
        labels=np.array(labels),
        classes=list("abcdef")[: max(labels) + 1],
        paths=paths,
        groups=None if groups is None else np.array(groups),
        given_folds=None if given_folds is None else np.array(given_folds),
        files=pd.DataFrame(
            {"path": paths, "pixel_hash": pictures or paths, "blank": False}
        ),
        scaling={},
        fingerprint="",
        hashes=paths,
    )


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.lists(st.integers(5, 40), min_size=2, max_size=5),
    st.integers(2, 5),
    st.integers(0, 99),
)
def test_folds_are_stratified_and_repeatable(sizes, count, seed):
    data = described(np.repeat(range(len(sizes)), sizes))
    folds = make_folds(data, count, seed)[0]
    table = pd.crosstab(folds, data.labels).to_numpy()
    assert len(table) == count and np.ptp(table, axis=0).max() <= 1
    np.testing.assert_array_equal(folds, make_folds(data, count, seed)[0])


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(1, 60), min_size=5, max_size=9), st.integers(0, 99))
def test_uneven_groups_stay_whole_and_leave_no_fold_empty(sizes, seed):
    groups = np.repeat(range(len(sizes)), np.array(sizes) + 2)
    folds = make_folds(described(groups % 2, groups), 5, seed)[0]
    assert set(folds) == set(range(5))
    assert pd.Series(folds).groupby(groups).nunique().max() == 1


def test_the_seed_changes_the_folds():
    data = described([0, 1] * 20)
    assert (make_folds(data, 5, 0)[0] != make_folds(data, 5, 1)[0]).any()


@pytest.mark.parametrize("seed", range(4))
def test_duplicates_in_any_format_share_a_fold_and_are_reported(tmp_path, seed):
    class_folders(tmp_path)
    save(tmp_path / "dark/copy.bmp", noise(9))
    save(tmp_path / "light/copy.tif", np.dstack([noise(9)] * 3))
    data = load_dataset(tmp_path, 8)
    folds, notes = make_folds(data, 5, seed)
    assert (
        folds[data.paths.index("dark/copy.bmp")]
        == folds[data.paths.index("light/copy.tif")]
    )
    assert list(map(str, notes)) == [
        "Duplicate images under different labels (1): dark/copy.bmp = light/copy.tif."
    ]


def test_a_duplicate_ties_its_groups_together():
    groups, pictures = np.repeat(range(6), 2), [0, *range(1, 11), 0]
    for seed in range(5):
        folds = make_folds(described([0, 1] * 6, groups, pictures=pictures), 5, seed)[0]
        assert folds[1] == folds[10]


def test_a_given_split_wins_over_duplicates_with_a_warning():
    data = described(
        [0, 1, 0, 1], given_folds=[-1, -1, 0, 0], pictures=["x", "y", "x", "z"]
    )
    folds, notes = make_folds(data, 5, 0)
    assert folds.tolist() == [-1, -1, 0, 0] and "both sides" in str(notes[-1])


def test_a_class_from_two_groups_is_always_trained_on_and_noted():
    groups = [*np.repeat(range(10), 3), 0, 0, 0, 1, 1]
    data = described([0] * 30 + [1] * 5, groups)
    folds, notes = make_folds(data, 5, 0)
    assert len(set(folds[30:])) == 2 and "'b' comes from only 2 groups" in str(notes[0])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (described([0] * 9 + [1] * 3), r"'b' has 3 images.*--folds 3"),
        (described([0, 1] * 6, np.repeat(range(3), 4)), "need 5 groups.*has 3"),
        (described([0] * 6 + [1] * 6, [*range(6), *[0] * 6]), "'b' lies in one group"),
        (described([0, 0, 1], given_folds=[-1, 0, 0]), "no training image of b"),
    ],
)
def test_impossible_folds_give_the_cause_and_the_way_out(data, cause):
    with pytest.raises(ValueError, match=cause):
        make_folds(data, 5, 0)
