import ast
import importlib
import json
import os
import re
import sys
from pathlib import Path

import nbformat
import papermill
import pytest
from lessons.cells import LESSONS, START, code, with_solutions

from melu_lib import Recipe, resource
from melu_lib.networks.backbones import fetch_weights
from scripts.redraw import start_page

PUBLIC = [
    "melu_lib",
    *(f"melu_lib.{name}" for name in ("analysis", "elm", "plots", "widgets")),
]
every_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)

# What a lesson's prose says of its own numbers, checked where its cells have run.
CLAIMS = {
    "03_watch_it_learn": "assert melu > narrow + 10 and abs(melu - wide) < 5",
    "11_deep_networks": """
assert (sizes / sizes.shift(-1)).dropna().between(0.15, 0.3).all()
assert (factors["from the slopes"] - factors.measured).abs().max() < 0.08
assert gradients.iloc[0].is_monotonic_increasing and 0.1 < gradients.iloc[0, 2] < 10
right = results.groupby(["normalisation", "activation"]).right.mean()
assert right["none"].max() - right["none"].min() > 30
assert right["batch"].max() - right["batch"].min() < 5 and right["batch"].min() > 90
assert dead > 0.1 and last < 0.01 and factor < 0.9
""",
    "10_real_tissue": """
assert pd.crosstab(tiles.training, names).min(axis=None) > 20
assert not set(data.groups[tiles.training]) & set(data.groups[~tiles.training])
assert set(data.groups[names == "08_EMPTY"]) == {"06", "10"}
assert by_slide.right.mean() < by_tile.right.mean() - 0.03
assert parts.iloc[0, 0] == parts.min(axis=None)
assert parts.iloc[2, 0] > parts.iloc[0, 0] + 0.03
assert parts.iloc[2, 1] < parts.iloc[0, 1] + 0.03
assert 1 < alone["split by slide"].idxmax() < len(alone) - 2
""",
}


@every_lesson
def test_the_lesson_and_its_solutions_run(path, tmp_path, monkeypatch):
    if "PooledImages" in path.read_text(encoding="utf-8"):
        try:
            fetch_weights(Recipe(preset="quick").backbone, "auto")
        except OSError:
            pytest.skip("the lesson's weights cannot be downloaded")
    # The kernel is started as "python", in another folder.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv(
        "PYTHONPATH", str(resource("notebooks").parent), prepend=os.pathsep
    )
    notebook = with_solutions(path)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS.get(path.stem, "")))
    nbformat.write(notebook, tmp_path / "in.ipynb")
    done = papermill.execute_notebook(
        tmp_path / "in.ipynb", None, cwd=tmp_path, progress_bar=False, start_timeout=600
    )
    outputs = [output for cell in code(done) for output in cell.outputs]
    # A figure that fails to draw leaves an error here, yet does not stop the kernel.
    assert [output for output in outputs if output.output_type == "error"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)
    solutions = code(done)[len(code(nbformat.read(path, 4))) : -1]
    assert [cell.source for cell in solutions if not cell.outputs] == []


def test_the_start_page_lists_the_lessons_and_the_glossary():
    assert nbformat.read(START, 4) == start_page(), "run: python scripts/redraw.py 00"
    own = [path.name for path in START.parent.glob("[a-z]*.ipynb")]
    assert [name for name in own if name not in START.read_text("utf-8")] == []
    readme = (START.parent.parent / "README.md").read_text(encoding="utf-8")
    assert [path.name for path in LESSONS if path.name not in readme] == []


@every_lesson
def test_the_stored_lesson_reads_without_a_kernel(path):
    notebook = nbformat.read(path, 4)
    stored = json.dumps(notebook)
    assert len(stored) < 600_000
    assert all(cell.execution_count for cell in code(notebook))
    assert "image/png" in stored
    assert "application/vnd.jupyter.widget" not in stored
    assert not re.search(r"site-packages|[\s\"']/(home|tmp|work|root|Users)/", stored)
    assert stored.count("<details>") >= 2


@every_lesson
def test_the_lesson_imports_only_public_names(path):
    tree = ast.parse("\n".join(cell.source for cell in code(with_solutions(path))))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("melu_lib"):
            assert node.module in PUBLIC
            assert {alias.name for alias in node.names} <= set(
                importlib.import_module(node.module).__all__
            )


@every_lesson
def test_the_cells_can_be_read_aloud(path):
    for cell in code(with_solutions(path)):
        tree = ast.parse(cell.source)
        assert not isinstance(tree.body[0], ast.If), cell.source
        assert 'end=" "' not in cell.source
        assert max(map(len, cell.source.splitlines())) <= 88, cell.source
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign):
                assert not isinstance(node.value, ast.GeneratorExp), cell.source
