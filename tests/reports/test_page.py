import errno
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest
from support import TINY, class_folders, noise, save

from melu_lib import Findings, Page, Study, Training, plots, resource, write_report
from melu_lib.analysis import class_metrics
from melu_lib.reporting import is_current
from melu_lib.reports.export import planned_files
from melu_lib.support.ledger import LEDGER
from melu_lib.support.outputs import Run

READ_OUT = TINY | {"activations": "readout_melu4_linear"}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A sweep on groups with awkward names, whose report has every section."""
    folder = tmp_path_factory.mktemp("reported")
    images = class_folders(folder / "<i>$y_$", ("<b>", "=1+1", "$x_$"))
    save(images / "<b>/<img src=x>0.png", noise(0, low=120, high=180))
    settings = TINY | {"groups": r"(\d)\.png"}
    members = "relu,relu#1,melu4,readout_melu4_linear"
    Training(
        images, folder / "study", activations=members, **settings | {"epochs": 30}
    ).run()
    Training(images, folder / "study", activations="relu", **settings).run()
    write_report(folder / "study", export=folder / "paper", baseline="melu4")
    return folder


def test_a_report_is_one_file_in_which_names_stay_text(reported):
    page = (reported / "study/report.html").read_text(encoding="utf-8")
    summary = Study.open(reported / "study").summary().set_index("method")
    assert f"{summary['accuracy']['first seeds']:.1%} of 25 images" in page
    assert "&lt;b&gt;/&lt;img src=x&gt;0.png" in page and "$x_$" in page
    assert not re.search(r"<b>|<i>|<script|<link|import ", page)
    assert str(reported) not in page
    sources = re.findall(r'<img[^>]* src="(.{10})', page)
    assert set(sources) == {"data:image"}
    assert len(re.findall(r'<img alt="[^"]{20,}"', page)) == len(sources)
    marked = re.findall(r'<tr class="marked">\s*<td[^>]*>([^<]+)', page)
    assert sorted(marked) == ["first seeds", "relu"]
    assert page.rindex("<h2") < page.index("melu fit study")


def test_the_export_has_the_chosen_baseline_and_the_sweep(reported):
    tables = list(reported.glob("paper/*/against_baseline.csv"))
    assert len(tables) == 1
    table = pd.read_csv(tables[0], index_col="method")
    assert table.index[0] == "melu4@1" and table["seeds"]["relu"] == 2
    recipes = pd.read_csv(reported / "paper/recipes.csv").query("method == 'relu'")
    assert sorted(recipes["recipe"]) == ["epochs=2", "epochs=30"]
    assert not is_current(Study.open(reported / "study"))


def test_the_export_writes_the_files_that_were_settled_and_no_other(reported):
    findings = Findings.of(Study.open(reported / "study"))
    planned = set(planned_files(findings, reported / "paper"))
    written = {path for path in reported.glob("paper/**/*") if path.is_file()}
    written = {path for path in written if path.name != LEDGER}
    assert written <= planned
    unwritten = {path.name for path in planned} - {path.name for path in written}
    assert unwritten == {"wilcoxon.csv", "wilcoxon.tex"}  # These need six sets.


@pytest.mark.parametrize(
    ("name", "cause"), [("classes.csv", "is an input"), ("roc.pdf", "did not write")]
)
def test_an_export_onto_a_users_file_is_refused_before_any_work(
    images, study, name, cause
):
    table = images.with_name("classes.csv" if name == "classes.csv" else "labels.csv")
    rows = [
        f"cells/{p.parent.name}/{p.name},{p.parent.name}" for p in images.glob("*/*")
    ]
    table.write_text("\n".join(["path,label", *rows]))
    Training(table, study, **READ_OUT).run()
    table.with_name(name).touch()
    before = files_below(study.parent)
    with pytest.raises(FileExistsError, match=f"{name} .*{cause}"):
        write_report(study, export=study.parent)
    assert before == files_below(study.parent)


def files_below(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: path.stat().st_mtime_ns for path in files}


def test_a_page_replaces_its_own_files_until_the_user_changes_one(tmp_path):
    page = Page([], tmp_path)
    page.save("errors", pd.DataFrame({"images": [1]}))
    page.save("errors", pd.DataFrame({"images": [2]}))
    assert (tmp_path / "errors.csv").read_text() == "images\n2\n"
    (tmp_path / "errors.csv").write_text("images,seen by\n2,me\n")
    with pytest.raises(FileExistsError, match="changed"):
        page.save("errors", pd.DataFrame({"images": [3]}))


def test_a_read_only_study_is_named_and_can_be_exported(images, study, monkeypatch):
    Training(images, study, **READ_OUT).run()
    before = sorted(study.rglob("*"))
    # The tests may run as root, for whom no folder is read-only.
    make_folder = os.mkdir

    def make_outside_the_study(path, *mode):
        if os.path.dirname(path) == str(study):
            raise OSError(errno.EROFS, "Read-only file system")
        make_folder(path, *mode)

    monkeypatch.setattr(os, "mkdir", make_outside_the_study)
    with pytest.raises(PermissionError, match=r"read-only.*--export"):
        write_report(study)
    paper = study.with_name("paper")
    with Run(paper / "report.html") as earlier:
        (earlier.draft(paper / "other set") / "roc.pdf").touch()
    write_report(study, export=paper)
    assert not (paper / "other set").exists()
    assert sorted(study.rglob("*")) == before

    page = (paper / "report.html").read_text(encoding="utf-8")
    assert "Where it looks" in page and "ensemble" not in page
    assert not re.search("Learning curves|beat the baseline|Group by group", page)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    found = Findings(
        Study.open(resource("data/study")).experiment("lymphoma", "laptop")
    )
    page, scored = Page([found], folder), (found.scores, found.experiment.labels)
    page.show("metrics", found.metrics(), rows=found.main_rows())
    page.show("against_baseline", found.against_baseline())
    names = ["$5 & 10%_# β-actin ≥ 2", "肿瘤 [é] \\x^~", "þ<b>"]
    page.show("classes", class_metrics(*scored, names))
    with pytest.warns(UserWarning, match="Glyph 7"):
        page.draw("roc", plots.plot_roc(*scored, ["bell\a", "b", "c"]), "ROC")
    return folder


def test_exported_figures_are_sound_vectors(exported):
    pdf = (exported / "roc.pdf").read_bytes()
    assert b"/Subtype /Image" not in pdf and b"/Type3" not in pdf
    assert not ElementTree.parse(exported / "roc.svg").findall(".//{*}image")


def test_an_exported_table_is_whole_as_csv_and_rounded_as_latex(exported):
    accuracy = pd.read_csv(exported / "metrics.csv", index_col="name")["accuracy"]
    assert accuracy["eENS"] == pytest.approx(332 / 374) and "relu#1" in accuracy
    latex = (exported / "metrics.tex").read_text()
    assert r"eENS & 88.8\% (85.2\% to 91.6\%)" in latex and "#1" not in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_exported_tables_compile(exported):
    tables = "".join(rf"\input{{{path.stem}}}\par " for path in exported.glob("*.tex"))
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (exported / "paper.tex").write_text(start + tables + r"\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=exported, capture_output=True)
    assert done.returncode == 0, done.stdout.decode(errors="replace")
