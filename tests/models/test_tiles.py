import tracemalloc

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from support import TINY, class_folders, noise, save

from melu_lib import Training, fit, predict
from melu_lib.datasets.pixels import Reading
from melu_lib.models import tiles
from melu_lib.models.slides import is_background, open_slide
from melu_lib.plots.maps import plot_class_map

NAMES = ("<b>", "=1+1", "$x_$")  # the classes of the fixture `model`


def test_a_mosaic_scores_as_its_tiles_do(model, tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "BATCH", 5)
    files = sorted(
        class_folders(tmp_path / "tiles", NAMES, count=4, seed=2).glob("*/*.png")
    )[2:]
    squares = [np.asarray(Image.open(file)) for file in files]
    mosaic = save(tmp_path / "mosaic.png", np.block([squares[:5], squares[5:]]))
    with pytest.warns(UserWarning, match="use --tile 16"):
        predict(model, mosaic, out := tmp_path / "out.csv")
    table, alone = predict(model, mosaic, out, tile=16), predict(model, files)
    np.testing.assert_allclose(
        table.filter(like="p_"), alone.filter(like="p_"), atol=1e-5
    )
    assert table[["x", "y"]].to_numpy().tolist() == [
        [x, y] for y in (0, 16) for x in range(0, 80, 16)
    ]
    areas = pd.read_csv(tmp_path / "out-maps/areas.csv")
    assert areas.iloc[0, 1:].tolist() == [0.2, 0.4, 0.4]
    assert len(list(tmp_path.glob("out-maps/*mosaic.png.map.png"))) == 1


def test_overlapping_tiles_reach_the_edge_and_count_each_pixel_once(model, tmp_path):
    save(
        tmp_path / "in/wide.png",
        np.hstack([noise(0, (19, 32), 0, 60), noise(0, (19, 11), 120, 180)]),
    )
    save(tmp_path / "in/small.png", noise(0, (8, 8)))
    with pytest.warns(
        UserWarning, match="small.png: is 8 x 8 pixels, smaller than a tile"
    ):
        table = predict(
            model, tmp_path / "in", tmp_path / "out.csv", tile=16, stride=8
        )[1:]
    assert set(table["x"]) == {0, 8, 16, 24, 27} and set(table["y"]) == {0, 3}
    summed = np.zeros((19, 43, 3))
    for x, y, scores in zip(
        table["x"], table["y"], table.filter(like="p_").to_numpy(), strict=True
    ):
        summed[y : y + 16, x : x + 16] += scores
    shares = pd.read_csv(tmp_path / "out-maps/areas.csv").iloc[0, 1:].astype(float)
    np.testing.assert_allclose(
        shares, np.eye(3)[summed.argmax(2)].mean((0, 1)), atol=1e-6
    )


