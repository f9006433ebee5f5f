import time

from melu_lib import register_activation
from melu_lib.networks.cost import activation_cost


def test_each_row_counts_the_activations_own_time(monkeypatch):
    clock = [0.0]

    def tick():
        clock[0] += 0.001
        return clock[0]

    @register_activation("slow")
    def slow(x):
        clock[0] += 0.010
        return x.relu()

    monkeypatch.setattr(time, "perf_counter", tick)
    table = activation_cost("slow", "small", size=16, batch_size=2)
    assert table.loc["layer"].tolist() == [1, 11, 11]
    assert table.loc["step"].tolist() == [1, 41, 41]  # `small` has four sites
