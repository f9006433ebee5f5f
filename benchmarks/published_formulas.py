"""Activations from the literature, written as their papers write them.

They are here to be timed. The starting values are plausible, and not all published.
"""

import math

import torch
import torch.nn.functional as F

from melu_lib.activations import published


def gaussian_bump(x, height=0.1, centre=0.5, width=1.0):
    return x.relu() + height * torch.exp(-(((x - centre) / width) ** 2))


def gelu(x):
    return 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))


def gelu_by_tanh(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def pelu(x, a=1.0, b=1.0):
    return torch.where(x >= 0, a / b * x, a * (torch.exp(x / b) - 1))


def isrlu(x, alpha=1.0):
    return torch.where(x >= 0, x, x / torch.sqrt(1 + alpha * x**2))


def star_relu(x, scale=0.8944, bias=-0.4472):
    return scale * F.relu(x) ** 2 + bias


def squareplus(x, b=4.0):
    return (x + torch.sqrt(x**2 + b)) / 2


def lisht(x):
    return x * torch.tanh(x)


def tanhexp(x):
    return x * torch.tanh(torch.exp(x))


def logish(x):
    return x * torch.log(1 + torch.sigmoid(x))


def serf(x):
    return x * torch.erf(F.softplus(x))


def smu(x, mu=1.0, *, alpha=0.25):
    return ((1 + alpha) * x + (1 - alpha) * x * torch.erf(mu * (1 - alpha) * x)) / 2


def growing_cosine(x):
    return x * torch.cos(x)


def elish(x):
    return torch.where(x >= 0, x, torch.exp(x) - 1) * torch.sigmoid(x)


def aptx(x, alpha=1.0, beta=1.0, gamma=0.5):
    return (alpha + torch.tanh(beta * x)) * gamma * x


def xielu(x, alpha_p=0.2, alpha_n=-1.0):
    above = F.softplus(alpha_p) * x * x + 0.5 * x
    below = (0.5 + F.softplus(alpha_n)) * (torch.expm1(x.clamp(max=-1e-6)) - x)
    return torch.where(x > 0, above, below + 0.5 * x)


def arctan(x):
    return torch.atan(x)


FORMULAS = [
    *(published.sigmoid, published.tanh, published.softplus, published.hardswish),
    *(published.squared_relu, published.swish, published.mish, published.mish_fixed),
    *(published.snake, published.aconc, published.pau, published.spline),
    *(gaussian_bump, gelu, gelu_by_tanh, pelu, isrlu, star_relu, squareplus, lisht),
    *(tanhexp, logish, serf, smu, growing_cosine, elish, aptx, xielu, arctan),
]
