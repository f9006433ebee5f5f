"""Finds the pixels that a TIFF lacks, which tifffile would fill in or leave out."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod

import tifffile

from melu_lib.datasets.pixels import INCOMPLETE

# These leave the pixels whole: a stale description, no byte counts, a vendor's tag.
_HARMLESS = re.compile(
    r"shaped series|ByteCounts tag|invalid data type|TiffTag [3-6]\d{4}"
)
_faults: ContextVar[list[str]] = ContextVar("faults")


def _collect(record: logging.LogRecord) -> bool:
    if (faults := _faults.get(None)) is None:
        return True
    text = record.getMessage()
    grave = record.levelno >= logging.ERROR or "invalid value offset" in text
    if grave and not _HARMLESS.search(text):
        faults.append(re.sub(r"<[^>]*> ", "", text))
    return False


logging.getLogger("tifffile").addFilter(_collect)


@contextmanager
def refusing_logged_damage() -> Iterator[None]:
    """Turns the errors that tifffile logs in this thread into an exception."""
    faults: list[str] = []
    token = _faults.set(faults)
    try:
        yield
    finally:
        _faults.reset(token)
        if faults:  # Also in place of another error, which would only be a symptom.
            raise ValueError(f"{INCOMPLETE} ({faults[0]})")


def check_whole(tiff: tifffile.TiffFile, series: list[tifffile.TiffPageSeries]) -> None:
    """By the file's structure: older releases log less, and a log can be silenced."""
    pages = [page for each in series for page in each]
    if any(page is None for page in pages):
        raise ValueError(f"{INCOMPLETE}, or another file of the same image is missing")
    declared = _declared_values(tiff, series[0].keyframe)
    if _chain_breaks_off(tiff) or sum(each.size for each in series) < declared:
        raise ValueError(INCOMPLETE)
    if not all(_has_its_pixels(page) for page in pages if page is not None):
        raise ValueError(INCOMPLETE)


def _chain_breaks_off(tiff: tifffile.TiffFile) -> bool:
    """The last page of a whole file gives 0 as the next one's offset."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    size = tiff.tiff.offsetsize
    return tiff.filehandle.read(size) != bytes(size) and not tiff.is_scanimage


def _declared_values(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> int:
    if imagej := tiff.imagej_metadata:
        planes = prod(imagej.get(axis, 1) for axis in ("frames", "slices", "channels"))
        return planes * page.imagelength * page.imagewidth
    shape = tuple(tiff.shaped_metadata[0]["shape"]) if tiff.shaped_metadata else ()
    # A shape unlike the page's has outlived a crop or a resize.
    return prod(shape) if shape[-page.ndim :] == page.shape else 0


def _has_its_pixels(page: tifffile.TiffPage | tifffile.TiffFrame) -> bool:
    offsets, counts = page.dataoffsets, page.databytecounts
    size = page.parent.filehandle.size
    if page.is_contiguous:
        return sum(counts) >= page.nbytes and 0 < offsets[0] <= size - page.nbytes
    pieces = list(zip(offsets, counts, strict=False))
    return len(pieces) >= prod(page.chunked) and all(
        n and 0 < at <= size - n for at, n in pieces
    )
