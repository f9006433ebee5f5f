import torch
from torch import nn
from torch.testing import assert_close

from melu_lib import APLU, MeLU, activation_penalty, parameter_groups


def test_each_parameter_is_in_one_group_with_its_rate_and_decay():
    model = nn.Sequential(
        nn.Conv1d(2, 2, 1),
        nn.LayerNorm(2),
        MeLU(2),
        APLU(2, 4),
        *(nn.Linear(2, 2) for _ in "ab"),
    )
    model[5].weight = model[4].weight
    groups = parameter_groups(model, 1.0, 0.1, rates={model[3]: 8})
    torch.optim.AdamW(groups)  # refuses a parameter that stands twice
    settings = {
        p: (group["lr"], group["weight_decay"])
        for group in groups
        for p in group["params"]
    }
    unusual = {
        name: settings[p]
        for name, p in model.named_parameters()
        if settings[p] != (1, 0)
    }
    assert unusual == {
        "0.weight": (1, 0.1),
        "3.slopes": (2, 0),
        "3.locations": (8, 0),
        "4.weight": (1, 0.1),
    }


def test_the_summed_penalty_has_the_gradients_of_its_terms():
    class Own(APLU):
        def penalty(self):
            return self.slopes.abs().sum()

    model = nn.Sequential(APLU(2), nn.Sequential(APLU(3, hinges=1)), Own(2))
    layers = [module for module in model.modules() if isinstance(module, APLU)]
    slopes = [nn.init.normal_(layer.slopes) for layer in layers]
    got, want = activation_penalty(model), sum(layer.penalty() for layer in layers)
    assert_close(got, want)
    assert_close(
        torch.autograd.grad(got, slopes),
        torch.autograd.grad(want, slopes),
        rtol=0,
        atol=0,
    )
    assert activation_penalty(MeLU(2)).item() == 0
