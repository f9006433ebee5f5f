"""Finds the images that show one picture: turned copies, and the files of one field."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image

from melu_lib.datasets.words import without_view

LOSSY = ("JPEG", "MPO", "WEBP", "AVIF")
_SKETCH = 32  # pixels a side
_NEIGHBOURS = 16
# Of a sketch's detail, the share in which a copy may differ from it. JPEG at quality 75
# leaves about 0.1, and the likest two patches of the laryngeal set differ by 0.25.
_RESAVED = 0.2
_LEAST_DETAIL = 1  # grey levels; below it, two empty tiles look alike
# A likeness that runs through more of a set than this is a pattern, as of a phantom.
_MOST_SHARE, _FEW_COPIES = 0.2, 8


def pixel_hash(pixels: np.ndarray) -> str:
    """The same for one picture in any lossless format, and for grey saved as colour."""
    return _hash(_grey_if_alike(pixels))


def turned_hash(pixels: np.ndarray) -> str:
    """As `pixel_hash`, but also the same however the picture is flipped or turned."""
    turns = _turns(_grey_if_alike(pixels))
    # A few of the pixels usually settle which turn stands for all eight.
    keys = [(turn.shape, _few_pixels(turn)) for turn in turns]
    first = min(keys)
    return min(_hash(t) for t, key in zip(turns, keys, strict=True) if key == first)


def sketch(pixels: np.ndarray) -> bytes:
    """A small grey version, by which a copy is known after lossy saving."""
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3):
        return b""
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    small = picture.convert("L").resize((_SKETCH, _SKETCH), Image.Resampling.BILINEAR)
    return small.tobytes()


def identical(files: pd.DataFrame, column: str, grouped: bool) -> np.ndarray:
    """A number for each hash. A blank tile may be any slide's, and joins no groups."""
    same = pd.factorize(files[column])[0]
    return _alone(same, files["blank"]) if grouped else same


def copies(files: pd.DataFrame, grouped: bool) -> np.ndarray:
    """A number for each image, equal for flipped, turned or newly saved copies."""
    exact = identical(files, "turned_hash", grouped)
    first = np.unique(exact, return_index=True)[1]
    distinct = files.iloc[first].reset_index(drop=True)
    resaved = _connect(len(distinct), *_resaved_pairs(distinct))
    pattern = np.bincount(resaved)[resaved] > max(_FEW_COPIES, _MOST_SHARE * len(first))
    return _alone(resaved, pattern)[exact]


def fields_of_view(paths: Sequence[str], labels: Sequence[object]) -> np.ndarray:
    """A number for each image, equal for the channel files of one field."""
    keys = pd.DataFrame({"name": map(without_view, paths), "label": labels})
    fields = keys.groupby(["name", "label"], sort=False).ngroup().to_numpy()
    # In "ch1.png, ch2.png" and so on, the word only numbers the images of a class.
    alone = pd.Series(fields).groupby(keys["label"]).transform("nunique") == 1
    return _alone(fields, alone)


def joined(*columns: np.ndarray | pd.Series | None) -> np.ndarray:
    """One number for all images that any column links, directly or through others."""
    codes = [pd.factorize(column)[0] for column in columns if column is not None]
    firsts = [np.unique(code, return_index=True)[1][code] for code in codes]
    count = len(codes[0])
    return _connect(count, np.tile(np.arange(count), len(codes)), np.hstack(firsts))


def _alone(numbers: np.ndarray, which: np.ndarray | pd.Series) -> np.ndarray:
    """With a number of its own for each of those images."""
    return pd.factorize(np.where(which, -1 - np.arange(len(numbers)), numbers))[0]


def _connect(count: int, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Numbers the parts of a graph in the order of their first nodes."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(one)), (one, other)), shape=(count, count))
    return pd.factorize(csgraph.connected_components(links, directed=False)[1])[0]


def _resaved_pairs(files: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are one picture but for the losses of JPEG and its like."""
    pairs: list[tuple[int, int]] = []
    files = files[files["sketch"] != b""]
    sides = np.sort(files[["width", "height"]].to_numpy(), axis=1)
    for _, same in files.groupby([sides[:, 0], sides[:, 1]]):
        lossy = same["format"].isin(LOSSY).to_numpy()
        if len(same) > 1 and lossy.any():
            pixels = np.frombuffer(b"".join(same["sketch"]), np.uint8)
            for one, other in _alike(pixels.reshape(-1, _SKETCH, _SKETCH)):
                if lossy[one] or lossy[other]:
                    pairs.append((same.index[one], same.index[other]))
    ones, others = np.array(pairs, dtype=int).reshape(-1, 2).T
    return ones, others


def _alike(sketches: np.ndarray) -> list[tuple[int, int]]:
    """Looks closely only at near neighbours, by measures that no turn changes."""
    from scipy.fft import dctn
    from scipy.spatial import KDTree

    waves = np.array([abs(dctn(each, norm="ortho")[:4, :4]) for each in sketches])
    measures = (waves + waves.swapaxes(1, 2))[:, *np.triu_indices(4)]
    # One grey level in every pixel moves the measures by twice the sketch's side.
    distances, nearest = KDTree(measures).query(
        measures, _NEIGHBOURS + 1, distance_upper_bound=4 * _SKETCH
    )
    pairs = []
    for row, near in enumerate(nearest):
        others = near[np.isfinite(distances[row]) & (near != row)]
        if len(others):
            same = others[_are_copies(sketches[row], sketches[others])]
            pairs += [(row, other) for other in same]
    return pairs


def _are_copies(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    turns = np.array(_turns(_detail(one))).reshape(8, -1)
    theirs = _detail(others).reshape(len(others), -1)
    energy = (turns[0] ** 2).sum()
    gaps = energy + (theirs**2).sum(1) - 2 * turns @ theirs.T
    alike = gaps <= _RESAVED**2 * energy
    return alike.any(0) & (energy >= _LEAST_DETAIL**2 * one.size)


def _detail(sketches: np.ndarray) -> np.ndarray:
    """Without the broad shading, which pictures of one kind have in common."""
    from scipy.ndimage import gaussian_filter

    grey = sketches.astype(np.float32)
    return grey - gaussian_filter(grey, 2, axes=(-2, -1))


def _turns(pixels: np.ndarray) -> list[np.ndarray]:
    sides = (pixels, pixels.swapaxes(0, 1))
    return [
        s[::down, ::across] for s in sides for down in (1, -1) for across in (1, -1)
    ]


def _few_pixels(pixels: np.ndarray) -> bytes:
    height, width = pixels.shape[:2]
    return pixels[:: 1 + height // 16, :: 1 + width // 16].tobytes()


def _grey_if_alike(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] != 3:
        return pixels
    alike = all(np.array_equal(pixels[..., 0], pixels[..., i]) for i in (1, 2))
    return pixels[..., :1] if alike else pixels


def _hash(pixels: np.ndarray) -> str:
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()
