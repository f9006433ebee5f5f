"""What a model remembers of its training set: enough to know it, and not to show it.

Models store these values, so the way in which they are made never changes.
"""

import re
from collections.abc import Collection, Iterable
from functools import cache

import numpy as np
import pandas as pd

from melu_lib.datasets.grouping import Grouping, spelling
from melu_lib.datasets.manifest import Manifest
from melu_lib.datasets.words import form
from melu_lib.support.files import json_hash

DIGITS = 16  # of the hash of a picture or of a group's name
_SIDE, _BITS = 32, 512
# A JPEG copy of a picture differs in up to so many bits. The other patches of the
# laryngeal set, which overlap, start at 43, and those of Kather's at 135.
_RESAVED = 48
_CROWD = 32  # So many pictures that are nearly as close come from a pattern.
_FLAT = 0.25  # grey levels


def group_hash(name: str) -> str:
    return json_hash(spelling(name))[:DIGITS]


def as_written(data: Manifest) -> set[str]:
    """A pattern reads 07 in H07_1.png, and a table would call that patient H07."""
    if data.groups is None or not data.grouping or data.grouping.kind != "name":
        return set()
    pairs = zip(data.groups, data.paths, strict=True)
    found = (
        re.search(rf"[^\W\d_]+{re.escape(group)}(?!\d)", path.rpartition("/")[2])
        for group, path in pairs
    )
    return {match[0] for match in found if match}


def older_group_hashes(name: str) -> set[str]:
    """A model of release 1.2 hashed a name as it stood: P07, p7 or patient7."""
    names = {name}
    if match := re.fullmatch(r"(\D*)0*(\d+)(?:\.0+)?", name):
        word, number = match.groups()
        words = {word, word.lower(), word.upper(), word.title()}
        if spelling(name).isdecimal():
            words |= {"", "P", "p", "patient"}
        names |= {each + number.zfill(width) for each in words for width in range(9)}
    return {json_hash(each)[:DIGITS] for each in names}


def anonymous(grouping: Grouping, names: Collection[str]) -> Grouping | None:
    """The rule with only the form of its example. None if its pattern lists names."""
    words = [_words(name) for name in names]
    telling = set.union(*words) - set.intersection(*words)
    literal = re.sub(r"\\\w|\[.*?\]|\{.*?\}|\(\?[a-z]+", " ", grouping.option)
    if grouping.kind == "name" and telling & _words(literal):
        return None
    file = grouping.example_path.rpartition("/")[2]
    forms = {"example_path": form(file), "example_group": form(grouping.example_group)}
    return grouping.model_copy(update=forms)


def likenesses(files: pd.DataFrame) -> list[str]:
    """Bits for each picture, most of which outlive saving it as JPEG."""
    bits = _bits(_details(files["sketch"])[1])
    return sorted({row.tobytes().hex() for row in np.packbits(bits > 0, axis=-1)})


def as_signs(stored: Iterable[str]) -> np.ndarray:
    packed = np.frombuffer(bytes.fromhex("".join(stored)), np.uint8)
    return np.unpackbits(packed).reshape(-1, _BITS).astype(np.float32) * 2 - 1


def are_resaved(sketches: pd.Series, known: np.ndarray) -> pd.Series:
    """Which pictures, however turned, are like one of `known` and unlike the rest."""
    found = pd.Series(False, sketches.index)
    rows, details = _details(sketches)
    if len(rows) and len(known) > 1:
        apart = np.full((len(rows), len(known)), np.float32(_BITS))
        for side in (details, details.swapaxes(1, 2)):
            for turns in range(4):
                agreement = _bits(np.rot90(side, turns, (1, 2))) @ known.T
                apart = np.minimum(apart, (_BITS - agreement) / 2)
        rank = min(_CROWD, len(known) // 2)
        nearest, crowd = apart.min(1), np.partition(apart, rank, axis=1)[:, rank]
        found[rows] = (nearest <= _RESAVED) & (crowd > 2 * nearest)
    return found


def _details(sketches: pd.Series) -> tuple[pd.Index, np.ndarray]:
    """Of the rows that have any: the sketch without its broad shading."""
    from scipy.ndimage import gaussian_filter

    sketches = sketches[sketches.map(len) > 0]
    grey = np.frombuffer(b"".join(sketches), np.uint8).astype(np.float32)
    grey = grey.reshape(-1, _SIDE, _SIDE)
    details = grey - gaussian_filter(grey, 2, axes=(1, 2))
    kept = details.std((1, 2)) > _FLAT
    return sketches.index[kept], details[kept]


def _bits(details: np.ndarray) -> np.ndarray:
    """On which side of each plane a picture lies (Charikar, STOC 2002)."""
    return np.sign(details.reshape(-1, _SIDE**2) @ _planes())


@cache
def _planes() -> np.ndarray:
    random = np.random.RandomState(0)  # the one whose stream NumPy keeps fixed
    return random.choice(np.array([-1, 1], np.float32), (_SIDE**2, _BITS))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|[1-9]\d*", text.casefold()))
