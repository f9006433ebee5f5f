"""Tables and arrays in, matplotlib figures out."""

from melu_lib.plots.style import colour, new_figure, styled

__all__ = ["colour", "new_figure", "styled"]
