"""Results that another recipe has already, since it differs in nothing that counts."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from melu_lib.members.protocol import Member
from melu_lib.study.results import load_result, save_result
from melu_lib.training.recipe import TRAINING_SETTINGS, Recipe


def twin_recipes(
    member: Member, recipe: Recipe, images: int, others: list[Recipe]
) -> Iterator[Recipe]:
    """Versions of `recipe`, after `others`, that give the member the same result."""
    counting = member.counting_settings(recipe, images)
    names = {*TRAINING_SETTINGS, "read_layers"}
    for other in others:
        twin = recipe.model_copy(update={name: getattr(other, name) for name in names})
        if twin != recipe and member.counting_settings(twin, images) == counting:
            yield twin


def copy_results(sources: Mapping[Path, Path]) -> None:
    """Each key gets a copy of its value, so that every experiment stands whole."""
    for path, source in sources.items():
        if result := load_result(source):
            save_result(result, path)
