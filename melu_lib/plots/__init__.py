"""Tables and arrays in, matplotlib figures out."""

from melu_lib.plots.activations import plot_activations, plot_hats
from melu_lib.plots.elm import plot_boundaries, plot_hidden_outputs
from melu_lib.plots.ensembles import plot_disagreement, plot_size_curves
from melu_lib.plots.learned import plot_gallery, plot_input_ranges, plot_learned
from melu_lib.plots.lines import plot_lines, plot_tests
from melu_lib.plots.maps import plot_evidence
from melu_lib.plots.report import (
    plot_accuracies,
    plot_calibration,
    plot_confusion,
    plot_images,
    plot_losses,
    plot_roc,
)
from melu_lib.plots.significance import (
    plot_comparison,
    plot_critical_difference,
    plot_differences,
    plot_pvalues,
    plot_standings,
)
from melu_lib.plots.style import colour, new_figure, styled

__all__ = [
    "colour",
    "new_figure",
    "plot_accuracies",
    "plot_activations",
    "plot_boundaries",
    "plot_calibration",
    "plot_comparison",
    "plot_confusion",
    "plot_critical_difference",
    "plot_differences",
    "plot_disagreement",
    "plot_evidence",
    "plot_gallery",
    "plot_hats",
    "plot_hidden_outputs",
    "plot_images",
    "plot_input_ranges",
    "plot_learned",
    "plot_lines",
    "plot_losses",
    "plot_pvalues",
    "plot_roc",
    "plot_size_curves",
    "plot_standings",
    "plot_tests",
    "styled",
]
