"""Ensembles and significance tests: arrays in, tables out. Nothing here trains a network."""

from melu_lib.analysis.curves import Pool, ensemble_pools, size_curve
from melu_lib.analysis.ensembles import disagreement, sum_rule
from melu_lib.analysis.export import save_table
from melu_lib.analysis.layers import describe_layers
from melu_lib.analysis.metrics import (
    calibration,
    class_metrics,
    confusion,
    overall_metrics,
)
from melu_lib.analysis.paired import accuracy_interval, paired_test
from melu_lib.analysis.paper import paper_accuracy, paper_table
from melu_lib.analysis.ranks import friedman, holm, pairwise_wilcoxon, wilcoxon
from melu_lib.analysis.shapes import fit_melu, response

__all__ = [
    "Pool",
    "accuracy_interval",
    "calibration",
    "class_metrics",
    "confusion",
    "describe_layers",
    "disagreement",
    "ensemble_pools",
    "fit_melu",
    "friedman",
    "holm",
    "overall_metrics",
    "paired_test",
    "pairwise_wilcoxon",
    "paper_accuracy",
    "paper_table",
    "response",
    "save_table",
    "size_curve",
    "sum_rule",
    "wilcoxon",
]
