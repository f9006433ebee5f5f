import re
import shlex
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.font_manager import findSystemFonts, get_font
from PIL import Image
from sklearn import metrics
from statsmodels.stats.multitest import multipletests
from support import TINY, TINY_FLAGS, class_folders, melu, noise, save

from melu_lib import Findings, Page, Study, Training, plots, resource
from melu_lib.analysis import calibration, class_metrics
from melu_lib.cli import main
from melu_lib.reports.tables import points


def test_a_run_ends_in_one_self_contained_report_where_names_stay_text(tmp_path):
    images = class_folders(tmp_path / "<i>$y_$", ("<b>", "=1+1", "$x_$"))
    save(images / "<b>/<img src=x>.png", noise(0, low=120, high=180))
    done = melu(
        "run",
        images,
        "--out",
        tmp_path / "study",
        "--activations",
        "relu,melu4",
        *TINY_FLAGS,
        "--epochs",
        30,
    )
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "study/report.html").read_text(encoding="utf-8")
    accuracy = Study.open(tmp_path / "study").summary()["accuracy"].iloc[-1]
    assert (
        f"{accuracy:.1%} of 25 images" in page
        and f"{100 * accuracy:.2f}" in done.stdout
    )
    assert "&lt;b&gt;/&lt;img src=x&gt;.png" in page and "$x_$" in page
    assert (
        not re.search(r"<b>|<i>|<script|<link|import ", page)
        and str(tmp_path) not in page
    )
    assert re.findall(r'<img[^>]* src="(.{10})', page) == ["data:image"] * 7
    assert (
        len(re.findall(r'<img alt="[^"]{20,}"', page)) == 7
        and "width=device-width" in page
    )
    assert (
        re.findall(r'<tr class="marked">\s*<td>(\w+)', page) == ["all"]
        and "eENS" not in page
    )
    assert page.rindex("<h2") < page.index("melu fit study --out study-model")
    assert "30 epochs" in page and "the unit of the split was the image" in page


def test_a_finding_from_some_of_the_folds_says_so(images, study):
    warning = "Only 1 of the 2 folds were trained and scored."
    partial = Findings(
        Training(images, study, activations="relu", only_fold=0, **TINY).run()
    )
    assert warning in partial.caveats() and warning in partial.methods()
    whole = Findings(Training(images, study, activations="relu", **TINY).run())
    assert not any("folds were trained" in caveat for caveat in whole.caveats())


def test_findings_name_groups_diverged_members_and_missing_images(
    images, study, plugin
):
    options = {
        "activations": "relu,elu,explodes",
        "repeats": 2,
        "plugin": plugin,
        "groups": r"(\d)\.png",
    }
    found = Findings(Training(images, study, **options, **TINY).run())
    assert (
        "from groups that it had not seen" in found.headline()
        and "group (8 groups)" in found.methods()
    )
    assert "explodes is left out of every figure: diverged." in found.caveats()
    assert (
        "one ReLU network" in found.against_relu()[0]
        and "2 ReLU seeds" in found.against_relu()[1]
    )
    moved = shutil.move(images, images.with_name("moved"))
    with pytest.raises(FileNotFoundError, match="--data"):
        found.confident_errors()
    pictures, errors = found.confident_errors(moved)
    assert (
        len(pictures)
        == len(errors)
        == (found.scores.argmax(1) != found.experiment.labels).sum()
    )


def test_each_member_is_tested_against_the_baseline_and_errors_are_of_every_kind():
    experiment = Study.open(resource("data/study")).experiment("laryngeal", "laptop")
    found, scores = Findings(experiment), experiment.scores()
    table = found.against_baseline()
    right = {name: each.argmax(1) == experiment.labels for name, each in scores.items()}
    assert list(table.index) == list(scores)[1:]
    assert table["difference"]["elu"] == pytest.approx(
        right["elu"].mean() - right["relu"].mean()
    )
    np.testing.assert_allclose(
        table["p_holm"], multipletests(table["p"], method="holm")[1]
    )
    kinds = found.confusions()
    assert kinds["images"].sum() == (found.scores.argmax(1) != experiment.labels).sum()
    assert not found._errors[: len(kinds)].duplicated(["label", "prediction"]).any()
    assert "too modest" in found.confidence() and "maxInput" in " ".join(found.names())
    assert [points(share) for share in (0.0004, -0.00002, 0, 0.123)] == [
        "+0.04",
        "-0.002",
        "+0.0",
        "+12.3",
    ]


def test_next_steps_are_whole_commands_and_leave_out_what_was_done(
    images, study, plugin, monkeypatch, capsys
):
    monkeypatch.chdir(study.parent)
    for index in range(20):
        save(images / f"dark/more {index}.png", noise(index, high=60))
    first = Findings(
        Training(
            images, study, activations="relu", only_fold=0, flip=False, **TINY
        ).run()
    )
    commands = [command for _, command in first.next_steps()]
    assert [command.split()[1] for command in commands[-4:]] == [
        "fit",
        "predict",
        "report",
        "report",
    ]
    assert sum("--class-weights" in command for command in commands) == 1
    assert main([*shlex.split(commands[0])[1:], "--dry-run"]) == 0
    assert "1 to train, 1 done" in capsys.readouterr().out

    failed = Training(
        images, study, activations="explodes", plugin=plugin, class_weights=True, **TINY
    ).run()
    assert "Lower the learning rate" in (steps := Findings(failed).next_steps())[0][0]
    assert (
        "--learning-rate 0.001" in steps[0][1]
        and "--plugin" in steps[0][1]
        and "melu fit" not in str(steps)
    )
    assert "--class-weights" in str(first.experiment.notes)
    assert "class-weights" not in str([first.next_steps(), first.caveats()])


