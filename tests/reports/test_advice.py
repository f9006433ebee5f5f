import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from support import TINY, noise, save

from melu_lib import Findings, Study, Training
from melu_lib.cli import main
from melu_lib.reports.advice import Advice


def commands(experiment):
    return {step.reason.advice: step.command for step in Findings(experiment).steps()}


def test_the_commands_run_one_after_another(images, monkeypatch):
    """One of them adds a second recipe, and the study's name looks like a flag."""
    monkeypatch.chdir(images.parent)
    for index in range(20):
        save(images / f"dark/{8 + index}.png", noise(index, high=60))
    options = {
        "activations": "relu,elu",
        "only_fold": 0,
        "flip": False,
        "min_steps": 20,
    }
    steps = commands(Training(images, "-old", **options, **TINY).run())
    assert {Advice.FINISH, Advice.WEIGH, Advice.FIT, Advice.LOOK} <= set(steps)
    assert Advice.SETTLE not in steps  # No seeds for the recipe that is to be left.

    # Workers and pages start a process each, and have tests of their own.
    def train_here(sources, out, **settings):
        Training(*sources, out, **settings).run()

    pages = []
    monkeypatch.setattr("melu_lib.batch.run", train_here)
    monkeypatch.setattr("melu_lib.reporting._execute", lambda *both: both[0])
    monkeypatch.setattr("melu_lib.reporting._as_html", pages.append)
    for command in steps.values():
        words = shlex.split(command.replace("NEW_IMAGES", "cells/light"))
        assert main(words[1:]) == 0, command

    assert Path(pages[-1]["model"], "model.json").exists()
    fitted = json.loads(Path(pages[-1]["model"], "model.json").read_text())["settings"]
    assert fitted["class_weights"] and not fitted["flip"]
    assert len(Path("predictions.csv").read_text().splitlines()) == 1 + 8
    experiments = Study.open("-old").experiments
    assert len(experiments) > 1
    first = next(each for each in experiments if not each.settings["class_weights"])
    later = commands(first)
    assert not {Advice.FINISH, Advice.WEIGH} & set(later)
    assert not Path(shlex.split(later[Advice.PREDICT])[2]).exists()

    def weighted():
        experiments = Study.open("-old").experiments
        return next(each for each in experiments if each.settings["class_weights"])

    assert main(shlex.split(commands(weighted())[Advice.SETTLE])[1:]) == 0
    assert "relu#4" in weighted().status()
    later = commands(weighted())
    assert not {Advice.FINISH, Advice.WEIGH, Advice.SETTLE} & set(later)
    assert not Path(shlex.split(later[Advice.PREDICT])[2]).exists()


def test_a_diverged_member_gets_a_lower_rate_and_no_model(images, study, plugin):
    failed = Training(
        images, study, activations="explodes", plugin=plugin, **TINY
    ).run()
    steps = commands(failed)
    assert list(steps) == [Advice.SLOW_DOWN]
    assert "--learning-rate 0.001" in steps[Advice.SLOW_DOWN]
    assert "--plugin YOUR_PLUGIN.py" in steps[Advice.SLOW_DOWN]


@pytest.mark.parametrize(
    ("training", "held_out", "expected"),
    [
        (0.6, 0.68, {Advice.NOT_LEARNED}),
        (0.4, 0.5, {Advice.TOO_SOON}),
        (0.4, 0.68, set()),
        (0.1, 0.5, set()),
    ],
)
def test_a_high_loss_asks_for_longer_training(
    images, study, training, held_out, expected
):
    experiment = Training(images, study, activations="relu", **TINY).run()
    for result in experiment.stored.results["relu"].values():
        result.arrays["losses"] = np.array([training])
        result.arrays["held_out_losses"] = np.array([[3, 0.7], [4, held_out]])
    steps = commands(experiment)
    assert {advice for advice in steps if "--epochs 6" in steps[advice]} == expected


def test_a_study_under_laptop_is_sent_to_tuned_until_it_has_been(images, study):
    settings = TINY | {"activations": "relu", "backbone": "small", "max_steps": 1}
    laptop = Training(images, study, **settings | {"preset": "laptop"}).run()
    laptop.stored.results["relu"][0].arrays["losses"] = np.array([2.0])
    steps = commands(laptop)
    assert "--preset tuned" in steps[Advice.LEAVE_LAPTOP]
    assert "--preset tuned" in steps[Advice.NOT_LEARNED]
    longer = {"preset": "tuned", "epochs": 6, "max_steps": 3}
    tuned = Training(images, study, **settings | longer).run()
    assert f"--recipe {tuned.recipe}" in steps[Advice.FIT]
    assert Advice.LEAVE_LAPTOP not in commands(laptop)
