"""A scanned slide, such as an SVS file, read piece by piece at its full resolution."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import product
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from melu_lib.datasets.pixels import INCOMPLETE, MAX_PLANE_PIXELS, Reading, full_value
from melu_lib.datasets.tiff import as_picture, is_tiff
from melu_lib.datasets.tiff_damage import refusing_logged_damage

_CACHE_BYTES = 2**28  # several rows of pieces across the widest slides
_JUDGED_PIECES = 64  # by which a further channel is told from transparency
_REGION_SHARE = 0.05  # A scan this large beside the largest is no overview of it.

# Glass is at least this bright, and all but a few specks lie this near to its shade.
_GLASS, _NEAR, _SPECKS = 180, 20, 0.01
_SAMPLES = 50  # pixels along a tile's side that are looked at


class Slide:
    """Stands in for the array of a slide's pixels: `slide[rows, columns]` is a picture.

    TIFF calls the parts that it compresses one by one tiles. Here they are pieces,
    since a tile is what a model classifies.
    """

    def __init__(self, tiff: TiffFile, scan: TiffPageSeries, reading: Reading) -> None:
        self._tiff, self._scan, self._reading = tiff, scan, reading
        self._pages: list[Any] = list(scan)
        self._layout = layout = scan.keyframe
        self.shape = (layout.imagelength, layout.imagewidth)
        self._down = ceil(layout.imagelength / layout.tilelength)
        self._across = ceil(layout.imagewidth / layout.tilewidth)
        self._check_whole()
        piece_bytes = prod(layout.chunks) * scan.dtype.itemsize
        # Not a method: a cache that referred back to the slide would outlive its use.
        cached = lru_cache(max(1, _CACHE_BYTES // piece_bytes))
        self._piece = cached(partial(_decode_piece, tiff, scan, self._pages))
        self._sample = self._fullest_pieces() if layout.extrasamples else None

    def __getitem__(self, region: tuple[slice, slice]) -> np.ndarray:
        rows, columns = region
        planes = product(range(len(self._pages)), range(self._layout.shaped[0]))
        stack = np.stack([self._read(*plane, rows, columns) for plane in planes])
        shape, y = list(self._scan.shape), self._scan.axes.index("Y")
        shape[y : y + 2] = stack.shape[1:3]
        stack = stack.reshape(1, *shape)
        return as_picture(stack, self._tiff, self._scan, self._reading, self._sample)

    def _fullest_pieces(self) -> np.ndarray:
        """Some of their pixels, one a row. What compresses least is tissue."""
        planes, count = self._layout.shaped[0], self._down * self._across
        sizes = np.array(self._pages[0].databytecounts[:count])
        # Where none is compressed, they are taken from all over the slide.
        spread = np.random.default_rng(0).permutation(count)
        fullest = spread[np.argsort(sizes[spread], kind="stable")[-_JUDGED_PIECES:]]
        pieces = (
            np.dstack([self._piece(0, n * count + index) for n in range(planes)])
            for index in fullest
        )
        return np.concatenate([np.concatenate(each[::4, ::4]) for each in pieces])

    def _read(self, page: int, sample: int, rows: slice, columns: slice) -> np.ndarray:
        """(height, width, samples). `sample` picks a colour that is stored apart."""
        height, width = self._layout.tilelength, self._layout.tilewidth
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        pixels = np.empty((*shape, self._layout.shaped[-1]), self._scan.dtype)
        for row, from_rows, to_rows in _overlaps(rows, height):
            for column, from_columns, to_columns in _overlaps(columns, width):
                index = (sample * self._down + row) * self._across + column
                piece = self._piece(page, index)
                pixels[to_rows, to_columns] = piece[from_rows, from_columns]
        return pixels

    def _check_whole(self) -> None:
        pieces = self._layout.shaped[0] * self._down * self._across
        for page in self._pages:
            ends = np.add(page.dataoffsets, page.databytecounts)
            if len(ends) < pieces or ends.max() > self._tiff.filehandle.size:
                raise ValueError(INCOMPLETE)


@contextmanager
def open_slide(path: Path, reading: Reading) -> Iterator[Slide | None]:
    """None unless the file is a TIFF in pieces that is pyramidal, SVS or very large."""
    if not is_tiff(path):
        yield None
        return
    with TiffFile(path) as tiff:
        with refusing_logged_damage():
            scan = _find_scan(tiff)
        yield None if scan is None else Slide(tiff, scan, reading)


def is_background(tile: np.ndarray) -> bool:
    """Bare glass, or a part that was not scanned.

    A dark tile is kept unless it is of one value, since it may hold dim fluorescence.
    """
    if tile.min() == tile.max():
        return True
    if tile.dtype != np.uint8 or tile.shape[2] != 3:
        return False
    step = max(1, len(tile) // _SAMPLES)
    darkest = np.minimum.reduce(list(np.moveaxis(tile[::step, ::step], 2, 0)))
    shade = np.median(darkest)
    return bool(shade >= _GLASS and np.mean(abs(darkest - shade) > _NEAR) < _SPECKS)


def _decode_piece(
    tiff: TiffFile, scan: TiffPageSeries, pages: list[Any], page: int, index: int
) -> np.ndarray:
    layout, stored = scan.keyframe, pages[page]
    if not stored.databytecounts[index]:  # Some scanners leave out bare glass.
        shape = (layout.tilelength, layout.tilewidth, layout.shaped[-1])
        glass = full_value(scan.dtype) if layout.samplesperpixel >= 3 else 0
        return np.full(shape, glass, scan.dtype)
    tiff.filehandle.seek(stored.dataoffsets[index])
    data = tiff.filehandle.read(stored.databytecounts[index])
    decoded, _, _ = layout.decode(
        data, index, jpegtables=stored.jpegtables, jpegheader=layout.jpegheader
    )
    assert decoded is not None
    return decoded[0]


def _find_scan(tiff: TiffFile) -> TiffPageSeries | None:
    """Beside its scan, a slide holds a thumbnail and photographs of the glass."""
    if not tiff.series:
        return None
    scan = max(tiff.series, key=_area)
    in_pieces = scan.keyframe.is_tiled and scan.keyframe.imagedepth == 1
    in_this_file = all(page is not None and page.parent is tiff for page in scan)
    scanned = scan.is_pyramidal or tiff.is_svs or _area(scan) > MAX_PLANE_PIXELS
    if not (in_pieces and in_this_file and scanned):
        return None
    regions = [
        each
        for each in tiff.series
        if each.is_pyramidal and _area(each) > _REGION_SHARE * _area(scan)
    ]
    if len(regions) > 1:
        raise ValueError(f"holds {len(regions)} scanned regions; export one a file")
    return scan


def _area(series: TiffPageSeries) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _overlaps(span: slice, step: int) -> Iterator[tuple[int, slice, slice]]:
    """Each piece that a span meets, and what they share, within each of the two."""
    for number in range(span.start // step, ceil(span.stop / step)):
        origin = number * step
        start, stop = max(span.start, origin), min(span.stop, origin + step)
        in_piece = slice(start - origin, stop - origin)
        yield number, in_piece, slice(start - span.start, stop - span.start)
