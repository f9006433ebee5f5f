import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from melu_lib import Recipe
from melu_lib.networks import backbones
from melu_lib.networks.backbones import build_backbone, fetch_weights
from melu_lib.training.layers import relu_network


def test_vgg16_from_a_local_file_varies_only_its_thirteen_convolutional_relus(tmp_path):
    with torch.device("meta"):
        shapes = torchvision.models.vgg16().state_dict()
    # Expanded from one number each, which keeps the file small.
    torch.save(
        {key: torch.tensor(0.01).expand(value.shape) for key, value in shapes.items()}, tmp_path / "w.pth"
    )
    network, layers = relu_network(
        Recipe(backbone="vgg16"), 3, fetch_weights("vgg16", str(tmp_path / "w.pth"))
    )
    assert [layer["name"].split(".")[0] for layer in layers] == ["features"] * 13
    assert (network.classifier[3].weight == 0.01).all() and network.classifier[6].out_features == 3


def test_weights_of_another_network_are_refused(tmp_path):
    save_file(backbones.small_cnn().state_dict(), tmp_path / "w.safetensors")
    state = fetch_weights("small", str(tmp_path / "w.safetensors"))
    assert torch.equal(build_backbone("small", 2, state).features[0].weight, state["features.0.weight"])
    with pytest.raises(ValueError, match="do not fit resnet18"):
        build_backbone("resnet18", 2, state)


def test_weights_that_cannot_be_had_are_an_error_not_random(monkeypatch):
    asked = []

    def offline(name, file, local_files_only=False):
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
    assert torch.equal(network.layer4[1].bn2.running_var, state["layer4.1.bn2.running_var"])
    assert isinstance(network.fc, nn.Identity)
