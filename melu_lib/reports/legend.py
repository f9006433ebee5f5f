"""What the names in a report's tables mean, for the kinds of name that it has."""

from collections.abc import Iterator

from melu_lib.members import kind_of
from melu_lib.members.elm import ElmMember
from melu_lib.members.names import UNCHANGED, Name
from melu_lib.members.readout import ReadoutMember


def explain_names(members: list[str], ensembles: list[str]) -> list[str]:
    names = [Name.parse(member) for member in members]
    sentences = [*_of_members(names), *_of_ensembles(ensembles, names)]
    if not ensembles:
        return sentences
    return [
        "A member is one classifier, and an ensemble averages its members' "
        "probabilities.",
        *sentences,
        "Quote the marked row: it was fixed beforehand, and the best row owes some of "
        "its lead to luck.",
    ]


def _of_members(names: list[Name]) -> Iterator[str]:
    kinds = {kind_of(name) for name in names}
    if ReadoutMember in kinds:
        yield (
            "A readout_ member trains no network: it is an extreme learning machine, "
            "solved in one step on the layers of a frozen one."
        )
    if ElmMember in kinds:
        yield (
            "An elm_ or skelm_ member is an extreme learning machine on a frozen last "
            "layer."
        )
    if any(name.stem == UNCHANGED for name in names):
        yield "“unchanged” is the network with the activations that it came with."
    if any("@" in name.stem for name in names):
        yield "The number after @ is maxInput: the scale of an activation's bends."
    if any(name.repeat for name in names):
        yield "A member that was trained with several seeds is shown by its first."


def _of_ensembles(ensembles: list[str], members: list[Name]) -> Iterator[str]:
    if "eENS" in ensembles:
        yield "eENS has the twelve members of the MeLU paper."
    if "ENS@1" in ensembles or "ENS@255" in ensembles:
        yield (
            "ENS@1 and ENS@255 are the paper's smaller ensembles, one for each "
            "maxInput."
        )
    if "first seeds" in ensembles:
        yield "“first seeds” has each member once, without its further seeds."
    if any(f"{name.method} seeds" in ensembles for name in members):
        yield "“NAME seeds” has all the seeds of that one member."
    if "all" in ensembles:
        yield "“all” has every member here."
