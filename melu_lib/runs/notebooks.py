"""Guards a notebook against parameters that it does not have."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from melu_lib.support.messages import unknown


def check_parameters(namespace: Mapping[str, Any], known: Collection[str]) -> None:
    """Raises if papermill was given an unknown parameter, of which it would only warn.

    Pass `globals()`.

    >>> check_parameters(globals(), ["study", "dataset"])
    """
    for cell in namespace.get("In", ()):
        if cell.startswith("# Parameters\n"):  # the cell that papermill adds
            for name in re.findall(r"(?m)^(\w+) = ", cell):
                if name not in known:
                    raise unknown("parameter", name, known)
