"""Ensembles and significance tests: arrays in, tables out. Nothing here trains a network."""

from melu_lib.analysis.ensembles import disagreement, sum_rule
from melu_lib.analysis.paired import accuracy_interval, paired_test

__all__ = ["accuracy_interval", "disagreement", "paired_test", "sum_rule"]
