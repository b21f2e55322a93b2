"""Makes faulty edits of a checkout's files, of every kind that a trace must not miss."""

import ast
import random
import re
from collections.abc import Iterator
from typing import NamedTuple

from bzlyard.trace.sources.outline import HEADER_ENDINGS, is_python, outline_of

CRASH = "@CRASH@"
"""In a fault's text, an expression that ends the process."""

TEST_FILE = re.compile(r"(^|/)test_[^/]*$|_test\.")

_CPP_PRELUDE = """\
#include <stdio.h>
#include <stdlib.h>
#ifndef PLANTED
#define PLANTED(n) (__builtin_is_constant_evaluated() ? 0 : planted_note(n))
inline int planted_note(int number) {
  static bool seen[10000];
  char path[4096];
  if (seen[number]) return 0;
  seen[number] = true;
  snprintf(path, sizeof path, "%s/planted-%d", getenv("TEST_UNDECLARED_OUTPUTS_DIR"), number);
  if (FILE *file = fopen(path, "w")) fclose(file);
  return 0;
}
#endif
"""
_PYTHON_NOTE = (
    "(lambda os: os.close(os.open(os.environ.get('TEST_UNDECLARED_OUTPUTS_DIR', '/tmp')"
    " + '/planted-{}', os.O_CREAT)))(__import__('os'))"
)


class Fault(NamedTuple):
    """Puts `text` in place of `length` characters at `offset`."""

    kind: str
    path: str
    offset: int
    text: str
    length: int = 0

    def applied(self, source: str, crash: str = "") -> str:
        crash = crash or (
            "__import__('os').abort()" if is_python(self.path) else "__builtin_trap()"
        )
        text = self.text.replace(CRASH, crash)
        return source[: self.offset] + text + source[self.offset + self.length :]


def with_tripwires(source: str, faults: dict[int, Fault]) -> str:
    """Plants many faults in one file. Each leaves the file `planted-N` where it would crash."""
    for number, fault in sorted(faults.items(), key=lambda item: -item[1].offset):
        wire = _PYTHON_NOTE if is_python(fault.path) else "PLANTED({})"
        source = fault.applied(source, wire.format(number))
    return source if is_python(fault.path) else _CPP_PRELUDE + source


def source_faults(path: str, source: str, rng: random.Random) -> Iterator[Fault]:
    starts = [0, *(found.end() for found in re.finditer("\n", source)), len(source)]
    if is_python(path):
        return _python_faults(path, source, starts)
    return _cpp_faults(path, source, starts, rng)


def generator_faults(path: str, source: str) -> Iterator[Fault]:
    """Of a source of a program that runs during the build: it writes other text."""
    for found in re.finditer(r'(?:printf\(\w*,? ?|puts\(|<< |return )"', source):
        yield Fault("generator", path, found.end(), "planted ")


def _cpp_faults(path: str, source: str, starts: list[int], rng: random.Random) -> Iterator[Fault]:
    outline = outline_of(path, source.encode("latin-1"))
    if outline is None:
        return

    def find(pattern: str, first_line: int, last_line: int) -> re.Match[str] | None:
        return re.compile(pattern).search(source, starts[first_line - 1], starts[last_line])

    opening, place = (
        r"\)(?: const| final| override| noexcept)*\s+\{",
        "header " * path.endswith(HEADER_ENDINGS),
    )
    for function in outline.functions:
        if found := find(opening, function.first_line, function.last_line):
            yield Fault(f"{place}body", path, found.end(), f" {CRASH};")
    for each in outline.declarations:
        lines, name = (each.first_line, each.last_line), each.name
        if each.kind == "template" and (found := find(opening, *lines)):
            yield Fault("template", path, found.end(), f" {CRASH};")
        is_value = each.kind in ("variable", "initializer") or each.text.startswith("enum")
        if is_value and (found := find(r"""= ?\{?\s*\{?(?:(\d+)\b|")""", *lines)):
            kind = "table" if "{" in found[0] else "constant"
            kind += "" if "(" in outline.rest else ", no code"
            yield Fault(kind, path, found.start(1) if found[1] else found.end(), "1")
        if found := find(r"[(,]\s*(?:bool|int) \w+ = (?=\w+[,)])", *lines):
            yield Fault("declaration", path, found.end(), "!")
        if found := find(r"\bconstexpr [^;={}]*\)[^;={}]*\{[^{}]*?return ", *lines):
            yield Fault("compile time", path, found.end(), "!")
        if each.text.startswith("class") and (found := find(r"\n(?=\};)", *lines)):
            member = f"int planted_{rng.getrandbits(30)} = ({CRASH}, 0);\n"
            yield Fault("class layout", path, found.end(), member)
            if ": public" in each.text and f"~{name}" not in each.text:
                yield Fault(
                    "new override", path, found.end(), f"public: ~{name}() {{ {CRASH}; }}\n"
                )
            overload = (
                f"static void *operator new(size_t n) {{ {CRASH}; return ::operator new(n); }}"
            )
            yield Fault("new overload", path, found.end(), f"public: {overload}\n")
    if not place and outline.functions:
        # The volatile keeps the compiler from working the value out itself.
        start_up = f"static volatile int zero_;\nstatic int planted = ({CRASH}, +zero_);\n"
        yield Fault("static initializer", path, len(source), start_up)
        after_includes = max(
            (d.last_line for d in outline.declarations if d.kind == "include"), default=1
        )
        macro = f"#define return if ({CRASH}, false) __builtin_unreachable(); else return\n"
        yield Fault("macro", path, starts[after_includes], macro)


