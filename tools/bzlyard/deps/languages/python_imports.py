"""Finds the imports of a Python file, and how much each is needed. Nothing is run."""

import ast
import re
import warnings
from collections.abc import Iterable

from bzlyard.deps.model import Import

PLAIN, TYPING, GUARDED, COMPUTED, MAIN = range(5)
"""The forms; MAIN stands under `if __name__ == "__main__"`.

An import's name is `module` or `module:member`, with a dot for each level up."""

_IMPORT_ERRORS = frozenset(("ImportError", "ModuleNotFoundError", "Exception", "BaseException"))
_DYNAMIC = re.compile(
    rb"""\b(?:import_module|__import__|importorskip|run_module)\(\s*(?:["']([\w.]+)["']\s*[,)])?"""
)
_PROBE = re.compile(rb"""\bfind_spec\(\s*["']([\w.]+)["']""")
_RUN_AS_PROGRAM = re.compile(rb"""["']-m["'],\s*["']([\w.]+)["']""")
_ENVIRONMENT = frozenset(("platform", "version_info", "system", "find_spec", "environ", "name"))


def scan(data: bytes) -> list[Import] | None:
    """None if this Python cannot parse the file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(data.decode("utf-16") if data[:1] in (b"\xff", b"\xfe") else data)
        finder = _Finder()
        finder.visit(tree.body, PLAIN, top=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    # A file that asks whether a module is installed can do without it.
    for probed in set(_PROBE.findall(data)) if b"find_spec" in data else ():
        for index, found in enumerate(finder.found):
            if f"{found.name.replace(':', '.')}.".startswith(f"{probed.decode()}."):
                finder.found[index] = Import(found.name, found.line, found.form or GUARDED)
    calls = list(_RUN_AS_PROGRAM.finditer(data)) if b"-m" in data else []
    if any(word in data for word in (b"import_module", b"__import__", b"importorskip", b"run_mod")):
        calls += _DYNAMIC.finditer(data)
    for call in calls:
        name, line = (call[1] or b"").decode(), data.count(b"\n", 0, call.start()) + 1
        finder.found.append(Import(name, line, GUARDED if name else COMPUTED))
    return finder.found


class _Finder:
    def __init__(self) -> None:
        self.found: list[Import] = []
        self._typing_flags = {"TYPE_CHECKING", "MYPY"}

    def visit(self, statements: Iterable[ast.AST], form: int, *, top: bool) -> None:
        for node in statements:
            if isinstance(node, ast.Import):
                self.found += [Import(alias.name, node.lineno, form) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                self._from(node, form)
            elif isinstance(node, ast.If):
                self._branches(node, form, top)
            elif isinstance(node, ast.Try | ast.TryStar):
                catches = any(
                    h.type is None or _names(h.type) & _IMPORT_ERRORS for h in node.handlers
                )
                guarded = form or GUARDED
                self.visit([*node.body, *node.orelse], guarded if catches else form, top=top)
                self.visit(node.handlers, guarded, top=top)
                self.visit(node.finalbody, form, top=top)
            elif isinstance(node, ast.With):
                words = set().union(*(_names(item.context_expr) for item in node.items))
                self.visit(node.body, form or (GUARDED if words & _IMPORT_ERRORS else 0), top=top)
            elif isinstance(node, ast.Match):
                self.visit(node.cases, form, top=top)
            elif body := getattr(node, "body", None):
                inside = top and not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
                self.visit([*body, *getattr(node, "orelse", ())], form, top=inside)

    def _from(self, node: ast.ImportFrom, form: int) -> None:
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            if alias.name == "TYPE_CHECKING" and alias.asname:
                self._typing_flags.add(alias.asname)
            name = module if alias.name == "*" else f"{module}:{alias.name}"
            self.found.append(Import(name, node.lineno, form))

    def _branches(self, node: ast.If, form: int, top: bool) -> None:
        test, bodies = node.test, (node.body, node.orelse)
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test, bodies = test.operand, (node.orelse, node.body)
        if getattr(test, "id", getattr(test, "attr", "")) in self._typing_flags:
            self.visit(bodies[0], form or TYPING, top=top)
            self.visit(bodies[1], form, top=top)
            return
        first = len(self.found)
        self.visit([*node.body, *node.orelse], form, top=top)
        if not form and len(self.found) > first:
            words = _names(test)
            if top or words & (_ENVIRONMENT | self._typing_flags):
                kind = MAIN if "__name__" in words else GUARDED
                inner = self.found[first:]
                self.found[first:] = [Import(i.name, i.line, i.form or kind) for i in inner]


def _names(node: ast.AST) -> set[str]:
    return {getattr(child, "id", getattr(child, "attr", "")) for child in ast.walk(node)}
