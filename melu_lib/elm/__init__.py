"""Extreme learning machines as scikit-learn classifiers.

The robust activation function (RAF) and SK-ELM are our reconstructions from the prose
of Liu, Feng, Xiao and Wang (Neurocomputing, 2014), not that paper's equations.
docs/elm.md derives them.
"""

from melu_lib.elm.kernels import raf_kernel
from melu_lib.elm.semi_supervised import SemiSupervisedELM, SemiSupervisedKernelELM
from melu_lib.elm.supervised import ELMClassifier, KernelELMClassifier

__all__ = [
    "ELMClassifier",
    "KernelELMClassifier",
    "SemiSupervisedELM",
    "SemiSupervisedKernelELM",
    "raf_kernel",
]
