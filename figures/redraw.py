"""Run the numbered notebooks, refresh their stored outputs, and redraw this folder.

    python figures/redraw.py          every lesson
    python figures/redraw.py 04 05    those whose names start so

The picture of a cell with {"figure": "name"} in its metadata is saved here as name.png.
"""

import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

from melu_lib.analysis import pairwise_wilcoxon, paper_accuracy, paper_table, save_table

FIGURES = Path(__file__).resolve().parent
WIDGET = "application/vnd.jupyter.widget-view+json"


def shrink(encoded: str) -> bytes:
    """With a palette, a plot takes a third of the space."""
    picture, png = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"), io.BytesIO()
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(png, "png", optimize=True)
    return png.getvalue()


def redraw(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, store_widget_state=False, record_timing=False, coalesce_streams=True)
    client.execute(cwd=path.parent)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        for output in [output for output in cell.outputs if output.get("name") == "stderr"]:
            print(output.text, file=sys.stderr)  # warnings name this machine's folders, so they stay out
            cell.outputs.remove(output)
        for data in (output.data for output in cell.outputs if "data" in output):
            data.pop(WIDGET, None)  # without a kernel it would hide the still picture beside it
            if "image/png" in data:
                png = shrink(data["image/png"])
                data["image/png"] = base64.b64encode(png).decode()
                if "figure" in cell.metadata:
                    (FIGURES / f"{cell.metadata.figure}.png").write_bytes(png)
    nbformat.write(notebook, path)


def main(prefixes: list[str]) -> None:
    # The kernel is found as "python", which must be this interpreter.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    lessons = sorted((FIGURES.parent / "notebooks").glob("[0-9]*.ipynb"))
    lessons = [path for path in lessons if path.name.startswith(tuple(prefixes or [""]))]
    if not lessons:
        sys.exit(f"No lesson's name starts with {' or '.join(prefixes)}.")
    for path in lessons:
        print(path.name, flush=True)
        redraw(path)
    table = pairwise_wilcoxon(paper_accuracy()[paper_table(6).columns]).round(6)
    for suffix in ("csv", "tex"):
        save_table(table, FIGURES / f"table6.{suffix}")


if __name__ == "__main__":
    main(sys.argv[1:])
