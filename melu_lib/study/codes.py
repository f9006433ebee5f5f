"""Which version of a user's activation made each result. See docs/format.md."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Self

from pydantic import Field

from melu_lib.activations import activation_names, registered_factory
from melu_lib.activations.factories import learns_a_tuple
from melu_lib.activations.identity import Identity, missing_code, other_code
from melu_lib.activations.registry import is_replaceable
from melu_lib.members import member_named
from melu_lib.members.names import Name
from melu_lib.members.plugins import Plugin
from melu_lib.members.protocol import Member
from melu_lib.study.records import Record

_LIBRARY_CODE = "builtin"
_NO_CODE = "none"  # of a name whose argument the activation no longer takes


class CodeRecord(Record):
    """`code.json`: a code for each version of the activation behind a name.

    The `first` code's results lie under the bare name, and the `current` one's are
    shown under it. `identities` are by name and code.
    """

    first: dict[str, str] = Field(default_factory=dict)
    current: dict[str, str] = Field(default_factory=dict)
    identities: dict[str, dict[str, Identity]] = Field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        return super().read(path) if path.exists() else cls()

    def is_own(self, stem: str) -> bool:
        return self.current.get(stem, _LIBRARY_CODE) != _LIBRARY_CODE

    def code_behind(self, name: Name) -> str:
        """The code that made the results which are shown under this name."""
        return name.code or self.current.get(name.stem, "")

    def identity_behind(self, name: Name) -> Identity | None:
        return self.identities.get(name.stem, {}).get(self.code_behind(name))


def code_in(folder: Path, stem: str, identity: Identity | None) -> str:
    """The code under which a backbone's folder has, or would put, such results."""
    record = CodeRecord.read(folder / "code.json")
    if identity is None:
        # The library's own needs a mark only where a user's may take its name.
        family = _family(stem)
        can_be_taken = family in activation_names() and is_replaceable(family)
        return _LIBRARY_CODE if can_be_taken or stem in record.first else ""
    known = record.identities.get(stem, {})
    for code, other in known.items():
        if identity.trains_as(other):
            return code
    # Before 1.3, a code was the hash of the source, and no identity was stored.
    source = identity.source
    was_used = source in (record.first.get(stem), record.current.get(stem))
    was_used = was_used or (folder / f"{stem}~{source}").exists()
    # A tuple among its defaults stayed fixed then, which made another activation.
    factory = registered_factory(stem)
    if was_used and source not in known and factory and not learns_a_tuple(factory):
        return source
    return identity.code


def register_code(folder: Path, stems: Iterable[str], plugin: Plugin | None) -> None:
    """Makes this process's version of these members the current one of the study.

    That goes for every experiment in it, and for the same activation under any other
    argument, so that a name never stands for two versions. The caller holds the lock.
    """
    stems = list(stems)
    families = set(map(_family, stems))
    identity_of = cache(lambda stem: member_named(stem).identity(plugin))
    others = [path.parent for path in folder.parents[2].glob("*/*/*/code.json")]
    for place in {folder, *others}:
        record = CodeRecord.read(place / "code.json")
        before = record.model_copy(deep=True)
        related = [stem for stem in record.first if _family(stem) in families]
        for stem in related + (stems if place == folder else []):
            try:
                identity = identity_of(stem)
            except ValueError:
                record.current[stem] = _NO_CODE
                continue
            if code := code_in(place, stem, identity):
                record.first.setdefault(stem, code)
                record.current[stem] = code
            if identity:
                record.identities.setdefault(stem, {}).setdefault(code, identity)
        if record != before:
            record.write(place / "code.json")


def member_as_in(folder: Path, text: str, plugin: Plugin | None) -> Member:
    """The member, provided that this process has the code that made its results."""
    name = Name.parse(text)
    wanted = CodeRecord.read(folder / "code.json").code_behind(name)
    try:
        member = member_named(str(replace(name, code="")))
    except ValueError:
        raise missing_code(name) from None
    if wanted and code_in(folder, name.stem, member.identity(plugin)) != wanted:
        raise other_code(name)
    return member


def _family(stem: str) -> str:
    """The registered name, without its arguments."""
    return re.split("[-@]", stem)[0]
