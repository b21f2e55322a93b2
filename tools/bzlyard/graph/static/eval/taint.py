"""Follows the use of a stand-in from a top-level statement to those that depend on it."""

import ast
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import NamedTuple

from bzlyard.graph import syntax
from bzlyard.graph.walks import reachable


class Taint(NamedTuple):
    """The stand-ins behind each global, and behind each line of a top-level statement."""

    names: dict[str, tuple[str, ...]]
    lines: dict[int, tuple[str, ...]]


class _Statement(NamedTuple):
    """A top-level statement, with the globals that it binds, reads, and may change in place."""

    lines: range
    bound: set[str]
    used: set[str]
    changed: set[str]


def spread(
    path: str, text: str, uses: Mapping[int, set[str]], declaring: Container[int] = ()
) -> Taint:
    """`uses` has the stand-ins that were used while each top-level line ran, and `declaring` the
    lines that made targets."""
    body = _statements(path, text)
    spans, used = [s.lines for s in body], [s.used for s in body]
    reasons = [set().union(*(uses.get(line, ()) for line in span)) for span in spans]
    bound = [s.bound if any(n in declaring for n in s.lines) else s.bound | s.changed for s in body]
    names: dict[str, set[str]] = {}
    changed = True
    while changed:  # A function may use a global that is defined beneath it.
        changed = False
        for own, targets, sources in zip(reasons, bound, used, strict=True):
            own.update(*(names[name] for name in sources & names.keys()))
            for name in targets if own else ():
                changed |= not own <= names.setdefault(name, set())
                names[name] |= own
    return Taint(
        {name: tuple(sorted(own)) for name, own in names.items()},
        {
            n: tuple(sorted(own))
            for span, own in zip(spans, reasons, strict=True)
            if own
            for n in span
        },
    )


@lru_cache(maxsize=4)  # A file is asked about again after each failure in it.
def _statements(path: str, text: str) -> list[_Statement]:
    body = [s for s in syntax.parse(path, text).body if not syntax.is_load(s)]
    bound, used = [syntax.bound_names(s) for s in body], [syntax.used_names(s) for s in body]
    holds = _held_values(body, bound, used)
    return [
        _Statement(
            range(s.lineno, (s.end_lineno or s.lineno) + 1),
            targets,
            sources,
            _changed_in_place(sources, holds) if isinstance(s, ast.Expr) else set(),
        )
        for s, targets, sources in zip(body, bound, used, strict=True)
    ]


def _held_values(
    body: list[ast.stmt], bound: list[set[str]], used: list[set[str]]
) -> dict[str, set[str]]:
    """For each global, the globals whose values it may hold or, as a function, change."""
    functions = {s.name: s for s in body if isinstance(s, ast.FunctionDef)}
    holds: dict[str, set[str]] = {}
    for statement, targets, sources in zip(body, bound, used, strict=True):
        if isinstance(statement, ast.Assign):
            for name in targets:
                holds.setdefault(name, set()).update(sources)
    for name, function in functions.items():
        written = set().union(*map(syntax.bound_names, function.body))
        holds[name] = written | (syntax.used_names(function) & functions.keys())
    return holds


def _changed_in_place(used: set[str], holds: dict[str, set[str]]) -> set[str]:
    """A call that stands alone is there for its effect: on its arguments, or on other globals."""
    return holds.keys() & reachable(used, lambda name: holds.get(name, ()))
