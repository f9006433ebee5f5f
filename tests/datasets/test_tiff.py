"""TIFFs are read as the picture that they hold, or refused.

tifffile's newest releases need a newer Python than our oldest, and treat damage
differently. This file runs without torch, so that `make newest-tifffile` can try them.
"""

import logging
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from melu_lib.datasets.images import read_image, select
from melu_lib.datasets.listing import unlabelled_listing
from melu_lib.datasets.pixels import Reading

pytestmark = pytest.mark.filterwarnings("ignore:.*stored as RGB:DeprecationWarning")
assert_equal = np.testing.assert_array_equal


def noise(*shape):
    return np.random.default_rng(0).integers(1, 256, shape, dtype=np.uint8)


GREY, COLOUR, STACK = noise(12, 20), noise(12, 20, 3), noise(5, 12, 20)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def read(path, **choices):
    return select(read_image(path, Reading(**choices))[0], Reading(**choices))


def by_pillow(path, **options):
    first, *others = map(Image.fromarray, STACK)
    first.save(path, save_all=True, append_images=others, **options)


def by_tifffile(pixels=STACK, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def overwrite(path, tag, change):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        stored = tiff.pages[0].tags[tag]
        stored.overwrite(change(stored.value))


WRITERS = {
    "array": by_tifffile(),
    "one directory": by_tifffile(truncate=True),
    "imagej": by_tifffile(imagej=True, metadata={"axes": "ZYX"}),
    "imagej, one directory": by_tifffile(
        imagej=True, truncate=True, metadata={"axes": "ZYX"}
    ),
    "ome": by_tifffile(noise(2, 2, 12, 20), ome=True, metadata={"axes": "ZCYX"}),
    "tiles": by_tifffile(tile=(16, 16), bigtiff=True, metadata=None),
    "lzw strips": by_tifffile(compression="lzw", rowsperstrip=4),
    "jpeg": by_tifffile(noise(32, 32, 3), compression="jpeg"),
    "pillow": by_pillow,
    "libtiff": lambda path: by_pillow(path, compression="packbits"),
    "libtiff colour": lambda path: Image.fromarray(COLOUR).save(
        path, compression="tiff_lzw"
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_cut_anywhere_is_refused_or_still_whole(path, writer):
    WRITERS[writer](path)
    content, whole, refused = path.read_bytes(), read(path, projection="max"), 0
    lengths = range(8, len(content), 23)
    for length in lengths:
        path.write_bytes(content[:length])
        try:
            pixels = read(path, projection="max")
        except Exception:
            refused += 1
        else:
            assert_equal(pixels, whole, f"cut at {length} of {len(content)}")
    assert refused > 0.8 * len(lengths)


@pytest.mark.parametrize("writer", ["imagej", "ome", "lzw strips", "pillow"])
def test_a_cut_stack_is_refused_though_the_log_is_silenced(path, writer, caplog):
    caplog.set_level(logging.CRITICAL, "tifffile")
    WRITERS[writer](path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match="lacks pixels"):
        read(path, projection="max")


@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "zlib"])
@pytest.mark.parametrize(
    ("tag", "change"),
    [
        ("StripByteCounts", lambda counts: (*counts[:-1], counts[-1] // 2)),
        ("StripByteCounts", lambda counts: (counts[0], 0, counts[2])),
        ("StripOffsets", lambda offsets: (offsets[0], 0, offsets[2])),
        ("ImageLength", lambda rows: 2 * rows),
    ],
)
def test_a_strip_that_is_short_or_absent_is_refused(path, compression, tag, change):
    tifffile.imwrite(path, GREY, compression=compression, rowsperstrip=4, metadata=None)
    overwrite(path, tag, change)
    with pytest.raises((ValueError, RuntimeError, tifffile.TiffFileError)):
        read(path)


def test_faults_that_leave_the_pixels_whole_are_borne(path):
    tifffile.imwrite(path, GREY, description='{"shape": [7, 9]}', metadata=None)
    assert_equal(read(path)[..., 0], GREY)
    tifffile.imwrite(path, GREY, extratags=[(40000, "s", 0, "a vendor's note", True)])
    with tifffile.TiffFile(path) as tiff:
        entry = tiff.pages[0].tags[40000].offset
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, entry + 8, 10**6)
    path.write_bytes(content)
    assert_equal(read(path)[..., 0], GREY)


def write_ome_parts(folder, pixels):
    names = [f"c{channel}.ome.tif" for channel in range(3)]
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{c}</UUID></TiffData>'
        for c, name in enumerate(names)
    )
    folder.mkdir(exist_ok=True)
    for channel, name in enumerate(names):
        xml = (
            '<?xml version="1.0"?>'
            '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{channel}"><Image ID="Image:0">'
            '<Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" '
            'SizeX="20" SizeY="12" SizeC="3" SizeZ="1" SizeT="1">'
            f"{planes}</Pixels></Image></OME>"
        )
        tifffile.imwrite(
            folder / name, pixels[..., channel], description=xml, metadata=None
        )
    return names


def test_every_file_of_an_ome_image_is_in_the_fingerprint(tmp_path):
    pytest.importorskip("torch")
    from melu_lib import load_dataset

    for label in "ab":
        write_ome_parts(tmp_path / label, COLOUR)
    before, changed = load_dataset(tmp_path, 8).fingerprint, COLOUR.copy()
    assert load_dataset(tmp_path, 8).fingerprint == before
    changed[0, 0, 2] ^= 1
    write_ome_parts(tmp_path / "a", changed)
    assert load_dataset(tmp_path, 8).fingerprint != before


def test_a_slide_is_read_at_its_finest_level_without_its_label(path):
    pixels = noise(64, 64, 3)
    options = {"metadata": None, "description": "Aperio Image Library v12\n64x64"}
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(pixels, tile=(16, 16), **options)
        tiff.write(pixels[::8, ::8], **options)
        tiff.write(pixels[::2, ::2], tile=(16, 16), **options)
        tiff.write(noise(9, 20, 3), subfiletype=1, **options)
    assert_equal(read(path), pixels)


def test_an_ome_image_in_several_files_counts_once_and_needs_them_all(tmp_path):
    names = write_ome_parts(tmp_path, COLOUR)
    tifffile.imwrite(tmp_path / "other.ome.tif", GREY)
    listing = unlabelled_listing(tmp_path, [*names, "other.ome.tif"])
    assert listing.paths == [
        names[0],
        "other.ome.tif",
    ] and "2 files are further parts" in str(listing.notes[0])
    assert_equal(read(tmp_path / names[0]), COLOUR)
    (tmp_path / names[2]).unlink()
    with pytest.raises(ValueError, match="lacks pixels"):
        read(tmp_path / names[0])


@pytest.mark.parametrize("shape", [(12, 20, 2), (12, 20, 5), (90, 80, 20)])
def test_an_array_may_have_its_channels_last(path, shape):
    tifffile.imwrite(path, pixels := noise(*shape))
    assert_equal(read(path, channels=(1, 0, 1)), pixels[..., [1, 0, 1]])
    assert_equal(read(path, projection="max")[..., 0], pixels.max(2))
    with pytest.raises(ValueError, match="--channels"):
        read(path)


def test_planes_and_channels_of_a_bare_array_are_not_projected_together(path):
    tifffile.imwrite(path, pixels := noise(6, 12, 20, 5))
    assert_equal(
        read(path, channels=(4,), projection="max")[..., 0], pixels[..., 4].max(0)
    )
    with pytest.raises(ValueError, match="both --channels and --projection"):
        read(path, projection="max")


@pytest.mark.parametrize("planes", [3, 4])
def test_planes_stored_as_rgb_are_projected_and_colour_is_not(path, planes):
    tifffile.imwrite(path, STACK[:planes], photometric="rgb", planarconfig="separate")
    assert_equal(read(path, projection="max"), STACK[:planes].max(0)[..., None])
    tifffile.imwrite(path, COLOUR)
    assert_equal(read(path, projection="max"), COLOUR)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("fourth", [0 * GREY, GREY // 16, GREY])
def test_a_fourth_stain_is_not_alpha(path, fourth, dtype):
    tifffile.imwrite(path, np.dstack([COLOUR, fourth]).astype(dtype), photometric="rgb")
    with pytest.raises(ValueError, match=r"4 channels.*--channels"):
        read(path)
    assert_equal(read(path, channels=(3,))[..., 0], fourth)


def test_alpha_is_applied_once(path):
    tifffile.imwrite(
        path,
        np.full((4, 4, 4), (100, 50, 0, 128), np.uint8),
        extrasamples=["assocalpha"],
    )
    np.testing.assert_allclose(read(path)[0, 0], (227, 177, 127), atol=1)
    tifffile.imwrite(
        path, np.dstack([COLOUR, (GREY > 99) * np.uint8(255)]), photometric="rgb"
    )
    assert_equal(read(path), np.where(GREY[..., None] > 99, COLOUR, 255))


def test_ycbcr_is_never_taken_for_rgb(path):
    purple = np.full((16, 16, 3), (200, 60, 160), np.uint8)
    tifffile.imwrite(path, purple, compression="jpeg")
    np.testing.assert_allclose(read(path), purple, atol=3)
    Image.fromarray(purple).convert("YCbCr").save(path, compression="tiff_lzw")
    with pytest.raises(ValueError, match="YCbCr TIFF; save it as RGB"):
        read(path)


def test_a_display_palette_leaves_measurements_alone(path):
    deep = GREY.astype(np.uint16) * 16 + 3
    tifffile.imwrite(
        path, deep, colormap=np.outer([0, 1, 0], np.arange(2**16)).astype(np.uint16)
    )
    assert_equal(read(path), deep[..., None])
    green = np.outer([0, 1, 0], np.arange(256) * 256).astype(np.uint16)
    tifffile.imwrite(path, STACK[:2], colormap=green, metadata={"axes": "CYX"})
    assert_equal(read(path), np.dstack([*STACK[:2], 0 * GREY]))
    tifffile.imwrite(path, STACK[:2], colormap=green)
    assert_equal(read(path, channels=(1,))[..., 0], STACK[1])


def test_white_is_zero(path):
    tifffile.imwrite(path, GREY, photometric="miniswhite")
    assert_equal(read(path)[..., 0], 255 - GREY)
    tifffile.imwrite(path, GREY / np.float32(256), photometric="miniswhite")
    assert_equal(read(path)[..., 0], 1 - GREY / 256)
    tifffile.imwrite(path, GREY.astype(np.float32), photometric="miniswhite")
    with pytest.raises(ValueError, match="white is zero"):
        read(path)


def test_data_channels_are_not_taken_for_alpha_or_display_colours(tmp_path):
    four, path = noise(12, 20, 4), tmp_path / "a.tif"
    tifffile.imwrite(path, four)
    assert_equal(read(path, channels=(0, 1, 2)), four[..., :3])
    tifffile.imwrite(
        path, four.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    )
    with pytest.raises(ValueError, match="--channels"):
        read(path)
    blue = np.outer([0, 0, 1], np.arange(256) * 256).astype(np.uint16)
    tifffile.imwrite(path, GREY, imagej=True, colormap=blue)
    assert_equal(read(path)[..., 0], GREY)


def test_stage_positions_are_not_projected_into_one(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(GREY)
        tiff.write(GREY)
    with pytest.raises(ValueError, match="stage positions"):
        read(tmp_path / "a.ome.tif", projection="max")


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits"])
@pytest.mark.parametrize("planar", [False, True])
def test_compressed_and_planar_tiffs(tmp_path, compression, planar):
    pixels, layout = (
        (COLOUR.transpose(2, 0, 1), "separate") if planar else (COLOUR, "contig")
    )
    tifffile.imwrite(
        tmp_path / "a.TIF",
        pixels,
        photometric="rgb",
        planarconfig=layout,
        compression=compression,
    )
    assert_equal(read(tmp_path / "a.TIF"), COLOUR)


def test_a_hyperstack_needs_channels_and_a_projection(tmp_path):
    stack, path = noise(5, 4, 12, 20), tmp_path / "a.ome.tif"
    tifffile.imwrite(path, stack, metadata={"axes": "ZCYX"})
    with pytest.raises(ValueError, match=r"5 planes.*--projection"):
        read(path)
    with pytest.raises(ValueError, match=r"4 channels.*--channels"):
        read(path, projection="max")
    with pytest.raises(ValueError, match="no channel 4"):
        read(path, projection="max", channels=(4,))
    for projection, flat in (
        ("max", stack.max(0)),
        ("middle", stack[2]),
        ("mean", stack.mean(0).round()),
    ):
        pixels = read(path, projection=projection, channels=(3, 1))
        assert_equal(pixels.transpose(2, 0, 1), [flat[3], flat[1], 0 * flat[0]])
