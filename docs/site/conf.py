"""Sphinx's settings for `make site`. The pages are the README, docs/*.md and the stored notebooks.

A cell with {"live": "melu_explorer()"} in its metadata shows that explorer, which runs with no kernel.
"""

import json
import re
import shutil
from pathlib import Path

import nbformat
from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

from melu_lib import __version__, widgets

ROOT = Path(__file__).resolve().parents[2]

project, release, html_title = (
    "MeLU",
    __version__,
    "MeLU: a study of activation functions",
)
root_doc = "README"
include_patterns = [
    "*.md",
    "docs/*.md",
    "docs/site/*.md",
    "notebooks/*.ipynb",
    "data/*/README.md",
]
exclude_patterns = [
    ".*",
    "build",
    "data/*/*/*",
    "studies",
    "tests",
]  # not even looked through
extensions = ["myst_nb", "sphinx.ext.autodoc"]
nb_execution_mode = "off"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "code"
inherited = "model_config, set_fit_request, set_score_request"
autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    "exclude-members": inherited,
}
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
smartquotes = False  # it would turn a flag's two hyphens into a dash

html_theme = "furo"
html_static_path, html_css_files = ["static"], ["site.css"]
html_math_renderer = "mathml"  # browsers typeset it themselves, with nothing to fetch
html_show_search_summary = (
    False  # it fetches pages, which a site opened from a folder may not
)
html_show_copyright = html_copy_source = False


def live(call: str) -> str:
    """An explorer's scene, with a stand-in for the kernel that holds its values."""
    scene = eval(call, vars(widgets)).scene
    state = scene.get_state(["_esm", "data", "values"])
    script = json.dumps(state, separators=(",", ":")).replace("<", "\\u003c")
    return f"""<div id="{scene.model_id}"><style>{scene.get_state("_css")["_css"]}</style><div></div>
<script type="module">
const state = {script};
const model = {{ get: (name) => state[name], set() {{}}, save_changes() {{}}, on() {{}} }};
const widget = await import(URL.createObjectURL(new Blob([state._esm], {{ type: "text/javascript" }})));
widget.default.render({{ model, el: document.getElementById("{scene.model_id}").children[1] }});
</script></div>"""


def contents(readme: str) -> str:
    """The navigation. The manual's pages come in the order of the README's table, then any others."""
    listed = re.findall(r"^\| \[.*?\]\((docs/[\w-]+)\.md\)", readme, re.M)
    found = [
        path.relative_to(ROOT).with_suffix("").as_posix()
        for path in ROOT.glob("docs/*.md")
    ]
    parts = {
        "Lessons": ["notebooks/[0-9]*"],
        "Manual": dict.fromkeys([*listed, *sorted(found)]),
        "Reference": ["docs/site/reference", "notebooks/[a-z]*", "data/*/README", "*"],
    }
    tree = "\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {}\n{}\n```\n"
    return "".join(
        tree.format(caption, "\n".join(pages)) for caption, pages in parts.items()
    )


def prepare(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        explorer = f"```{{raw}} html\n{live('melu_explorer()')}\n```"
        source[0] = re.sub(
            r"!\[.*\]\(figures/explorer.png\)", lambda _: explorer, source[0]
        ) + contents(source[0])
    elif page.startswith("notebooks/"):
        notebook = nbformat.reads(source[0], 4)
        notebook.cells = [
            cell
            for cell in notebook.cells
            if cell.metadata.get("generated") != "glossary"
        ]
        for cell in (cell for cell in notebook.cells if "live" in cell.metadata):
            cell.outputs = [
                nbformat.v4.new_output(
                    "display_data", {"text/html": live(cell.metadata.live)}
                )
            ]
        source[0] = nbformat.writes(notebook)


def as_prose(
    app: Sphinx, kind: str, name: str, item: object, options: object, lines: list[str]
) -> None:
    """Docstrings are plain text with `code`, examples and "name : meaning" lists, not reStructuredText."""
    paragraphs = "\n".join(lines).split("\n\n")
    for index, text in enumerate(paragraphs):
        if not text.lstrip().startswith(">>>"):
            text = re.sub(
                r"(`+[^`]*`+)|([|*_])", lambda found: found[1] or f"\\{found[2]}", text
            )
            text = re.sub(r"(?m)\n +|^ +", " ", text).strip()
            paragraphs[index] = re.sub(r"(?m)^(\S[^:\n]{0,50}) : ", r"\n**\1**: ", text)
    lines[:] = [*"\n\n".join(paragraphs).splitlines(), ""]


def mathml(writer: HTML5Translator, node: nodes.Element) -> None:
    writer.body.append(
        convert(
            node.astext(),
            display="block" if isinstance(node, nodes.math_block) else "inline",
        )
    )
    raise nodes.SkipNode


def add_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (mathml, None), (mathml, None))
    app.connect("source-read", prepare)
    app.connect("autodoc-process-docstring", as_prose)
    app.connect("build-finished", add_index)
