"""Where the files for a paper go. All are settled before the report is made."""

import math
from collections.abc import Sequence
from pathlib import Path

from melu_lib.reports.comparison import SETS_ON_A_PAGE
from melu_lib.reports.findings import Findings
from melu_lib.study.experiment import Experiment
from melu_lib.study.sweeps import sweeps

FIGURE_SUFFIXES = (".pdf", ".svg")

# What `report.ipynb` draws, shows and saves for an experiment.
_FIGURES = (
    "accuracies",
    "against_baseline",
    "confusion",
    "roc",
    "calibration",
    "errors",
    "evidence",
    "losses",
)
_TABLES = (
    "metrics",
    "against_baseline",
    "groups",
    "classes",
    "commonest_confusions",
    "errors",
)
_DATA = ("predictions", "confusion")


def folder_of(found: Findings, findings: Sequence[Findings], export: Path) -> Path:
    """Of several experiments, each has a subfolder."""
    if len(findings) == 1:
        return export
    return export / "_".join(found.experiment.stored.folder.parts[-3:])


def named_sweeps(findings: Sequence[Findings]) -> dict[str, list[Experiment]]:
    """By the name of each one's table."""
    found = sweeps([each.experiment for each in findings if each.ensemble])
    if len(found) == 1:
        return {"recipes": found[0]}
    return {f"recipes_{number}": sweep for number, sweep in enumerate(found, 1)}


def standings_files(name: str, sets: int) -> list[str]:
    """What `Page.standings` saves: all as CSV, and LaTeX in parts that fit a page."""
    parts = range(2, 3 + math.ceil(sets / SETS_ON_A_PAGE))
    return [f"{name}.csv", f"{name}.tex", *(f"{name}_{part}.tex" for part in parts)]


def planned_files(findings: Sequence[Findings], export: Path) -> list[Path]:
    """Every file that the report may write."""
    files = [export / "report.html"]
    if len(findings) > 1:
        names = [
            *standings_files("all_sets", len(findings)),
            "wilcoxon.csv",
            "wilcoxon.tex",
        ]
        names += [f"all_sets{suffix}" for suffix in FIGURE_SUFFIXES]
        files += [export / name for name in names]
    for name in named_sweeps(findings):
        files += [export / f"{name}.csv", export / f"{name}.tex"]
    for found in findings:
        folder = folder_of(found, findings, export)
        learned = [f"learned_{member}" for member in found.learned_layers()]
        for name in (*_FIGURES, *learned):
            files += [folder / f"{name}{suffix}" for suffix in FIGURE_SUFFIXES]
        files += [folder / f"{name}.tex" for name in _TABLES]
        files += [folder / f"{name}.csv" for name in _TABLES + _DATA]
    return files
