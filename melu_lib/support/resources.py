"""Where the shipped notebooks and data lie, in a checkout and once installed."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def resource(name: str) -> Path:
    """The path of a shipped file or folder, such as ``"data/study"``.

    >>> resource("notebooks/train.ipynb").is_file()
    True
    """
    shipped = _PACKAGE / "_shipped"
    path = (shipped if shipped.is_dir() else _PACKAGE.parent) / name
    if not path.exists():
        raise FileNotFoundError(f"melu-lib ships nothing called {name!r}.")
    return path
