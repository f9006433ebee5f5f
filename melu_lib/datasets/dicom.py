"""Reads DICOM files. No tag is kept but the ids that make the groups."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from melu_lib.datasets.pixels import Picture, Reading, check_size, project, refuse_stack

# pydicom would need a further package for these kinds of JPEG.
_DECODERS = {
    "1.2.840.10008.1.2.4.51": "jpeg_decode",  # 12 bits
    "1.2.840.10008.1.2.4.57": "jpeg_decode",  # lossless
    "1.2.840.10008.1.2.4.70": "jpeg_decode",
    "1.2.840.10008.1.2.4.80": "jpegls_decode",
    "1.2.840.10008.1.2.4.81": "jpegls_decode",
}
_GREY = ("MONOCHROME1", "MONOCHROME2")
_COLOUR = ("PALETTE COLOR", "RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
_OVERLAYS = ("SEG", "RTDOSE")  # modalities whose pixels are drawn over an image


def is_dicom(path: Path) -> bool:
    """The first 128 bytes are free for any use, and may look like a TIFF's."""
    with open(path, "rb") as file:
        return file.read(132)[128:] == b"DICM"


def is_other_object(path: Path) -> bool:
    """A DICOM file such as a report, a presentation state or a segmentation."""
    tags = _header(path)
    if tags is None or not (kind := tags.file_meta.get("MediaStorageSOPClassUID")):
        return False
    if tags.get("Modality") in _OVERLAYS:
        return True
    # An image that was cut short has no pixels either, but its class says what it is.
    return "Image" not in kind.name and "BitsAllocated" not in tags


class DicomIds(NamedTuple):
    patient: str = ""
    study: str = ""
    series: str = ""


def dicom_ids(path: Path) -> DicomIds:
    """Each is empty if the file has none, or is no DICOM file."""
    tags = _header(path) or {}
    names = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID")
    return DicomIds(*(str(tags.get(name) or "").strip() for name in names))


def shared_window(paths: Iterable[Path]) -> list[float] | None:
    """Black and white in the modality's units, if all grey frames have one window."""
    windows: set[tuple[float, float]] = set()
    for tags in filter(None, map(_header, paths)):
        if tags.get("PhotometricInterpretation") in _GREY:
            try:
                frames = range(len(tags.get("PerFrameFunctionalGroupsSequence") or [0]))
                windows.update(_window(tags, frame) for frame in frames)
            except Exception:  # It has no window, or a faulty one.
                return None
            if len(windows) > 1:
                return None
    return list(windows.pop()) if windows else None


def read_dicom(path: Path, reading: Reading, as_viewed: bool) -> Picture:
    """Grey values are in the modality's units, or `as_viewed` in 8 bits."""
    import pydicom
    from pydicom.pixels import apply_color_lut

    tags = pydicom.dcmread(path, defer_size="1 MB")
    _check_readable(tags, reading)
    frames, depth = _stored_values(tags), ""
    if tags.PhotometricInterpretation == "PALETTE COLOR":
        frames = apply_color_lut(frames[..., 0], tags)[..., :3]
        frames = (frames >> (8 if frames.max() > 255 else 0)).astype(np.uint8)
    elif tags.SamplesPerPixel > 1:
        frames = (frames >> max(0, tags.BitsStored - 8)).astype(np.uint8)
    elif as_viewed:
        frames = np.array([_as_viewed(frame, tags) for frame in frames])
    else:
        frames = np.array([_measured(f, tags, n) for n, f in enumerate(frames)])
        depth = "8-bit DICOM" if frames.dtype == np.uint8 else "DICOM"
    return Picture(project(frames, reading), "DICOM", depth)


def _header(path: Path) -> Any:
    """None if it is no DICOM file. Reading the image will say what else is wrong."""
    try:
        if not is_dicom(path):
            return None
        import pydicom

        return pydicom.dcmread(path, stop_before_pixels=True)
    except Exception:
        return None


def _frames(tags: Any) -> int:
    return int(tags.get("NumberOfFrames") or 1)


