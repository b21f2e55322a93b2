"""The call in a BUILD file behind a target, and the dependencies that are written in it."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.graph.edit.lists import comments_of
from bzlyard.graph.edit.source import Source, string_value
from bzlyard.graph.label import Label, package_of, path_of, repo_of, resolve, shorten
from bzlyard.graph.model import Externals
from bzlyard.graph.requirements import normalize

_KEEP = re.compile(r"\bkeep\b(?![ -]sorted)", re.IGNORECASE)
_ABOVE_KEEP = re.compile(r"#\s*(?:[\w-]+:\s*)?keep\b(?![ -]sorted)", re.IGNORECASE)
_REQUIREMENT = "requirement"


class Entry(NamedTuple):
    """One dependency as it is written. `label` is `pip:NAME` for `requirement("NAME")`."""

    label: str
    node: ast.expr
    holder: ast.List | ast.Tuple
    argument: str

    def is_for(self, dep: Label) -> bool:
        return self.label == (pip_name(dep) if self.label.startswith("pip:") else dep)


def pip_name(dep: Label) -> str:
    return f"pip:{path_of(package_of(dep))}" if dep[0] == "@" else ""


class Spelling:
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
    """`source` may be a part of the file, which then starts after `skipped` lines."""

    def __init__(
        self, source: Source, node: ast.Call, spelling: Spelling, skipped: int = 0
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
    def entries(self) -> list[Entry]:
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

    def shared_entries(self) -> Iterator[Entry]:
        """What they take from the file's variables."""
        variables = {
            node.id: name
            for name, keyword in self.arguments.items()
            if name.endswith("deps")
            for node in ast.walk(keyword.value)
            if isinstance(node, ast.Name)
        }
        for statement in self.source.tree.body:
            if isinstance(statement, ast.Assign):
                argument = variables.get(getattr(statement.targets[0], "id", ""))
                yield from self._entries(statement.value, argument) if argument else ()

    def is_kept(self, entry: Entry) -> bool:
        """Whether a `keep` comment is on the entry, on its list or on its argument."""
        source = self.source
        if not self._mentions_keep:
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

    @cached_property
    def _mentions_keep(self) -> bool:
        return _KEEP.search(self.source.text) is not None

    def literals(self, *, of_deps: bool) -> list[str]:
        """The strings in the arguments for dependencies, or in all the others."""
        values = [k.value for name, k in self.arguments.items() if name.endswith("deps") == of_deps]
        found = (string_value(node) for value in values for node in ast.walk(value))
        return [text for text in found if text]

    def _entries(self, value: ast.expr, argument: str) -> Iterator[Entry]:
        nodes = list(ast.walk(value))
        # The strings that a comprehension goes through are only parts of labels.
        computed = {part for n in nodes if isinstance(n, ast.ListComp) for part in ast.walk(n)}
        for holder in nodes:
            if isinstance(holder, ast.List | ast.Tuple) and holder not in computed:
                for node in holder.elts:
                    if text := string_value(node):
                        yield Entry(self.spelling.read(text), node, holder, argument)
                    elif name := _required_name(node):
                        yield Entry(f"pip:{normalize(name)}", node, holder, argument)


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


def _required_name(node: ast.expr) -> str | None:
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == _REQUIREMENT and node.args:
        return string_value(node.args[0])
    return None


def call_at(source: Source, line: int, spelling: Spelling, skipped: int = 0) -> Call | None:
    """The outermost call that starts on a line; None if there is none, or more than one."""
    found: list[ast.Call] = []
    stack: list[ast.AST] = [
        statement
        for statement in source.tree.body
        if statement.lineno <= line <= (statement.end_lineno or line)
    ]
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

    def __init__(self, path: str, text: str, starts: list[int], spelling: Spelling) -> None:
        self.spelling = spelling
        self._path, self._text = path, text
        self._lines = text.split("\n")
        self._ends = dict(zip(starts, [*starts[1:], len(self._lines) + 1], strict=True))

    def excerpt(self, line: int) -> str:
        """The text from a call up to the next."""
        return "\n".join(self._lines[line - 1 : self._ends[line] - 1])

    @cached_property
    def variables(self) -> list[str]:
        return re.findall(r"\n(\w+) *=", "\n" + self._text)

    def call(self, line: int) -> Call | None:
        excerpt = self.excerpt(line)
        if not any(name in excerpt for name in self.variables):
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
