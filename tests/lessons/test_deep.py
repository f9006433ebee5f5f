import json

import numpy as np
import pytest
import torch
from lessons.test_widgets import assert_each_changes_the_picture, move

from melu_lib import register_activation
from melu_lib.widgets import deep_explorer, melu_explorer, train_deep


def start(activation, **settings):
    return train_deep(activation, epochs=0, **settings).layers()


def test_the_measures_are_what_they_say():
    seen = []

    @register_activation("spy")
    class Spy(torch.nn.Module):
        def forward(self, x):
            x.register_hook(lambda gradient: seen.append((x.detach(), gradient)))
            return x.relu()

    layers = start("spy", depth=4)
    x, gradient = seen[0]  # The gradient reaches the last layer first.
    assert layers.signal[4] == pytest.approx(
        x.relu().var(0, correction=0).mean().sqrt().item(), rel=1e-4
    )
    assert layers.gradient[4] == pytest.approx(
        len(x) * gradient.square().mean().sqrt().item(), rel=1e-4
    )
    assert 0 < layers.dead[4] == pytest.approx((x <= 0).all(0).float().mean().item())


def test_sigmoid_keeps_a_quarter_and_hes_scaling_keeps_all():
    def kept(activation, scale):
        gradient = start(activation, scale=scale, width=200).gradient
        return (gradient[1] / gradient[12]) ** (1 / 11)

    assert kept("sigmoid", 1) == pytest.approx(0.25, abs=0.03)
    assert kept("relu", 1) == pytest.approx(0.5**0.5, abs=0.05)
    assert kept("relu", 2**0.5) == pytest.approx(1, abs=0.07)


def test_normalisation_cancels_the_scale():
    small, large = (start("relu", scale=s, normalisation="batch") for s in (0.5, 4))
    assert small.to_numpy() == pytest.approx(large.to_numpy(), rel=0.05)


def test_a_drawing_trains_from_the_weights_of_every_other_activation():
    state, drawing = torch.get_rng_state(), melu_explorer()
    register_activation("drawn", drawing.module)
    assert not np.allclose(start("drawn").signal, start("relu").signal)
    move(drawing, k=1, slope=0)
    for name in ("drawn", "aplu"):  # APLU draws random numbers of its own.
        assert start(name).signal.tolist() == pytest.approx(start("relu").signal)
    assert torch.equal(state, torch.get_rng_state())


def test_every_control_trains_again_and_the_start_is_shown_first():
    deep = deep_explorer("relu", depth=2, width=8)
    films = []
    deep.scene.observe(lambda change: films.append(change.new), names="data")
    move(deep, depth=3)
    assert len(films[0]["frames"]) == 1 and films[0]["result"] == "Training…"
    assert "depth 3" in films[0]["about"]
    drawn = deep.figure.axes[1].lines[-1].get_ydata()
    true = train_deep("relu", depth=3, width=8).layers(100).gradient
    assert drawn == pytest.approx(np.log10(true), abs=0.006)
    assert films[-1]["frames"][-1]["gradient"] == list(drawn)
    changes = {"width": 4, "scale": 2, "learning_rate": 0.3, "normalisation": "layer"}
    changes |= {"activation": "tanh", "seed": 1, "depth": 1}
    move(deep, **changes)
    losses = train_deep(**changes).losses
    assert deep.scene.data["losses"] == pytest.approx(losses, abs=0.001)
    assert_each_changes_the_picture(deep, ["epoch"])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_overflow_is_drawn_and_said():
    deep = deep_explorer("squared_relu", depth=8, width=8, scale=8)
    json.dumps(deep.scene.data, allow_nan=False)
    assert "overflowed" in deep.caption.value


def test_a_run_that_fails_leaves_no_film_of_another():
    register_activation("broken", lambda channels: 1 / 0)
    deep = deep_explorer("relu", depth=1)
    with pytest.raises(ZeroDivisionError):
        deep.controls["activation"].value = "broken"
    assert deep.scene.data == {} and "division by zero" in deep.caption.value
    deep.controls["activation"].value = "relu"
    assert deep.scene.data["about"].startswith("relu")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: deep_explorer(normalisation="group"), "one of none, batch, layer"),
        (lambda: deep_explorer(depth=0), "above 0"),
        (lambda: train_deep(depth=1, epochs=7).layers(6), "every 5 epochs"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
