"""The call in a BUILD file behind a target, and the dependencies that are written in it."""

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.deps.languages.registry import LANGUAGES
from bzlyard.graph.edit.lists import comments_of
from bzlyard.graph.edit.source import Source, string_value
from bzlyard.graph.label import Label, package_of, repo_of, resolve, shorten
from bzlyard.graph.model import Externals

_KEEP = re.compile(r"\bkeep\b(?![ -]sorted)", re.IGNORECASE)
_ABOVE_KEEP = re.compile(r"#\s*(?:[\w-]+:\s*)?keep\b(?![ -]sorted)", re.IGNORECASE)
_WORD = re.compile(r"\w+")

DEP_FUNCTIONS = {f.name: f for language in LANGUAGES.values() if (f := language.dep_function)}


class WrittenDep(NamedTuple):
    """One dependency as it is written. `label` is `FUNCTION:NAME` for a call of a dep function."""

    label: str
    node: ast.expr
    holder: ast.List | ast.Tuple
    argument: str

    def is_for(self, dep: Label) -> bool:
        return self.label in _written_forms(dep)


def _written_forms(dep: Label) -> list[str]:
    """The values of `WrittenDep.label` that stand for a dependency."""
    return [dep, *(f"{name}:{f.argument_for(dep)}" for name, f in DEP_FUNCTIONS.items())]


class LabelSpelling:
    """Reads and writes labels as the BUILD file of one package does."""

    def __init__(self, package: str, externals: Externals) -> None:
        self.package = package
        self._repo = repo_of(package)
        self._names = externals.names | externals.mappings.get(self._repo, {})
        self._own_names = externals.mappings.get(self._repo, {})

    def read(self, text: str) -> Label:
        try:
            return resolve(text, self.package, self._names)
        except ValueError:
            return ""

    def write(self, label: Label) -> str:
        repo, rest = repo_of(label), label[label.index("//") :]
        if package_of(label) == self.package:
            return shorten(label, self.package)
        if repo == self._repo or label.startswith("//conditions:"):
            return shorten(rest)
        names = self._own_names if repo else self._names
        spelled = next((name for name, meant in names.items() if meant == repo), repo)
        return shorten(f"@{spelled}{rest}")


class Call:
    """One call, parsed. `source` may be a part of the file, after `skipped` lines."""

    def __init__(
        self, source: Source, node: ast.Call, spelling: LabelSpelling, skipped: int = 0
    ) -> None:
        self.source, self.node, self.spelling, self.skipped = source, node, spelling, skipped
        self.arguments = {keyword.arg: keyword for keyword in node.keywords if keyword.arg}

    @property
    def name(self) -> str:
        keyword = self.arguments.get("name")
        return (string_value(keyword.value) if keyword else None) or ""

    def is_false(self, argument: str) -> bool:
        keyword = self.arguments.get(argument)
        return keyword is not None and getattr(keyword.value, "value", None) == 0

    @cached_property
    def entries(self) -> list[WrittenDep]:
        """What the arguments for dependencies list."""
        arguments = [(k, v.value) for k, v in self.arguments.items() if k.endswith("deps")]
        return [entry for name, value in arguments for entry in self._entries(value, name)]

    @cached_property
    def wrappers(self) -> dict[Label, str]:
        """For each source that is listed as in `if_cuda(["a.cc"])`, that function."""
        values = [k.value for name, k in self.arguments.items() if name.endswith(("srcs", "hdrs"))]
        return {
            label: name
            for value in values
            for name, holder in map(wrapped_list, summands(value))
            if holder and name != "glob"
            for item in holder.elts
            if (label := self.spelling.read(string_value(item) or ""))
        }

    def entries_for(self, dep: Label) -> list[WrittenDep]:
        """Where the call's own arguments list a dependency."""
        return [entry for form in _written_forms(dep) for entry in self._by_label.get(form, ())]

    def shared_entries_for(self, dep: Label) -> list[WrittenDep]:
        """Where a variable of the file that those arguments use lists it."""
        return [entry for entry in self._shared_entries if entry.is_for(dep)]

    @cached_property
    def _by_label(self) -> dict[str, list[WrittenDep]]:
        found: dict[str, list[WrittenDep]] = {}
        for entry in self.entries:
            found.setdefault(entry.label, []).append(entry)
        return found

    @cached_property
    def _shared_entries(self) -> list[WrittenDep]:
        variables = {
            node.id: name
            for name, keyword in self.arguments.items()
            if name.endswith("deps")
            for node in ast.walk(keyword.value)
            if isinstance(node, ast.Name)
        }
        return [
            entry
            for name, value in _assignments(self.source)
            if name in variables
            for entry in self._entries(value, variables[name])
        ]

    def is_kept(self, entry: WrittenDep) -> bool:
        """Whether a `keep` comment is on the entry, on its list or on its argument."""
        source = self.source
        if not _mentions_keep(source):
            return False
        keyword = self.arguments[entry.argument]
        lines = {entry.node.lineno, entry.holder.lineno, entry.holder.end_lineno or 0}
        lines |= {keyword.lineno, keyword.end_lineno or 0}
        others = {e.lineno for e in entry.holder.elts} - {entry.node.lineno}
        if any(_KEEP.search(source.line(n).partition("#")[2]) for n in lines - others):
            return True
        if not any(
            source.line(n - 1).lstrip().startswith("#") for n in (entry.node.lineno, keyword.lineno)
        ):
            return False
        above = comments_of(source, entry.holder, entry.node) + comments_of(
            source, self.node, keyword
        )
        return any(map(_ABOVE_KEEP.match, above))

    def other_literals(self) -> list[str]:
        """The strings in the arguments that hold no dependencies."""
        values = [k.value for name, k in self.arguments.items() if not name.endswith("deps")]
        found = (string_value(node) for value in values for node in ast.walk(value))
        return [text for text in found if text]

    def _entries(self, value: ast.expr, argument: str) -> Iterator[WrittenDep]:
        nodes = list(ast.walk(value))
        # The strings that a comprehension goes through are only parts of labels.
        computed = {part for n in nodes if isinstance(n, ast.ListComp) for part in ast.walk(n)}
        for holder in nodes:
            if isinstance(holder, ast.List | ast.Tuple) and holder not in computed:
                for node in holder.elts:
                    if text := string_value(node):
                        yield WrittenDep(self.spelling.read(text), node, holder, argument)
                    elif form := _function_form(node):
                        yield WrittenDep(form, node, holder, argument)


