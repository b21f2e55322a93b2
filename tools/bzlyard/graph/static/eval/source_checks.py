"""Source that the interpreter takes and Bazel does not.

Most files are sound, so each check starts with a quick search for a sign of its fault.
"""

import ast
import codecs
import re
from collections.abc import Iterator

from bzlyard.base.files import decode
from bzlyard.graph import syntax
from bzlyard.graph.model import LoadError
from bzlyard.graph.static.eval.source_cache import cached_by_source
from bzlyard.graph.static.eval.text import indenting_tab, strings

_ESCAPES = "\nabfnrtv01234567'\"\\\\"
_ODD_ESCAPE = re.compile(rf"\\[^{_ESCAPES}]")
_FIRST_BAD_ESCAPE = re.compile(rf"(?:[^\\]++|\\[{_ESCAPES}])*+(\\.)")
_UNPACKING = re.compile(r"\*(?<=[(, ]\*)[*\w\[{(]")
_BINDING = re.compile(r"\n(?:def +)?([A-Za-z_]\w*) *(?:[-+|]?=(?!=)|\()")
_CONTROL_FLOW = ("\nif ", "\nfor ")

_Fault = tuple[int, str]


@cached_by_source
def source_refusal(path: str, data: bytes, is_build_file: bool) -> LoadError | None:
    """The first such fault of a file that is known to parse."""
    for line, message in _faults(path, data, decode(data), is_build_file):
        return LoadError(f"{path}:{line}", message)
    return None


def _faults(path: str, data: bytes, text: str, is_build_file: bool) -> Iterator[_Fault]:
    if data.startswith(codecs.BOM_UTF8):
        yield 1, "the file starts with a byte order mark; save it as UTF-8 without one"
    if "\t" in text and (line := indenting_tab(text)):
        yield line, "the line is indented with a tab; use spaces"
    for literal in strings(text) if _ODD_ESCAPE.search(text) else ():
        is_raw = text[literal.start() - 1 : literal.start()] == "r"
        if not is_raw and (found := _FIRST_BAD_ESCAPE.match(literal[0])):
            line = text.count("\n", 0, literal.start() + found.start(1)) + 1
            yield line, f"{found[1]} is no escape sequence; write \\{found[1]}, or a raw string"
    lines = f"\n{text}"
    if is_build_file:
        signs = (*_CONTROL_FLOW, "\ndef ", "lambda ", "lambda:")
        if any(sign in lines for sign in signs) or _UNPACKING.search(text):
            yield from _build_file_faults(syntax.parse(path, text))
        return
    names = _BINDING.findall(lines)
    loads = names.count("load")
    is_plain = len({*names} - {"load"}) == len(names) - loads and "load" not in names[loads:]
    if not is_plain or any(sign in lines for sign in _CONTROL_FLOW):
        yield from _bzl_file_faults(syntax.parse(path, text))


def _build_file_faults(tree: ast.Module) -> Iterator[_Fault]:
    yield from _control_flow(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            yield node.lineno, "a BUILD file cannot define a function; move it to a .bzl file"
        elif isinstance(node, ast.Starred) or (isinstance(node, ast.keyword) and not node.arg):
            yield node.lineno, "a BUILD file cannot use *args or **kwargs; name the arguments"


def _bzl_file_faults(tree: ast.Module) -> Iterator[_Fault]:
    yield from _control_flow(tree)
    bound: dict[str, int] = {}
    has_begun = False
    for statement in tree.body:
        if syntax.is_load(statement):
            if has_begun:
                yield statement.lineno, "`load` must come before every other statement"
            continue
        has_begun |= not isinstance(getattr(statement, "value", None), ast.Constant)
        has_begun |= not isinstance(statement, ast.Expr)
        for name in _assigned(statement):
            if name in bound:
                yield statement.lineno, f"`{name}` was already assigned on line {bound[name]}"
            bound[name] = statement.lineno


def _control_flow(tree: ast.Module) -> Iterator[_Fault]:
    for statement in tree.body:
        if isinstance(statement, ast.If | ast.For):
            word = type(statement).__name__.lower()
            yield statement.lineno, f"`{word}` cannot be a statement outside a function"


def _assigned(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef):
        return [statement.name]
    if not isinstance(statement, ast.Assign | ast.AugAssign):
        return []
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    names = (node for node in ast.walk(target) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]
