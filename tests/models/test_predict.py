import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from support import class_folders, noise, save

from melu_lib import Findings, Study, load_dataset, predict, predicting
from melu_lib.cli import main
from melu_lib.models import classifying, prediction

NAMES = ("<b>", "=1+1", "$x_$")  # the classes of the fixture `model`


def test_a_model_stands_alone_and_matches_classes_by_name(
    model, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(prediction, "BATCH", 5)
    new = class_folders(tmp_path / "new", NAMES, count=4, seed=1)
    shutil.rmtree(new / "$x_$")
    save(new / "stranger/1.png", noise(0))
    table = predict(model, new, tmp_path / "out.csv")
    assert table["prediction"][:8].tolist() == ["<b>"] * 4 + ["=1+1"] * 4
    np.testing.assert_allclose(
        table[[f"p_{name}" for name in NAMES]].sum(axis=1), 1, atol=1e-5
    )
    assert set((3 * table["disagreement"]).round(6)) <= {0, 1, 2, 3}
    printed = capsys.readouterr().out
    assert (
        "Accuracy 100.0% on 8" in printed
        and "no such class: stranger" in printed
        and "trained on" not in printed
    )
    with open(tmp_path / "out.csv") as file:
        assert list(csv.DictReader(file))[4]["prediction"] == "'=1+1"
    alone = predict(model, [new / "=1+1/2.png"])
    assert alone["confidence"].item() == pytest.approx(table["confidence"][6], abs=1e-5)
    assert str(model.parent) not in (model / "model.json").read_text()


def test_files_named_one_by_one_go_through_in_one_batch(model, tmp_path, monkeypatch):
    sizes, score = [], classifying.in_batches
    monkeypatch.setattr(
        classifying,
        "in_batches",
        lambda *given: sizes.append(len(given[1])) or score(*given),
    )
    loose = predict(model, str(class_folders(tmp_path, count=3) / "*/*.png"))
    pd.testing.assert_frame_equal(loose, predict(model, tmp_path))
    assert sizes == [6, 6]


@pytest.mark.filterwarnings("default")
def test_unreadable_images_are_named_and_the_rest_are_kept(model, tmp_path, capsys):
    save(tmp_path / "in/1.png", noise(0))
    (tmp_path / "in/2.png").write_bytes(b"no")
    tifffile.imwrite(tmp_path / "in/3.tif", noise(0).astype(np.uint16) * 16)
    images, out = str(tmp_path / "in"), str(tmp_path / "out.csv")
    assert main(["predict", str(model), images, "--out", out]) == 1
    table = pd.read_csv(tmp_path / "out.csv")
    assert (
        table["prediction"].notna().tolist() == [True, False, False]
        and "16-bit" in table["error"][2]
    )
    assert "2 of 3 images were not classified" in capsys.readouterr().err


def test_unusual_images_skipped_files_and_unlabelled_tables(model, tmp_path, capsys):
    save(tmp_path / "1.png", noise(0))
    save(tmp_path / "2.png", noise(0, (99, 16), high=3))
    (tmp_path / "3.doc").write_text("notes")
    with pytest.warns(UserWarning, match="1 images are unlike"):
        assert predict(model, tmp_path)["unusual"].tolist() == ["", "height brightness"]
    assert "3.doc" in capsys.readouterr().out
    (tmp_path / "list.csv").write_text("path\n1.png\n")
    assert (
        predict(model, [tmp_path / "list.csv", str(tmp_path / "1.*")])[
            "prediction"
        ].count()
        == 2
    )
    assert len({path.stat().st_mode for path in model.iterdir()}) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tile": 0}, "--tile must be"),
        ({"stride": 4}, "needs --tile"),
        ({"tile": 8, "stride": 9}, "gaps"),
        ({"report": "report"}, "labelled with classes"),
    ],
)
def test_options_that_cannot_work_are_refused(model, images, options, cause):
    with pytest.raises(ValueError, match=cause):
        predict(model, images, **options)


