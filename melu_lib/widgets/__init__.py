"""Explorers for Jupyter. Each is one call, which the last line of a cell shows."""

from melu_lib.study.choosing import describe_gaps, learned_members, open_experiments
from melu_lib.widgets.activations import activation_explorer
from melu_lib.widgets.base import Explorer
from melu_lib.widgets.deep import deep_explorer, train_deep
from melu_lib.widgets.elm import (
    few_labels_explorer,
    hidden_unit_explorer,
    outlier_explorer,
)
from melu_lib.widgets.hats import fit_explorer, locality_explorer
from melu_lib.widgets.lessons import (
    baseline_seeds,
    beside_the_paper,
    describe_activations,
    describe_alarms,
    describe_control,
    describe_groups,
    describe_seeds,
    learned_layers,
    seed_scatter,
    under_each_preset,
    without_shared_images,
)
from melu_lib.widgets.melu import MeLUExplorer, melu_explorer
from melu_lib.widgets.readout import PooledImages, readout_explorer
from melu_lib.widgets.study import ensemble_explorer, shape_explorer
from melu_lib.widgets.toy import train_toy, training_explorer

__all__ = [
    "Explorer",
    "MeLUExplorer",
    "PooledImages",
    "activation_explorer",
    "baseline_seeds",
    "beside_the_paper",
    "deep_explorer",
    "describe_activations",
    "describe_alarms",
    "describe_control",
    "describe_gaps",
    "describe_groups",
    "describe_seeds",
    "ensemble_explorer",
    "few_labels_explorer",
    "fit_explorer",
    "hidden_unit_explorer",
    "learned_layers",
    "learned_members",
    "locality_explorer",
    "melu_explorer",
    "open_experiments",
    "outlier_explorer",
    "readout_explorer",
    "seed_scatter",
    "shape_explorer",
    "train_deep",
    "train_toy",
    "training_explorer",
    "under_each_preset",
    "without_shared_images",
]
