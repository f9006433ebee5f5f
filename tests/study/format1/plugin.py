import torch

from melu_lib import register_activation


@register_activation("gain")
class Gain(torch.nn.PReLU):
    def __init__(self, channels):
        super().__init__(channels)
