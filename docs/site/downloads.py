"""What the site offers to take away: the package, and notebooks that install it."""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

import nbformat

from melu_lib import __version__

ROOT = Path(__file__).resolve().parents[2]
FOLDER = "downloads"
WHEEL = f"melu_lib-{__version__}-py3-none-any.whl"
INSTALL = """\
# Installs the course's package. In JupyterLab, reload the page after the first time.
%pip install --quiet "{wheel}"\
"""


def folder_address(address: str) -> str:
    """Ends in a slash, and holds nothing that a shell or a page would act on."""
    parts = urlsplit(address)
    is_web = parts.scheme in ("http", "https") and parts.hostname
    if not is_web or parts.query or parts.fragment or parts.path.endswith(".html"):
        raise ValueError(
            f"{address!r} is not the address of a folder on the web. "
            "It must start with https:// or http://, and name no page."
        )
    return quote(address.rstrip("/"), safe=":/%[]") + "/"


def colab_address(on_github: str) -> str:
    """Where Colab opens the notebooks of a folder. It opens them from GitHub alone."""
    found = re.fullmatch(
        r"https://github\.com/([^/]+/[^/]+)/tree/(.+)", folder_address(on_github)
    )
    if not found:
        raise ValueError(
            f"{on_github!r} is not a folder on GitHub, "
            "such as https://github.com/OWNER/REPOSITORY/tree/BRANCH."
        )
    return f"https://colab.research.google.com/github/{found[1]}/blob/{found[2]}"


def installing_cell(site: str) -> nbformat.NotebookNode:
    """Installs from the site. With no address, from a wheel beside the notebook."""
    folder = f"{folder_address(site)}{FOLDER}/" if site else ""
    source = INSTALL.format(wheel=folder + WHEEL)
    return nbformat.v4.new_code_cell(source, id="install")


def has_code(notebook: nbformat.NotebookNode) -> bool:
    return any(cell.cell_type == "code" for cell in notebook.cells)


def write_downloads(built: Path, site: str) -> None:
    """The wheel is built with the pages, so the two are always of one version."""
    folder = built / FOLDER
    folder.mkdir(exist_ok=True)
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    for path in ROOT.glob("notebooks/*.ipynb"):
        notebook = nbformat.read(path, 4)
        if has_code(notebook):
            stand_alone(notebook, site)
            nbformat.write(notebook, folder / path.name)


def stand_alone(notebook: nbformat.NotebookNode, site: str) -> None:
    """Makes it install the package, and link to the site in place of its neighbours."""
    notebook.cells.insert(0, installing_cell(site))
    for cell in notebook.cells:
        if site and cell.cell_type == "markdown":
            cell.source = re.sub(
                r"\]\(([\w./-]+)\.(?:ipynb|md)\b",
                lambda link: f"]({folder_address(site)}notebooks/{link[1]}.html",
                cell.source,
            )
