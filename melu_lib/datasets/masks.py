"""Finds the segmentation masks that lie among a set's images."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from natsort import natsorted

from melu_lib.datasets.images import read_image
from melu_lib.datasets.notes import Note
from melu_lib.datasets.pixels import Reading, has_few_levels

_MASK_WORD = re.compile(
    r"(?i)(?<![a-z])(?:masks?|seg|segmentations?|gt|ground[-_ ]?truth)(?![a-z])"
)
# These also name a class, as in "12_label1", so only the pixels can tell.
_LABEL_WORD = re.compile(r"(?i)(?<![a-z])(?:labels?|lbl|anno|annotations?)(?![a-z])")
_SEPARATOR = re.compile(r"[-_. ]")
_SAMPLES = 5
_FLAT_SHARE = 0.85


def find_masks(root: Path, paths: Sequence[str]) -> set[str]:
    """A mask is named after an image or called a mask, and its pixels agree.

    Only a name that does both, like `12_mask.png` beside `12.png`, is enough alone.
    """
    stems = _first_of_each_stem(paths)
    masks: set[str] = set()
    called: dict[str, list[str]] = defaultdict(list)
    named_after: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for path in paths:
        image, addition = _named_after(path, stems)
        if image and _MASK_WORD.search(addition):
            masks.add(path)
        elif word := _last_mask_word(path):
            called[word].append(path)
        elif image:
            named_after[re.sub(r"\d+", "", addition)].append((path, image))

    for pairs in named_after.values():
        masks.update(_drawn_side(root, pairs))
    drawn: set[str] = set()
    for word, same in called.items():
        if _all_drawn(root, same, exactly=not _MASK_WORD.search(word)):
            drawn.update(same)
    # Where all are masks, it is their shapes that the user wants to classify.
    others = [path for path in paths if path not in masks and path not in drawn]
    if drawn and not _all_drawn(root, others):
        masks |= drawn
    return masks


def masks_note(masks: set[str]) -> Note:
    return Note.of("masks", natsorted(masks), most=3)


def _first_of_each_stem(paths: Sequence[str]) -> dict[str, str]:
    return {path.rpartition(".")[0]: path for path in reversed(paths)}


def _named_after(path: str, stems: dict[str, str]) -> tuple[str, str]:
    """The image whose name this one extends, and by what. Two empty texts if none."""
    start = path.rfind("/") + 1
    for separator in _SEPARATOR.finditer(path, start):
        image = stems.get(path[: separator.start()], path)
        if image != path:
            return image, path[separator.start() :]
    return "", ""


def _last_mask_word(path: str) -> str:
    """With the folders before it, so that a class called "mask" is judged apart."""
    words = [*_LABEL_WORD.finditer(path), *_MASK_WORD.finditer(path)]
    if not words:
        return ""
    last = max(words, key=re.Match.end)
    return str(PurePosixPath(path[: last.end()]).parent / last[0])


def _drawn_side(root: Path, pairs: list[tuple[str, str]]) -> Sequence[str]:
    """Of `12.png` and `12.tif`, either may be the mask of the other."""
    later, earlier = zip(*pairs, strict=True)
    if _all_drawn(root, later):
        return [] if _all_drawn(root, earlier) else later
    same_stem = PurePosixPath(later[0]).stem == PurePosixPath(earlier[0]).stem
    return earlier if same_stem and _all_drawn(root, earlier) else []


def _all_drawn(root: Path, paths: Sequence[str], exactly: bool = True) -> bool:
    """Whether a few of them show regions, not a picture."""
    for path in paths[:: 1 + len(paths) // _SAMPLES]:
        try:
            pixels = read_image(root / path, Reading())[0]
        except Exception:  # Decoding the set will say what is wrong with it.
            return False
        if not (has_few_levels(pixels) or (not exactly and _is_flat(pixels))):
            return False
    return True


def _is_flat(pixels: np.ndarray) -> bool:
    """Numbered regions, or white on black as JPEG leaves it.

    A fluorescence image is mostly black too, so what counts is its bright part.
    """
    bright = pixels > pixels.max() / 4
    even = (pixels[:, 1:] == pixels[:, :-1])[bright[:, 1:]]
    white = pixels[bright] > 0.85 * pixels.max()
    if not even.size or bright.all():
        return False
    return bool(max(even.mean(), white.mean()) >= _FLAT_SHARE)
