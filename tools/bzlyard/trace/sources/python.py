"""Outlines Python. A nested function or class is part of the function around it."""

import ast
import warnings
from collections import Counter
from collections.abc import Iterator

from bzlyard.trace.sources.model import Function, Outline

_Definition = ast.FunctionDef | ast.AsyncFunctionDef
_READS_LINES = ("f_lineno", "co_firstlineno", "tb_lineno")


def outline(source: bytes) -> Outline | None:
    """None for a file that would not compile, since that fails whoever imports it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            compile(tree, "source", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, MemoryError):
        return None
    with_lines = any(word.encode() in source for word in _READS_LINES)
    functions = []
    counts: Counter[str] = Counter()
    for name, node in list(_definitions(tree, "")):
        counts[name] += 1
        first_line, last_line = node.body[0].lineno, node.end_lineno or node.lineno
        # Callers see the docstring, and whether a call makes a generator, without running the body.
        kept = node.body[: ast.get_docstring(node, clean=False) is not None]
        body = ast.dump(ast.Module(node.body[len(kept) :], []), include_attributes=with_lines)
        functions.append(Function(f"{name}\t{counts[name]}", first_line, last_line, body))
        node.body = [*kept, ast.Expr(ast.Constant(_yields(node)))]
    shebang = source.partition(b"\n")[0] if source.startswith(b"#!") else b""
    return Outline(functions, f"{shebang!r} {ast.dump(tree, include_attributes=with_lines)}")


def _definitions(parent: ast.AST, prefix: str) -> Iterator[tuple[str, _Definition]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, _Definition):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _definitions(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _definitions(node, prefix)


def _yields(parent: ast.AST) -> bool:
    return any(
        isinstance(node, ast.Yield | ast.YieldFrom)
        or (not isinstance(node, _Definition | ast.Lambda) and _yields(node))
        for node in ast.iter_child_nodes(parent)
    )
