"""The names of a set's own split. A folder, a table and an `.npz` spell them alike."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from melu_lib.support.messages import some

# Neither is tested. The second, which only the suite has, is not trained on either.
TRAIN_ONLY, VALIDATION = -1, -2
TEST = -3
_ENDING = r"(?:[-_ ]?(?:set|data|images?))?"
_TRAINING = re.compile(rf"(?i)train(?:ing)?{_ENDING}")
_VALIDATION = re.compile(rf"(?i)(?:val|valid|validat(?:e|ing|ion)|dev){_ENDING}")
_TESTING = re.compile(rf"(?i)test(?:ing)?{_ENDING}")
_NUMBERED = re.compile(r"(?i)(?:fold[\s_-]*)?(\d+)(?:[.,]0+)?")


def tested_folds(folds: Iterable[int]) -> list[int]:
    return sorted(int(fold) for fold in set(folds) if fold >= 0)


def trained_on(folds: np.ndarray, tested: int) -> np.ndarray:
    """Whether a member learns from each image, when it is to score fold `tested`."""
    return (folds != tested) & (folds != VALIDATION)


def most_trained_on(folds: np.ndarray) -> int:
    """The images of the largest training."""
    sizes = [int(trained_on(folds, fold).sum()) for fold in tested_folds(folds)]
    return max(sizes, default=0)


def is_training(name: str) -> bool:
    return bool(_TRAINING.fullmatch(name))


def is_split_name(name: str) -> bool:
    """Of a folder or an array, where a bare number is no fold."""
    return name[:1].isalpha() and fold_key(name) is not None


def fold_key(name: str) -> int | None:
    """A fold's own number, `TRAIN_ONLY` or `TEST`. None for any other name."""
    if numbered := _NUMBERED.fullmatch(name):
        return int(numbered[1])
    if name == "-1" or is_training(name) or _VALIDATION.fullmatch(name):
        return TRAIN_ONLY
    return TEST if _TESTING.fullmatch(name) else None


def number_folds(names: Sequence[str]) -> list[int] | None:
    """Test folds count from 0 in their own order. None if no image is to be tested."""
    keys = {name: fold_key(name) for name in dict.fromkeys(names)}
    if strange := [repr(name) for name, key in keys.items() if key is None]:
        raise ValueError(
            f"A fold is a number, or train, val or test, and not {some(strange)}."
        )
    tested = sorted({key for key in keys.values() if key is not None} - {TRAIN_ONLY})
    if not tested:
        return None
    if TEST in tested and len(tested) > 1:
        raise ValueError(
            "The set has both numbered folds and a test split. Keep one of the two."
        )
    numbers: dict[int | None, int] = {key: number for number, key in enumerate(tested)}
    return [numbers.get(keys[name], TRAIN_ONLY) for name in names]