def _check_readable(tags: Any, reading: Reading) -> None:
    pixels = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
    if "Columns" not in tags or not any(name in tags for name in pixels):
        raise ValueError("is a DICOM file that holds no image; it may be cut short")
    width, height, meaning = tags.Columns, tags.Rows, tags.PhotometricInterpretation
    whole = tags.get("TotalPixelMatrixColumns"), tags.get("TotalPixelMatrixRows")
    if (whole[0] or 0) > width or (whole[1] or 0) > height:
        raise ValueError("is a DICOM slide in tiles; convert it to a pyramidal TIFF")
    if meaning not in _GREY + _COLOUR:
        raise ValueError(f"has the colours {meaning}; export it as RGB")
    bits = tags.get("BitsStored", tags.BitsAllocated)
    if bits < 8 or tags.get("HighBit", 0) >= bits:
        raise ValueError("packs its bits in a way that is not read; export it as TIFF")
    values = _frames(tags) * width * height * tags.SamplesPerPixel
    check_size(width, height, values * tags.BitsAllocated // 8)
    refuse_stack(_frames(tags), reading)


def _stored_values(tags: Any) -> np.ndarray:
    """As (frames, height, width, samples)."""
    from pydicom.encaps import generate_frames

    shape = (_frames(tags), tags.Rows, tags.Columns, tags.SamplesPerPixel)
    syntax = tags.file_meta.get("TransferSyntaxUID")
    try:
        if syntax not in _DECODERS or tags.PhotometricInterpretation.startswith("YBR"):
            return tags.pixel_array.reshape(shape)
        encoded = generate_frames(tags.PixelData, number_of_frames=shape[0])
        decoder = getattr(imagecodecs, _DECODERS[syntax])
        frames = np.array([np.atleast_3d(decoder(each)) for each in encoded], np.int32)
        if frames.shape != shape:
            raise ValueError(f"its frames have the shape {frames.shape}")
    except MemoryError:
        raise
    except Exception as error:  # pydicom's own words are a list of plugins.
        raise ValueError(
            "has DICOM pixels that are damaged, or in an encoding that is not read "
            f"({getattr(syntax, 'name', 'not stated')}); export it anew, uncompressed"
        ) from error
    if tags.PixelRepresentation:  # JPEG keeps the bits of a signed value, not its sign.
        half = 1 << (tags.BitsStored - 1)
        frames = (frames + half) % (2 * half) - half
    return frames


def _of_frame(tags: Any, frame: int, sequence: str) -> Any:
    """An enhanced file has such tags for each frame, or once for all of them."""
    own = (tags.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for group in (*own, *(tags.get("SharedFunctionalGroupsSequence") or [])):
        if group.get(sequence):
            return group.get(sequence)[0]
    return tags


def _in_units(stored: np.ndarray, tags: Any, frame: int) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    rule = _of_frame(tags, frame, "PixelValueTransformationSequence")
    if rule.get("ModalityLUTSequence"):
        return apply_modality_lut(stored.astype(np.int32), rule).astype(float)
    slope, intercept = rule.get("RescaleSlope") or 1, rule.get("RescaleIntercept") or 0
    return stored * float(slope) + float(intercept)


def _black_lowest(values: np.ndarray, tags: Any, frame: int) -> np.ndarray:
    """Where the lowest value is white, mirrors them within what the file can hold."""
    if tags.PhotometricInterpretation != "MONOCHROME1":
        return values
    lowest = -(2 ** (tags.BitsStored - 1)) if tags.PixelRepresentation else 0
    ends = np.array([lowest, lowest + 2**tags.BitsStored - 1])
    return _in_units(ends, tags, frame).sum() - values


def _measured(stored: np.ndarray, tags: Any, frame: int) -> np.ndarray:
    """In the narrowest of uint8, int32 and float32, whatever the file's encoding."""
    values = _in_units(stored, tags, frame)
    is_plain = tags.get("BitsStored") == 8 and not tags.PixelRepresentation
    is_plain = is_plain and np.array_equal(values, stored)
    values = _black_lowest(values, tags, frame)
    # What lies outside the scanner's view is padded, as with -3024, and is no black.
    if isinstance(padding := tags.get("PixelPaddingValue"), int):
        outside = stored.astype(np.uint16) == padding % 2**16  # Signs are often lost.
        values[outside] = values[~outside].min(initial=0)
    if is_plain:
        return values.astype(np.uint8)
    are_integers = not (values % 1).any() and abs(values).max() < 2**31
    return values.astype(np.int32 if are_integers else np.float32)


def _window(tags: Any, frame: int) -> tuple[float, float]:
    """The ends of a frame's first window, as DICOM's PS3.3 C.11.2.1.2 defines them."""
    rule = _of_frame(tags, frame, "FrameVOILUTSequence")
    centre = float(np.ravel(rule.WindowCenter)[0])
    width = float(np.ravel(rule.WindowWidth)[0])
    ends = np.array([centre - width / 2, centre + width / 2])
    if (rule.get("VOILUTFunction") or "LINEAR") == "LINEAR":
        ends[1] -= 1
    if not ends[0] < ends[1]:
        raise ValueError("the window has no width")
    black, white = sorted(_black_lowest(ends, tags, frame).tolist())
    return black, white


def _as_viewed(frame: np.ndarray, tags: Any) -> np.ndarray:
    """Through the file's own window, or else from its darkest to its brightest.

    Stored models were trained on exactly these values, so they must never change.
    """
    from pydicom.pixels import apply_modality_lut, apply_voi, apply_windowing

    values = apply_modality_lut(frame, tags)
    black: float
    white: float
    if tags.get("VOILUTSequence"):
        values = apply_voi(np.rint(values).astype(np.int64), tags)
        black, white = 0, 2 ** tags.VOILUTSequence[0].LUTDescriptor[2] - 1
    elif tags.get("WindowWidth") and tags.get("WindowCenter") is not None:
        with np.errstate(over="ignore"):
            black, white = apply_windowing(np.array([-1e12, 1e12]), tags)
            values = apply_windowing(values, tags)
    elif values.dtype == np.uint8 and tags.BitsStored == 8:
        black, white = 0, 255
    else:
        black, white = float(values.min()), float(values.max())
    grey = ((values.astype(np.float64) - black) / (white - black or 1)).clip(0, 1)
    if tags.PhotometricInterpretation == "MONOCHROME1":
        grey = 1 - grey
    return np.rint(255 * grey).astype(np.uint8)
