"""Rewrites one module's `forward` so that each ReLU call in it has an `nn.ReLU` of its own."""

from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional as F

_IN_PLACE = (torch.relu_, torch.Tensor.relu_)
RELU_FUNCTIONS = (F.relu, torch.relu, torch.Tensor.relu, *_IN_PLACE)


class TrainingFlag(nn.Module):
    """Stands for `self.training`, which tracing would freeze at its present value."""

    def forward(self) -> bool:
        return self.training


class ShallowTracer(fx.Tracer):
    proxy_buffer_attributes = True

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def separate_relu_calls(module: nn.Module) -> fx.GraphModule:
    graph, evaluating = _trace(module, True), _trace(module, False)
    _restore_training_flag(module, graph, evaluating)
    used: set[Any] = set()
    for node in list(graph.nodes):
        called = module.get_submodule(node.target) if node.op == "call_module" else None
        if not (isinstance(called, nn.ReLU) or _is_relu_function(node)):
            continue
        source = node.all_input_nodes[0]
        if _in_place(node):
            source.replace_all_uses_with(node, delete_user_cb=node.__lt__)
        if called is None or node.target in used:
            node.op, node.target = "call_module", _add(module, "relu", nn.ReLU())
        node.args, node.kwargs = (source,), {}
        used.add(node.target)
    rewritten = fx.GraphModule(module, graph, type(module).__name__)
    # A GraphModule takes only what its graph uses, and would lose spare weights and containers.
    for store in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
        setattr(rewritten, store, getattr(module, store))
    for name, value in vars(module).items():
        vars(rewritten).setdefault(name, value)
    return rewritten


def _trace(module: nn.Module, training: bool) -> fx.Graph:
    before, module.training = module.training, training
    try:
        return ShallowTracer().trace(module)
    finally:
        module.training = before


def _restore_training_flag(module: nn.Module, training: fx.Graph, evaluating: fx.Graph) -> None:
    """Arguments that flip with the mode, as in `F.dropout(x, training=self.training)`, stay live."""
    pairs = list(zip(training.nodes, evaluating.nodes, strict=False))
    if [one.name for one in training.nodes] != [other.name for other in evaluating.nodes]:
        raise ValueError("it takes different steps in training and in evaluation")

    def live(node: fx.Node, one: Any, other: Any) -> Any:
        if one is True and other is False:
            with training.inserting_before(node):
                return training.call_module(_add(module, "training_flag", TrainingFlag()))
        if repr(one) != repr(other):
            raise ValueError("it uses different values in training and in evaluation")
        return one

    for node, twin in pairs:
        node.args = tuple(live(node, *pair) for pair in zip(node.args, twin.args, strict=True))
        node.kwargs = {key: live(node, value, twin.kwargs.get(key)) for key, value in node.kwargs.items()}


def _is_relu_function(node: fx.Node) -> bool:
    if node.op == "call_method":
        return node.target in ("relu", "relu_")
    return node.op == "call_function" and node.target in RELU_FUNCTIONS


def _in_place(node: fx.Node) -> bool:
    return node.target in ("relu_", *_IN_PLACE) or bool(node.kwargs.get("inplace"))


def _add(module: nn.Module, stem: str, child: nn.Module) -> str:
    name, number = stem, 0
    while hasattr(module, name):
        number += 1
        name = f"{stem}_{number}"
    module.add_module(name, child.train(module.training))
    return name
