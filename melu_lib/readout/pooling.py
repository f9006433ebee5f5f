from melu_lib.members.pooling import GRID

__all__ = ["GRID"]
