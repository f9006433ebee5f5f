"""Sphinx's settings for `make site`: the README, docs/*.md and the stored notebooks.

A cell with {"live": "melu_explorer()"} in its metadata shows that explorer, which runs
with no kernel. Prose in <span class="melu-kernel"> needs one, and is left out.

`-D html_baseurl=` gives the site's address, and `-D on_github=` that of a folder on
GitHub with the notebooks of its downloads.
"""

import json
import re
import shutil
import sys
from pathlib import Path
from string import Template

import nbformat
from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.writers.html5 import HTML5Translator

from melu_lib import __version__, widgets

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from docs.site import downloads  # noqa: E402

project = "MeLU"
release = __version__
html_title = "MeLU: a study of activation functions"
root_doc = "README"
include_patterns = [
    "*.md",
    "docs/*.md",
    "docs/site/*.md",
    "notebooks/*.ipynb",
    "data/*/README.md",
]
# These are not even looked through.
exclude_patterns = [".*", "assignment", "build", "data/*/*/*", "studies", "tests"]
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
html_static_path = ["static"]
html_css_files = ["site.css"]
html_js_files = ["download.js"]
html_math_renderer = "mathml"  # browsers typeset it themselves, with nothing to fetch
# A summary fetches pages, which a site opened from a folder may not.
html_show_search_summary = False
html_show_copyright = html_copy_source = False

# A stand-in for the kernel holds the scene's values.
LIVE = Template("""<div id="$id"><style>$css</style><div></div>
<script type="module">
const state = $state;
const unheard = { set() {}, save_changes() {}, send() {}, on() {} };
const model = { get: (name) => state[name], ...unheard };
const source = new Blob([state._esm], { type: "text/javascript" });
const widget = await import(URL.createObjectURL(source));
widget.default.render({ model, el: document.getElementById("$id").children[1] });
</script></div>""")
NEEDS_KERNEL = re.compile(r'<span class="melu-kernel">.*?</span>', re.S)
TOCTREE = """
```{{toctree}}
:hidden:
:glob:
:caption: {caption}
{pages}
```
"""


def live(call: str) -> str:
    """An explorer's scene as HTML."""
    scene = eval(call, vars(widgets)).scene
    state = json.dumps(
        scene.get_state(["_esm", "data", "values"]), separators=(",", ":")
    )
    return LIVE.substitute(
        id=scene.model_id,
        css=scene.get_state("_css")["_css"],
        state=state.replace("<", "\\u003c"),
    )


def contents(readme: str) -> str:
    """The navigation. The manual is in the order of the README's table."""
    listed = re.findall(r"^\| \[.*?\]\((docs/[\w-]+)\.md\)", readme, re.M)
    found = sorted(f"docs/{path.stem}" for path in ROOT.glob("docs/*.md"))
    parts = {
        "Lessons": ["notebooks/[0-9]*"],
        "Your own study": ["notebooks/[a-z]*"],
        "Manual": dict.fromkeys([*listed, *found]),
        "Reference": ["docs/site/reference", "data/*/README", "*"],
    }
    return "".join(
        TOCTREE.format(caption=caption, pages="\n".join(pages))
        for caption, pages in parts.items()
    )


def front_page(readme: str) -> str:
    """The README, with the explorer itself in place of its picture."""
    explorer = f"```{{raw}} html\n{live('melu_explorer()')}\n```"
    page = re.sub(r"!\[.*\]\(figures/explorer.png\)", lambda _: explorer, readme)
    return page + contents(readme)


def notice(name: str, config: Config) -> str:
    """That a page's cells do not run, and where they do."""
    folder, wheel = f"../{downloads.FOLDER}", downloads.WHEEL
    ways = (
        f'<a class="melu-download" href="{folder}/{name}" download="{name}">'
        "Download the notebook</a>"
    )
    if not config.html_baseurl:
        ways += (
            f'<span class="melu-beside"> and, into the same folder, '
            f'<a href="{folder}/{wheel}" download="{wheel}">its package</a></span>'
        )
    if config.on_github:
        colab = downloads.colab_address(config.on_github) + name
        ways = f'<a href="{colab}">Open in Colab</a> · {ways}'
    return f'<p class="melu-notice">The cells do not run on this page. {ways}</p>'


def notebook_page(text: str, notice: str) -> str:
    """A notebook with live explorers, and without the glossary, which has a page."""
    notebook = nbformat.reads(text, 4)
    notebook.cells = [
        cell for cell in notebook.cells if cell.metadata.get("generated") != "glossary"
    ]
    for cell in notebook.cells:
        if "live" in cell.metadata:
            data = {"text/html": live(cell.metadata.live)}
            cell.outputs = [nbformat.v4.new_output("display_data", data)]
        elif cell.cell_type == "markdown":
            cell.source = NEEDS_KERNEL.sub("", cell.source)
    if downloads.has_code(notebook):
        title, _, rest = notebook.cells[0].source.partition("\n")
        notebook.cells[0].source = f"{title}\n\n{notice}\n\n{rest}"
    return nbformat.writes(notebook)


def prepare(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        source[0] = front_page(source[0])
    elif page.startswith("notebooks/"):
        name = f"{Path(page).name}.ipynb"
        source[0] = notebook_page(source[0], notice(name, app.config))


def as_prose(
    app: Sphinx, kind: str, name: str, item: object, options: object, lines: list[str]
) -> None:
    """Docstrings are plain text with `code`, examples and "name : meaning" lists."""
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
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    writer.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def check_addresses(app: Sphinx, config: Config) -> None:
    """Before the build, which takes a while."""
    if config.html_baseurl:
        config.html_baseurl = downloads.folder_address(config.html_baseurl)
    if config.on_github:
        downloads.colab_address(config.on_github)
        if not config.html_baseurl:
            raise ValueError("Colab installs from the site, so give its address too.")


def finish(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")
        downloads.write_downloads(Path(app.outdir), app.config.html_baseurl)


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (mathml, None), (mathml, None))
    app.add_config_value("on_github", "", "env")
    app.connect("config-inited", check_addresses)
    app.connect("source-read", prepare)
    app.connect("autodoc-process-docstring", as_prose)
    app.connect("build-finished", finish)
