"""Run the lessons, and renew their stored outputs, the start page and figures/.

    python scripts/redraw.py          every lesson
    python scripts/redraw.py 04 05    those whose names start so; 00 is the start page

The first picture of a cell with {"figure": "name"} in its metadata is saved as
figures/name.png. The LaTeX tables that a lesson writes go there too.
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

from melu_lib.analysis import pairwise_wilcoxon, paper_accuracy, paper_table
from melu_lib.analysis.export import table_bytes

FIGURES = Path(__file__).resolve().parents[1] / "figures"
START, *LESSONS = sorted((FIGURES.parent / "notebooks").glob("[0-9]*.ipynb"))
LEAGUE = START.with_name("league.ipynb")
ORDER = {
    "First class: activations": (1, 2, 11),
    "Between the classes: shapes that are learned": (3, 4),
    "Second class: judging a claim": (5, 6, 7),
    "Further: learning without backpropagation": (8, 9, 10),
}
WIDGET = "application/vnd.jupyter.widget-view+json"


def shrink(encoded: str) -> bytes:
    """With a palette, a plot takes a third of the space."""
    picture = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB")
    png = io.BytesIO()
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(png, "png", optimize=True)
    return png.getvalue()


def for_any_viewer(output: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    """An explorer becomes a plain picture and its caption."""
    data = output.get("data", {})
    if output.get("name") == "stderr":
        # Warnings name this machine's folders, so they stay out.
        print(output.text, file=sys.stderr)
        return []
    if " so far, " in data.get("text/plain", ""):
        return []  # a progress bar, with this machine's times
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


def tidy(cell: nbformat.NotebookNode) -> list[bytes]:
    """Makes a cell's outputs small and fit for any viewer. Returns its pictures."""
    outputs, pictures = [], []
    for output in cell.outputs:
        outputs += for_any_viewer(output)
    for output in outputs:
        if "image/png" in output.get("data", {}):
            pictures.append(shrink(output.data["image/png"]))
            output.data["image/png"] = base64.b64encode(pictures[-1]).decode()
    cell.outputs = outputs
    return pictures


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
    for cell in notebook.cells:
        pictures = tidy(cell) if cell.cell_type == "code" else []
        if "figure" in cell.metadata:
            (FIGURES / f"{cell.metadata.figure}.png").write_bytes(pictures[0])
    nbformat.write(notebook, path)


def list_of_lessons() -> str:
    lines = [
        "## The lessons\n",
        "Each asks one question, and ends with exercises. Take them in this order.",
    ]
    paths = {int(path.name[:2]): path for path in LESSONS}
    for part, numbers in ORDER.items():
        lines.append(f"\n**{part}**\n")
        for number in numbers:
            heading = nbformat.read(paths[number], 4).cells[0].source.splitlines()[0]
            question = heading.split(" ", 2)[2]
            lines.append(f"- Lesson {number}: [{question}]({paths[number].name})")
    return "\n".join(lines)


def start_page() -> nbformat.NotebookNode:
    """The start page, with the lessons and the glossary in the cells that ask."""
    glossary = (FIGURES.parent / "docs/glossary.md").read_text(encoding="utf-8")
    generated = {"lessons": list_of_lessons(), "glossary": f"#{glossary.strip()}"}
    notebook = nbformat.read(START, 4)
    for cell in notebook.cells:
        cell.source = generated.get(cell.metadata.get("generated"), cell.source)
    return notebook


def main(prefixes: list[str]) -> None:
    # The kernel is found as "python", which must be this interpreter.
    os.environ["PATH"] = os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    starts = tuple(prefixes) or ""
    chosen = [
        path for path in [START, *LESSONS, LEAGUE] if path.name.startswith(starts)
    ]
    if not chosen:
        sys.exit(f"No lesson's name starts with {' or '.join(prefixes)}.")
    nbformat.write(start_page(), START)
    for path in chosen:
        if path != START:
            print(path.name, flush=True)
            redraw(path)
    table6 = pairwise_wilcoxon(paper_accuracy()[paper_table(6).columns])
    (FIGURES / "table6.csv").write_bytes(table_bytes(table6.round(6), ".csv"))


if __name__ == "__main__":
    main(sys.argv[1:])
