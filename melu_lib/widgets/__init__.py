"""Interactive explorers for Jupyter. Each is one call, and the last line of a cell shows it."""

from melu_lib.widgets.base import Explorer

__all__ = ["Explorer"]
