import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from melu_lib.analysis import pairwise_wilcoxon, paper_accuracy, paper_table, save_table

TABLE = pd.DataFrame(
    {"$x_$": [0.12345, np.nan], "note": ["<b>", "50% & \\more"]}, index=["=1+1", "[a]"]
)


def test_latex_shows_text_as_text(tmp_path):
    save_table(TABLE, tmp_path / "t.tex", decimals=2)
    lines = (tmp_path / "t.tex").read_text().splitlines()
    assert r" & \$x\_\$ & note \\" in lines
    assert r"=1+1 & 0.12 & \textless{}b\textgreater{} \\" in lines
    assert r"{[}a] &  & 50\% \& \textbackslash{}more \\" in lines


def test_csv_keeps_the_row_names_and_runs_no_formula(tmp_path):
    save_table(TABLE, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,0.12345,<b>"
    save_table(paper_accuracy(), tmp_path / "paper.csv")
    assert pd.read_csv(tmp_path / "paper.csv", index_col=[0, 1]).equals(
        paper_accuracy()
    )


def test_another_format_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\.csv or \.tex"):
        save_table(TABLE, tmp_path / "t.docx")


def test_a_table_replaces_its_own_earlier_file_and_never_an_edited_one(tmp_path):
    path = tmp_path / "t.tex"
    assert save_table(TABLE, path) == save_table(TABLE, path, decimals=1) == path
    assert "0.1 &" in path.read_text()
    path.write_text("edited for the journal")
    for _ in range(2):
        with pytest.warns(UserWarning, match="t_2.tex"):
            assert "0.123" in save_table(TABLE, path).read_text()
    assert path.read_text() == "edited for the journal"
    assert sorted(file.name for file in tmp_path.glob("*.tex")) == ["t.tex", "t_2.tex"]


def test_each_part_of_a_wide_table_names_its_rows(tmp_path):
    table = paper_accuracy().head(1)
    lines = save_table(table, tmp_path / "t.tex", 2).read_text().splitlines()
    heads, rows = (
        [line[:-3].split(" & ")[2:] for line in lines if line.startswith(start)]
        for start in ("backbone & dataset & ", "resnet50 & CH & ")
    )
    assert len(rows) > 1
    assert list(np.hstack(heads)) == [name.replace("_", r"\_") for name in table]
    assert list(np.hstack(rows)) == [f"{value:.2f}" for value in table.iloc[0]]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_wide_tables_fit_a_page(tmp_path):
    tables = [
        pairwise_wilcoxon(paper_accuracy()[paper_table(6).columns]),
        paper_table(4).head(),
        pd.DataFrame({"NOTE": ["a long remark " * 20], "WWW MMM": ["50% @ <1"]}, ["a"]),
    ]
    body = ""
    for number, table in enumerate(tables):
        save_table(table, tmp_path / f"t{number}.tex")
        body += rf"\input{{t{number}}}\par "
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(start + body + r"\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert rb"Overfull \hbox" not in done.stdout
