import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from melu_lib import load_dataset
from melu_lib.datasets.images import read_image
from melu_lib.datasets.pixels import Reading

RAMP = np.array([[0, 1000, 1100, 1200, 4000]], np.uint16)


def write(path, pixels=RAMP, meaning="MONOCHROME2", encode=None, **values):
    tags = pydicom.Dataset()
    tags.SOPClassUID, tags.SOPInstanceUID = uid.CTImageStorage, "1.2.3"
    tags.set_pixel_data(pixels, meaning, 8 * pixels.itemsize)
    if encode:
        tags.file_meta.TransferSyntaxUID, content = encode
        tags.PixelData = encapsulate([content])
    tags.update(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    tags.save_as(path, enforce_file_format=True)
    return path


def read(path, **options):
    return read_image(path, Reading(**options))[0]


WINDOW = {
    "RescaleSlope": 1,
    "RescaleIntercept": -1000,
    "WindowCenter": [100.5, 40],
    "WindowWidth": [401, 80],
}


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, [0, 64, 70, 76, 255]),
        (WINDOW, [0, 64, 128, 191, 255]),
        (WINDOW | {"meaning": "MONOCHROME1"}, [255, 191, 128, 64, 0]),
    ],
)
def test_grey_values_are_those_of_a_viewer(tmp_path, options, shown):
    pixels = read(write(tmp_path / "1.dcm", **options))
    np.testing.assert_allclose(pixels.ravel(), shown, atol=1)


@pytest.mark.parametrize(
    ("syntax", "encoder"),
    [
        (uid.JPEGLosslessSV1, imagecodecs.ljpeg_encode),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_lossless_jpeg_reads_as_plain_signed_values_do(tmp_path, syntax, encoder):
    values = np.random.default_rng(0).integers(-1000, 1000, (8, 8), np.int16)
    encode = syntax, bytes(encoder(values.view(np.uint16)))
    np.testing.assert_array_equal(
        read(write(tmp_path / "packed.dcm", values, encode=encode)),
        read(write(tmp_path / "plain.dcm", values)),
    )


def test_colour_is_kept_and_frames_need_a_projection(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (3, 4, 5, 3), np.uint8)
    path = write(tmp_path / "1.dcm", frames, "RGB")
    np.testing.assert_array_equal(read(path, projection="middle"), frames[1])
    with pytest.raises(ValueError, match="stack of 3 planes"):
        read(path)


def test_a_preamble_like_a_tiffs_does_not_mislead(tmp_path):
    path = write(tmp_path / "1.dcm")
    path.write_bytes(b"II*\0" + path.read_bytes()[4:])
    assert read_image(path, Reading())[1] == "DICOM"


def test_patients_are_the_groups_and_no_other_tag_is_kept(tmp_path):
    for index in range(8):
        pixels = np.random.default_rng(index).integers(0, 4096, (8, 8), np.uint16)
        path = tmp_path / "ab"[index % 2] / (f"IM{index}" if index else "1.2.840.7")
        write(path, pixels, PatientID=f"X{index // 2}", PatientName="Secret^Name")
    data = load_dataset(tmp_path, 8)
    assert data.groups.tolist() == ["X0", "X1", "X2", "X3"] * 2
    assert (data.grouping.option, data.grouping.noun) == ("dicom", "patient")
    assert "Secret" not in f"{vars(data)} {data.files.to_dict()}"
