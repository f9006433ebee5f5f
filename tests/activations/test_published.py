import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from melu_lib.activations import (
    canonical_name,
    make_activation,
    register_activation,
    registered_factory,
)

X = np.linspace(-6, 6, 49)
SIGMOID = 1 / (1 + np.exp(-X))


def curve(layer, x=X):
    return layer(torch.tensor(x, dtype=torch.float32)[:, None])[:, 0].detach().numpy()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sigmoid", SIGMOID),
        ("tanh", np.tanh(X)),
        ("softplus", np.logaddexp(0, X)),
        ("softplus-beta=2", np.logaddexp(0, 2 * X) / 2),
        ("hardswish", X * np.clip(X + 3, 0, 6) / 6),
        ("squared_relu", np.maximum(X, 0) ** 2),
        ("mish_fixed", X * np.tanh(np.logaddexp(0, X))),
        ("snake", X + 1 - np.cos(X)),
        ("aconc", X * SIGMOID),
        ("aconc-p1=2-p2=0.5-beta=50", np.maximum(2 * X, X / 2)),
        ("spline", np.maximum(X, 0)),
        ("softsign", X / (1 + abs(X))),
        ("hardtanh", np.clip(X, -1, 1)),
        ("softshrink", X - np.clip(X, -0.5, 0.5)),
        ("leaky_relu-negative_slope=0.3", np.maximum(X, 0.3 * X)),
    ],
)
def test_each_starts_as_its_formula(name, expected):
    assert curve(make_activation(name, 1)) == pytest.approx(expected, abs=1e-5)


def test_pau_starts_at_its_fit_to_leaky_relu():
    x = np.linspace(-3, 3, 601)
    gaps = curve(make_activation("pau", 1), x) - np.maximum(x, 0.01 * x)
    assert abs(gaps).max() < 0.03  # 1 + |sum b x^k| would be off by 0.066


def test_the_spline_joins_its_heights_and_runs_straight_on():
    layer, heights = make_activation("spline", 1), [3, 1, 4, 1, 5, 9, 2, 6, 5]
    layer.heights.data[:, 0] = torch.tensor(heights)
    expected = np.interp(X, [-6, *range(-4, 5), 6], [7, *heights, 3])
    assert curve(layer) == pytest.approx(expected, abs=1e-4)


def test_mish_learns_beta_and_mish_fixed_learns_nothing():
    assert list(make_activation("mish", 3).state_dict()) == ["beta"]
    assert not make_activation("mish_fixed", 3).state_dict()


def test_a_plugin_may_have_the_name_of_a_published_one():
    assert registered_factory("tanh") is None
    register_activation("tanh", lambda x, gain=2.0: gain * x.tanh())
    assert curve(make_activation("tanh", 1)) == pytest.approx(2 * np.tanh(X), abs=1e-5)
    assert registered_factory("tanh") is not None


def test_a_tuple_is_learned_for_each_channel():
    register_activation("cubic", lambda x, c=(0, 1.0): c[0] + c[1] * x**3)
    layer = make_activation("cubic", 3)
    assert layer.c.tolist() == [[0, 0, 0], [1, 1, 1]]
    layer(torch.tensor([[1.0, 2.0, 3.0]])).sum().backward()
    assert layer.c.grad.tolist() == [[1, 1, 1], [1, 8, 27]]


def test_a_tuple_that_cannot_be_tensors_stays_fixed():
    def centred(x, dims=(2, 3), c=(1.0, 2.0)):
        return c[0] * x - c[1] * x.mean(dims, keepdim=True)

    register_activation("centred", centred)
    layer = make_activation("centred", 3)
    assert list(layer.state_dict()) == ["c"]
    assert (layer(torch.ones(2, 3, 4, 4)) == -1).all()


def test_a_model_that_was_stored_with_its_tuple_fixed_still_loads():
    register_activation("old", lambda x, a=1.0, ends=(0.0, 6.0): a * x.clamp(*ends))
    layer = make_activation("old", 1)
    layer.load_state_dict({"a": torch.tensor([2.0])})
    assert curve(layer) == pytest.approx(2 * np.clip(X, 0, 6))
    with pytest.raises(RuntimeError, match="Missing key"):
        make_activation("pau", 1).load_state_dict({})


@pytest.mark.parametrize(
    ("stem", "parameter"),
    [
        ("melu4", "slope"),
        ("melu4", "coefficients"),
        ("srelu", "right_threshold"),
        ("aplu", "locations"),
        ("swish", "beta"),
        ("pau", "numerator"),
        ("theirs", "weight"),
    ],
)
def test_a_shared_parameter_gets_the_gradients_of_all_channels(stem, parameter):
    register_activation("theirs", nn.PReLU)
    torch.manual_seed(0)
    shared = make_activation(f"{stem}-shared={parameter}", 5)
    apart = make_activation(stem, 5)
    for name, value in shared.named_parameters():
        value.data += torch.rand_like(value)
        getattr(apart, name).data[:] = value.data
    x = 2 * torch.randn(4, 5, 3, 3)
    for layer in (shared, apart):
        layer(x).square().sum().backward()
    torch.testing.assert_close(shared(x), apart(x))
    summed = getattr(apart, parameter).grad.sum(-1, keepdim=True)
    torch.testing.assert_close(
        getattr(shared, parameter).grad, summed, rtol=1e-4, atol=1e-4
    )


def test_a_frozen_parameter_stays_while_the_others_learn():
    layer = make_activation("aconc-p2=0.25-frozen=p2", 3)
    optimiser = torch.optim.AdamW(layer.parameters(), 0.1)
    F.mse_loss(layer(torch.randn(8, 3)), torch.ones(8, 3)).backward()
    optimiser.step()
    assert layer.p2.tolist() == [0.25] * 3 and (layer.p1 != 1).all()


def test_a_plugins_own_argument_called_shared_keeps_its_meaning():
    register_activation("mine", lambda c, shared=False: nn.PReLU(1 if shared else c))
    assert make_activation("mine-shared=true", 4).num_parameters == 1


def test_reading_a_name_draws_no_random_number():
    before = torch.get_rng_state()
    canonical_name("aplu-frozen=locations")
    assert torch.equal(torch.get_rng_state(), before)
