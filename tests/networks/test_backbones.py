import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file, save_file
from torch import nn

from melu_lib import Recipe
from melu_lib.networks import backbones
from melu_lib.networks.backbones import (
    backbone_in,
    build_backbone,
    check_backbone,
    fetch_weights,
    folder_name,
    is_relu_network,
    resolve_backbone,
    suited_weights,
    weights_licence,
)
from melu_lib.networks.states import separate_tensors
from melu_lib.networks.timm_models import (
    configuration,
    described_in,
    nearest_size,
    save_description,
)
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
    save_file(
        backbones.BACKBONES["small"].build().state_dict(), tmp_path / "w.safetensors"
    )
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
    assert asked == [True, True, False]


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


def test_a_size_is_one_that_the_weights_fit(tmp_path):
    assert resolve_backbone("timm/convit_tiny", "auto", 96).size == 224
    assert resolve_backbone("timm/convit_tiny", "none", 96).size == 96
    torch.save(
        timm.create_model("convit_tiny", img_size=96).state_dict(), tmp_path / "w"
    )
    assert resolve_backbone("timm/convit_tiny", str(tmp_path / "w"), 96).size == 96


def test_a_deeper_networks_weights_are_refused_though_each_tensor_fits():
    with torch.device("meta"):
        state = torchvision.models.resnet34().state_dict()
        with pytest.raises(ValueError, match=r"no place for layer1\.2\.conv1"):
            build_backbone("resnet18", 2, state)
    state = timm.create_model("test_vit", depth=7).state_dict()
    with pytest.raises(ValueError, match=r"no place for blocks\.6"):
        build_backbone("timm/test_vit", 2, state, 32)


def test_a_family_that_timm_loads_loosely_must_load_whole():
    state = timm.create_model("dla46_c").state_dict()
    build_backbone("timm/dla46_c", 2, state)
    renamed = {f"backbone.{key}": value for key, value in state.items()}
    with pytest.raises(ValueError, match=r"tensors are missing: base_layer\.0"):
        build_backbone("timm/dla46_c", 2, renamed)


def test_both_heads_of_fine_tuned_weights_are_ignored():
    name = "deit_tiny_distilled_patch16_224"
    state = timm.create_model(name, num_classes=5).state_dict()
    network = build_backbone(f"timm/{name}", 2, state)
    assert torch.equal(network.body.dist_token, state["dist_token"])


def test_a_training_checkpoint_reads_like_its_state_dict(tmp_path):
    state = backbones.BACKBONES["small"].build().state_dict()
    wrapped = {f"module._orig_mod.{key}": value for key, value in state.items()}
    torch.save({"epoch": 3, "state_dict": wrapped}, tmp_path / "last.ckpt")
    torch.testing.assert_close(
        fetch_weights("small", str(tmp_path / "last.ckpt")), state
    )


def test_a_model_saved_whole_is_refused_unrun_with_the_way_out(tmp_path):
    torch.save(backbones.BACKBONES["small"].build(), tmp_path / "model.pt")
    with pytest.raises(OSError, match=r"torch\.save\(model\.state_dict\(\)") as refusal:
        fetch_weights("small", str(tmp_path / "model.pt"))
    assert "weights_only" not in str(refusal.value)


def test_layers_that_share_a_tensor_can_be_saved(tmp_path):
    layer = nn.Linear(2, 2)
    save_file(
        separate_tensors(nn.Sequential(layer, layer).state_dict()), tmp_path / "w"
    )
    assert torch.equal(load_file(tmp_path / "w")["1.weight"], layer.weight)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("timm/tf_efficientnet_b0_ap", "timm/tf_efficientnet_b0.ap_in1k"),
        ("hf-hub:timm/resnet18.tv_in1k", "timm/resnet18.tv_in1k"),
        ("timm/hf-hub:timm/resnet18.tv_in1k", "timm/resnet18.tv_in1k"),
        ("timm/beit3_base_patch16_224.pt", "timm/beit3_base_patch16_224.pt"),
    ],
)
def test_timms_own_names_are_resolved(given, stored):
    check_backbone(given, 224)
    assert resolve_backbone(given, given, 224) == (stored, "auto", 224)
    assert configuration(given).hf_hub_id == stored
    assert not backbones.is_weights_file(stored)


@pytest.mark.parametrize(
    "backbone", ["vgg16", "timm/vit.augreg-v2", "hf-hub:my-lab/vit_s.dino@v1.0"]
)
def test_a_backbone_is_read_back_from_a_folder_that_any_system_allows(backbone):
    assert backbone_in(folder_name(backbone)) == backbone
    assert not set(folder_name(backbone)) & set(":/")


def test_what_a_backbone_starts_from():
    assert suited_weights("resnet50") == "timm/resnet50.tv_in1k"
    assert weights_licence("resnet50", "timm/resnet50.tv_in1k") == "bsd-3-clause"
    assert weights_licence("small", "auto") is None
    assert is_relu_network("timm/test_resnet")
    assert not is_relu_network("timm/test_convnext")
    assert not is_relu_network("timm/mobilenetv3_small_050")  # ReLU and hardswish


def test_a_model_on_the_hub_has_its_own_shape_and_is_rebuilt_without_it(
    tmp_path, monkeypatch
):
    (repository := tmp_path / "repository").mkdir()
    state = timm.create_model("test_vit", depth=2, num_classes=0).state_dict()
    save_file(state, repository / "model.safetensors")
    published = {"input_size": [3, 160, 160], "fixed_input_size": True}
    published |= {"mean": [0.1, 0.2, 0.3], "num_classes": 0, "classifier": "head"}
    description = {"architecture": "test_vit", "model_args": {"depth": 2}}
    description["pretrained_cfg"] = published
    (repository / "config.json").write_text(json.dumps(description))
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda filename, **_: repository / filename
    )
    backbone, weights, size = resolve_backbone("hf-hub:lab/slides", "auto", 30)
    network = build_backbone(backbone, 2, fetch_weights(backbone, weights), size)
    assert (size, len(network.body.blocks)) == (32, 2)
    assert torch.equal(network.body.cls_token, state["cls_token"])
    assert network.normalise.mean.flatten().tolist() == pytest.approx([0.1, 0.2, 0.3])

    save_description(backbone, tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    rebuilt = build_backbone(described_in(backbone, tmp_path), 2, None, size)
    rebuilt.load_state_dict(network.state_dict())


def test_a_repository_without_safetensors_gives_its_older_file(tmp_path, monkeypatch):
    torch.save({"weight": torch.ones(1)}, tmp_path / "pytorch_model.bin")

    def download(filename, local_files_only=False, **_):
        if local_files_only:
            raise FileNotFoundError(filename)
        if not (tmp_path / filename).exists():
            raise huggingface_hub.errors.EntryNotFoundError(filename)
        return tmp_path / filename

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert list(fetch_weights("resnet18", "lab/older")) == ["weight"]


class GatedHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_a_gated_repository_says_how_to_get_in(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), GatedHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        local = {"endpoint": address, "cache_dir": tmp_path, "token": False}
        download = partial(huggingface_hub.hf_hub_download, **local)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
        with pytest.raises(OSError, match=r"lab/closed is gated.*hf auth login.*401"):
            fetch_weights("resnet18", "lab/closed")
        server.shutdown()
