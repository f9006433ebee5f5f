"""The assignment. nbgrader marks one folder; the many wrong answers need no kernel."""

import copy
import json
import os
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from support import ROOT

pytest.importorskip("nbgrader", reason="the extra `marking` is not installed")

from assignment.marking import SOLUTION, mark, release
from assignment.submission import name_of, with_answers

SOLVED = {name_of(cell): cell for cell in nbformat.read(SOLUTION, 4).cells}
CHECKS = {
    name: cell.metadata.nbgrader.points
    for name, cell in SOLVED.items()
    if cell.metadata.nbgrader.grade and cell.cell_type == "code"
}
SLOW = ["picture", "race"]


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    path = tmp_path_factory.mktemp("release") / "assignment.ipynb"
    return nbformat.read(release(path, "http://127.0.0.1:8000"), 4)


def solved(blank, student):
    notebook = copy.deepcopy(blank)
    for cell in notebook.cells[1:]:
        if cell.metadata.nbgrader.solution:
            cell.source = SOLVED[name_of(cell)].source
    cell_of(notebook, "student_answer").source = f"student_number = {student!r}"
    return notebook


def cell_of(notebook, name):
    return next(cell for cell in notebook.cells if name_of(cell) == name)


def add_after(notebook, name, cell):
    notebook.cells.insert(notebook.cells.index(cell_of(notebook, name)) + 1, cell)


def attempt(student="1234567", skip=("activation",), **answers):
    """Runs the solution, with `answers` in place of its own. `failed` names checks."""
    sources = {"student_answer": f"student_number = {student!r}"} | answers
    names, failed = {}, []
    for name, cell in SOLVED.items():
        if cell.cell_type == "code" and name not in [*SLOW, *skip]:
            try:
                exec(sources.get(name, cell.source), names)
            except AssertionError:
                failed.append(name)
    return SimpleNamespace(**names, failed=failed)


def test_the_students_copy_installs_the_package_and_holds_no_solution(blank):
    assert '"http://127.0.0.1:8000/downloads/melu_lib-' in blank.cells[0].source
    text = json.dumps(blank)
    for secret in ["SOLUTION", "hidden_check", "np.sign", "ripple", "np.ceil"]:
        assert secret in SOLUTION.read_text(encoding="utf-8") and secret not in text
    points = [cell.metadata.nbgrader.get("points", 0) for cell in SOLVED.values()]
    assert f"{sum(points)} marks: {sum(CHECKS.values())} for code" in text


