"""The kinds of member. A new one subclasses `Member`, and is listed in `KINDS`."""

from melu_lib.members.elm import ElmMember
from melu_lib.members.names import Name
from melu_lib.members.network import NetworkMember
from melu_lib.members.protocol import Member
from melu_lib.members.readout import ReadoutMember

KINDS: list[type[Member]] = [ElmMember, ReadoutMember]


def kind_of(name: Name) -> type[Member]:
    """A name that no kind claims is an activation's."""
    for kind in KINDS:
        if name.stem.startswith(kind.prefixes):
            return kind
    return NetworkMember


def member_named(text: str) -> Member:
    """Raises ValueError, with the nearest name, if there is no such member."""
    name = Name.parse(text)
    return kind_of(name)(name)