def test_the_map_of_a_long_strip_takes_memory_in_step_with_its_tiles():
    x, scores = pd.Series(range(8000)), np.eye(2)[np.arange(8000) // 4000]
    tracemalloc.start()
    found = tiles.class_map(x, 0 * x, scores, tiles.Tiling(33, 1), (33, 8032))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
    assert found.iloc[0].tolist() == [0] * 4016 + [1] * 4016


def test_a_model_with_a_crop_is_tiled_by_that_crop(tmp_path):
    for index in range(8):
        pixels = noise(index, (48, 48), index // 4 * 120, index // 4 * 120 + 60)
        save(tmp_path / f"set/{'ab'[index // 4]}/{index}.png", pixels)
    settings = TINY | {"activations": "elm_rbf", "crop": 16}
    Training(tmp_path / "set", tmp_path / "study", **settings).run()
    model = fit(tmp_path / "study", tmp_path / "model")
    pixels = noise(9, (144, 48), 120, 180)
    pixels[64:80, 16:32] -= 120
    large = save(tmp_path / "large.png", pixels)
    with pytest.warns(UserWarning, match=r"use --tile 16\."):
        predict(model, large)
    with pytest.raises(ValueError, match="Use --tile 16"):
        predict(model, large, tile=48)
    table = predict(model, large, tile=16)
    assert table["prediction"].value_counts().to_dict() == {"b": 26, "a": 1}
    assert set(table["unusual"]) == {""}
    assert set(predict(model, tmp_path / "set", tile=16)["trained_on"]) == {"image"}


def test_a_map_of_many_classes_has_no_two_colours_alike():
    spans = pd.interval_range(0, 30, closed="left")
    classes = pd.DataFrame(np.tile(range(30), (30, 1)), spans, spans)
    shares = pd.Series(np.arange(30) / 435, [f"c{number}" for number in range(30)])
    legend = plot_class_map(np.ones((1, 8, 8)), classes, shares, "").legends[0]
    texts = [text.get_text() for text in legend.get_texts()]
    assert texts[0] == "c29: 6.7%" and texts[-1] == "the other 21 together: 48.3%"
    assert len({patch.get_facecolor() for patch in legend.get_patches()}) == len(texts)


def write_svs(path, pixels, **options):
    """As Aperio does: the scan, a thumbnail, and a coarser level."""
    common = {"description": "Aperio Image Library v12", "metadata": None}
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(pixels, tile=(32, 48), **common | options)
        tiff.write(pixels[::8, ::8], **common)
        tiff.write(pixels[::4, ::4], tile=(32, 48), **common | options)
    return path


def write_pyramid(path, planes, **options):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(planes, tile=(32, 48), subifds=1, **options)
        tiff.write(planes[..., ::2, ::2], tile=(32, 48), subfiletype=1, **options)
    return path


def test_a_region_of_a_slide_is_that_part_of_its_picture(tmp_path):
    colour = noise(0, (100, 130, 3))
    planes, deep = np.moveaxis(colour, 2, 0), noise(1, (2, 4, 100, 130)) * np.uint16(9)
    jpeg = write_svs(tmp_path / "jpeg.svs", colour, compression="jpeg")
    apart = {"photometric": "rgb", "planarconfig": "separate"}
    ome = {"photometric": "minisblack", "metadata": {"axes": "ZCYX"}}
    for path, expected in {
        write_svs(tmp_path / "zip.svs", colour, compression="zlib"): colour,
        jpeg: tifffile.imread(jpeg),
        write_pyramid(tmp_path / "apart.tif", planes, **apart): colour,
        write_pyramid(tmp_path / "z.ome.tif", deep, **ome): np.dstack(deep.max(0)),
    }.items():
        projection = "max" if path.name == "z.ome.tif" else None
        with open_slide(path, Reading(projection=projection)) as slide:
            assert slide.shape == (100, 130)
            for region in (np.s_[0:16, 0:16], np.s_[25:100, 40:130]):
                np.testing.assert_array_equal(slide[region], expected[region])


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_slides_transparent_margin_is_white_in_every_tile(tmp_path, compression):
    pixels = np.zeros((128, 128, 4), np.uint8)
    pixels[32:64, 32:64] = np.dstack([noise(0, (32, 32, 3)), np.full((32, 32), 255)])
    layout = {"photometric": "rgb", "extrasamples": ["unassalpha"], "metadata": None}
    layout |= {"tile": (32, 32), "compression": compression}
    with tifffile.TiffWriter(tmp_path / "slide.tif") as tiff:
        for step in (1, 2):
            tiff.write(pixels[::step, ::step], subfiletype=step - 1, **layout)
    with open_slide(tmp_path / "slide.tif", Reading()) as slide:
        assert slide[0:8, 0:8].tolist() == [[[255] * 3] * 8] * 8
        np.testing.assert_array_equal(slide[32:64, 32:64], pixels[32:64, 32:64, :3])


def test_only_glass_and_unscanned_parts_are_background():
    glass = noise(0, (64, 64, 3), 236, 244)
    fat = glass.copy()
    fat[30:32] = 170
    assert is_background(glass) and is_background(np.zeros((64, 64, 1), np.uint16))
    assert not is_background(fat) and not is_background(noise(0, (64, 64, 3), 0, 5))


def scan(dark, light):
    """Glass, with so many tiles of each class."""
    pixels = noise(0, (96, 160, 3), 238, 243)
    pixels[16:32, : 16 * dark] = noise(1, (16, 16 * dark, 3), 0, 60)
    pixels[64:80, : 16 * light] = noise(2, (16, 16 * light, 3), 120, 180)
    return pixels


def test_slides_give_each_patient_the_shares_of_their_tissue(clinic, tmp_path, capsys):
    write_svs(tmp_path / "patient8_a.svs", scan(dark=6, light=1))
    write_svs(tmp_path / "patient8_b.svs", scan(dark=0, light=3))
    out = tmp_path / "out/p.csv"
    table = predict(clinic / "model", tmp_path, out, tile=16)
    assert table.groupby("y").size().to_dict() == {16: 6, 64: 4}
    assert "without 110 tiles of background" in capsys.readouterr().out
    areas = pd.read_csv(tmp_path / "out/p-maps/areas.csv")
    assert areas["dark"].tolist() == pytest.approx([6 / 7, 0], abs=1e-6)
    (row,) = pd.read_csv(tmp_path / "out/p-groups.csv").itertuples()
    assert (row.prediction, row.images, row.tiles, row.agree) == ("dark", 2, 10, 6)
    assert (row.area_dark, row.area_light) == (0.6, 0.4)


def test_a_slide_that_cannot_be_used_gets_one_row_with_the_cause(
    clinic, tmp_path, monkeypatch
):
    write_svs(tmp_path / "bare.svs", scan(0, 0))
    write_svs(tmp_path / "good.svs", scan(1, 1))
    whole = write_svs(tmp_path / "half.svs", scan(1, 1)).read_bytes()
    (tmp_path / "half.svs").write_bytes(whole[: len(whole) // 2])
    write_svs(tmp_path / "huge.svs", np.tile(scan(1, 1), (2, 1, 1)))
    monkeypatch.setattr(tiles, "MOST_TILES", 100)
    with pytest.warns(UserWarning, match="3 of 5 tiles were not classified"):
        errors = predict(clinic / "model", tmp_path, tile=16)["error"]
    causes = ["nothing but background", "^$", "^$", "half-copied", "120 tiles, past"]
    for row, cause in enumerate(causes):
        assert errors.str.contains(cause)[row]
