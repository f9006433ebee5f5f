"""Before a run that has lifted its cap on the steps, says how long it will take."""

import math
import time
from statistics import fmean

import numpy as np
import torch

from melu_lib.members.material import Material
from melu_lib.networks.backbones import build_backbone
from melu_lib.runs.plan import Plan
from melu_lib.training.hardware import (
    releasing_memory,
    seeded,
    threads_of_each,
    using_threads,
)
from melu_lib.training.layers import install
from melu_lib.training.loop import train
from melu_lib.training.recipe import DEFAULT_CAP, DEFAULT_PRESET

_TIMED_STEPS = (4, 20, 100)  # until they last a second
_TIMED_BATCHES = 10


def say_forecast(plan: Plan, workers: int | None, gpus: int = 0) -> None:
    """With no `workers` other machines train, whose speed is not known here."""
    tasks = plan.missing() if plan.lifts_cap else []
    steps = [task.steps for task in tasks if task.member.has_seeds]
    if not steps:
        return
    line = (
        f"Each network trains through its {plan.job.recipe.epochs} epochs, "
        f"up to {max(steps):,} steps."
    )
    if workers:
        rounds = math.ceil(len(steps) / min(workers, gpus or torch.get_num_threads()))
        with using_threads(threads_of_each(workers)):
            seconds = rounds * fmean(steps) * step_seconds(plan.material)
        line += f" That will take about {duration(seconds)}."
    print(f"{line} --preset {DEFAULT_PRESET} stops at {DEFAULT_CAP} steps.", flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return "a minute"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:,.0f} hours"


def step_seconds(material: Material) -> float:
    """Of the backbone with random weights, so that a dry run downloads none."""
    recipe, data, device = material.recipe, material.data, material.device
    rows = np.arange(min(len(data), _TIMED_BATCHES * recipe.batch_size))
    images, classes = data.images[rows].to(device), len(data.classes)

    def timed(steps: int) -> float:
        # At a rate this low no network diverges, which would end its training early.
        brief = recipe.replace(min_steps=steps, max_steps=steps, learning_rate=1e-9)
        started = time.perf_counter()
        train(network, images, data.labels, rows, classes, brief, lambda: None)
        return time.perf_counter() - started

    with seeded(0, device), releasing_memory():
        network = build_backbone(recipe.backbone, classes, None, recipe.size)
        install(network, [], device)
        timed(1)  # The first step also prepares the convolutions.
        for steps in _TIMED_STEPS:
            if (seconds := timed(steps)) > 1:
                break
    return seconds / steps
