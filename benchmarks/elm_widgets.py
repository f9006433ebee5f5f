"""Time from moving a slider of the ELM lessons to a finished PNG: python benchmarks/elm_widgets.py"""

from widgets import report  # the benchmark beside this one

from melu_lib.widgets import few_labels_explorer, hidden_unit_explorer, outlier_explorer

if __name__ == "__main__":
    print("| Explorer | Control | Median, ms | Slowest, ms |\n|---|---|---|---|")
    report(
        "hidden_unit_explorer",
        hidden_unit_explorer(),
        "dimensions",
        [2, 10, 50, 200, 1000] * 2,
    )
    report("outlier_explorer", outlier_explorer(), "stretch", range(1, 12))
    report(
        "few_labels_explorer",
        few_labels_explorer(),
        "lam",
        [10.0**power for power in range(-7, 4)],
    )
    report("few_labels_explorer", few_labels_explorer(), "labels", range(1, 12))
