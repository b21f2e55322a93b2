"""Edits of BUILD files that only say who may use a target.

Bazel checks these while it analyses, and no action sees them. The tests are still built.
"""

import ast

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.graph import syntax
from bzlyard.graph.model import Package

_ACCESS = frozenset("deprecation licenses testonly visibility".split())
_OF_PACKAGE = frozenset(f"default_{name}" for name in _ACCESS)
_OF_GROUP = frozenset({"includes", "packages"})


def is_same_text(old: bytes, new: bytes) -> bool:
    """Whether two BUILD files differ in nothing else, under any profile."""
    try:
        return _without_access(old) == _without_access(new)
    except (UserError, RecursionError):
        return False


def is_same_package(old: Package, new: Package) -> bool:
    """Whether no macro has made anything else of such arguments."""
    return not (old.error or new.error) and _declared(old) == _declared(new)


def _ignored(kind: str) -> frozenset[str]:
    return {"package": _OF_PACKAGE, "package_group": _OF_GROUP}.get(kind, _ACCESS)


def _without_access(source: bytes) -> list[str]:
    statements = []
    for statement in syntax.parse("", decode(source)).body:
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            name = call.func.id if isinstance(call.func, ast.Name) else ""
            call.keywords = [each for each in call.keywords if each.arg not in _ignored(name)]
        if not ast.unparse(statement).startswith(("licenses(", "package()")):
            statements.append(ast.dump(statement))
    return statements


def _declared(package: Package) -> list[object]:
    found: list[object] = [package.loose_deps, list(package.exports)]
    for each in package.targets:
        attrs = [item for item in each.attrs.items() if item[0] not in _ignored(each.kind)]
        own = [item for item in attrs if not item[0].startswith("generator_")]
        found.append((each.label, each.kind, each.definition, each.deps, each.outs, repr(own)))
    return found
