import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from melu_lib import Recipe
from melu_lib.networks import backbones
from melu_lib.networks.backbones import build_backbone, fetch_weights
from melu_lib.networks.timm_models import nearest_size
from melu_lib.training.layers import install, network_with_sites
from melu_lib.training.scoring import Viewed


def test_vgg16_from_a_local_file_varies_only_its_thirteen_convolutional_relus(tmp_path):
    with torch.device("meta"):
        shapes = torchvision.models.vgg16().state_dict()
    # Expanded from one number each, which keeps the file small.
    torch.save(
        {key: torch.tensor(0.01).expand(value.shape) for key, value in shapes.items()},
        tmp_path / "w.pth",
    )
    network, layers = network_with_sites(
        Recipe(backbone="vgg16"), 3, fetch_weights("vgg16", str(tmp_path / "w.pth"))
    )
    assert [layer["name"].split(".")[0] for layer in layers] == ["features"] * 13
    assert (network.classifier[3].weight == 0.01).all() and network.classifier[
        6
    ].out_features == 3


def test_weights_of_another_network_are_refused(tmp_path):
    save_file(backbones.small_cnn().state_dict(), tmp_path / "w.safetensors")
    state = fetch_weights("small", str(tmp_path / "w.safetensors"))
    assert torch.equal(
        build_backbone("small", 2, state).features[0].weight, state["features.0.weight"]
    )
    with pytest.raises(ValueError, match="do not fit resnet18"):
        build_backbone("resnet18", 2, state)


def test_weights_that_cannot_be_had_are_an_error_not_random(monkeypatch):
    asked = []

    def offline(local_files_only=False, **_):
        asked.append(local_files_only)
        raise FileNotFoundError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(OSError, match=r"(?s)timm/resnet18\.a1_in1k.*local file"):
        fetch_weights("resnet18", "auto")
    assert asked == [True, False]


def test_hugging_face_weights_load_into_torchvisions_resnet():
    try:
        state = fetch_weights("resnet18", "timm/resnet18.a1_in1k")
    except OSError:
        pytest.skip("Hugging Face cannot be reached")
    network = build_backbone("resnet18", 0, state)
    assert torch.equal(
        network.layer4[1].bn2.running_var, state["layer4.1.bn2.running_var"]
    )
    assert isinstance(network.fc, nn.Identity)


def test_timms_layout_of_vgg16_loads_into_torchvisions():
    with torch.device("meta"):
        shapes = timm.create_model("vgg16").state_dict()
        state = {key: torch.empty(value.shape) for key, value in shapes.items()}
        assert build_backbone("vgg16", 0, state).classifier[0].weight.shape == (
            4096,
            512 * 7 * 7,
        )


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_efficientnet"])
def test_a_timm_backbone_gives_timms_features_with_melu_at_its_start(name):
    stock = timm.create_model(name, num_classes=7).eval()
    size, mean, std = (
        stock.pretrained_cfg[key] for key in ("input_size", "mean", "std")
    )
    recipe = Recipe(
        backbone=f"timm/{name}", size=size[-1], views="none", precision="fp32"
    )
    network, layers = network_with_sites(recipe, 0, stock.state_dict())
    install(network, [layer | {"activation": "melu4"} for layer in layers])
    images = torch.rand(2, *size, generator=torch.Generator().manual_seed(0))
    stock.reset_classifier(0)
    expected = stock(
        (images - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)
    )
    assert layers and all("function" in layer for layer in layers)
    torch.testing.assert_close(
        Viewed(network, recipe).eval()(images)[:, 0], expected, atol=1e-4, rtol=1e-3
    )


def test_timm_weights_load_at_another_size_but_not_with_a_tensor_missing():
    state = timm.create_model("test_vit", num_classes=0).state_dict()
    network = build_backbone("timm/test_vit", 2, state, 32)
    assert torch.equal(
        network.body.blocks[0].mlp.fc1.weight, state["blocks.0.mlp.fc1.weight"]
    )
    assert network(torch.ones(1, 3, 32, 32)).shape == (1, 2)
    del state["blocks.0.mlp.fc1.weight"]
    with pytest.raises(
        ValueError, match=r"do not fit timm/test_vit.*blocks\.0\.mlp\.fc1"
    ):
        build_backbone("timm/test_vit", 2, state, 32)


def test_the_nearest_size_drops_no_pixels_and_survives_the_pooling():
    assert [nearest_size("timm/test_vit", size) for size in (32, 36, 42)] == [
        32,
        32,
        48,
    ]
    assert [nearest_size("timm/test_convnext", size) for size in (30, 33)] == [32, 33]
