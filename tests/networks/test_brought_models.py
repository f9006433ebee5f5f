"""Models as people bring them, and the tools that they use on the result."""

import importlib
import pickle
import sys

import pytest
import torch
import torchvision
from torch import fx, nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune, spectral_norm
from torch.testing import assert_close
from torchvision.models.feature_extraction import create_feature_extractor

from melu_lib import MeLU, replace_activations

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
SOURCE = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = torch.nn.Conv2d(3, 3, 1), torch.nn.Conv2d(3, 3, 1)
        self.relu = torch.nn.ReLU()
    def forward(self, x):
        x = self.relu(self.a(x))
        return self.relu(self.b(x))
"""


class Classifier(nn.Module):
    def __init__(self, activation=F.relu):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 4, 1), nn.Conv2d(4, 5, 1)
        self.pool, self.classifier = nn.AdaptiveAvgPool2d(1), nn.Conv2d(5, 2, 1)
        self.activation = activation

    def forward(self, x):
        maps = self.activation(self.second(self.activation(self.first(x))))
        self.kept = {"maps": [maps]}
        return self.classifier(self.pool(maps))


def replaced(model, activation="melu4"):
    """With parameters away from their start, at which any layer gives ReLU."""
    new = replace_activations(model, activation, X).eval()
    for name, parameter in new.named_parameters():
        if name not in model.state_dict():
            nn.init.normal_(parameter, std=0.3)
    return new


@pytest.fixture
def reloaded(tmp_path, monkeypatch):
    """Saves a replaced model whole, edits its source, and loads it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old, new):
        (tmp_path / "edited_net.py").write_text(SOURCE)
        importlib.invalidate_caches()
        module = importlib.import_module("edited_net")
        model = replaced(module.Net())
        saved, outputs = pickle.dumps(model), model(X)
        (tmp_path / "edited_net.py").write_text(SOURCE.replace(old, new))
        importlib.reload(module)
        return pickle.loads(saved), outputs

    yield load
    del sys.modules["edited_net"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("        x = self", "        # the first layer\n        x = self"),
        ("self.relu(self.a(x))", "self.relu(\n            self.a(x)\n        )"),
        ("(self, x):", '(self, x):\n        """Two layers."""'),
    ],
)
def test_a_saved_model_outlives_comments_and_reformatting(reloaded, old, new):
    model, outputs = reloaded(old, new)
    for _ in range(60):  # Python rewrites the instructions that it runs often.
        assert torch.equal(model(X), outputs)


def test_a_saved_model_whose_calls_were_edited_says_so(reloaded):
    model, _ = reloaded("self.a(x)", "self.a(self.relu(x))")
    with pytest.raises(RuntimeError, match=r"edited_net\.Net\.forward has changed"):
        model(X)


def test_new_layers_lie_where_they_run_and_the_last_child_stays_last():
    new = replaced(Classifier())
    assert list(dict(new.named_children())) == [
        *("first", "relu", "second", "relu_1"),
        *("pool", "classifier"),
    ]
    assert_close(new.classifier(nn.Sequential(*list(new.children())[:-1])(X)), new(X))
    block = replaced(torchvision.models.resnet.BasicBlock(3, 3))
    assert list(block.children())[-1] is block.bn2


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_the_hooks_of_a_reused_layer_see_each_call_of_the_new_ones():
    model, seen = Classifier(nn.ReLU()), []
    model.activation.register_forward_hook(lambda *call: seen.append(call[2]))
    model.activation.register_full_backward_hook(lambda *_: seen.append("backward"))
    new = replaced(model)
    seen.clear()
    new(X).sum().backward()
    assert seen[2:] == ["backward", "backward"] and seen[0].shape[1] == 4
    assert torch.equal(seen[1], new.kept["maps"][0]) and seen[1].min() < 0


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: None,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.3),
        spectral_norm,
        nn.utils.weight_norm,
        parametrizations.weight_norm,
    ],
    ids=["kept map", "pruned", "spectral norm", "weight norm", "parametrised"],
)
def test_a_model_that_has_run_is_copied_and_left_alone(change):
    model = Classifier().eval()
    change(model.first)
    outputs = model(X)
    new = replace_activations(model, "melu4", X)
    assert_close(new(X), outputs)
    new(X).sum().backward()
    assert all(parameter.grad is not None for parameter in new.parameters())
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize(
    ("apply", "tool"),
    [
        (lambda model: torch.compile(model, backend="eager"), "torch.compile"),
        (lambda model: nn.Sequential(torch.compile(model)), "of 0: .*torch.compile"),
        (fx.symbolic_trace, "torch.fx"),
        (lambda model: create_feature_extractor(model, ["pool"]), "torch.fx"),
    ],
)
def test_compiled_and_traced_models_are_refused_with_the_way_out(apply, tool):
    with pytest.raises(ValueError, match=f"{tool}.*in the plain model"):
        replace_activations(apply(Classifier()), "melu4", X)


@pytest.mark.parametrize("function", [F.relu, nn.ReLU()], ids=["function", "layer"])
@pytest.mark.parametrize(
    "activation", ["melu4", "swish", lambda x, a=0.0: x.relu() + a * x.sin()]
)
def test_torch_fx_traces_the_result(function, activation):
    new = replaced(Classifier(function), activation)
    assert torch.equal(fx.symbolic_trace(new)(X), new(X))


def test_a_feature_extractor_finds_a_resnets_nodes_by_their_old_names():
    model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4)
    nodes = ["layer1.0.relu_1", "layer1", "fc"]
    new = replaced(model)
    block_output = new.layer1(new.maxpool(new.relu(new.bn1(new.conv1(X)))))
    assert isinstance(new.layer1[0].relu_1, MeLU)
    assert torch.equal(create_feature_extractor(new, ["fc"])(X)["fc"], new(X))
    for node in nodes[:2]:
        assert torch.equal(create_feature_extractor(new, [node])(X)[node], block_output)


def test_a_call_that_torch_fx_hides_is_an_error_and_not_a_relu():
    with pytest.raises(RuntimeError, match=r"F\.relu\(x\) for x\.relu\(\)"):
        fx.symbolic_trace(replaced(Classifier(lambda x: x.relu())))
