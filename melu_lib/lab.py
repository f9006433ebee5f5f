"""`melu lab`: the notebooks in a folder of the user's, open in JupyterLab."""

import shutil
from pathlib import Path

from melu_lib.resources import resource


def copy_notebooks(folder: Path) -> None:
    """A notebook that is already there may hold the user's work, and is left alone."""
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in resource("notebooks").glob("*.ipynb"):
        if not (folder / notebook.name).exists():
            shutil.copyfile(notebook, folder / notebook.name)


def open_lab(folder: str) -> None:
    from jupyterlab.labapp import LabApp

    root = Path(folder).expanduser().resolve()
    copy_notebooks(root)
    LabApp.launch_instance([f"--ServerApp.root_dir={root}"])
