"""What members are called, which is the baseline, and which form named ensembles."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

_FIXED = ("relu", "leaky_relu", "elu", "prelu")
_AT_1 = ("melu4@1", "melu8@1", "srelu@1", "aplu@1")
_AT_255 = ("melu4@255", "melu8@255", "srelu@255", "aplu@255")
PAPER_MEMBERS = _FIXED + _AT_1 + _AT_255
PAPER_ENSEMBLES = {
    "ENS@1": _FIXED + _AT_1,
    "ENS@255": ("relu", *_AT_255),
    "eENS": PAPER_MEMBERS,
}
QUICK_MEMBER = "readout_melu8_linear"
READOUTS = (
    "readout_relu",
    "readout_prelu",
    "readout_melu4",
    "readout_melu8",
    QUICK_MEMBER,
)
STOCHASTIC, UNCHANGED = "stochastic", "unchanged"

_NAME = re.compile(r"([^#]*?)(?:\+([0-9a-f]{8}))?(?:~(\w+))?(?:#(\d+))?")


@dataclass(frozen=True)
class Name:
    """A member's name, written `stem+unlabelled~code#repeat`, or the stem alone."""

    stem: str
    unlabelled: str = ""  # a hash of the unlabelled images that it learned from
    code: str = ""  # a hash of the user's code, once other code has taken over the name
    repeat: int = 0

    @classmethod
    def parse(cls, text: str) -> "Name":
        if not (match := _NAME.fullmatch(text)):
            raise ValueError(
                f"In {text!r}, '#' must be followed by the number of a repeat, "
                "as in 'relu#3'."
            )
        return cls(match[1], match[2] or "", match[3] or "", int(match[4] or 0))

    @property
    def method(self) -> str:
        """What its repeats have in common."""
        return str(replace(self, repeat=0))

    @property
    def as_asked(self) -> str:
        """Without the hashes, which a study adds by itself."""
        return str(replace(self, unlabelled="", code=""))

    @property
    def rank(self) -> tuple[bool, int, str, int]:
        """Sorts the paper's members first, and repeats last."""
        position = (*PAPER_MEMBERS, *READOUTS, self.method).index(self.method)
        return self.repeat > 0, position, self.method, self.repeat

    def __str__(self) -> str:
        marks = {"+": self.unlabelled, "~": self.code, "#": self.repeat}
        return self.stem + "".join(
            f"{mark}{value}" for mark, value in marks.items() if value
        )


def default_members(preset: str, baseline: str = "relu") -> tuple[str, ...]:
    """What a run trains when it is not told, with the baseline first."""
    if preset == "quick":
        return (QUICK_MEMBER,)
    if baseline in PAPER_MEMBERS:
        return PAPER_MEMBERS
    return (baseline, *PAPER_MEMBERS)


def baseline_among(members: Iterable[str], built_with_relu: bool) -> str | None:
    """The method that the others are compared with, if it is among `members`.

    ReLU damages a backbone that was built with another activation, and beating a
    damaged network shows nothing. So there it is never the baseline.
    """
    methods = {Name.parse(member).method for member in members}
    candidates = [UNCHANGED, "readout_relu"]
    if built_with_relu:
        candidates.insert(0, "relu")
    return next((name for name in candidates if name in methods), None)


def named_ensembles(members: Iterable[str]) -> dict[str, list[str]]:
    """Every named ensemble that `members` fill. Superseded code joins none."""
    names = [name for name in map(Name.parse, members) if not name.code]
    names.sort(key=lambda name: name.rank)
    if not names:
        return {}
    ensembles = {"all": [str(name) for name in names]} | _paper_ensembles(names)

    first = [str(name) for name in names if not name.repeat]
    if len(first) > 1 and first not in (ensembles["all"], ensembles.get("eENS")):
        ensembles["first seeds"] = first

    for method in dict.fromkeys(name.method for name in names):
        seeds = [str(name) for name in names if name.method == method]
        if len(seeds) > 1:
            ensembles[f"{method} seeds"] = seeds
    return ensembles


def headline_ensemble(names: Collection[str]) -> str | None:
    """Fixed by rule, since picking the best would be tuning on test images.

    Further seeds of the baseline never join other members in it.
    """
    return next(
        (name for name in ("eENS", "first seeds", "all") if name in names), None
    )


def _paper_ensembles(names: list[Name]) -> dict[str, list[str]]:
    ensembles = {}
    for repeat in sorted({name.repeat for name in names}):
        for ensemble, stems in PAPER_ENSEMBLES.items():
            wanted = [Name(stem, repeat=repeat) for stem in stems]
            if set(wanted) <= set(names):
                ensembles[str(Name(ensemble, repeat=repeat))] = list(map(str, wanted))
    return ensembles
