import numpy as np
import pandas as pd
import pytest
from pydicom import Dataset
from pydicom.uid import BasicTextSRStorage, SecondaryCaptureImageStorage, generate_uid
from support import TINY_FLAGS, noise, save

from melu_lib import predict
from melu_lib.cli import main


def dark(seed):
    return noise([7, seed], (16, 16, 3), 0, 60)


def light(seed):
    return noise([7, seed], (16, 16, 3), 120, 180)


def test_unlabelled_images_get_a_row_for_each_patient_by_the_models_rule(
    clinic, tmp_path
):
    for view, pixels in enumerate([dark(0), dark(1), light(2)]):
        save(tmp_path / f"new/patient10_{view}.png", pixels)
    save(tmp_path / "new/patient9_0.png", light(3))
    (tmp_path / "new/patient11_0.png").write_bytes(b"no")
    with pytest.warns(UserWarning, match="not classified"):
        table = predict(clinic / "model", tmp_path / "new", tmp_path / "p.csv")
    groups = pd.read_csv(tmp_path / "p-groups.csv").fillna({"prediction": ""})
    columns = ["group", "prediction", "images", "agree", "errors"]
    assert groups[columns].to_numpy().tolist() == [
        [9, "light", 1, 1, 0],
        [10, "dark", 3, 2, 0],
        [11, "", 0, 0, 1],
    ]
    assert groups["confidence"][1] == pytest.approx(table["p_dark"][1:4].mean(), 1e-5)


def test_names_that_do_not_fit_get_groups_only_when_told(clinic, tmp_path):
    files = [save(tmp_path / f"new/mouse-a-{n}.png", dark(n)) for n in range(2)]
    model, out = clinic / "model", tmp_path / "p.csv"
    predict(model, files, out, groups="mouse-(.)")
    groups = pd.read_csv(tmp_path / "p-groups.csv")
    assert groups[["group", "images"]].to_numpy().tolist() == [["a", 2]]
    assert "group" not in predict(model, files, out)
    assert not (tmp_path / "p-groups.csv").exists()
    with pytest.raises(ValueError, match="does not match"):
        predict(model, files, out, groups=r"rat(\d)")


def test_new_images_of_training_patients_are_not_counted_as_unseen(
    clinic, tmp_path, capsys
):
    for seed, patient in enumerate([1, 1, 7, 8]):
        save(tmp_path / f"dark/patient{patient}_{seed}.png", dark(seed))
    save(tmp_path / "light/patient9_0.png", light(0))
    model = clinic / "model"
    assert predict(model, tmp_path)["trained_on"].tolist() == ["group"] * 2 + [""] * 3
    printed = capsys.readouterr().out
    assert "on 3 labelled images" in printed and "100.0% of 3 groups" in printed
    predict(model, tmp_path, new_groups=True)
    assert "on 5 labelled images" in capsys.readouterr().out

    # Neither other groups nor a stray name hide them.
    save(tmp_path / "light/stray_0.png", light(1))
    for groups in (None, "none", r"(_\d)"):
        table = predict(model, tmp_path, groups=groups)
        assert table["trained_on"].tolist() == ["group"] * 2 + [""] * 4


def save_dicom(path, pixels, patient):
    file = Dataset()
    file.SOPClassUID, file.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    file.PatientID, file.PatientName = patient, "Secret^Name"
    file.set_pixel_data(pixels[..., 0].copy(), "MONOCHROME2", 8)
    path.parent.mkdir(exist_ok=True, parents=True)
    file.save_as(path, enforce_file_format=True)


def test_a_dicom_report_among_loose_files_is_skipped(clinic, tmp_path, capsys):
    report = Dataset()
    report.SOPClassUID, report.SOPInstanceUID = BasicTextSRStorage, generate_uid()
    report.save_as(tmp_path / "SR1", implicit_vr=True, enforce_file_format=True)
    save(tmp_path / "new.png", dark(0))
    assert len(predict(clinic / "model", tmp_path / "*")) == 1
    assert "Skipped 1 that are not images" in capsys.readouterr().out


def write_lab(folder, kind, patients):
    """A table with a lab's own columns, whose ids lack the files' extension."""
    rows = []
    for patient in patients:
        diagnosis, make = [("benign", dark), ("tumour", light)][patient % 2]
        for view in range(3):
            number = 10 * patient + view
            image = f"IMG{number * 7919 % 10_000:04}"
            path = folder / f"scans/{image}.{kind}"
            if kind == "dcm":
                save_dicom(path, make(number), f"P{patient}")
            else:
                save(path, make(number), lossless=True)
            rows.append((image, diagnosis, f"P{patient}"))
    table = pd.DataFrame(rows, columns=["image_id", "dx", "patient_id"])
    columns = ["image_id", "dx"] if kind == "dcm" else table.columns
    table[columns].to_csv(folder / "cases.csv", index=False)
    return table


@pytest.mark.parametrize("kind", ["dcm", "webp"])
def test_from_a_labs_table_to_a_row_for_each_patient(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lab(tmp_path / "old", kind, range(6))
    new = write_lab(tmp_path / "new", kind, [7, 8])
    if kind == "webp":  # The patients are known from the table alone.
        new.drop(columns="dx").to_csv("new/cases.csv", index=False)
    members = ["--activations", "readout_melu2_linear", "--no-report"]
    for command in (
        ["check", "old/cases.csv", *TINY_FLAGS[:4]],
        ["run", "old/cases.csv", "--out", "study", *TINY_FLAGS, *members],
        ["fit", "study", "--out", "model"],
        ["predict", "model", "new/scans" if kind == "dcm" else "new/cases.csv"],
    ):
        assert main(command) == 0
    groups = pd.read_csv("predictions-groups.csv")
    np.testing.assert_array_equal(
        groups[["group", "prediction", "images"]],
        np.array([["P7", "tumour", 3], ["P8", "benign", 3]], object),
    )
    assert not any(b"Secret" in file.read_bytes() for file in tmp_path.glob("model/*"))
