"""Guards a notebook against parameters that it does not have."""

import ast
from collections.abc import Collection, Mapping
from typing import Any

from melu_lib.messages import unknown


def check_parameters(namespace: Mapping[str, Any], known: Collection[str]) -> None:
    """Raises if papermill set a name outside `known`, of which it only warns. Pass `globals()`.

    >>> check_parameters(globals(), ["study", "dataset"])
    """
    for cell in namespace.get("In", ()):
        if cell.startswith("# Parameters\n"):
            for node in ast.walk(ast.parse(cell)):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id not in known:
                    raise unknown("parameter", node.id, known)
