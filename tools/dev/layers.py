"""Holds the layers of both packages: a part imports only from the layers below its own."""

import ast
from collections.abc import Iterator
from pathlib import Path

# Lowest first. The parts of one layer do not import each other. docs/architecture.md draws this.
BZLYARD_LAYERS = (
    "base",
    "bazel vcs",
    "github graph",
    "change",
    "affected deps pins pools trace",
    "report",
    "history rbe",
    "ci",
    "bump sync",
    "cli",
)
HLOKIT_LAYERS = (
    "ir",
    "expansions",
    "autodiff interpreter",
    "passes",
    "backends spmd",
    "runtime",
    "devices judge linalg",
    "frontends",
    "cli",
)
# Imports that no layer allows: (the importer's prefix, the imported prefix).
_FORBIDDEN = (("bzlyard", "hlokit"), ("hlokit", "bzlyard"))
_RANKS = {
    f"{package}.{part}": rank
    for package, layers in (("bzlyard", BZLYARD_LAYERS), ("hlokit", HLOKIT_LAYERS))
    for rank, layer in enumerate(layers)
    for part in layer.split()
}


def _imports(path: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.lineno, f"{node.module}.{alias.name}") for alias in node.names)


def _is_within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _part(module: str) -> str:
    """The top-level part that holds a module, such as `hlokit.ir`; empty outside both packages."""
    package, part, *_ = [*module.split("."), ""]
    is_part = package in ("bzlyard", "hlokit") and not part.startswith("__")
    return f"{package}.{part}" if is_part else ""


def _is_allowed(module: str, imported: str) -> bool:
    if any(_is_within(module, a) and _is_within(imported, b) for a, b in _FORBIDDEN):
        return False
    upper, lower = _part(module), _part(imported)
    return upper == lower or not {upper, lower} <= _RANKS.keys() or _RANKS[lower] < _RANKS[upper]


def violations(root: Path) -> Iterator[str]:
    """One line for each import that breaks the layers, and for each file that has no layer."""
    for package in (root / "tools/bzlyard", root / "compiler/hlokit"):
        for path in sorted(package.rglob("*.py")):
            module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            shown = path.relative_to(root)
            if _part(module) and _part(module) not in _RANKS:
                yield f"{shown}: {_part(module)} is in no layer; see tools/dev/layers.py"
            for line, imported in _imports(path):
                if not _is_allowed(module, imported):
                    yield f"{shown}:{line}: {module} may not import {imported}"
