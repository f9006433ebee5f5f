import torch

from melu_lib import register_activation


@register_activation("gbump")
def gbump(x, height=0.0, width=1.0):
    return x.relu() + height * torch.exp(-((x / width) ** 2))


@register_activation("gain")
class Gain(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(channels))

    def forward(self, x):
        return x.relu() * self.gain.view(-1, *[1] * (x.ndim - 2))
