"""Tells a user who left a setting to its default where their earlier results lie."""

import warnings
from collections.abc import Mapping
from typing import Any

from melu_lib.runs.plan import Plan
from melu_lib.study.commands import flag_text
from melu_lib.study.records import RecipeRecord, SplitRecord
from melu_lib.study.storage import recipe_folders
from melu_lib.support.messages import bullets


def warn_of_other_results(
    plan: Plan, chosen: Mapping[str, Any], own_study: bool
) -> None:
    """Before a new experiment starts. `chosen` are the settings that the user gave.

    Without `own_study` each preset has a study of its own, so the others are searched.
    """
    if plan.folder.parent.exists():
        return
    out, recipe = plan.job.out, plan.job.recipe
    studies = [out] if own_study else sorted(out.parent.glob("*/"))
    lines = set()
    for study in studies:
        for folder in recipe_folders(study, plan.data):
            flags = {}
            stored = RecipeRecord.read(folder / "recipe.json").settings
            other = "preset" not in chosen and stored["preset"] != recipe.preset
            if other or (plan.lifts_cap and stored["max_steps"]):
                flags["preset"] = stored["preset"]
            by_image = SplitRecord.read(folder / "split.json").groups is None
            if "groups" not in chosen and by_image and plan.data.groups is not None:
                flags["groups"] = "none"
            if flags and any(folder.glob("*/*/*.npz")):
                lines.add(f"for those in {study.name}, add {flag_text(flags)}")
    if lines:
        under = f"{recipe.preset} with no cap" if plan.lifts_cap else recipe.preset
        heading = (
            f"This run starts a new experiment under {under}. To go "
            f"on with the results that {plan.data.name} already has, stop it now:"
        )
        warnings.warn(bullets(heading, sorted(lines)), stacklevel=3)
