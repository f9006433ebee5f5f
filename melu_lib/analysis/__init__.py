"""Ensembles, metrics and comparisons: arrays in, tables out. Nothing here trains."""

from melu_lib.analysis.comparison import BASELINE_SEEDS as BASELINE_SEEDS
from melu_lib.analysis.comparison import Basis, Verdict, compare, holm
from melu_lib.analysis.curves import size_curve
from melu_lib.analysis.ensembles import disagreement, sum_rule
from melu_lib.analysis.export import save_table
from melu_lib.analysis.groups import group_accuracies, group_metrics, pool_groups
from melu_lib.analysis.intervals import accuracy_interval
from melu_lib.analysis.layers import describe_layers
from melu_lib.analysis.metrics import (
    calibration,
    calibration_summary,
    class_metrics,
    confusion,
    overall_metrics,
)
from melu_lib.analysis.paired import PairedTest, paired_test
from melu_lib.analysis.paper import paper_accuracy, paper_table
from melu_lib.analysis.pools import Pool, activations_against_seeds, ensemble_pools
from melu_lib.analysis.ranks import friedman, pairwise_wilcoxon, wilcoxon
from melu_lib.analysis.shapes import fit_melu, response

__all__ = [
    "Basis",
    "PairedTest",
    "Pool",
    "Verdict",
    "accuracy_interval",
    "activations_against_seeds",
    "calibration",
    "calibration_summary",
    "class_metrics",
    "compare",
    "confusion",
    "describe_layers",
    "disagreement",
    "ensemble_pools",
    "fit_melu",
    "friedman",
    "group_accuracies",
    "group_metrics",
    "holm",
    "overall_metrics",
    "paired_test",
    "pairwise_wilcoxon",
    "paper_accuracy",
    "paper_table",
    "pool_groups",
    "response",
    "save_table",
    "size_curve",
    "sum_rule",
    "wilcoxon",
]