@pytest.mark.parametrize(
    ("training", "held_out", "warned"),
    [(0.4, 0.5, True), (0.4, 0.68, False), (0.1, 0.5, False)],
)
def test_a_high_loss_that_still_falls_is_called_too_soon(
    images, study, training, held_out, warned
):
    experiment = Training(images, study, activations="relu", **TINY).run()
    for result in experiment.stored.results["relu"].values():
        result.arrays.update(
            losses=np.array([training]),
            held_out_losses=np.array([[3, 0.7], [4, held_out]]),
        )
    steps = [
        command
        for reason, command in Findings(experiment).next_steps()
        if "too soon" in reason
    ]
    assert len(steps) == warned and all("--epochs 6" in command for command in steps)


def test_a_class_that_is_never_predicted_is_named(images, study):
    experiment = Training(images, study, activations="relu", **TINY).run()
    for result in experiment.stored.results["relu"].values():
        result.arrays["scores"][:] = 0.9, 0.1
    assert "The ensemble never named light." in Findings(experiment).caveats()
    assert any(
        "called light" in why and "melu check" in how
        for why, how in Findings(experiment).next_steps()
    )


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("paper")
    found = Findings(Study.open(resource("data/study")).experiment("cho", "laptop"))
    page, names = (
        Page([found], tmp_path),
        ["$5 & 10%_#", "β-actin ≥ 2", "肿瘤", "[é] \\x^~", "þ<b>"],
    )
    page.show("metrics", found.metrics())
    page.show("against_baseline", found.against_baseline())
    page.show("classes", class_metrics(found.scores, found.experiment.labels, names))
    page.draw(
        "roc",
        plots.plot_roc(found.scores, found.experiment.labels, found.experiment.classes),
        "ROC",
    )
    return tmp_path


def test_exported_figures_are_vectors_and_tables_keep_their_numbers(exported):
    pdf = (exported / "roc.pdf").read_bytes()
    assert (
        b"/Subtype /Image" not in pdf
        and b"/Type3" not in pdf
        and "<image" not in (exported / "roc.svg").read_text()
    )
    assert pd.read_csv(exported / "metrics.csv", index_col="name")["accuracy"][
        "eENS"
    ] == pytest.approx(325 / 327)
    assert r"eENS & 99.4\% (97.8\% to 99.8\%)" in (exported / "metrics.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_exported_tables_compile(exported):
    tables = "".join(rf"\input{{{path.stem}}}\par " for path in exported.glob("*.tex"))
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (exported / "paper.tex").write_text(start + tables + r"\end{document}")
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"],
        cwd=exported,
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")


def test_long_names_stay_apart_and_many_classes_keep_their_counts():
    names = [
        f"invasive ductal carcinoma of grade {k} with lymphocytic infiltrate"
        for k in range(30)
    ]
    ax, scale = plots.plot_confusion(
        pd.DataFrame(7 * np.eye(30, dtype=int), names, names)
    ).axes
    assert len({label.get_text() for label in ax.get_yticklabels()}) == 30
    assert [text.get_text() for text in ax.texts].count(
        "7"
    ) == 30 and "share" in scale.get_ylabel()


@pytest.mark.filterwarnings("error")
def test_chinese_names_are_drawn_in_an_installed_font(tmp_path):
    if not any(get_font(path).get_char_index(ord("肿")) for path in findSystemFonts()):
        pytest.skip("no Chinese font")
    names = ["肿瘤", "基质"]
    plots.plot_confusion(pd.DataFrame([[1, 0], [0, 1]], names, names), "肿").savefig(
        tmp_path / "a.png"
    )


def test_metrics_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    scores, labels = random.dirichlet(np.ones(3), 200), random.integers(0, 3, 200)
    table = class_metrics(scores, labels, ["a", "b", "c"])
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        labels, scores.argmax(1)
    )
    auc = metrics.roc_auc_score(labels, scores, multi_class="ovr", average=None)
    np.testing.assert_allclose(
        table, np.column_stack([support, precision, recall, auc])
    )
    bins = calibration(
        np.array([[1, 0], [0.94, 0.06], [0.45, 0.55]]), np.array([0, 1, 1])
    )
    np.testing.assert_allclose(bins, [[0.55, 1, 1], [0.97, 0.5, 2]])


def check(images, capsys, *more):
    code = main(
        ["check", str(images), "--out", str(images.parent / "sheet.png"), *more]
    )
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
        save(
            tmp_path / f"set/b/{index}.png",
            noise(index, (300 + index, 200)),
            format="JPEG",
        )
    printed = check(tmp_path / "set", capsys, "--size", "16")[1]
    assert all(
        part in printed
        for part in ("--crop 64", "Image size alone", "File format alone")
    )
    assert (
        "shrunk"
        not in check(tmp_path / "set", capsys, "--size", "16", "--crop", "64")[1]
    )