def test_an_outside_set_gets_intervals_over_groups_and_the_reports_findings(
    model, tmp_path, capsys, monkeypatch
):
    # The tests of the report run it.
    monkeypatch.setattr(predicting, "write_report", lambda *_, **__: None)
    outside = class_folders(tmp_path / "outside", NAMES[:2], count=6, seed=3)
    save(outside / "<b>/5.png", noise(0, low=120, high=180))
    save(outside / "stranger/1.png", noise(0))
    table = predict(model, outside, groups=r"(\d)\.png", report=tmp_path / "report")
    assert (
        table["group"].tolist() == list("0123450123451")
        and "over 6 groups" in capsys.readouterr().out
    )
    found = Findings(Study.open(tmp_path / "report").experiment())
    np.testing.assert_allclose(found.scores, table.filter(like="p_")[:12], atol=1e-6)
    assert (
        "91.7% of 12 images of an outside set" in found.headline()
        and "stranger" in found.caveats()[0]
    )
    assert (
        "fitted on cells" in found.methods()
        and "cross-validation" not in found.methods()
    )
    assert [command for _, command in found.next_steps()] == [
        "melu report report --export report-paper"
    ]
    pictures, maps, examples = found.evidence(model)
    assert (
        examples["path"][0] == "<b>/5.png"
        and pictures[0].mean() > 0.5
        and len(maps) == 3
    )


def test_the_accuracy_leaves_out_training_images_and_their_copies(
    model, tmp_path, capsys
):
    images = class_folders(tmp_path / "cells", NAMES)
    assert set(predict(model, images)["trained_on"]) == {"image"}
    assert "Accuracy" not in capsys.readouterr().out
    with pytest.raises(ValueError, match="No labelled image is new"):
        predict(model, images, report=tmp_path / "report")

    trained = np.asarray(Image.open(images / "<b>/0.png"))
    save(images / "<b>/mirrored.png", trained[::-1])
    save(images / "<b>/turned.png", np.rot90(trained))
    save(images / "<b>/right.png", noise(1, high=60))
    save(images / "=1+1/wrong.png", noise(2, high=60))
    predict(model, images)
    printed = capsys.readouterr().out
    assert "Accuracy 50.0% on 2 " in printed and "metrics: 26 images" in printed


def test_masks_are_not_scored(model, tmp_path):
    for path in list(class_folders(tmp_path, NAMES, count=2, seed=1).glob("*/*")):
        save(path.with_stem(f"{path.stem}_mask"), noise(0, high=2) * 255)
    table = predict(model, tmp_path)
    assert len(table) == 6 and not table["path"].str.endswith("mask.png").any()


def test_only_an_untouched_table_is_replaced(model, images, tmp_path):
    out = tmp_path / "out.csv"
    predict(model, images, out)
    predict(model, images / "dark", out)
    assert len(pd.read_csv(out)) == 8
    with pytest.raises(FileExistsError, match="is an input"):
        predict(model, out, out)
    pd.read_csv(out).assign(notes="checked").to_csv(out, index=False)
    with pytest.raises(FileExistsError, match="changed since"):
        predict(model, images, out)
    assert set(pd.read_csv(out)["notes"]) == {"checked"}


@pytest.mark.parametrize("name", ["p-groups.csv", "p-maps/areas.csv"])
def test_a_file_in_the_way_is_found_before_any_work(
    clinic, tmp_path, name, monkeypatch
):
    monkeypatch.setattr(classifying, "decode", lambda *_: pytest.fail("it worked"))
    (tmp_path / "p-maps").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="did not write it"):
        predict(clinic / "model", clinic / "cells", tmp_path / "p.csv", tile=16)


def test_a_tables_maps_are_those_of_its_last_run(clinic, tmp_path):
    model, out, maps = clinic / "model", tmp_path / "p.csv", tmp_path / "maps"
    first, second = (save(tmp_path / f"new/{n}.png", noise(n)) for n in range(2))
    predict(model, first, out, explain=maps)
    names = predict(model, second, out, explain=maps)["map"].tolist()
    assert [path.name for path in maps.glob("*.png")] == names == ["new_1.png.map.png"]
    with pytest.raises(FileExistsError, match="belongs to another run"):
        predict(model, first, tmp_path / "q.csv", explain=maps)


def test_maps_replace_no_map_and_join_no_set(clinic, images, tmp_path):
    first = save(tmp_path / "p1/day/0.png", noise(0, high=60))
    second = save(tmp_path / "p2/day/0.png", noise(1, high=60))
    names = [
        predict(clinic / "model", image, explain=images / "dark")["map"].item()
        for image in (first, second, first)
    ]
    assert names == ["day_0.png.map.png", "day_0.png-2.map.png", "day_0.png.map.png"]
    assert len(list(images.glob("dark/*.map.png"))) == 2
    assert len(load_dataset(images, 16)) == 16
