"""The copy does what the model did, whatever its `forward` does, or says why not."""

import copy
import io
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from melu_lib import MeLU, replace_activations

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    """`steps` is written with `act(x)`, which is a reused layer or a function."""

    def __init__(self, steps, functional=False):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.steps, self.scale, self.passes = steps, 1.0, 0
        self.act = F.relu if functional else nn.ReLU()

    def forward(self, x, mask=None):
        self.passes += 1
        self.hidden = self.steps(self, x).detach()
        y = self.decode(self.steps(self, x)) * self.scale
        return y if mask is None else y * mask

    def decode(self, x):
        return self.act(self.c(x))


def frozen(net, x):
    with torch.no_grad():
        x = net.act(net.a(x))
    return net.act(net.b(x))


def only_in_training(net, x):
    if net.training:
        x = net.act(net.a(x))
    return net.act(net.b(x))


def at_random(net, x):
    if random.random() < 0.5:
        x = net.act(net.a(x))
    return net.act(net.b(x)) if torch.rand(()) < 0.5 else x


def in_a_loop(net, x):
    for layer in (net.a, net.b):
        x = net.act(layer(x))
    return x


def randomised(model):
    for module in model.modules():
        if isinstance(module, MeLU):
            for parameter in module.parameters():
                nn.init.normal_(parameter, std=0.3)
    return model


def step(model, seed, *inputs):
    random.seed(seed)
    torch.manual_seed(seed)
    model.zero_grad()
    y = model(*inputs)
    y.sum().backward()
    return (
        y,
        [layer.weight.grad for layer in (model.a, model.b, model.c)],
        model.hidden,
        model.passes,
    )


@pytest.mark.parametrize("functional", [False, True], ids=["layer", "function"])
@pytest.mark.parametrize("steps", [frozen, only_in_training, at_random, in_a_loop])
@pytest.mark.parametrize(("name", "twin"), [("melu4", F.relu), ("elu", F.elu)])
def test_the_copy_is_the_model_written_with_the_new_activation(
    steps, functional, name, twin
):
    model = Net(steps, functional)
    new = replace_activations(model, name, X)
    assert isinstance(new, Net) and new.passes == model.passes == 0
    del model.act
    model.act = twin
    model.scale = new.scale = 2.0
    for training in (True, False):
        for seed in range(4):
            inputs = (X, X[:, :3]) if seed % 2 else (X,)
            assert_close(
                step(new.train(training), seed, *inputs),
                step(model.train(training), seed, *inputs),
            )


@pytest.mark.parametrize("functional", [False, True], ids=["layer", "function"])
def test_a_skipped_call_and_a_method_called_directly_keep_their_own_layers(functional):
    model = Net(only_in_training, functional)
    new = randomised(replace_activations(model, "melu4", X)).eval()
    named = dict(sorted(new.named_children()))
    layers = [module for module in named.values() if isinstance(module, MeLU)]
    # The last two run only in training.
    assert [layer.channels for layer in layers] == [4, 4, 3, 4, 4]
    hidden = layers[1](new.b(X))
    assert_close(new(X), layers[2](new.c(hidden)))
    assert_close(new.decode(hidden), new(X))
    new.train()
    assert_close(new(X), layers[2](new.c(layers[1](new.b(layers[4](new.a(X)))))))


@pytest.mark.parametrize("functional", [False, True], ids=["layer", "function"])
def test_a_branch_that_the_example_misses_keeps_its_function_and_says_so(functional):
    def steps(net, x):
        if len(x) == 1:
            return net.act(x)
        return net.act(net.a(x))

    new = replace_activations(Net(steps, functional), "elu", X)
    with pytest.warns(
        UserWarning,
        match="Net.steps makes a call of (relu|act) that the example never",
    ):
        assert_close(new(X[:1]), F.elu(new.c(X[:1].relu())))


def rectified(x):
    return torch.relu(x)


class Branching(nn.Module):
    def __init__(self, rare):
        super().__init__()
        self.rare = rare

    def forward(self, x):
        return self.rare(x) if len(x) == 1 else x


class Rectifying(nn.Module):
    def forward(self, x):
        return F.relu(x)


@pytest.mark.parametrize(
    ("rare", "place"),
    [
        (lambda x: x.relu(), "<lambda>"),
        (lambda x: rectified(x), "test_routing.rectified"),
        (F.relu, "Branching.rare"),
        (Rectifying(), "Rectifying.forward"),
    ],
)
def test_a_modules_only_call_is_named_if_the_example_misses_it(rare, place):
    model = nn.Sequential(nn.Linear(4, 4), Rectifying(), Branching(rare))
    with pytest.warns(UserWarning, match=f"never reached relu in .*{place}, left"):
        replace_activations(model, "elu", X)
    replace_activations(model, "elu", X, where="1")
    assert_close(
        replace_activations(model, "elu", X[:1])(X[:1]), F.elu(F.elu(model[0](X[:1])))
    )


def test_a_model_that_keeps_the_handles_of_its_hooks_can_use_them():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    model.handle = model[1].register_forward_hook(lambda _layer, _args, y: -y)
    new = copy.deepcopy(replace_activations(model, "melu4", X))
    assert_close(new(X), -model[0](X).relu())
    new.handle.remove()
    assert_close(new(X), model[0](X).relu())


