import numpy as np
import pandas as pd
import pytest

from melu_lib.analysis import paper_accuracy, save_table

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