def _python_faults(path: str, source: str, starts: list[int]) -> Iterator[Fault]:
    tree = ast.parse(source.encode("latin-1"))
    yield Fault("code at import", path, len(source), f"\n{CRASH}\n")
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.body[-1].lineno > node.lineno:
            first = node.body[min(ast.get_docstring(node) is not None, len(node.body) - 1)]
            line = _first_line(first)
            if not source[starts[line - 1] :][: first.col_offset].strip():
                yield Fault("body", path, starts[line - 1], f"{' ' * first.col_offset}{CRASH}\n")
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.body[0].lineno > node.lineno:
            end, indent = starts[node.end_lineno or 0], " " * node.body[0].col_offset
            yield Fault("class layout", path, end, f"{indent}__planted__ = {CRASH}\n")
            yield Fault("new override", path, end, f"{indent}def __del__(self): {CRASH}\n")
        elif isinstance(node, ast.FunctionDef):
            line = _first_line(node)
            if node.args.defaults:
                default = node.args.defaults[-1]
                offset = starts[default.lineno - 1] + default.col_offset
                yield Fault("declaration", path, offset, f"({CRASH}) or ")
            yield Fault("decorator", path, starts[line - 1], f"@(lambda f: ({CRASH}, f)[1])\n")
        elif isinstance(node, ast.Assign):
            numbers = (
                n for n in ast.walk(node) if isinstance(n, ast.Constant) and type(n.value) is int
            )
            if number := next(numbers, None):
                kind = "constant" if number is node.value else "table"
                offset = starts[number.lineno - 1] + number.col_offset
                yield Fault(kind, path, offset, f"(({CRASH}) or {number.value!r})", _width(number))


def _width(node: ast.expr) -> int:
    return (node.end_col_offset or 0) - node.col_offset


def _first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])


def other_faults(path: str, source: str) -> Iterator[Fault]:
    """Of a file that is no traced source."""
    name = path.rpartition("/")[2]
    if name in ("BUILD", "BUILD.bazel"):
        for found in re.finditer(r"^(?:cc|py)_library\(\n", source, re.MULTILINE):
            yield Fault("BUILD file", path, found.end(), '    features = ["planted"],\n')
        for found in re.finditer(r"^    visibility = \[", source, re.MULTILINE):
            yield Fault("visibility", path, found.end(), '"//planted:__pkg__", ')
    elif name == ".bazelrc":
        yield Fault("flag", path, 0, "build --copt=-DNDEBUG\n")
    elif name == "MODULE.bazel" or name.startswith("requirements"):
        for found in re.finditer(r'bazel_dep\(.*version = "|^[\w-]+==', source, re.MULTILINE):
            yield Fault("pin", path, found.end(), "1")
    elif name.endswith((".y", ".yy", ".lex", ".td", ".proto", ".inc")):
        yield Fault("generated source", path, 0, "#error planted\n")
    elif not name.endswith((".bzl", ".bazel", ".md")):
        yield Fault("data", path, 0, "planted\n", len(source))
