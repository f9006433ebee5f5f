"""The former home of this name, until the last import of it has gone."""

from melu_lib.support.progress import Progress

__all__ = ["Progress"]
