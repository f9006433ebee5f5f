"""What the members of a study are called, and which of them form the named ensembles."""

from collections.abc import Collection, Iterable

_FIXED = ("relu", "leaky_relu", "elu", "prelu")
_AT_1 = ("melu4@1", "melu8@1", "srelu@1", "aplu@1")
_AT_255 = ("melu4@255", "melu8@255", "srelu@255", "aplu@255")
PAPER_MEMBERS = _FIXED + _AT_1 + _AT_255
PAPER_ENSEMBLES = {"ENS@1": _FIXED + _AT_1, "ENS@255": ("relu", *_AT_255), "eENS": PAPER_MEMBERS}

STOCHASTIC = "stochastic"
STOCHASTIC_POOL = (*PAPER_MEMBERS, "galu2@1", "galu4@1", "galu2@255", "galu4@255", "swish", "mish")


def with_repeat(name: str, repeat: int) -> str:
    return f"{name}#{repeat}" if repeat else name


def split_repeat(member: str) -> tuple[str, int]:
    """``"relu#3"`` is the fourth seed of ``relu``."""
    name, marked, repeat = member.partition("#")
    if marked and not repeat.isdecimal():
        raise ValueError(f"In {member!r}, '#' must be followed by the number of a repeat, as in 'relu#3'.")
    return name, int(repeat or 0)


def is_elm(member: str) -> bool:
    return member.startswith(("elm_raf", "elm_rbf", "skelm_raf", "skelm_rbf"))


def member_order(member: str) -> tuple[bool, int, str, int]:
    name, repeat = split_repeat(member)
    place = PAPER_MEMBERS.index(name) if name in PAPER_MEMBERS else len(PAPER_MEMBERS)
    return repeat > 0, place, name, repeat


def named_ensembles(members: Iterable[str]) -> dict[str, list[str]]:
    """Every named ensemble whose members are all among `members`."""
    present = sorted(members, key=member_order)
    ensembles = {"all": present} if present else {}
    for repeat in sorted({split_repeat(member)[1] for member in present}):
        for name, needed in PAPER_ENSEMBLES.items():
            wanted = [with_repeat(member, repeat) for member in needed]
            if set(wanted) <= set(present):
                ensembles[with_repeat(name, repeat)] = wanted
    first = [member for member in present if "#" not in member]
    if len(first) > 1 and first not in ensembles.values():
        ensembles["first seeds"] = first
    seeds: dict[str, list[str]] = {}
    for member in present:
        seeds.setdefault(f"{split_repeat(member)[0]} seeds", []).append(member)
    return ensembles | {name: pool for name, pool in seeds.items() if len(pool) > 1}


def headline_ensemble(names: Collection[str]) -> str | None:
    """Fixed by rule, since picking the best would be tuning on test images. A control pool never joins it."""
    return next((name for name in ("eENS", "first seeds", "all") if name in names), None)
