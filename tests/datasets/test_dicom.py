import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
import torch
from pydicom import uid
from pydicom.encaps import encapsulate
from support import TINY

from melu_lib import Training, fit, load_dataset, load_model, predict
from melu_lib.datasets.dicom import dicom_ids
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
    tags.file_meta.MediaStorageSOPClassUID = tags.SOPClassUID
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
def test_as_viewed_a_file_has_its_own_window(tmp_path, options, shown):
    path = write(tmp_path / "1.dcm", **options)
    pixels = read_image(path, Reading(), as_viewed=True).pixels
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


def item(**values):
    tags = pydicom.Dataset()
    tags.update(values)
    return tags


RESCALE = {"RescaleSlope": 1, "RescaleIntercept": -1024}
SOFT = {"WindowCenter": 40.5, "WindowWidth": 401}  # -160 to 240


def scan(seed, brightest=100):
    """Stored values of air above water, with one spot of `brightest` units."""
    units = np.zeros((16, 16), int)
    units[:4], units[14:, 14:], units[12, seed % 12] = -1000, brightest, 1 + seed
    return (units + 1024).astype(np.uint16)


def scans(folder, tags_of=lambda index: RESCALE, count=4):
    for index in range(count):
        pixels = scan(index, 3000 if index % 2 else 100)
        write(folder / f"{'ab'[index % 2]}/{index}.dcm", pixels, **tags_of(index))
    return folder


def enhanced(per_frame):
    groups = item(
        PixelValueTransformationSequence=[item(**RESCALE)],
        FrameVOILUTSequence=[item(**SOFT)],
    )
    where = "PerFrame" if per_frame else "Shared"
    return {f"{where}FunctionalGroupsSequence": [groups]}


UNITS, WINDOWED = {"DICOM": [-1000, 4095]}, {"windowed DICOM": [-160, 240]}


@pytest.mark.parametrize(
    ("tags_of", "scaling"),
    [
        (lambda n: RESCALE, UNITS),
        (lambda n: RESCALE | SOFT | {"WindowCenter": 500 * (n % 2)}, UNITS),
        (lambda n: RESCALE | (SOFT if n else {}), UNITS),
        (lambda n: RESCALE | SOFT | {"WindowWidth": 0}, UNITS),
        (lambda n: RESCALE | SOFT, WINDOWED),
        (lambda n: enhanced(n == 1) if n else RESCALE | SOFT, WINDOWED),
    ],
)
def test_a_set_has_one_scale_and_a_window_only_if_all_share_it(
    tmp_path, tags_of, scaling
):
    data = load_dataset(scans(tmp_path, tags_of), 16, groups="none")
    assert data.scaling == scaling
    ((black, white),) = scaling.values()
    np.testing.assert_allclose(
        data.images[:, 0, 8].float(), -black / (white - black), atol=1e-3
    )
    assert data.images[:, 0, 0].max() == 0 and data.images.max() <= 1


def test_values_reach_the_network_as_those_of_16_bit_tiffs_do(tmp_path):
    for path in scans(tmp_path / "dicom", lambda _: {}).glob("*/*"):
        tiff = tmp_path / "tiff" / path.parent.name / f"{path.stem}.tif"
        tiff.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tiff, pydicom.dcmread(path).pixel_array)
    dicom, tiff = (load_dataset(tmp_path / name, 16) for name in ("dicom", "tiff"))
    assert torch.equal(dicom.images, tiff.images)


def test_each_frame_has_its_own_rescale_before_they_are_projected(tmp_path):
    rules = [item(RescaleSlope=slope, RescaleIntercept=0) for slope in (0.25, 0.5)]
    groups = [item(PixelValueTransformationSequence=[rule]) for rule in rules]
    frames = np.array([[[9, 1]], [[1, 9]]], np.uint16)
    path = write(tmp_path / "1.dcm", frames, PerFrameFunctionalGroupsSequence=groups)
    assert read(path, projection="max").ravel().tolist() == [2.25, 4.5]


def test_a_modality_table_gives_the_units(tmp_path):
    table = item(LUTDescriptor=[3, 1000, 16])
    table.add_new("LUTData", "US", [5, 6, 70])
    path = write(tmp_path / "1.dcm", ModalityLUTSequence=[table])
    assert read(path).ravel().tolist() == [5, 5, 70, 70, 70]


def test_either_polarity_gives_the_same_picture(tmp_path):
    bits = {"BitsStored": 12, "HighBit": 11}
    inverse = write(tmp_path / "1.dcm", 4095 - RAMP, "MONOCHROME1", **bits)
    np.testing.assert_array_equal(read(inverse), read(write(tmp_path / "2", **bits)))


