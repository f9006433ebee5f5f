"""Guards a notebook against parameters that it does not have."""

import ast
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from melu_lib.support.messages import unknown


def check_parameters(namespace: Mapping[str, Any], known: Collection[str]) -> None:
    """Raises if a parameter is misspelt, by papermill's caller or by hand.

    Pass `globals()`. A name that was set by hand may be the user's own. It passes if a
    cell reads it, and brings only a warning if it is like none of the `known`.

    >>> check_parameters(globals(), ["study", "dataset"])
    """
    unread: list[str] = []
    for cell in namespace.get("In", ()):
        with suppress(SyntaxError):  # A cell that failed is in the history too.
            tree = ast.parse(cell)
            assignments = [
                line
                for line in tree.body
                if isinstance(line, ast.Assign | ast.AnnAssign)
            ]
            assigned = [
                name for line in assignments for name in _names(line, ast.Store)
            ]
            others = [name for name in assigned if name not in known]
            if cell.startswith("# Parameters\n") and others:
                raise unknown("parameter", others[0], known)
            if len(assigned) - len(others) > 1:
                # The parameters: their latest run replaces the earlier ones.
                unread = others
            elif assignments == tree.body:
                unread += [
                    name
                    for name in others
                    if get_close_matches(name, known, cutoff=0.8)
                ]
            unread = [
                name
                for name in unread
                if name not in _names(tree, ast.Load) and name[0] != "_"
            ]
    for name in unread:
        if get_close_matches(name, known, cutoff=0.75):
            raise ValueError(
                f"{unknown('parameter', name, known)} Mend it, and run the parameters "
                "again."
            )
        warnings.warn(
            f"{name} is not a parameter of this notebook, and sets nothing.",
            stacklevel=2,
        )


def _names(tree: ast.AST, use: type) -> list[str]:
    return [
        node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and isinstance(node.ctx, use)
    ]
