import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image
from support import ROOT, TINY, class_folders, noise, save

from melu_lib import Findings, Study, Training, fit, load_model, predict
from melu_lib.cli import main
from melu_lib.models import prediction
from melu_lib.reports import predictions

NAMES = ("<b>", "=1+1", "$x_$")
STORED = ROOT / "tests/study/format1"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Fitted from a study that has moved, and then parted from the study and its images."""
    root = tmp_path_factory.mktemp("fit")
    images = class_folders(root / "old/cells", NAMES)
    Training(
        images,
        root / "old/study",
        activations="melu4@auto,stochastic,elm_rbf",
        **TINY | {"epochs": 30},
    ).run()
    (root / "old").rename(root / "new")
    fit(root / "new/study", root / "fitted")
    shutil.rmtree(root / "new")
    return (root / "fitted").rename(root / "shared")


def test_a_model_stands_alone_and_matches_classes_by_name(
    model, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(prediction, "_CHUNK", 5)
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
        and "too high" not in printed
    )
    with open(tmp_path / "out.csv") as file:
        assert list(csv.DictReader(file))[4]["prediction"] == "'=1+1"
    alone = predict(model, [new / "=1+1/2.png"])
    assert alone["confidence"].item() == pytest.approx(table["confidence"][6], abs=1e-5)
    assert str(model.parent) not in (model / "model.json").read_text()


def test_files_named_one_by_one_go_through_in_one_batch(model, tmp_path, monkeypatch):
    sizes, score = [], prediction.in_batches
    monkeypatch.setattr(
        prediction,
        "in_batches",
        lambda *given: sizes.append(len(given[1])) or score(*given),
    )
    loose = predict(model, str(class_folders(tmp_path, count=3) / "*/*.png"))
    pd.testing.assert_frame_equal(loose, predict(model, tmp_path))
    assert sizes == [6, 6]


def test_scoring_the_training_images_is_called_out(model, tmp_path, capsys):
    predict(model, class_folders(tmp_path, NAMES))
    assert "trained on 24 of these images" in capsys.readouterr().out


@pytest.mark.filterwarnings("default")
def test_unreadable_images_are_named_and_the_rest_are_kept(model, tmp_path, capsys):
    save(tmp_path / "in/1.png", noise(0))
    (tmp_path / "in/2.png").write_bytes(b"no")
    tifffile.imwrite(tmp_path / "in/3.tif", noise(0).astype(np.uint16) * 16)
    assert (
        main(
            [
                "predict",
                str(model),
                str(tmp_path / "in"),
                "--out",
                str(tmp_path / "out.csv"),
            ]
        )
        == 1
    )
    table = pd.read_csv(tmp_path / "out.csv")
    assert (
        table["prediction"].notna().tolist() == [True, False, False]
        and "16-bit" in table["error"][2]
    )
    assert "2 of 3 images were not classified" in capsys.readouterr().err


def test_prediction_uses_the_stored_scale_and_projection(tmp_path):
    for name, level in (("dim", 300), ("bright", 3000)):
        (tmp_path / "set" / name).mkdir(parents=True)
        for index in range(6):
            stack = noise([level, index], (5, 16, 16)).astype(np.uint16) + level
            tifffile.imwrite(
                tmp_path / f"set/{name}/{index}.tif", stack, metadata={"axes": "ZYX"}
            )
    Training(
        tmp_path / "set",
        tmp_path / "study",
        activations="relu",
        projection="max",
        **TINY | {"epochs": 30},
    ).run()
    model = fit(tmp_path / "study", tmp_path / "model")
    assert set(predict(model, tmp_path / "set/dim")["prediction"]) == {"dim"}


def test_unusual_images_skipped_files_and_unlabelled_tables(model, tmp_path, capsys):
    save(tmp_path / "1.png", noise(0))
    save(tmp_path / "2.png", noise(0, (99, 16), high=3))
    save(tmp_path / "3.gif", noise(0))
    with pytest.warns(UserWarning, match="1 images are unlike"):
        assert predict(model, tmp_path)["unusual"].tolist() == ["", "height brightness"]
    assert "3.gif" in capsys.readouterr().out
    (tmp_path / "list.csv").write_text("path\n1.png\n")
    assert (
        predict(model, [tmp_path / "list.csv", str(tmp_path / "1.*")])[
            "prediction"
        ].count()
        == 2
    )
    assert len({path.stat().st_mode for path in model.iterdir()}) == 1


def test_nothing_is_overwritten(model, images, study, tmp_path):
    with pytest.raises(FileExistsError):
        fit(study, model)
    (images / "t.csv").write_text("path,label\ndark/0.png,a\n")
    with pytest.raises(FileExistsError, match="does not hold predictions"):
        predict(model, images / "t.csv", images / "t.csv")


def test_fit_needs_the_same_images_or_to_be_told(images, study, tmp_path):
    Training(images, study, activations="relu,melu4", **TINY).run()
    with pytest.raises(ValueError, match="Unknown ensemble or member 'eENS'"):
        fit(study, tmp_path / "model", ensemble="eENS")
    save(images / "dark/0.png", noise(99))
    with pytest.raises(FileNotFoundError, match=r"have changed.*--data"):
        fit(study, tmp_path / "model")
    model = fit(study, tmp_path / "model", data=images, ensemble="melu4")
    assert [path.name for path in model.glob("*.safetensors")] == [
        "melu4@1.safetensors"
    ]


def test_a_plugin_runs_only_when_it_is_named(images, study, plugin, tmp_path):
    Training(images, study, activations="gain", plugin=plugin, **TINY).run()
    with pytest.raises(ValueError, match="--plugin"):
        fit(study, tmp_path / "model")
    model = fit(study, tmp_path / "model", plugin=plugin)
    plugin.write_text("changed = True")
    for given, cause in ((None, "--plugin"), (plugin, "not the plugin")):
        with pytest.raises(ValueError, match=cause):
            predict(model, images, plugin=given)
    assert (
        predict(model, images, plugin=model / "plugin.py")["prediction"].count() == 16
    )


def test_a_file_with_a_zeroed_tail_is_refused(model, tmp_path):
    path = shutil.copytree(model, tmp_path / "copy") / "stochastic.safetensors"
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    with pytest.raises(ValueError, match=r"stochastic\.safetensors is damaged"):
        load_model(tmp_path / "copy")


@pytest.mark.filterwarnings("ignore:.*unlike any in training")
def test_a_loaded_model_gives_predicts_probabilities_and_gradients(model, tmp_path):
    module = load_model(model)
    assert module.classes == sorted(NAMES) and not module.training
    for shape in ((9, 40), (33, 21, 3)):
        pixels = noise(0, shape, 30, 90)
        expected = predict(model, save(tmp_path / "1.png", pixels)).filter(like="p_")
        batch = (
            torch.tensor(np.atleast_3d(pixels))
            .permute(2, 0, 1)[None]
            .float()
            .requires_grad_()
        )
        np.testing.assert_allclose(module(batch).detach(), expected, atol=1e-4)
    assert torch.autograd.grad(module(batch)[0, 0], batch)[0].abs().sum() > 0
    with pytest.raises(ValueError, match="N, C, H, W"):
        module(torch.zeros(1, 16, 16, 3))
    with pytest.raises(ValueError, match="trained on 8-bit"):
        load_model(model, depth="16-bit")


def test_a_mosaic_scores_as_its_tiles_do(model, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction, "_CHUNK", 5)
    files = sorted(
        class_folders(tmp_path / "tiles", NAMES, count=4, seed=2).glob("*/*.png")
    )[2:]
    tiles = [np.asarray(Image.open(file)) for file in files]
    mosaic = save(tmp_path / "mosaic.png", np.block([tiles[:5], tiles[5:]]))
    with pytest.warns(UserWarning, match="use --tile 16"):
        predict(model, mosaic, out := tmp_path / "out.csv")
    table, alone = predict(model, mosaic, out, tile=16), predict(model, files)
    np.testing.assert_allclose(
        table.filter(like="p_"), alone.filter(like="p_"), atol=1e-5
    )
    assert table[["x", "y"]].to_numpy().tolist() == [
        [x, y] for y in (0, 16) for x in range(0, 80, 16)
    ]
    assert pd.read_csv(tmp_path / "out-maps/areas.csv").iloc[0, 1:].tolist() == [
        0.2,
        0.4,
        0.4,
    ]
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
    monkeypatch.setattr(
        predictions, "write_report", lambda *_, **__: None
    )  # test_report.py runs it.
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


def test_a_study_of_format_1_opens_whole_and_is_complete():
    study = Study.open(STORED / "study")
    released = pd.read_csv(STORED / "summary.csv")
    pd.testing.assert_frame_equal(
        study.summary().iloc[:, : released.shape[1]], released
    )
    assert study.experiment().layers("melu4")[0].module().coefficients.abs().max() > 0
    again = Training(
        STORED / "images", STORED / "study", activations="relu,melu4,elm_raf", **TINY
    )
    assert again.plan()["done"].all()


def test_a_model_of_format_1_predicts_as_it_did(monkeypatch):
    monkeypatch.chdir(STORED)
    expected = pd.read_csv("predictions.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(
        predict("model", "images")[expected.columns],
        expected,
        atol=1e-3,
        check_dtype=False,
    )
