import subprocess
import sys

import pytest
import torch

from melu_lib.activations import MeLU, activation_path, reference_path


def is_fused():
    return "Activation" in MeLU(2)(torch.ones(1, 2)).grad_fn.name()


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
