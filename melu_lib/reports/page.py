"""`melu report`: executes `report.ipynb`, and keeps its text and pictures as one HTML file."""

import html
import uuid
from pathlib import Path

from melu_lib import __version__
from melu_lib.datasets.load import resolve_source
from melu_lib.files import atomic, file_hash, json_hash
from melu_lib.resources import resource
from melu_lib.runs.execution import Executor
from melu_lib.study.reader import Study
from melu_lib.tables import write_csv

_STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; color: #222; max-width: 58rem; margin: auto; padding: 1rem }
h2 { margin-top: 2.4rem; border-bottom: 1px solid #ddd } h3 { font-size: 1rem; color: #555 }
img { max-width: 100% } .anchor-link, .output_stderr { display: none }
table { border-collapse: collapse; border: 0; margin: 1rem 0; font-size: .88rem }
th, td { border: 0; border-bottom: 1px solid #eee; padding: .2rem .8rem; text-align: right }
th:first-child { text-align: left }
.finding { font-size: 1.12rem; background: #eef6fb; border-left: 4px solid #0072b2; padding: .8rem 1rem }
"""


def is_current(study: Study) -> bool:
    """Whether the study's report was made from the results that it holds now."""
    page = study.folder / "report.html"
    return page.exists() and _stamp(study).encode() in page.read_bytes()


def _stamp(study: Study) -> str:
    files = sorted(path for path in study.folder.glob("datasets/**/*") if path.suffix in (".json", ".npz"))
    states = [(path.relative_to(study.folder).parts, path.stat().st_mtime_ns) for path in files]
    made_from = json_hash([__version__, file_hash(resource("notebooks/report.ipynb")), states])
    return f'<meta name="made-from" content="{made_from}">'


def write_report(study: str | Path, data: str | Path | None = None) -> None:
    from nbconvert import HTMLExporter  # Slow to import, and a finished run does without it.

    opened = Study.open(study)
    if not opened.experiments:
        raise ValueError(f"{opened.folder} has no results yet.")
    write_csv(opened.summary(), opened.folder / "summary.csv")
    executed = opened.folder / "executed" / f"report_{uuid.uuid4().hex[:6]}.ipynb"
    parameters = {"study": str(opened.folder), "data": resolve_source(data) if data else None}
    stamp, executor = _stamp(opened), Executor()
    try:
        cause = executor.execute("report.ipynb", executed, parameters)
    finally:
        executor.stop()
    if cause:
        raise RuntimeError(f"The report failed in {executed}: {cause}")
    # The basic template has no scripts, so the page needs no network and no name is read as a formula.
    exporter = HTMLExporter(template_name="basic", exclude_input=True, exclude_output_prompt=True)
    body = exporter.from_filename(str(executed))[0]
    head = f'<meta charset="utf-8"><title>{html.escape(opened.folder.name)}</title><style>{_STYLE}</style>'
    with atomic(opened.folder / "report.html") as scratch:
        scratch.write_text(
            f'<!doctype html><html lang="en"><head>{head}{stamp}</head><body>{body}</body></html>', "utf-8"
        )
    executed.replace(executed.with_name("report.ipynb"))
    print(f"Report: {opened.folder / 'report.html'}")
