"""Reads a DICOM file as a viewer shows it. No tag is kept but the patient's id."""

from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from melu_lib.datasets.pixels import Reading, check_size, project, refuse_stack

# pydicom would need a further package for these kinds of JPEG.
_DECODERS = {
    "1.2.840.10008.1.2.4.51": "jpeg_decode",  # 12 bits
    "1.2.840.10008.1.2.4.57": "jpeg_decode",  # lossless
    "1.2.840.10008.1.2.4.70": "jpeg_decode",
    "1.2.840.10008.1.2.4.80": "jpegls_decode",
    "1.2.840.10008.1.2.4.81": "jpegls_decode",
}


def is_dicom(path: Path) -> bool:
    """The first 128 bytes are free for any use, and may look like a TIFF's."""
    with open(path, "rb") as file:
        return file.read(132)[128:] == b"DICM"


class DicomIds(NamedTuple):
    patient: str = ""
    study: str = ""
    series: str = ""


def dicom_ids(path: Path) -> DicomIds:
    """Each is empty if the file has none, or is no DICOM file."""
    import pydicom

    names = ["PatientID", "StudyInstanceUID", "SeriesInstanceUID"]
    try:
        tags = pydicom.dcmread(path, specific_tags=names)
        return DicomIds(*(str(tags.get(name) or "").strip() for name in names))
    except Exception:  # Reading the image will say what is wrong with it.
        return DicomIds()


def patient_id(path: Path) -> str:
    return dicom_ids(path).patient


def read_dicom(path: Path, reading: Reading) -> np.ndarray:
    """Pixels as (height, width, channels), of 8 bits as on a screen."""
    import pydicom
    from pydicom.pixels import apply_color_lut

    tags = pydicom.dcmread(path, defer_size="1 MB")
    if "Rows" not in tags:
        raise ValueError("is a DICOM file that holds no image")
    count = int(tags.get("NumberOfFrames") or 1)
    shape = (count, tags.Rows, tags.Columns, tags.SamplesPerPixel)
    check_size(tags.Columns, tags.Rows, int(np.prod(shape)) * tags.BitsAllocated // 8)
    refuse_stack(count, reading)
    frames = _stored_values(tags).reshape(shape)
    if tags.PhotometricInterpretation == "PALETTE COLOR":
        frames = apply_color_lut(frames[..., 0], tags)[..., :3]
        frames = frames >> (8 if frames.max() > 255 else 0)
    elif tags.SamplesPerPixel == 1:
        frames = np.array([_as_grey(frame, tags) for frame in frames])
    else:
        frames = frames >> max(0, tags.BitsStored - 8)
    return project(frames.astype(np.uint8), reading)


def _stored_values(tags: Any) -> np.ndarray:
    from pydicom.encaps import generate_frames

    decoder = _DECODERS.get(tags.file_meta.get("TransferSyntaxUID"))
    if decoder is None or tags.PhotometricInterpretation.startswith("YBR"):
        return tags.pixel_array
    count = int(tags.get("NumberOfFrames") or 1)
    encoded = generate_frames(tags.PixelData, number_of_frames=count)
    frames = np.array(list(map(getattr(imagecodecs, decoder), encoded)), np.int32)
    if tags.PixelRepresentation:  # JPEG keeps the bits of a signed value, not its sign.
        half = 1 << (tags.BitsStored - 1)
        frames = (frames + half) % (2 * half) - half
    return frames


def _as_grey(frame: np.ndarray, tags: Any) -> np.ndarray:
    """Through the file's own window, or else from its darkest to its brightest."""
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
