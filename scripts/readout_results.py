"""The tables of docs/elm.md. Experiments on one set share their folds, so they pair up."""

from scored import Column, Scored, by_dataset, gain, interval, papers_best, percent

from melu_lib.analysis import sum_rule
from melu_lib.members.names import PAPER_MEMBERS, READOUTS


def readout_tables(everything: list[Scored]) -> dict[str, dict[str, Column]]:
    main = by_dataset(everything, preset="quick", groups=None, read_layers="all")
    last = by_dataset(everything, preset="quick", groups=None, read_layers="last")
    trained = by_dataset(everything, preset="laptop", groups=None)
    accuracy, causes = {}, {}
    for name in sorted(main.keys() & last.keys() & trained.keys()):
        s = main[name]
        whole, melu = s.summed(READOUTS), s.summed(["readout_melu8"])
        eens = trained[name].summed(PAPER_MEMBERS)
        pools = {s: READOUTS, trained[name]: PAPER_MEMBERS}
        both = [
            sum_rule([each.scores[True][m] for m in pool])
            for each, pool in pools.items()
        ]
        joined = sum_rule(both).argmax(axis=1) == s.experiment.labels
        accuracy[f"`{name}`"] = {
            "Pixels": str(s.experiment.settings["size"]),
            **{f"`{member}`": percent(s.summed([member])) for member in READOUTS},
            "**`all`**": f"**{percent(whole)}**",
            "Its 95 % interval": interval(whole),
            "The paper's better eENS": f"{papers_best(name):.2f}",
            "Our eENS, `laptop`": percent(eens),
            "`all` and that eENS, summed": percent(joined),
        }
        causes[f"`{name}`"] = {
            "Every layer minus the last alone": gain(
                melu, last[name].summed(["readout_melu8"])
            ),
            "Hats minus ReLU": gain(melu, s.summed(["readout_relu"])),
            "Hats minus PReLU": gain(melu, s.summed(["readout_prelu"])),
            "RAF kernel minus linear": gain(melu, s.summed(["readout_melu8_linear"])),
            "`all` minus our `laptop` eENS": gain(whole, eens),
            "Their sum minus `all`": gain(joined, whole),
        }
    slides: dict[str, Column] = {
        "By tile": {},
        "By slide": {},
        "Difference, over slides": {},
    }
    grouped = [s for s in everything if s.experiment.groups is not None]
    for name, apart in by_dataset(grouped, preset="quick").items():
        for member in apart.scores[True]:
            mixed, unseen = main[name].summed([member]), apart.summed([member])
            fall = gain(unseen, mixed, apart.experiment.groups)
            for column, cell in zip(
                slides.values(), (percent(mixed), percent(unseen), fall), strict=True
            ):
                column[f"`{member}`"] = cell
    return {
        "readout_accuracy": accuracy,
        "readout_causes": causes,
        "readout_slides": slides,
    }
