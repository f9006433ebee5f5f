"""The former home of these names, until the last import of it has gone."""

from melu_lib.runs.job import overridden, source_and_recipe
from melu_lib.support.arguments import absolute, whole_number

__all__ = ["absolute", "overridden", "source_and_recipe", "whole_number"]
