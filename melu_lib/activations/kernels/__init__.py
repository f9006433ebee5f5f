"""The fused code: each piecewise linear activation as one pass over memory, on a CPU or a GPU."""
