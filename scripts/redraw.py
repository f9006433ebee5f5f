"""Run the numbered notebooks, refresh their stored outputs and the start page, and redraw this folder.

    python scripts/redraw.py          every lesson
    python scripts/redraw.py 04 05    those whose names start so; 00 is the start page alone

The picture of a cell with {"figure": "name"} in its metadata is saved here as name.png, as are the LaTeX
tables that a lesson writes.
"""

import base64
import html
import io
import os
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

from melu_lib.analysis import pairwise_wilcoxon, paper_accuracy, paper_table, save_table

FIGURES = Path(__file__).resolve().parents[1] / "figures"
START, *LESSONS = sorted((FIGURES.parent / "notebooks").glob("[0-9]*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


def shrink(encoded: str) -> bytes:
    """With a palette, a plot takes a third of the space."""
    picture, png = (
        Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"),
        io.BytesIO(),
    )
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(png, "png", optimize=True)
    return png.getvalue()


def for_any_viewer(output: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    """An explorer becomes a plain picture and its caption."""
    data = output.get("data", {})
    if output.get("name") == "stderr":
        print(
            output.text, file=sys.stderr
        )  # warnings name this machine's folders, so they stay out
        return []
    if "melu-still" not in data.get("text/html", ""):
        return [] if WIDGET in data else [output]
    caption = "".join(
        f"<div>{html.escape(line)}</div>" for line in data["text/plain"].splitlines()
    )
    parts = [
        {"image/png": data["image/png"]},
        {"text/html": caption, "text/plain": data["text/plain"]},
    ]
    return [nbformat.v4.new_output("display_data", part) for part in parts]


def redraw(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook, store_widget_state=False, record_timing=False, coalesce_streams=True
    )
    with tempfile.TemporaryDirectory() as folder:
        client.execute(cwd=folder)
        for table in Path(folder).glob("*.tex"):
            shutil.copy(table, FIGURES)
    notebook.metadata = {
        "kernelspec": notebook.metadata.kernelspec,
        "language_info": {"name": "python"},
    }
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [
            kept for output in cell.outputs for kept in for_any_viewer(output)
        ]
        for data in (
            output.data
            for output in cell.outputs
            if "image/png" in output.get("data", {})
        ):
            png = shrink(data["image/png"])
            data["image/png"] = base64.b64encode(png).decode()
            if "figure" in cell.metadata:
                (FIGURES / f"{cell.metadata.figure}.png").write_bytes(png)
    nbformat.write(notebook, path)


def start_page() -> nbformat.NotebookNode:
    """The start page, with today's lessons and glossary in the cells whose metadata asks for them."""
    titles = [
        nbformat.read(path, 4).cells[0].source.splitlines()[0].split(" ", 2)
        for path in LESSONS
    ]
    links = [
        f"{n} [{question}]({path.name})"
        for (_, n, question), path in zip(titles, LESSONS, strict=True)
    ]
    generated = {
        "lessons": "\n".join(
            [
                "## The lessons\n",
                "Each asks one question, and ends with exercises.\n",
                *links,
            ]
        ),
        "glossary": "#"
        + (FIGURES.parent / "docs/glossary.md").read_text(encoding="utf-8").strip(),
    }
    notebook = nbformat.read(START, 4)
    for cell in notebook.cells:
        cell.source = generated.get(cell.metadata.get("generated"), cell.source)
    return notebook


def main(prefixes: list[str]) -> None:
    # The kernel is found as "python", which must be this interpreter.
    os.environ["PATH"] = os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    chosen = [
        path
        for path in [START, *LESSONS]
        if path.name.startswith(tuple(prefixes or [""]))
    ]
    if not chosen:
        sys.exit(f"No lesson's name starts with {' or '.join(prefixes)}.")
    nbformat.write(start_page(), START)
    for path in (path for path in chosen if path != START):
        print(path.name, flush=True)
        redraw(path)
    save_table(
        pairwise_wilcoxon(paper_accuracy()[paper_table(6).columns]).round(6),
        FIGURES / "table6.csv",
    )


if __name__ == "__main__":
    main(sys.argv[1:])
