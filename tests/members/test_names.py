"""The default members, the baseline and the headline ensemble."""

import pytest

from melu_lib import Recipe
from melu_lib.members.baseline import planned_baseline
from melu_lib.members.names import (
    PAPER_ENSEMBLES,
    PAPER_MEMBERS,
    READOUTS,
    baseline_among,
    default_members,
    headline_ensemble,
    named_ensembles,
)


@pytest.mark.parametrize(
    ("members", "seeds"),
    [
        (PAPER_MEMBERS, ["relu#1", "relu#2"]),
        (PAPER_MEMBERS, ["unchanged", "unchanged#1", "unchanged#2"]),
        (PAPER_ENSEMBLES["ENS@1"], ["relu#1", "relu#2"]),
        (PAPER_ENSEMBLES["ENS@255"], ["relu#1"]),
        (PAPER_MEMBERS[:-1], ["relu#1"]),
        (READOUTS, []),
        (default_members("quick"), []),
    ],
)
def test_the_baselines_seeds_stay_out_of_the_headline(members, seeds):
    ensembles = named_ensembles([*seeds, *members])
    assert ensembles[headline_ensemble(ensembles)] == list(members)


@pytest.mark.parametrize(
    ("backbone", "first", "count"),
    [
        ("resnet18", "relu", 12),
        ("timm/test_resnet", "relu", 12),
        ("timm/test_convnext", "unchanged", 13),
    ],
)
def test_a_default_run_trains_the_backbones_baseline(backbone, first, count):
    baseline = planned_baseline(Recipe(backbone=backbone, size=32))
    members = default_members("tuned", baseline)
    assert (baseline, members[0], len(members)) == (first, first, count)


@pytest.mark.parametrize(
    ("members", "function", "baseline"),
    [
        (["melu8@1", "relu", "unchanged"], "relu", "relu"),
        (["melu8@1", "relu#1"], "relu", "relu"),
        (["melu8@1", "relu", "unchanged"], "gelu", "unchanged"),
        (["melu8@1", "relu"], "gelu", None),
        (["readout_melu8", "readout_relu"], "relu", "readout_relu"),
    ],
)
def test_relu_is_no_baseline_where_it_damages_the_backbone(members, function, baseline):
    assert baseline_among(members, built_with_relu=function == "relu") == baseline
