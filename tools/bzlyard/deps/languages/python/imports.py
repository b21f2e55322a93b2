"""Finds the imports of a Python file, and how much each is needed. Nothing is run."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator

from bzlyard.deps.languages.python.fixtures import fixtures_of
from bzlyard.deps.model import Import

PLAIN, TYPING, GUARDED, COMPUTED, MAIN = range(5)
"""The forms of import; MAIN stands under `if __name__ == "__main__"`.

An import's name is `module` or `module:member`, with a dot for each level up."""
ANNOTATED, FIXTURE, NEEDS_FIXTURE = range(5, 8)
"""The other things that a scan gives: the label of a `# gazelle:include_dep`, a pytest fixture that
the file defines, and one that it asks for."""

_IMPORT_ERRORS = frozenset(("ImportError", "ModuleNotFoundError", "Exception", "BaseException"))
_DYNAMIC = re.compile(
    rb"""\b(?:import_module|__import__|importorskip|run_module)\(\s*(?:["']([\w.]+)["']\s*[,)])?"""
)
_PROBE = re.compile(rb"""\bfind_spec\(\s*["']([\w.]+)["']""")
_RUN_AS_PROGRAM = re.compile(rb"""["']-m["'],\s*["']([\w.]+)["']""")
_DISCOVERY = re.compile(
    rb"\b(?:iter_modules|walk_packages|entry_points|spec_from_file_location|run_path|discover)\("
)
_ANNOTATION = re.compile(rb"#[ \t]*gazelle:(include_dep|ignore)[ \t]+([^\r\n#]+)")
_ENVIRONMENT = frozenset(("platform", "version_info", "system", "find_spec", "environ", "name"))


def parse(data: bytes) -> ast.Module | None:
    """None if this Python cannot parse the file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def scan(data: bytes) -> list[Import] | None:
    """None if this Python cannot parse the file."""
    if (module := parse(data)) is None:
        return None
    finder = _Finder()
    try:
        finder.visit(module.body, PLAIN, top=True)
        fixtures = fixtures_of(module) if b"def test" in data or b"fixture" in data else ({}, {})
    except RecursionError:
        return None
    annotations = [
        (found[1], word.decode(errors="replace"), _line_of(found, data))
        for found in (_ANNOTATION.finditer(data) if b"gazelle:" in data else ())
        for word in found[2].replace(b",", b" ").split()
    ]
    # A file that asks whether a module is installed can do without it.
    optional = [name.decode() for name in _PROBE.findall(data)] if b"find_spec" in data else []
    optional += [name for kind, name, _ in annotations if kind == b"ignore"]
    prefixes = tuple(f"{name}." for name in optional)
    found = [
        Import(each.name, each.line, GUARDED)
        if prefixes and not each.form and f"{each.name.replace(':', '.')}.".startswith(prefixes)
        else each
        for each in finder.found
    ]
    found += _imports_by_calls(data)
    found += [
        Import(name, line, ANNOTATED) for kind, name, line in annotations if kind != b"ignore"
    ]
    for form, lines in zip((FIXTURE, NEEDS_FIXTURE), fixtures, strict=True):
        found += [Import(name, line, form) for name, line in lines.items()]
    return found


def _imports_by_calls(data: bytes) -> Iterator[Import]:
    """What functions such as `import_module` load. A search for plug-ins may load anything."""
    calls = list(_RUN_AS_PROGRAM.finditer(data)) if b"-m" in data else []
    if any(word in data for word in (b"import_module", b"__import__", b"importorskip", b"run_mod")):
        calls += _DYNAMIC.finditer(data)
    for call in calls:
        yield Import(
            (call[1] or b"").decode(), _line_of(call, data), GUARDED if call[1] else COMPUTED
        )
    if any(word in data for word in (b"pkgutil", b"importlib", b"pkg_res", b"runpy", b"discover(")):
        yield from (
            Import("", _line_of(call, data), COMPUTED) for call in _DISCOVERY.finditer(data)
        )


def _line_of(found: re.Match[bytes], data: bytes) -> int:
    return data.count(b"\n", 0, found.start()) + 1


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
