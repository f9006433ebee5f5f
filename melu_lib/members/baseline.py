"""Which network a run trains to compare the others with."""

from melu_lib.members.names import UNCHANGED
from melu_lib.networks.backbones import is_relu_network
from melu_lib.training.recipe import Recipe


def planned_baseline(recipe: Recipe) -> str:
    """Once there are results, `names.baseline_among` tells it from what they store."""
    return "relu" if is_relu_network(recipe.backbone) else UNCHANGED
