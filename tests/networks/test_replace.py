import io

import pytest
import timm
import torch
import torchvision
from support import DEVICES, ROOT
from torch import nn
from torch.nn import functional as F

from melu_lib import MeLU, replace_activations
from melu_lib.networks.sites import Site, find_sites


class Own(nn.Module):
    """A reused layer, three forms of function, dropout, and weights never used."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(a, b, 1) for a, b in ((3, 4), (4, 5), (5, 6), (6, 7), (7, 8))
        )
        self.relu, self.norm, self.spare = (
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(4),
            nn.Linear(2, 2),
        )
        self.classes = ["a", "b"]

    def forward(self, x):
        x = self.relu(self.convs[1](self.relu(self.norm(self.convs[0](x)))))
        x = self.convs[4](torch.relu(self.convs[3](F.relu(self.convs[2](x)))))
        x.relu_()
        return F.dropout(x, 0.5, training=self.training)


class Forward(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.conv, self.relu, self.steps = (
            nn.Conv2d(3, 3, 1),
            nn.ReLU(inplace=True),
            forward,
        )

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
    torch.testing.assert_close(
        {key: new.state_dict()[key] for key in model.state_dict()}, model.state_dict()
    )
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
        nn.Sequential(nn.Linear(3, 4), relu, nn.Linear(4, 5), relu),
        nn.Linear(5, 6),
        relu,
    ).double()
    assert [
        len(module.slope) for module in melus(replace_activations(model, "melu4"))
    ] == [4, 5, 6]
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
        replace_activations(
            nn.Sequential(Forward(lambda self, x: x), nn.ReLU()), "melu4"
        )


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


class Ripple(nn.Module):
    """A user's activation, written for (N, C, ...), that starts as ReLU."""

    def __init__(self, channels):
        super().__init__()
        self.height = nn.Parameter(torch.zeros(channels))

    def forward(self, x):
        return x.relu() + self.height.view(-1, *[1] * (x.ndim - 2)) * x.sin()


def test_a_users_activation_takes_the_axis_and_the_function_of_its_site():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.GELU()), torch.randn(2, 4, 3)
    new = replace_activations(model, Ripple, x, replacing="all")
    torch.testing.assert_close(new(x), model(x))
    height = nn.init.normal_(new[1].height)
    torch.testing.assert_close(new(x), model(x) + height * model[0](x).sin())
    for fixed, function in (
        (nn.Softplus, F.softplus),
        ("relu", F.relu),
        ("swish", F.silu),
    ):
        new = replace_activations(model, fixed, x, replacing="all")
        torch.testing.assert_close(new(x), function(model[0](x)))


class Tokens(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.linear, self.between = nn.Linear(4, 4), between

    def forward(self, x):
        return F.relu(self.between(self.linear(x)))


@pytest.mark.parametrize(
    ("tokens", "between", "channels", "axis"),
    [
        (4, lambda x: x, 4, -1),
        (4, lambda x: x.mT, 4, 1),
        (4, lambda x: x.chunk(2, -1)[0], 2, -1),
        (4, lambda x: x + 1, 4, -1),
        (4, lambda x: x.mT.contiguous(), 4, 1),
        (4, lambda x: (F.conv1d(x.mT, torch.ones(4, 4, 1)), x)[1], 4, -1),
        (4, lambda x: x.unflatten(2, (2, 2)).transpose(1, 2).mT, 2, 2),
        (5, lambda x: x.flatten(1), 20, -1),
        (6, lambda x: x.flatten(1).view(2, 2, 3, 4), 2, 1),
    ],
)
def test_the_channel_axis_is_followed(tokens, between, channels, axis):
    assert find_sites(Tokens(between), torch.ones(2, tokens, 4))[1] == [
        Site("relu", channels, axis)
    ]


def test_a_perceptron_takes_the_shapes_that_it_took():
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU())
    new = replace_activations(model, "melu4")
    for x in (torch.randn(3), torch.randn(2, 5, 3)):
        torch.testing.assert_close(new(x), model(x))


def test_an_axis_that_cannot_be_found_is_asked_for():
    model, x = Tokens(lambda x: x @ x.mT), torch.ones(2, 4, 4)
    with pytest.raises(ValueError, match=r"which axis of \(2, 4, 4\).*Pass `axis`"):
        replace_activations(model, "melu4", x)
    assert replace_activations(model, "melu4", x, axis=-1).relu.axis == -1
    for after, axis in ((nn.Linear(4, 2), -1), (nn.Conv1d(4, 2, 1), 1)):
        assert find_sites(nn.Sequential(model, after), x)[1] == [
            Site("0.relu", 4, axis)
        ]


def test_sites_keep_their_stored_names_and_each_sees_one_input_a_pass():
    block = torchvision.models.resnet.Bottleneck(8, 4, downsample=nn.Conv2d(8, 16, 1))
    x, seen, state = torch.randn(2, 8, 3, 3), [], torch.get_rng_state()
    model, sites = find_sites(nn.Sequential(block), x)
    assert sites == [Site("0.relu", 4), Site("0.relu_1", 4), Site("0.relu_2", 16)]
    assert torch.equal(state, torch.get_rng_state())
    for site in sites:
        model.get_submodule(site.name).register_forward_pre_hook(
            lambda _, args: seen.append(args[0])
        )
    assert torch.equal(model(x), block(x))
    assert [inputs.shape[1] for inputs in seen] == [4, 4, 16] and all(
        inputs.min() < 0 for inputs in seen
    )


def test_auto_measures_the_example_and_its_result_is_saved():
    model, x = nn.Sequential(nn.ReLU()), torch.linspace(-200, 200, 4000).reshape(-1, 2)
    new = randomised(replace_activations(model, "melu4@auto", x))
    assert new[0].max_input == 49.5  # 4 maxInput is 99 % of 200
    rebuilt = replace_activations(model, "melu4@auto", x / 7)
    rebuilt.load_state_dict(new.state_dict())
    assert torch.equal(rebuilt(x), new(x))
    with pytest.raises(ValueError, match="Pass one batch"):
        replace_activations(model, "melu4@auto")


def test_the_loop_in_the_manual_trains_the_activations(monkeypatch):
    text = (ROOT / "docs/activations.md").read_text(encoding="utf-8")
    code = (
        text.partition("## Your own training loop")[2]
        .partition("```python\n")[2]
        .partition("```")[0]
    )
    create = timm.create_model
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda name, **_: create(name, dims=(8, 8, 8, 8), num_classes=2),
    )
    names = {"loader": [(torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 0, 1]))] * 2}
    exec(code, names)
    assert len(code.splitlines()) <= 15 and len(melus(names["model"])) == 12
    assert all(layer.coefficients.abs().max() > 0 for layer in melus(names["model"]))
