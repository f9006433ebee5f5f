import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image
from support import ROOT, TINY, noise

from melu_lib import Training, fit, load_model, predict
from melu_lib.cli import main

onnxruntime = pytest.importorskip("onnxruntime")
STORED = ROOT / "tests/study/format1"


def test_a_model_of_format_1_exports_and_a_wrong_export_is_not_kept(
    tmp_path, monkeypatch, capsys
):
    programs, export = [], torch.onnx.export
    monkeypatch.setattr(
        torch.onnx,
        "export",
        lambda *a, **k: programs.append(export(*a, **k)) or programs[0],
    )
    assert (
        main(["export", str(STORED / "model"), "--out", str(tmp_path / "model.onnx")])
        == 0
    )
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["model.onnx"]
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [
        "dark",
        "light",
    ]
    expected = pd.read_csv(STORED / "predictions.csv")
    pixels = np.array(
        [[Image.open(STORED / path)] for path in expected["path"]], np.float32
    )
    np.testing.assert_allclose(
        session.run(None, {"pixels": pixels})[0], expected.filter(like="p_"), atol=1e-4
    )
    with pytest.raises(
        Exception, match="out of data bounds"
    ):  # Channels last, by mistake.
        session.run(None, {"pixels": np.zeros((1, 16, 16, 3), np.float32)})

    other = shutil.copytree(STORED / "model", tmp_path / "other") / "model.json"
    other.write_text(
        json.dumps(json.loads(other.read_text()) | {"scaling": {"8-bit": [0, 60]}})
    )
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: programs[0])
    assert (
        main(["export", str(other.parent), "--out", str(tmp_path / "other.onnx")]) == 1
    )
    assert (
        "differs from melu predict" in capsys.readouterr().err
        and not (tmp_path / "other.onnx").exists()
    )


def test_channels_crop_and_scale_are_inside_the_model(tmp_path):
    stacks = np.array(
        [
            noise(index, (4, 30, 14)).astype(np.uint16) * (3 + index)
            for index in range(8)
        ]
    )
    for index, stack in enumerate(stacks):
        (folder := tmp_path / "set" / "ab"[index // 4]).mkdir(
            parents=True, exist_ok=True
        )
        tifffile.imwrite(
            folder / f"{index}.tif", stack, imagej=True, metadata={"axes": "CYX"}
        )
    Training(
        tmp_path / "set",
        tmp_path / "study",
        activations="elm_rbf",
        channels="3,1",
        crop=21,
        **TINY,
    ).run()
    model = fit(tmp_path / "study", tmp_path / "model")
    expected = predict(model, tmp_path / "set").filter(like="p_")
    assert np.ptp(expected["p_a"]) > 0.2
    np.testing.assert_allclose(
        load_model(model)(torch.tensor(stacks)).detach(), expected, atol=2e-3
    )


def test_a_read_out_exports(images, study, tmp_path):
    Training(
        images,
        study,
        activations="readout_melu2",
        read_layers="last",
        flip=False,
        **TINY,
    ).run()
    model = fit(study, tmp_path / "model")
    assert main(["export", str(model), "--out", str(tmp_path / "model.onnx")]) == 0
    expected = predict(model, images)
    pixels = np.array([[Image.open(path)] for path in expected["path"]], np.float32)
    (scores,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"pixels": pixels}
    )
    assert np.ptp(expected["p_dark"]) > 0.5
    np.testing.assert_allclose(scores, expected.filter(like="p_"), atol=2e-3)
