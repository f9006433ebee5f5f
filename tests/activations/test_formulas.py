"""The formulas against the papers' equations, written out with their derivatives."""

import pytest
import torch
from torch.testing import assert_close

from melu_lib.activations import formulas, hats, published

CHANNELS = 5


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(*shape, scale=1.0):
    return (scale * torch.randn(*shape, CHANNELS, dtype=torch.float64)).requires_grad_()


def check(y, inputs, value, derivatives):
    """`derivatives` holds dy/d(input), with the batch on the last axis but one."""
    g = torch.randn_like(y)
    assert_close(y, value)
    for got, derivative in zip(
        torch.autograd.grad(y, inputs, g), derivatives, strict=True
    ):
        assert_close(
            got, g * derivative if got.shape == y.shape else (g * derivative).sum(-2)
        )


def hat_and_slope(x, centres, half_widths):
    centres, half_widths = (
        torch.as_tensor(v).double()[:, None, None] for v in (centres, half_widths)
    )
    hat = (half_widths - (x - centres).abs()).clamp(min=0)
    return hat, (hat > 0) * (centres - x).sign()


def check_prelu_plus(formula, x, basis, basis_slope, m):
    slope, c = random(), random(len(basis))
    value = torch.where(x < 0, slope * x, x) + (c[:, None] * basis).sum(0)
    dx = torch.where(x < 0, slope, 1) + (c[:, None] * basis_slope).sum(0)
    check(formula(x, slope, c, m), [x, slope, c], value, [dx, x.clamp(max=0), basis])


def test_hats_are_table_1_and_go_on_halving():
    assert hats(8, 256) == (
        (512, 256, 768, 128, 384, 640, 896),
        (512, 256, 256, 128, 128, 128, 128),
    )
    assert [column[7:] for column in hats(10, 256)] == [(64, 192), (64, 64)]
    assert hats(1) == ((), ())


@pytest.mark.parametrize("m", [1, 255])
@pytest.mark.parametrize("k", [2, 4, 6, 8])
def test_melu(k, m):
    x = random(300, scale=3 * m)
    centres = m * torch.tensor([2, 1, 3, 0.5, 1.5, 2.5, 3.5])[: k - 1]
    half_widths = m * torch.tensor([2, 1, 1, 0.5, 0.5, 0.5, 0.5])[: k - 1]
    check_prelu_plus(formulas.melu, x, *hat_and_slope(x, centres, half_widths), m)


@pytest.mark.parametrize("m", [1, 255])
@pytest.mark.parametrize("k", [2, 4, 8])
def test_galu(k, m):
    x = random(300, scale=3 * m)
    a = m * torch.tensor([1, 0.5, 2.5, 0.25, 1.25, 2.25, 3.25])[: k - 1]
    width = m * torch.tensor([1, 0.5, 0.5, 0.25, 0.25, 0.25, 0.25])[: k - 1]
    (up, up_slope), (down, down_slope) = (
        hat_and_slope(x, a, width),
        hat_and_slope(x, a + 2 * width, width),
    )
    check_prelu_plus(formulas.galu, x, up - down, up_slope - down_slope, m)


def test_srelu():
    x, t_l, a_l, t_r, a_r = inputs = [
        random(300, scale=2),
        *(random() for _ in range(4)),
    ]
    assert (t_l < t_r).any() and (t_l > t_r).any()
    left = x < t_l
    right = ~left & (x > t_r)
    value = torch.where(
        left, t_l + a_l * (x - t_l), torch.where(right, t_r + a_r * (x - t_r), x)
    )
    dx = torch.where(left, a_l, torch.where(right, a_r, 1))
    # The paper's Eq. 9 has -a for the threshold's derivative; it is 1 - a.
    derivatives = [
        dx,
        left * (1 - a_l),
        left * (x - t_l),
        right * (1 - a_r),
        right * (x - t_r),
    ]
    check(formulas.srelu(*inputs), inputs, value, derivatives)


def test_aplu():
    x, a, b = inputs = [random(300), random(3), random(3)]
    hinge = (b[:, None] - x).clamp(min=0)
    db = (hinge > 0) * a[:, None]  # the paper's Eq. 12 has the wrong sign
    value = x.clamp(min=0) + (a[:, None] * hinge).sum(0)
    check(
        formulas.aplu(*inputs), inputs, value, [(x > 0).double() - db.sum(0), hinge, db]
    )


def test_swish_and_mish():
    x, beta = inputs = [random(300), random()]
    sigmoid = 1 / (1 + torch.exp(-beta * x))
    tanh = torch.log1p(torch.exp(beta * x)).tanh()
    gates = {
        published.swish: (sigmoid, sigmoid * (1 - sigmoid)),
        published.mish: (tanh, (1 - tanh**2) * sigmoid),
    }
    for formula, (gate, slope) in gates.items():
        check(
            formula(*inputs), inputs, x * gate, [gate + beta * x * slope, x * x * slope]
        )


@pytest.mark.parametrize("name", ["melu", "galu", "srelu", "aplu"])
def test_a_kink_has_the_slope_on_its_left(name):
    kink = torch.ones(CHANNELS, dtype=torch.float64)
    parameters = {
        "srelu": [-kink, random(), kink, random()],
        "aplu": [random(2), torch.stack([kink, -kink])],
    }.get(name, [random(), random(7)])
    x = (torch.arange(-2, 5, 0.25)[:, None] * kink).requires_grad_()
    y, just_left = (
        getattr(formulas, name)(x - step, *parameters) for step in (0, 0.125)
    )
    assert_close(torch.autograd.grad(y.sum(), x)[0], (y - just_left) / 0.125)
