"""Classes that `torch.load` looks for in a whole model that was saved after a rewrite with torch.fx."""

from torch import fx, nn


class TrainingFlag(nn.Module):
    def forward(self) -> bool:
        return self.training


class ShallowTracer(fx.Tracer):
    proxy_buffer_attributes = True

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True
