import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from support import class_folders, noise, save

from melu_lib import load_dataset
from melu_lib.datasets.images import read_image, select
from melu_lib.datasets.pixels import Reading

GREY, COLOUR = noise(0, (12, 20)), noise(1, (12, 20, 3))


def read(path, **choices):
    return select(read_image(path, Reading(**choices))[0], Reading(**choices))


def two_classes(root, first, second, write=tifffile.imwrite, suffix="tif"):
    for name, pixels in (("a", first), ("b", second)):
        (root / name).mkdir(parents=True)
        write(root / name / f"1.{suffix}", pixels)
    return load_dataset(root, 12)


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_twelve_bits_in_sixteen_keep_their_contrast_and_their_relative_brightness(
    tmp_path, suffix, channels
):
    bright = np.random.default_rng(0).integers(
        0, 4096, (12, 12, *channels), dtype=np.uint16
    )
    write = (
        tifffile.imwrite
        if suffix == "tif"
        else lambda path, a: path.write_bytes(imagecodecs.png_encode(a))
    )
    data = two_classes(tmp_path, bright, bright // 64, write, suffix)
    assert data.scaling == {"16-bit": [0, 4095]}
    for image, pixels in zip(data.images, (bright, bright // 64), strict=True):
        np.testing.assert_allclose(
            image.permute(1, 2, 0), np.atleast_3d(pixels) / 4095, rtol=2e-3, atol=1e-5
        )


def test_a_hot_pixel_does_not_set_the_scale(tmp_path):
    dim = noise(0, (12, 12)).astype(np.uint16) * 4
    hot = dim.copy()
    hot[0, 0] = 65535
    data = two_classes(tmp_path, dim, hot)
    np.testing.assert_allclose(data.images[1, 0, 1:], dim[1:] / 1023, atol=2e-3)


@pytest.mark.parametrize(
    ("marker", "dtype", "rows"),
    [(-9999, "f4", 1), (-3e38, "f4", 9), (1e20, "f4", 3), (-32768, "i2", 12)],
)
def test_a_no_data_value_reads_as_black_and_spoils_no_other_image(
    tmp_path, marker, dtype, rows
):
    clean = noise(0, (12, 12)).astype(dtype)
    marked, cleared = clean.copy(), clean.copy()
    marked[:rows], cleared[:rows] = marker, 0
    data = two_classes(tmp_path / "marked", marked, clean)
    assert torch.equal(
        data.images, two_classes(tmp_path / "cleared", cleared, clean).images
    )
    assert f"a/1.tif ({marker:g})" in data.notes[0]


@pytest.mark.parametrize("levels", [(-1024, -1000, 40), (-1000, 0), (-5, 0, 0.5)])
def test_negative_measurements_are_kept(tmp_path, levels):
    pixels = np.resize(np.float32(levels), (12, 12))
    data = two_classes(tmp_path, pixels, pixels)
    assert data.scaling["float"][0] == levels[0] and not data.notes


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_copy_that_ends_in_zeros_is_refused_and_padding_is_not(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", noise(0, (64, 64, 3)))
    content, whole = path.read_bytes(), read(path)
    path.write_bytes(content + bytes(500))
    np.testing.assert_array_equal(read(path), whole)
    path.write_bytes(content[:-500] + bytes(500))
    with pytest.raises(ValueError, match="lacks pixels"):
        read(path)


def test_floats_share_one_range_and_nan_is_black(tmp_path):
    ramp = np.linspace(-100, 300, 144, dtype=np.float32).reshape(12, 12)
    ramp[-1, -2] = 300
    data = two_classes(
        tmp_path, ramp, np.where(ramp > 0, 100, np.nan).astype(np.float32)
    )
    np.testing.assert_allclose(data.images[0, 0], (ramp + 100) / 400, atol=1e-3)
    assert data.images[1].unique().tolist() == [0.25, 0.5]


@pytest.mark.parametrize("writer", ["pillow", "appended"])
def test_plain_pages_are_never_cut_to_the_first(tmp_path, writer):
    pages, path = noise(0, (5, 12, 20)), tmp_path / "a.tif"
    if writer == "pillow":
        save(
            path,
            pages[0],
            save_all=True,
            append_images=[Image.fromarray(page) for page in pages[1:]],
        )
    else:
        for page in pages:
            tifffile.imwrite(path, page, append=True)
    with pytest.raises(ValueError, match=r"--projection.*--channels"):
        read(path)
    np.testing.assert_array_equal(read(path, projection="max")[..., 0], pages.max(0))
    np.testing.assert_array_equal(read(path, channels=(4,))[..., 0], pages[4])


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
def test_every_mode_reads_as_a_viewer_shows_it(tmp_path, suffix, mode):
    image = Image.fromarray(COLOUR).convert(mode)
    pixels = read(save(tmp_path / f"a.{suffix}", image))
    np.testing.assert_array_equal(
        np.broadcast_to(pixels, COLOUR.shape), image.convert("RGB")
    )


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_transparency_shows_white(tmp_path, suffix):
    opaque = GREY > 127
    pixels = read(
        save(
            tmp_path / f"a.{suffix}", np.dstack([COLOUR, opaque.astype(np.uint8) * 255])
        )
    )
    np.testing.assert_array_equal(pixels, np.where(opaque[..., None], COLOUR, 255))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    for suffix in ("jpg", "png", "tif"):
        path = save(tmp_path / f"a.{suffix}", COLOUR, exif=exif)
        with Image.open(path) as image:
            np.testing.assert_array_equal(read(path), ImageOps.exif_transpose(image))


def test_grey_and_colour_of_mixed_sizes_and_misnamed_formats_share_a_set(tmp_path):
    save(tmp_path / "a/1.png", np.full((30, 10), 51, np.uint8))
    save(tmp_path / "b/1.png", np.full((8, 8, 3), (255, 0, 0), np.uint8), format="JPEG")
    save(tmp_path / "b/2.TIF", np.full((9, 9), 102, np.uint8))
    data = load_dataset(tmp_path, 12)
    assert data.files["format"].tolist() == ["PNG", "JPEG", "TIFF"]
    expected = torch.tensor([[0.2] * 3, [1, 0, 0], [0.4] * 3])
    torch.testing.assert_close(
        data.images.float().mean((2, 3)), expected, atol=0.01, rtol=0
    )


def test_crop_keeps_the_centre(tmp_path):
    np.testing.assert_array_equal(
        read(save(tmp_path / "a.png", COLOUR), crop=6), COLOUR[3:9, 7:13]
    )


def test_all_broken_files_are_named_at_once(tmp_path):
    class_folders(tmp_path)
    (tmp_path / "dark/empty.png").touch()
    (tmp_path / "dark/cut.png").write_bytes(
        (tmp_path / "dark/0.png").read_bytes()[:150]
    )
    tifffile.imwrite(tmp_path / "light/cut.tif", COLOUR)
    (tmp_path / "light/cut.tif").write_bytes(
        (tmp_path / "light/cut.tif").read_bytes()[:400]
    )
    for suffix in ("czi", "nd2", "lif"):
        (tmp_path / f"light/scope.{suffix}").write_bytes(b"vendor")
    with pytest.raises(ValueError, match="6 of 22") as error:
        load_dataset(tmp_path)
    assert all(
        name in str(error.value)
        for name in ("dark/empty.png", "dark/cut.png", "light/cut.tif")
    )
    assert str(error.value).count("export OME-TIFF") == 3


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_100, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    png = bytearray(save(tmp_path / "a.png", GREY).read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    tifffile.imwrite(tmp_path / "a.tif", shape=(13_100, 13_100), dtype=np.uint8)
    for name in ("a.png", "a.tif"):
        with pytest.raises(ValueError, match="limit of 170,000,000 pixels"):
            read(tmp_path / name)


def test_a_set_too_large_for_memory_is_refused(tmp_path):
    with pytest.raises(MemoryError, match="Lower --size"):
        load_dataset(class_folders(tmp_path), size=1_000_000)


@pytest.mark.parametrize("suffix", ["webp", "jp2", "ppm", "tga", "pcx"])
def test_a_class_may_be_in_any_format_that_pillow_opens(tmp_path, suffix):
    pixels = noise(0, (8, 8, 3))
    save(tmp_path / "a/1.png", pixels)
    save(tmp_path / f"b/1.{suffix}", pixels, lossless=True)
    first, second = load_dataset(tmp_path, 8).images
    assert first.equal(second)


def test_a_16_bit_pgm_keeps_its_depth(tmp_path):
    pixels = noise(0).astype(np.uint16) * 200
    found = read_image(save(tmp_path / "1.pgm", pixels), Reading())[0]
    assert found.dtype == np.uint16 and np.array_equal(found[..., 0], pixels)


def test_an_animation_is_a_stack(tmp_path):
    frames = [Image.fromarray(noise(seed)) for seed in range(3)]
    path = save(tmp_path / "1.gif", frames[0], save_all=True, append_images=frames[1:])
    with pytest.raises(ValueError, match="stack of 3 planes"):
        read_image(path, Reading())
    middle = read_image(path, Reading(projection="middle"))[0]
    assert np.array_equal(middle[..., 0], noise(1))
