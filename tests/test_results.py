import re

from support import ROOT

from melu_lib import Study
from scripts.results import tables


def test_the_published_tables_follow_from_the_shipped_scores():
    published = "".join(
        (ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("results", "elm")
    )
    for name, table in tables(Study.open(ROOT / "data/study")).items():
        assert f"\n\n{table}\n\n" in published, (
            f"{name} is not what scripts/results.py prints"
        )


def test_the_readme_repeats_accuracies_that_the_tables_have():
    findings = (
        (ROOT / "README.md")
        .read_text("utf-8")
        .partition("## Findings")[2]
        .partition("\n## ")[0]
    )
    published = "".join(
        (ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("results", "elm")
    )
    accuracies = re.findall(r"\| \**(\d+\.\d\d)\b", findings)
    assert (
        accuracies
        and [accuracy for accuracy in accuracies if accuracy not in published] == []
    )


def test_the_shipped_study_is_small_and_holds_scores_and_settings_alone():
    files = [
        path for path in (ROOT / "data/study/datasets").rglob("*.*") if path.is_file()
    ]
    assert {path.suffix for path in files} == {".json", ".npz"}
    assert sum(path.stat().st_size for path in files) < 40e6
