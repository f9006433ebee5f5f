import io

import pytest
import torch
import torchvision
from support import DEVICES
from torch import nn
from torch.nn import functional as F

from melu_lib import MeLU, replace_activations


class Own(nn.Module):
    """A reused module, three function forms, dropout by mode, and weights that are never used."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in ((3, 4), (4, 5), (5, 6), (6, 7), (7, 8)))
        self.relu, self.norm, self.spare = nn.ReLU(inplace=True), nn.BatchNorm2d(4), nn.Linear(2, 2)
        self.classes = ["a", "b"]

    def forward(self, x):
        x = self.relu(self.convs[1](self.relu(self.norm(self.convs[0](x)))))
        x = self.convs[4](torch.relu(self.convs[3](F.relu(self.convs[2](x)))))
        x.relu_()
        return F.dropout(x, 0.5, training=self.training)


class Forward(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.conv, self.relu, self.steps = nn.Conv2d(3, 3, 1), nn.ReLU(inplace=True), forward

    def forward(self, x):
        return self.steps(self, self.conv(x))


def melus(model):
    return [module for module in model.modules() if isinstance(module, MeLU)]


def randomised(model):
    for module in melus(model):
        for parameter in module.parameters():
            nn.init.normal_(parameter, std=0.3)
    return model


@pytest.mark.parametrize(("name", "sites"), [("resnet18", 17), ("resnet50", 49)])
def test_a_resnet_gets_one_module_for_each_call_and_keeps_its_logits(name, sites):
    model, x = torchvision.models.get_model(name).eval(), torch.randn(2, 3, 32, 32)
    new = replace_activations(model, "melu4")
    assert len(melus(new)) == sites and not melus(model)
    assert not any(isinstance(module, nn.ReLU) for module in new.modules())
    torch.testing.assert_close(new(x), model(x))


@pytest.mark.parametrize("name", ["prelu", "srelu@255", "aplu", "melu8@255", "galu4"])
@pytest.mark.parametrize("device", DEVICES)
def test_own_model_keeps_logits_weights_modes_and_device(name, device):
    model, x = Own().to(device), torch.randn(2, 3, 8, 8, device=device)
    model.norm.eval()
    new = replace_activations(model, name)
    assert new.training and not new.norm.training and new.classes == ["a", "b"]
    assert {parameter.device.type for parameter in new.parameters()} == {device}
    torch.testing.assert_close({key: new.state_dict()[key] for key in model.state_dict()}, model.state_dict())
    torch.testing.assert_close(new.eval()(x), model.eval()(x), atol=1e-4, rtol=1e-4)


def test_every_new_module_is_used_and_learns():
    new = replace_activations(Own(), lambda channels: MeLU(channels, k=4))
    new(torch.randn(4, 3, 8, 8)).sum().backward()
    assert sorted(len(module.slope) for module in melus(new)) == [4, 5, 6, 7, 8]
    assert all(module.slope.grad.abs().sum() > 0 for module in melus(new))


def test_saving_whole_or_by_state_dict_keeps_the_function_and_live_dropout():
    new, x, file = (
        randomised(replace_activations(Own(), "melu8")).eval(),
        torch.randn(2, 3, 8, 8),
        io.BytesIO(),
    )
    torch.save(new, file)
    file.seek(0)
    rebuilt = replace_activations(Own(), "melu8").eval()
    rebuilt.load_state_dict(new.state_dict())
    for loaded in (torch.load(file, weights_only=False), rebuilt):
        torch.testing.assert_close(loaded(x), new(x))
        assert loaded.state_dict().keys() == new.state_dict().keys()
        assert not torch.equal(loaded.train()(x), loaded(x))


def test_one_instance_in_several_slots_and_where():
    relu = nn.ReLU()
    model = nn.Sequential(
        nn.Sequential(nn.Linear(3, 4), relu, nn.Linear(4, 5), relu), nn.Linear(5, 6), relu
    ).double()
    assert [len(module.slope) for module in melus(replace_activations(model, "melu4"))] == [4, 5, 6]
    for where in ("0", ["0.*"], lambda name: name != "2"):
        new = replace_activations(model, "melu4", where=where)
        assert len(melus(new)) == 2 and melus(new)[0].slope.dtype == torch.float64
    with pytest.raises(ValueError, match="picks none"):
        replace_activations(model, "melu4", where="features")


def test_control_flow_is_fine_when_nothing_needs_rewriting():
    model = Forward(lambda self, x: self.relu(x if x.sum() > 0 else -x))
    assert type(replace_activations(model, "melu4")) is Forward


def test_a_relu_that_the_example_misses_is_named():
    with pytest.warns(UserWarning, match="never reached 0.relu"):
        replace_activations(nn.Sequential(Forward(lambda self, x: x), nn.ReLU()), "melu4")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Forward(lambda self, x: (self.relu(x), x)[1]), "in place"),
        (nn.Sequential(nn.Linear(2, 2), nn.Tanh()), "calls no ReLU"),
        (nn.Sequential(nn.Conv1d(2, 2, 1), nn.ReLU()), "`example`"),
    ],
)
def test_it_says_when_it_cannot(model, cause):
    with pytest.raises(ValueError, match=cause):
        replace_activations(model, "melu4")
