import subprocess
import sys

import pytest
import torch

from melu_lib.activations import MeLU, activation_path, reference_path
from melu_lib.activations.kernels import paths


def is_fused():
    y = MeLU(2)(torch.ones(1, 2))
    return "Activation" in y.grad_fn.name()


def test_the_reference_path_is_taken_on_request_only(monkeypatch):
    monkeypatch.setenv("MELU_REFERENCE", "0")
    with pytest.raises(KeyError), reference_path():
        with reference_path():
            pass
        assert activation_path() == "reference" and not is_fused()
        raise KeyError
    assert activation_path() == "llvm" and is_fused()
    monkeypatch.setenv("MELU_REFERENCE", "1")
    assert activation_path() == "reference" and not is_fused()


def test_tokens_stay_on_the_fused_path_with_no_copy():
    x, kept = torch.randn(2, 5, 3, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept.append(tensor.data_ptr()), id
    ):
        y = MeLU(3, axis=-1, base="gelu")(x)
    assert len(kept) == 2 and kept[0] == x.data_ptr() and y.is_contiguous()


def test_the_probe_runs_on_the_card_in_use_and_mps_takes_the_formulas(monkeypatch):
    def no_card(*size, dtype, device):
        raise RuntimeError(f"probed {device}")

    monkeypatch.setattr(paths.importlib, "import_module", lambda *_: None)
    monkeypatch.setattr(torch, "ones", no_card)
    monkeypatch.setattr(paths, "kernels", paths.kernels.__wrapped__)
    with pytest.warns(RuntimeWarning, match="probed cuda:3"):
        assert activation_path("cuda:3") == "fallback"
    assert activation_path("mps") == "reference"


def test_importing_is_light_and_a_missing_compiler_is_reported_once():
    script = """
import sys, warnings, torch
before = set(sys.modules)
from melu_lib.activations import MeLU, activation_path
heavy = {"llvmlite", "triton", "matplotlib", "IPython", "pandas", "torch._dynamo"}
assert not heavy & (set(sys.modules) - before), heavy & set(sys.modules)

sys.modules["llvmlite"] = None
warnings.simplefilter("always")
x = torch.randn(5, 3)
for _ in range(2):
    assert torch.equal(MeLU(3)(x), x.relu())
assert activation_path() == "fallback"
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("cannot run on cpu (ModuleNotFoundError") == 1
