import numpy as np
import pytest
import torch
from torch import nn

from melu_lib import Layer, MeLU, make_activation
from melu_lib.analysis import describe_layers, fit_melu, response


@pytest.mark.parametrize(
    "name", ["elu", "prelu", "srelu", "aplu", "melu8", "galu4", "swish", "mish"]
)
def test_the_derivative_is_the_slope_of_the_value(name):
    torch.manual_seed(0)
    activation = make_activation(name, 3).double()
    for parameter in activation.parameters():
        parameter.data.normal_()
    x = np.random.default_rng(0).uniform(-3, 5, 50)
    step = 1e-7 if list(activation.parameters()) else 1e-3
    slope = (response(activation, x + step) - response(activation, x - step)) / (
        2 * step
    )
    assert response(activation, x, derivative=True) == pytest.approx(slope, abs=2e-3)
    assert all(parameter.grad is None for parameter in activation.parameters())


def test_torchs_own_activations_have_a_response():
    assert response(nn.PReLU(2, 0.5), [-2, 2]).tolist() == [[-1, -1], [2, 2]]
    assert response(nn.ReLU(inplace=True), [-2, 2], derivative=True).tolist() == [
        [0],
        [1],
    ]


@pytest.mark.parametrize(("k", "max_input"), [(1, 1), (5, 0.5), (16, 255)])
def test_fitting_a_melu_recovers_it(k, max_input):
    torch.manual_seed(0)
    wanted = MeLU(1, k, max_input)
    for parameter in wanted.parameters():
        parameter.data.normal_()
    fitted = fit_melu(lambda x: response(wanted, x)[:, 0], k, max_input)
    torch.testing.assert_close(
        fitted.state_dict(), wanted.state_dict(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "target",
    [
        nn.SiLU(inplace=True),
        nn.functional.silu,
        lambda x: x * x.sigmoid(),
        make_activation("swish", 1),
    ],
)
def test_a_target_may_be_written_for_torch(target):
    wanted = fit_melu(lambda x: x / (1 + np.exp(-x)))
    torch.testing.assert_close(fit_melu(target).state_dict(), wanted.state_dict())


def test_a_target_must_be_finite():
    with pytest.raises(ValueError, match="finite number for each input from -2 to 4"):
        fit_melu(lambda x: np.where(x < 0, np.nan, x))


@pytest.mark.parametrize(
    ("max_input", "on_hats", "past_a_peak"), [(1, 0.4, 0.45), (255, 0.5, 0)]
)
def test_a_layer_with_uniform_inputs(max_input, on_hats, past_a_peak):
    melu = MeLU(2, 8, max_input)
    melu.slope.data[:] = 0.1
    learned = {name: value.numpy() for name, value in melu.state_dict().items()}
    layer = Layer(
        "a", f"melu8@{max_input}", 2, np.linspace(-5, 5, 101), np.ones(100), learned
    )
    row = describe_layers([layer]).loc["a"]
    expected = [-2.5, 2.5, 5, on_hats, past_a_peak, 0.1 * np.sqrt(25 / 6)]
    assert list(
        row[["25%", "75%", "largest", "on_hats", "past_a_peak", "change"]]
    ) == pytest.approx(expected, abs=1e-3)


def test_a_layer_that_is_written_for_images_is_drawn_by_channel():
    class Gains(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gains = torch.nn.Parameter(torch.tensor([[1.0, 2, 3], [0, 0, 1]]))

        def forward(self, x):
            right, left = self.gains.view(2, 1, -1, 1, 1)
            return right * x.relu() - left * (-x).relu()

    assert response(Gains(), [-1, 2]).tolist() == [[0, 0, -1], [2, 4, 6]]
    assert response(Gains(), [2], derivative=True).tolist() == [[1, 2, 3]]