@lru_cache(maxsize=2)
def _mentions_keep(source: Source) -> bool:
    return "keep" in source.text.lower()


@lru_cache(maxsize=2)
def _assignments(source: Source) -> list[tuple[str, ast.expr]]:
    statements = (each for each in source.tree.body if isinstance(each, ast.Assign))
    return [(getattr(each.targets[0], "id", ""), each.value) for each in statements]


def summands(value: ast.expr) -> list[ast.expr]:
    """The parts of `a + b + c`."""
    parts = []
    while isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
        parts.append(value.right)
        value = value.left
    return [value, *reversed(parts)]


def wrapped_list(node: ast.expr) -> tuple[str, ast.List | None]:
    """The function and the list of `function([...], ...)`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.args:
        return node.func.id, node.args[0] if isinstance(node.args[0], ast.List) else None
    return "", None


def _function_form(node: ast.expr) -> str:
    """`FUNCTION:NAME` for a call of a dep function with a literal; empty for any other node."""
    if isinstance(node, ast.Call) and node.args and (name := string_value(node.args[0])):
        function = DEP_FUNCTIONS.get(getattr(node.func, "id", ""))
        return f"{function.name}:{function.normalize(name)}" if function else ""
    return ""


def statements_at(source: Source, line: int) -> list[ast.stmt]:
    """The top-level statements that a line is part of."""
    body = source.tree.body
    first = bisect_left(body, line, key=lambda statement: statement.end_lineno or 0)
    return body[first : bisect_right(body, line, key=lambda statement: statement.lineno)]


def call_at(source: Source, line: int, spelling: LabelSpelling, skipped: int = 0) -> Call | None:
    """The outermost call that starts on a line; None if there is none, or more than one."""
    found: list[ast.Call] = []
    stack: list[ast.AST] = [*statements_at(source, line)]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Call) and node.lineno == line and node.keywords:
            found.append(node)
        else:
            stack += ast.iter_child_nodes(node)
    if len(found) > 1:
        found = [call for call in found if any(k.arg == "name" for k in call.keywords)]
    return Call(source, found[0], spelling, skipped) if len(found) == 1 else None


class BuildFile:
    """Parses as little of a BUILD file as will do. `starts` are the lines of its calls."""

    def __init__(self, path: str, text: str, starts: list[int], spelling: LabelSpelling) -> None:
        self.spelling = spelling
        self._path, self._text = path, text
        self._lines = text.split("\n")
        self._ends = dict(zip(starts, [*starts[1:], len(self._lines) + 1], strict=True))

    def excerpt(self, line: int) -> str:
        """The text from a call up to the next."""
        return "\n".join(self._lines[line - 1 : self._ends[line] - 1])

    def uses_variable(self, line: int) -> bool:
        """Whether the text of a call names one of the file's variables."""
        variables = self._variables
        return bool(variables) and not variables.isdisjoint(_WORD.findall(self.excerpt(line)))

    @cached_property
    def _variables(self) -> set[str]:
        return set(re.findall(r"\n(\w+) *=", "\n" + self._text))

    def call(self, line: int) -> Call | None:
        excerpt = self.excerpt(line)
        if not self.uses_variable(line):
            try:
                return call_at(Source(self._path, excerpt.encode()), 1, self.spelling, line - 1)
            except UserError:
                pass  # It stands inside a longer statement.
        try:
            return call_at(self._whole, line, self.spelling)
        except UserError:
            return None

    @cached_property
    def _whole(self) -> Source:
        return Source(self._path, self._text.encode())
