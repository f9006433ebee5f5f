import importlib
import os

import pytest
import torch

from melu_lib.activations.kernels import cpu, cpu_codegen, paths

# Triton chooses its interpreter on import, so test_kernels.py starts a process for it.
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
NEEDS_CARD = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")
BACKENDS = ["interpreter"] if INTERPRETING else ["llvm", "portable", "fallback", "cuda"]
portable_kernels = {}


@pytest.fixture(
    params=[
        pytest.param(name, marks=[NEEDS_CARD] * (name == "cuda")) for name in BACKENDS
    ]
)
def device(request, monkeypatch):
    """Each way in which a fused layer can run."""
    torch.manual_seed(0)
    monkeypatch.delenv("MELU_REFERENCE", raising=False)
    if request.param == "interpreter":
        gpu = importlib.import_module("melu_lib.activations.kernels.gpu")
        monkeypatch.setattr(paths, "kernels", lambda _: gpu)
        monkeypatch.setattr(
            gpu, "_PROGRAMS", 4
        )  # so that small tensors loop within a program too
    elif request.param == "fallback":
        monkeypatch.setattr(paths, "kernels", lambda _: None)
    elif request.param == "portable":  # no vector extensions and no OpenMP
        monkeypatch.setattr(cpu, "host", lambda: cpu_codegen.Processor("generic", ""))
        monkeypatch.setattr(cpu, "_kernels", portable_kernels)
        monkeypatch.setattr(cpu, "_openmp_parallel", lambda: None)
    where = "cuda" if request.param == "cuda" else "cpu"
    assert (paths.kernels(torch.device(where)) is None) == (request.param == "fallback")
    return where