def test_a_folder_of_answers_is_marked(blank, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PATH", os.defpath)  # as under make, with .venv not activated
    answers = tmp_path / "answers"
    (answers / "Zoë/.ipynb_checkpoints").mkdir(parents=True)
    good = solved(blank, " S0123 ")
    add_after(good, "trainer", nbformat.v4.new_code_cell("SEEDS = 3"))
    cell_of(good, "hat_answer").source += (
        "\nimport warnings\nquiet = hat\n"
        "def hat(*given):\n    warnings.warn('harmless')\n    return quiet(*given)"
    )
    nbformat.write(good, answers / "Zoë/my work (1).ipynb")
    nbformat.write(good, answers / "Zoë/.ipynb_checkpoints/old.ipynb")
    empty = copy.deepcopy(blank)
    cell_of(empty, "student_answer").source = "student_number = 's0123'"
    cell_of(empty, "hat").source = "pass"
    cell_of(empty, "hat_slope").metadata.tags = ["skip-execution"]
    empty.cells.remove(cell_of(empty, "backward"))
    nbformat.write(empty, answers / "empty.ipynb")
    (answers / "=scan.pdf").write_bytes(b"%PDF\xff")
    nbformat.write(nbformat.v4.new_notebook(), answers / "other.ipynb")

    table = pd.read_csv(mark(answers, tmp_path / "marks"))
    scan, good, empty, other = table.to_dict("records")
    assert {name: good[name] for name in CHECKS} == CHECKS
    assert good["automatic"] == 16 and good["file"].endswith("my work (1).ipynb")
    assert [empty[name] for name in [*CHECKS, "automatic"]] == [0] * (len(CHECKS) + 1)
    assert table[["reason", "conclusion"]].isna().all(axis=None)
    assert good["student"] == "s0123" and "this student number" in good["note"]
    assert scan["file"] == "'=scan.pdf" and "cannot be read" in scan["note"]
    assert "none of the assignment" in other["note"] and pd.isna(other["automatic"])
    ran = nbformat.read(tmp_path / "marks" / good["notebook"], 4)
    outputs = [output for cell in ran.cells for output in cell.get("outputs", [])]
    assert [output for output in outputs if output.output_type == "error"] == []
    assert "pip" not in ran.cells[0].source
    race = cell_of(ran, "race").outputs[-1].data["text/plain"]
    assert "learning" in race and "NaN" not in race
    with pytest.raises(FileExistsError):  # The marker may have filled in the texts.
        mark(answers, tmp_path / "marks")


def test_an_answer_in_a_pasted_cell_runs_before_its_check(blank, tmp_path):
    notebook = copy.deepcopy(blank)
    pasted = copy.deepcopy(cell_of(notebook, "hat_answer"))
    pasted.id, pasted.source = "pasted", "!pip -q install x\nhat = 1"
    add_after(notebook, "hat_answer", pasted)
    nbformat.write(notebook, tmp_path / "in.ipynb")
    rebuilt = with_answers(blank, tmp_path / "in.ipynb")
    check = rebuilt.cells.index(cell_of(rebuilt, "hat"))
    assert rebuilt.cells[check - 1].source == "pass\nhat = 1"


def test_each_student_has_a_task_that_the_solution_fits_and_a_friends_does_not():
    friend = attempt("1000000")
    gradients = friend.grad_x.tolist(), float(friend.grad_c)
    copied = {"backward_answer": f"grad_x, grad_c = {gradients}"}
    assert attempt(1000000, **copied).failed == []
    for student in range(1000001, 1000011):
        assert attempt(student).failed == []
        assert attempt(student, **copied).failed == ["backward"]


def changed(name, old, new):
    assert old in SOLVED[name].source
    return {name: SOLVED[name].source.replace(old, new)}


def formula(arguments, body):
    return {"activation_answer": f"def mine(x, {arguments}):\n    return {body}"}


LEAKY = "x.relu() + my.left_slope * x.clamp(max=0)"
LEARNING, SIZE = '"mine", my.width, my.epochs, learn_shape=False', "my.width * 6 / 4"
WRONG = {
    "a hat that goes below zero": (
        "hat",
        changed("hat_answer", "centre), 0)", "centre), -9)"),
    ),
    "a hat of height one": (
        "hat",
        changed("hat_answer", "centre), 0)", "centre), 0) / half_width"),
    ),
    "the slope's sign": (
        "hat_slope",
        changed("hat_slope_answer", "(centre - x)", "(x - centre)"),
    ),
    "a slope outside the hat": (
        "hat_slope",
        changed("hat_slope_answer", " * inside", ""),
    ),
    "ReLU's slope forgotten": ("backward", changed("backward_answer", "1 + ", "")),
    "a mean over the batch": ("backward", changed("backward_answer", "sum", "mean")),
    "PReLU": (
        "activation",
        formula("a=my.left_slope, b=1.0", "b * x.relu() + a * x.clamp(max=0)"),
    ),
    "nothing learned": ("activation", formula("", f"{LEAKY} + x.relu().tanh()")),
    "a parameter without gradient": (
        "activation",
        formula("a=0.5", f"{LEAKY} + a.detach() * x.relu().tanh()"),
    ),
    "another's slope": (
        "left_slope",
        changed("activation_answer", "my.left_slope", "my.left_slope + 0.01"),
    ),
    "ReLU as the control for learning": (
        "control_for_learning",
        changed("controls_answer", LEARNING, '"relu", my.width, my.epochs'),
    ),
    "as many units": ("control_for_size", changed("controls_answer", SIZE, "my.width")),
    "far more units": ("control_for_size", changed("controls_answer", SIZE, "64")),
    "a shorter training": (
        "control_for_size",
        changed("controls_answer", "4)), my.epochs", "4)), 50"),
    ),
    "not significant, so equal": (
        "verdicts",
        changed("reading_answer", '"cannot be told apart"', '"equal"'),
    ),
    "better by the mean": (
        "verdicts",
        changed("reading_answer", "results.low", "results.difference"),
    ),
    "not significant, so ruled out": (
        "ruled_out",
        changed("reading_answer", "results.high < 2", "results.low < 0"),
    ),
}


@pytest.mark.parametrize("mistake", WRONG)
def test_a_typical_mistake_loses_its_own_marks(mistake):
    check, answer = WRONG[mistake]
    skip = ["control_for_size"] if check == "activation" else ["activation"]
    assert attempt(skip=skip, **answer).failed == [check]
