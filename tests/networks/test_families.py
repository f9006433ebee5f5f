"""Networks from timm and torchvision, with random weights, narrowed if they can be."""

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.testing import assert_close

from melu_lib import MeLU, replace_activations
from melu_lib.networks.calls import layer_function

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SMALL = {"img_size": 32, "embed_dim": 16}


def from_timm(name, **settings):
    return lambda: timm.create_model(name, num_classes=3, **settings)


def from_torchvision(name, **settings):
    return lambda: getattr(torchvision.models, name)(num_classes=3, **settings)


# How to build it, its number of sites, and their functions and axes.
FAMILIES = {
    "efficientnet": (from_timm("test_efficientnet"), 11, {("silu", 1)}),
    "convnext": (from_timm("convnext_atto", dims=(8, 8, 16, 16)), 12, {("gelu", 1)}),
    "vit": (
        from_timm("vit_tiny_patch16_224", depth=2, num_heads=2, **SMALL),
        2,
        {("gelu", -1)},
    ),
    "clip": (
        from_timm("test_vit", act_layer="quick_gelu", depth=2, **SMALL),
        2,
        {("gelu-quick", -1)},
    ),
    "swin": (
        from_timm("swin_tiny_patch4_window7_224", depths=(2,), num_heads=(2,), **SMALL),
        2,
        {("gelu", -1)},
    ),
    "mixer": (lambda: timm.models.MlpMixer(num_blocks=2, **SMALL), 4, {("gelu", -1)}),
    "nfnet": (from_timm("test_nfnet"), 24, {("silu", 1), ("relu", 1)}),
    "darknet": (
        from_timm("test_resnet", act_layer="leaky_relu"),
        12,
        {("leaky_relu-0.01", 1)},
    ),
    "mobilenet_v2": (
        from_torchvision("mobilenet_v2", width_mult=0.1),
        35,
        {("relu6", 1)},
    ),
    "mobilenet_v3": (
        from_torchvision("mobilenet_v3_small", width_mult=0.25),
        33,
        {("relu", 1), ("hardswish", 1), ("hardswish", -1)},
    ),
    "densenet": (
        from_torchvision("DenseNet", growth_rate=4, block_config=(2, 2)),
        11,
        {("relu", 1)},
    ),
    "squeezenet": (from_torchvision("squeezenet1_1"), 26, {("relu", 1)}),
    "torchvision_convnext": (
        from_torchvision(
            "ConvNeXt",
            block_setting=[torchvision.models.convnext.CNBlockConfig(8, None, 2)],
        ),
        2,
        {("gelu", -1)},
    ),
}


def melus(model):
    return [module for module in model.modules() if isinstance(module, MeLU)]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_activation_is_replaced_and_learns_and_the_logits_stay(family):
    build, count, kinds = FAMILIES[family]
    torch.manual_seed(0)
    model, x = build(), torch.randn(4, 3, 32, 32)
    new = replace_activations(model, "melu4", x[:1], replacing="all")
    assert (len(melus(new)), {(layer.base, layer.axis) for layer in melus(new)}) == (
        count,
        kinds,
    )
    assert not any(map(layer_function, new.modules()))
    for training in (False, True):
        torch.manual_seed(1)
        want = model.train(training)(x)
        torch.manual_seed(1)
        got = new.train(training)(x)
        assert_close(got, want, rtol=1e-3, atol=1e-3 * want.abs().max().item())
    got.sum().backward()
    assert all(layer.slope.grad is not None for layer in melus(new))


def test_the_default_takes_relu_and_says_what_it_left():
    model = FAMILIES["mobilenet_v3"][0]()
    with pytest.warns(
        UserWarning, match=r'left as they are: 19 hardswish\. Pass replacing="all"'
    ):
        assert len(melus(replace_activations(model, "melu4"))) == 14
    assert (
        len(melus(replace_activations(model, "melu4", replacing=["hardswish"]))) == 19
    )
    with pytest.raises(
        ValueError, match=r'calls no ReLU\. It calls 1 gelu\. Pass replacing="all"'
    ):
        replace_activations(nn.Sequential(nn.Linear(2, 2), nn.GELU()), "melu4")
    with pytest.raises(ValueError, match="Did you mean 'gelu'"):
        replace_activations(model, "melu4", replacing=["gellu"])


def test_timms_own_variants_are_replaced_and_its_gates_stay():
    from timm.layers import activations, activations_me

    layers = [
        getattr(activations, name)
        for name in ("Swish", "Mish", "HardSwish", "GELU", "GELUTanh")
    ]
    layers += [
        activations_me.SwishMe,
        activations_me.MishMe,
        activations_me.HardSwishMe,
    ]
    gates = [activations.HardSigmoid, activations_me.HardSigmoidMe, activations.Sigmoid]
    model, x = (
        nn.Sequential(*(layer() for layer in layers + gates)),
        torch.linspace(-7, 7, 30).reshape(-1, 2),
    )
    new = replace_activations(model, "melu4", x, replacing="all")
    assert [type(layer) for layer in new] == [MeLU] * len(layers) + gates
    for before, after in zip(model, new, strict=True):
        assert_close(after(x), before(x))
