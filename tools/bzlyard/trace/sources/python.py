"""Outlines Python. A nested function or class is part of the function around it."""

import ast
import io
import sys
import tokenize
import warnings
from collections import Counter
from collections.abc import Iterator

from bzlyard.trace.sources.model import Function, Outline

_Definition = ast.FunctionDef | ast.AsyncFunctionDef
_READS_LINES = ("f_lineno", "co_firstlineno", "tb_lineno")


def outline(source: bytes) -> Outline | None:
    """None for a file that would not compile, since that fails whoever imports it."""
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            version, tree = _parse(source)
            compile(tree, "source", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, MemoryError, tokenize.TokenError):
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
    # An older Python, or one that makes errors of warnings, refuses the file for any one body.
    demands = version, sorted({str(each.message) for each in caught})
    rest = ast.dump(tree, include_attributes=with_lines)
    return Outline(functions, f"{shebang!r} {demands} {rest}")


def _parse(source: bytes) -> tuple[int, ast.Module]:
    """The oldest minor version of Python that has the file's syntax, and the tree."""
    for minor in range(12 if _has_new_fstring(source) else 8, sys.version_info.minor):
        try:
            return minor, ast.parse(source, feature_version=(3, minor))
        except SyntaxError:
            continue
    return sys.version_info.minor, ast.parse(source)


def _has_new_fstring(source: bytes) -> bool:
    """Whether an f-string needs Python 3.12, which `feature_version` does not check."""
    quotes: list[str] = []
    tokens = tokenize.tokenize(io.BytesIO(source).readline) if sys.version_info >= (3, 12) else ()
    for token in tokens:
        kind, text = tokenize.tok_name[token.type], token.string
        # The outermost string's own text may hold anything.
        around = quotes[:-1] if kind in ("FSTRING_MIDDLE", "FSTRING_END") else quotes
        if around and (kind == "COMMENT" or "\\" in text):
            return True
        if any(quote in text or (len(quote) == 1 and "\n" in text) for quote in around):
            return True
        if kind == "FSTRING_START":
            quotes.append(text.lstrip("fFrR"))
        elif kind == "FSTRING_END":
            quotes.pop()
    return False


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