def test_a_model_that_needs_more_to_train_is_replaced_with_a_warning():
    with pytest.warns(UserWarning, match="fails in training mode.*ZeroDivisionError"):
        replace_activations(
            Net(lambda net, x: x * (1 / (not net.training))), "melu4", X
        )


def test_replacing_twice_keeps_the_first_replacement():
    model = Net(lambda net, x: net.act(net.a(F.gelu(x))))
    with pytest.warns(UserWarning, match="left as they are: 2 gelu"):
        once = replace_activations(model, "elu", X)
    twice = replace_activations(once, "selu", X, replacing=["gelu"])
    assert_close(twice(X), F.elu(model.c(F.elu(model.a(F.selu(X))))))


def dropping_layers(net, x):
    for layer in (net.a, net.b, net.a, net.b):
        if random.random() < 0.6:
            x = net.act(layer(x))
    return x


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (dropping_layers, "its loop makes more calls"),
        (
            lambda net, x: checkpoint(in_a_loop, net, x, use_reentrant=False),
            "checkpoint",
        ),
    ],
)
def test_calls_that_cannot_be_told_apart_are_refused(steps, cause):
    with pytest.raises(ValueError, match=cause):
        replace_activations(Net(steps), "melu4", X)


def test_a_sequential_that_would_run_its_new_layer_twice_is_refused():
    class Block(nn.Sequential):
        def forward(self, x):
            return super().forward(x).relu()

    with pytest.raises(ValueError, match="cannot be redirected"):
        replace_activations(Block(nn.Linear(4, 4)), "melu4", X)


class Mixed(nn.Module):
    """Functions around a block that reuses a layer, and around one that is left."""

    def __init__(self):
        super().__init__()
        self.block = torchvision.models.resnet.BasicBlock(4, 4)
        self.left = nn.Sequential(nn.Conv2d(4, 5, 1), nn.ReLU(), nn.Conv2d(5, 6, 1))

    def forward(self, x):
        return F.relu(self.left(self.block(x.relu())), inplace=True)


@pytest.fixture
def mixed():
    torch.manual_seed(0)
    x = torch.randn(2, 4, 3, 3)
    return randomised(
        replace_activations(Mixed(), "melu4", x, lambda name: name != "left.1")
    ).eval(), x


def test_copies_run_their_own_layers(mixed):
    new, x = mixed
    file = io.BytesIO()
    torch.save(new, file)
    want = new(x)
    others = [
        copy.deepcopy(new),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ]
    assert not torch.allclose(randomised(new)(x), want)
    assert all(torch.equal(other(x), want) for other in others)


def test_compiles_as_one_graph_and_exports_without_this_library(mixed):
    new, x = mixed
    assert_close(torch.compile(new, fullgraph=True, backend="eager")(x), new(x))
    program = torch.export.export(new, (x,))
    assert not any("melu_lib" in str(node.target) for node in program.graph.nodes)
    assert_close(program.module()(x), new(x))


@pytest.mark.filterwarnings("ignore")
def test_branches_stay_right_under_torch_compile_and_torchscript_is_refused():
    new = randomised(replace_activations(Net(at_random, functional=True), "melu4", X))
    compiled = torch.compile(copy.deepcopy(new), backend="eager")
    for seed in range(4):
        assert_close(step(compiled, seed, X), step(new, seed, X))
    with pytest.raises(RuntimeError, match="TorchScript would miss"):
        torch.jit.script(new)


def test_threads_and_interruptions_leave_no_state_behind(mixed):
    new, x = mixed
    want = new(x)
    with pytest.raises(ValueError, match="expects a tensor"):
        new(x[:, :2])
    assert torch.equal(F.relu(x), x.clamp(min=0))
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(y, want) for y in pool.map(new, [x] * 40))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("activation", ["relu", "gelu", nn.ReLU(), nn.GELU()], ids=str)
def test_a_transformer_encoder_predicts_as_it_trains(activation):
    model = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, 0.0, activation, batch_first=True), 2
    )
    x, padding = torch.randn(2, 16, 8), torch.arange(16) >= torch.tensor([[16], [9]])
    new = replace_activations(model, "melu4", x, replacing="all")
    assert [(m.channels, m.axis) for m in new.modules() if isinstance(m, MeLU)] == [
        (16, -1)
    ] * 2
    assert_close(new(x), model(x))
    trained = randomised(new)(x, None, padding)
    with torch.no_grad():
        assert_close(new.eval()(x, None, padding), trained)
        assert not torch.allclose(new(x), model(x), atol=0.01)


def test_a_decoder_layer_keeps_its_activation_when_copied():
    model, x = (
        nn.TransformerDecoderLayer(8, 2, 16, 0.0, nn.GELU()),
        torch.randn(5, 2, 8),
    )
    new = replace_activations(model, "melu4", (x, x), replacing="all")
    assert_close(new(x, x), model(x, x))
    assert_close(copy.deepcopy(randomised(new))(x, x), new(x, x))
