"""`melu lab`: the notebooks in a folder of the user's, open in JupyterLab."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import nh3

from melu_lib.support.resources import resource

START = "00_start.ipynb"
_CLEANER = nh3.Cleaner(
    attributes=nh3.ALLOWED_ATTRIBUTES | {"*": {"class", "id"}},
    url_schemes={"http", "https", "mailto", "data"},
    attribute_filter=lambda tag, name, value: (
        None if name == "href" and "data:" in value.lower() else value
    ),
)


def copy_notebooks(folder: Path) -> None:
    """A notebook that is already there may hold the user's work, and stays."""
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in resource("notebooks").glob("*.ipynb"):
        if not (folder / notebook.name).exists():
            shutil.copyfile(notebook, folder / notebook.name)


def clean_html(html: str | bytes) -> str:
    """Removes scripts. Unlike nbconvert's filter, it keeps tables and pictures."""
    return _CLEANER.clean(html.decode() if isinstance(html, bytes) else str(html))


def open_lab(folder: str | Path | None = None, options: Sequence[str] = ()) -> None:
    """`options` go to JupyterLab."""
    from jupyterlab.labapp import LabApp
    from traitlets.config.loader import KVArgParseConfigLoader

    # Only Jupyter knows whether a word after an option is its value, or the folder.
    parser = KVArgParseConfigLoader(list(options), LabApp.aliases, LabApp.flags)
    parser.load_config()
    named = [*filter(None, [folder]), *parser.extra_args]
    if len(named) > 1:
        raise ValueError(
            f"melu lab takes one folder, not {' and '.join(map(str, named))}."
        )
    here = any(
        Path(lesson.name).exists()
        for lesson in resource("notebooks").glob("[0-9]*.ipynb")
    )
    usual = "." if here else "melu-notebooks"
    root = Path(named[0] if named else usual).expanduser().resolve()
    copy_notebooks(root)
    ours = {
        "ServerApp.root_dir": root,
        "LabApp.default_url": f"/lab/tree/{START}",
        "TemplateExporter.filters": "clean_html=melu_lib.lab.clean_html",
    }
    given = {option.lstrip("-").partition("=")[0] for option in options}
    settings = [
        f"--{name}={value}" for name, value in ours.items() if name not in given
    ]
    LabApp.launch_instance(
        settings + [option for option in options if option not in parser.extra_args]
    )