def test_unused_bits_do_not_wash_out_a_set_whose_lowest_value_is_white(tmp_path):
    scans(tmp_path, lambda _: {"meaning": "MONOCHROME1"})
    images = load_dataset(tmp_path, 16).images
    assert images.min() == 0 and images[:, 0, 0].min() > 0.99


def test_padding_does_not_set_black(tmp_path):
    pixels = np.array([[-2000, 0, 1024]], np.int16)
    path = write(tmp_path / "1.dcm", pixels, PixelPaddingValue=-2000, **RESCALE)
    assert read(path).ravel().tolist() == [-1024, -1024, 0]


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize(
    ("syntax", "encoder"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda x: imagecodecs.jpeg2k_encode(x, codecformat=0)),
        (uid.JPEGLosslessSV1, lambda x: imagecodecs.jpeg8_encode(x, lossless=True)),
    ],
)
def test_8_bits_are_kept_under_any_lossless_encoding(
    tmp_path, syntax, encoder, channels
):
    pixels = np.random.default_rng(0).integers(60, 121, (8, 8, *channels), np.uint8)
    meaning, encode = "RGB" if channels else "MONOCHROME2", (syntax, encoder(pixels))
    found = read(write(tmp_path / "1.dcm", pixels, meaning, encode))
    np.testing.assert_array_equal(found, np.atleast_3d(pixels), strict=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"TotalPixelMatrixColumns": 50}, "slide in tiles"),
        ({"PhotometricInterpretation": "HSV"}, "colours HSV"),
        ({"BitsStored": 12, "HighBit": 15}, "packs its bits"),
        ({"encode": (uid.HTJ2KLossless, b"xx")}, "not read .High-Throughput"),
        ({"encode": (uid.MPEG2MPML, b"xx")}, "not read .MPEG2"),
        ({"PixelData": b"xx"}, "damaged"),
    ],
)
def test_what_is_not_read_faithfully_is_refused_in_one_line(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        read(write(tmp_path / "1.dcm", **options), projection="mean")
    assert "\n" not in str(refusal.value)


def test_other_objects_are_skipped_and_named_but_a_damaged_image_is_not(tmp_path):
    scans(tmp_path)
    write(tmp_path / "a/mask.dcm", SOPClassUID=uid.SegmentationStorage, Modality="SEG")
    report = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2")
    report.save_as(tmp_path / "b/SR1", implicit_vr=True, enforce_file_format=True)
    data = load_dataset(tmp_path, 8)
    notes = " ".join(map(str, data.notes))
    assert len(data) == 4 and "a/mask.dcm" in notes and "b/SR1" in notes

    content = (tmp_path / "a/0.dcm").read_bytes()
    (tmp_path / "a/0.dcm").write_bytes(content[: content.index(b"\x28\0\2\0")])
    (tmp_path / "a/2.dcm").write_bytes(content[132:])
    with pytest.raises(ValueError, match=r"0.dcm: .*cut short\n.*2.dcm: .*preamble"):
        load_dataset(tmp_path, 8)


def test_the_ids_of_patient_study_and_series(tmp_path):
    path = write(tmp_path / "1", PatientID=" ", StudyInstanceUID="1.2")
    assert dicom_ids(path) == ("", "1.2", "")
    assert dicom_ids(tmp_path / "absent") == ("", "", "")


@pytest.mark.parametrize("window", [{}, SOFT])
def test_a_model_keeps_its_scale_for_files_tiles_and_tensors(tmp_path, window):
    scans(tmp_path / "set", lambda _: RESCALE | window, count=12)
    options = TINY | {"activations": "readout_melu4_linear", "groups": "none"}
    Training(tmp_path / "set", tmp_path / "study", **options).run()
    model = fit(tmp_path / "study", tmp_path / "model")
    pixels = scan(20, 900)
    plain = write(tmp_path / "plain.dcm", pixels, **RESCALE)
    lung = {"WindowCenter": -500, "WindowWidth": 1500}
    other = write(tmp_path / "other.dcm", pixels, **RESCALE, **lung)
    units = torch.tensor(pixels - 1024.0)[None, None]
    expected = load_model(model)(units).detach().repeat(2, 1)
    for tile in (None, 16):
        table = predict(model, [plain, other], tile=tile)
        np.testing.assert_allclose(table.filter(like="p_"), expected, atol=2e-3)
