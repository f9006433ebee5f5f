import re
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from support import TINY, TINY_FLAGS, class_folders, melu, noise, save

from melu_lib import Findings, Study, Training
from melu_lib.analysis import calibration, class_metrics
from melu_lib.cli import main


def test_a_run_ends_in_one_self_contained_report_where_names_stay_text(tmp_path):
    images = class_folders(tmp_path / "<i>$y_$", ("<b>", "=1+1", "$x_$"))
    save(images / "<b>/<img src=x>.png", noise(0, low=120, high=180))
    done = melu(
        "run", images, "--out", tmp_path / "study", "--activations", "relu,melu4", *TINY_FLAGS, "--epochs", 30
    )
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "study/report.html").read_text(encoding="utf-8")
    accuracy = Study.open(tmp_path / "study").summary()["accuracy"].iloc[-1]
    assert f"{accuracy:.1%} of 25 images" in page and f"{100 * accuracy:.2f}" in done.stdout
    assert "&lt;b&gt;/&lt;img src=x&gt;.png" in page and "$x_$" in page
    assert not re.search(r"<b>|<i>|<script|<link|import ", page) and str(tmp_path) not in page
    assert re.findall(r'<img[^>]* src="(.{10})', page) == ["data:image"] * 6
    assert "30 epochs" in page and "the unit of the split was the image" in page


def test_a_finding_from_some_of_the_folds_says_so(images, study):
    warning = "Only 1 of the 2 folds were trained and scored."
    partial = Findings(Training(images, study, activations="relu", only_fold=0, **TINY).run())
    assert warning in partial.caveats() and warning in partial.methods()
    whole = Findings(Training(images, study, activations="relu", **TINY).run())
    assert not any("folds were trained" in caveat for caveat in whole.caveats())


def test_findings_name_groups_diverged_members_and_missing_images(images, study, plugin):
    options = {"activations": "relu,elu,explodes", "repeats": 2, "plugin": plugin, "groups": r"(\d)\.png"}
    found = Findings(Training(images, study, **options, **TINY).run())
    assert "from groups that it had not seen" in found.headline() and "group (8 groups)" in found.methods()
    assert "explodes is left out of every figure: diverged." in found.caveats()
    assert "one ReLU network" in found.against_relu()[0] and "2 ReLU seeds" in found.against_relu()[1]
    moved = shutil.move(images, images.with_name("moved"))
    with pytest.raises(FileNotFoundError, match="--data"):
        found.confident_errors()
    pictures, errors = found.confident_errors(moved)
    assert len(pictures) == len(errors) == (found.scores.argmax(1) != found.experiment.labels).sum()


def test_metrics_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    scores, labels = random.dirichlet(np.ones(3), 200), random.integers(0, 3, 200)
    table = class_metrics(scores, labels, ["a", "b", "c"])
    precision, recall, _, support = metrics.precision_recall_fscore_support(labels, scores.argmax(1))
    auc = metrics.roc_auc_score(labels, scores, multi_class="ovr", average=None)
    np.testing.assert_allclose(table, np.column_stack([support, precision, recall, auc]))
    bins = calibration(np.array([[1, 0], [0.94, 0.06], [0.45, 0.55]]), np.array([0, 1, 1]))
    np.testing.assert_allclose(bins, [[0.55, 1, 1], [0.97, 0.5, 2]])


def check(images, capsys, *more):
    code = main(["check", str(images), "--out", str(images.parent / "sheet.png"), *more])
    return code, "".join(capsys.readouterr())


def test_check_passes_a_clean_set_and_draws_it(images, capsys):
    code, printed = check(images, capsys)
    assert code == 0 and "16 x 16 (16)" in printed and "warnings" not in printed
    with Image.open(images.parent / "sheet.png") as sheet:
        assert np.std(sheet.convert("L")) > 30


def test_check_reports_every_fault_in_one_go(images, capsys):
    (images / "dark/bad.png").write_bytes(b"no")
    (images / "notes.txt").touch()
    save(images / "rare/1.png", noise(1))
    save(images / "rare/2.png", noise(1))
    code, printed = check(images, capsys)
    assert code == 1
    for part in (
        "dark/bad.png",
        "notes.txt",
        "rare/1.png = rare/2.png",
        "folds cannot be made",
        "--class-weights",
    ):
        assert part in printed


def test_check_warns_of_shrinking_and_of_shortcuts(tmp_path, capsys):
    for index in range(12):
        save(tmp_path / f"set/a/{index}.png", noise(index, (200 + index, 200)))
        save(tmp_path / f"set/b/{index}.png", noise(index, (300 + index, 200)), format="JPEG")
    printed = check(tmp_path / "set", capsys, "--size", "16")[1]
    assert all(part in printed for part in ("--crop 64", "Image size alone", "File format alone"))
    assert "shrunk" not in check(tmp_path / "set", capsys, "--size", "16", "--crop", "64")[1]
