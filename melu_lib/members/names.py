"""What the members of a study are called, and which of them form the named ensembles."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

_FIXED = ("relu", "leaky_relu", "elu", "prelu")
_AT_1 = ("melu4@1", "melu8@1", "srelu@1", "aplu@1")
_AT_255 = ("melu4@255", "melu8@255", "srelu@255", "aplu@255")
PAPER_MEMBERS = _FIXED + _AT_1 + _AT_255
READOUTS = tuple(
    f"readout_{name}" for name in ("relu", "prelu", "melu4", "melu8", "melu8_linear")
)
PAPER_ENSEMBLES = {
    "ENS@1": _FIXED + _AT_1,
    "ENS@255": ("relu", *_AT_255),
    "eENS": PAPER_MEMBERS,
}
STOCHASTIC, UNCHANGED = "stochastic", "unchanged"

_NAME = re.compile(r"([^#]*?)(?:\+([0-9a-f]{8}))?(?:~(\w+))?(?:#(\d+))?")


@dataclass(frozen=True)
class Name:
    """A member's name, written `base+unlabelled~code#repeat`. Only the base is always there."""

    base: str
    unlabelled: str = ""  # a hash of the unlabelled images that it learned from
    code: str = ""  # a hash of the user's code, once other code has taken over the name
    repeat: int = 0

    @classmethod
    def parse(cls, text: str) -> "Name":
        if not (match := _NAME.fullmatch(text)):
            raise ValueError(
                f"In {text!r}, '#' must be followed by the number of a repeat, as in 'relu#3'."
            )
        return cls(match[1], match[2] or "", match[3] or "", int(match[4] or 0))

    @property
    def method(self) -> str:
        """What its repeats have in common."""
        return str(replace(self, repeat=0))

    @property
    def rank(self) -> tuple[bool, int, str, int]:
        """Sorts the paper's members first, and repeats last."""
        position = (*PAPER_MEMBERS, *READOUTS, self.method).index(self.method)
        return self.repeat > 0, position, self.method, self.repeat

    def __str__(self) -> str:
        marks = {"+": self.unlabelled, "~": self.code, "#": self.repeat}
        return self.base + "".join(
            f"{mark}{value}" for mark, value in marks.items() if value
        )


def default_members(preset: str) -> tuple[str, ...]:
    return READOUTS if preset == "quick" else PAPER_MEMBERS


def named_ensembles(members: Iterable[str]) -> dict[str, list[str]]:
    """Every named ensemble whose members are all among `members`. Superseded code joins none."""
    names = sorted(
        (name for name in map(Name.parse, members) if not name.code),
        key=lambda name: name.rank,
    )
    present = [str(name) for name in names]
    ensembles = {"all": present} if present else {}
    for repeat in sorted({name.repeat for name in names}):
        for ensemble, needed in PAPER_ENSEMBLES.items():
            wanted = [str(Name(base, repeat=repeat)) for base in needed]
            if set(wanted) <= set(present):
                ensembles[str(Name(ensemble, repeat=repeat))] = wanted
    first = [str(name) for name in names if not name.repeat]
    if len(first) > 1 and first not in ensembles.values():
        ensembles["first seeds"] = first
    seeds: dict[str, list[str]] = {}
    for name in names:
        seeds.setdefault(f"{name.method} seeds", []).append(str(name))
    return ensembles | {name: pool for name, pool in seeds.items() if len(pool) > 1}


def headline_ensemble(names: Collection[str]) -> str | None:
    """Fixed by rule, since picking the best would be tuning on test images. A control pool never joins it."""
    return next(
        (name for name in ("eENS", "first seeds", "all") if name in names), None
    )
