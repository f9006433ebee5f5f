"""Fused kernels: each piecewise linear activation as one pass over memory."""
