"""The code behind a Starlark symbol: the top-level statements that it reaches, across loads."""

import ast
import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from bzlyard.base.errors import UserError
from bzlyard.graph import syntax
from bzlyard.graph.label import Label, package_of, repo_of, resolve
from bzlyard.graph.model import Graph

Reader: TypeAlias = Callable[[str], str | None]
"""Gives the text of a file by its path from the root, or None if there is none."""

_ANY = ""
_PLACEHOLDER = re.compile(r"%[sd]|\{\w*\}|(?<=[/:])$")


class _Module(NamedTuple):
    loads: dict[str, tuple[Label, str]]
    statements: dict[str, list[ast.stmt]]
    """By the name that they bind; under `_ANY`, those that could change any global."""
    body: list[ast.stmt]


class Symbols:
    """The .bzl files of one revision. Files outside the checkout are opaque."""

    def __init__(self, graph: Graph, read: Reader) -> None:
        self._graph = graph
        self._read = read
        self._modules: dict[Label, _Module] = {}
        self._uses: dict[ast.stmt, set[str]] = {}
        self._nodes: dict[ast.stmt, list[ast.AST]] = {}
        self._dumps: dict[tuple[Label, str], object] = {}

    def closure(self, definition: str) -> dict[tuple[Label, str], list[ast.stmt]]:
        """The statements of every (file, name) that `//pkg:file.bzl%name` depends on."""
        file, _, name = definition.partition("%")
        module = self._module(file)
        known = name in module.statements or name in module.loads
        return self._reached([(file, root) for root in ([name] if known else module.statements)])

    def _reached(
        self, stack: list[tuple[Label, str]], ends_at: str = ""
    ) -> dict[tuple[Label, str], list[ast.stmt]]:
        found: dict[tuple[Label, str], list[ast.stmt]] = {}
        while stack:
            file, name = key = stack.pop()
            if key in found:
                continue
            module = self._module(file)
            found[key] = module.statements.get(name, [])
            stack.append((file, _ANY))
            if name in module.loads:
                stack.append(module.loads[name])
            for statement in found[key]:
                if statement not in self._uses:
                    self._uses[statement] = syntax.used_names(statement)
                used = self._uses[statement]
                if ends_at in used:
                    continue
                stack += [(file, n) for n in used if n in module.statements or n in module.loads]
        return found

    def code(self, definition: str) -> dict[tuple[Label, str], object]:
        """The closure in a form that is equal when only comments, docs and layout differ."""
        return {key: self._dump(*key) for key in self.closure(definition)}

    def call_code(self, build_file: Label, line: int) -> object:
        """As `code`, for the statement at a line of a BUILD file."""
        module = self._module(build_file)
        calls = [s for s in module.body if s.lineno <= line <= (s.end_lineno or s.lineno)]
        names = set().union(*map(syntax.used_names, calls))
        roots = [(build_file, n) for n in names if n in module.statements or n in module.loads]
        return [*map(ast.dump, calls)], {key: self._dump(*key) for key in self._reached(roots)}

    def _label_texts(self, definition: str) -> Iterator[tuple[str, str]]:
        """The strings in the closure that start as labels do, each with the package of its file."""
        for (file, _), statements in self.closure(definition).items():
            for node in (node for statement in statements for node in self._walk(statement)):
                text = node.value if isinstance(node, ast.Constant) else None
                if isinstance(text, str) and text.startswith(("//", "@", ":")):
                    yield text, package_of(file)

    def labels(self, definition: str) -> list[Label]:
        """The labels that stand in the closure, with `*` for the parts that are computed."""
        found = []
        for text, package in self._label_texts(definition):
            if text.strip("/@:"):
                with contextlib.suppress(ValueError):
                    found.append(resolve(_with_wildcards(text), package, self._names(package)))
        return found

    def nodes(self, definition: str) -> list[ast.AST]:
        """Every node of the closure."""
        code = self.closure(definition).values()
        return [node for statements in code for s in statements for node in self._walk(s)]

    def own_nodes(self, definition: str) -> list[ast.AST]:
        """As `nodes`, less the code that only a repository rule runs."""
        file, _, name = definition.partition("%")
        code = self._reached([(file, name)], ends_at="repository_rule").values()
        return [node for statements in code for s in statements for node in self._walk(s)]

    def transitions(self, definition: str) -> list[str]:
        """The symbols in the closure that define a transition."""
        return [
            f"{file}%{name}"
            for (file, name), statements in self.closure(definition).items()
            if name
            and any(isinstance(s, ast.Assign) and "transition" in self._uses[s] for s in statements)
        ]

    def loads(self, file: Label) -> set[Label]:
        """The files that a file loads directly."""
        return {label for label, _ in self._module(file).loads.values()}

    def _walk(self, statement: ast.stmt) -> list[ast.AST]:
        if statement not in self._nodes:
            self._nodes[statement] = list(ast.walk(statement))
        return self._nodes[statement]

    def _names(self, label: str) -> dict[str, str]:
        externals = self._graph.externals
        mapping = externals.mappings.get(repo_of(label))
        return externals.names | mapping if mapping else externals.names

    def _dump(self, file: Label, name: str) -> object:
        if (file, name) not in self._dumps:
            module = self._module(file)
            code = [*map(ast.dump, module.statements.get(name, []))]
            self._dumps[file, name] = module.loads.get(name), code
        return self._dumps[file, name]

    def _module(self, file: Label) -> _Module:
        if file not in self._modules:
            path = self._graph.checkout_path(file) if "//" in file else None
            text = self._read(path) if path else None
            self._modules[file] = self._parse(file, text or "")
        return self._modules[file]

    def _parse(self, file: Label, text: str) -> _Module:
        names = self._names(file) if text else {}
        try:
            tree = syntax.parse(file, text)
            loads = {
                local: (resolve(label, package_of(file), names), name)
                for local, (label, name) in syntax.loaded_symbols(tree).items()
            }
        except (UserError, ValueError):  # The loader reports it; here any edit counts.
            return _Module({}, {_ANY: [ast.Expr(ast.Constant(text))]}, [])
        _drop_documentation(tree)
        body = [statement for statement in tree.body if not syntax.is_load(statement)]
        writers, aliases = _writers(body), _possible_aliases(body)
        statements: dict[str, list[ast.stmt]] = {}
        for statement in body:
            bound = syntax.bound_names(statement)
            if file.endswith((":BUILD", ":BUILD.bazel")):
                if isinstance(statement, ast.Expr) and not syntax.call_names(statement):
                    bound |= syntax.used_names(statement) - loads.keys()  # It may change them.
            elif not isinstance(statement, ast.FunctionDef) and (
                not bound
                or aliases & (bound - _assigned_names(statement))
                or writers & syntax.used_names(statement)
            ):
                bound.add(_ANY)
            for name in bound:
                statements.setdefault(name, []).append(statement)
        return _Module(loads, statements, body)


def changed_definitions(old: Symbols, new: Symbols, definitions: Iterable[str]) -> dict[str, str]:
    """For each definition whose code differs, one changed symbol that it uses."""
    changed = {}
    for definition in definitions:
        try:
            before, after = old.code(definition), new.code(definition)
        except RecursionError:  # An expression too long to compare.
            changed[definition] = definition
            continue
        if before != after:
            keys = [key for key in before.keys() & after.keys() if before[key] != after[key]]
            changed[definition] = "%".join(min(keys)).rstrip("%") if keys else definition
    return changed


def same_code(old: str, new: str) -> bool:
    """Whether two Starlark texts differ only in comments, documentation and layout."""
    try:
        trees = [syntax.parse("", text) for text in (old, new)]
        for tree in trees:
            _drop_documentation(tree)
        return ast.dump(trees[0]) == ast.dump(trees[1])
    except (UserError, RecursionError):
        return False


def strings_in(nodes: Iterable[ast.AST]) -> list[str]:
    return [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]


def _with_wildcards(text: str) -> str:
    """A label with `*` for what is computed, which in `//a/%s.tpl` includes the colon."""
    text = _PLACEHOLDER.sub("*", text)
    repo, slashes, path = text.partition("//")
    return f"{repo}//:{path}" if slashes and "*" in path and ":" not in path else text


def _possible_aliases(body: list[ast.stmt]) -> set[str]:
    """The globals that were made from others, and so may be a part of them."""
    made = (s for s in body if isinstance(s, ast.Assign) and syntax.used_names(s.value))
    return {name for statement in made for name in _assigned_names(statement)}


def _assigned_names(statement: ast.stmt) -> set[str]:
    """Unlike `bound_names`, not those that it changes in place."""
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    parts = (x for t in targets for x in (t.elts if isinstance(t, ast.Tuple) else [t]))
    return {part.id for part in parts if isinstance(part, ast.Name)}


def _writers(body: list[ast.stmt]) -> set[str]:
    """The functions that may change a global, or an argument, while the file loads."""
    functions = [statement for statement in body if isinstance(statement, ast.FunctionDef)]
    outer = set().union(*(syntax.bound_names(s) for s in body if isinstance(s, ast.Assign)))
    writers = set()
    for function in functions:
        shared = outer | {argument.arg for argument in function.args.args}
        if shared & syntax.bound_names(ast.If(ast.Constant(True), function.body, [])):
            writers.add(function.name)
    # A function that a rule or a struct merely holds does not run while the file loads.
    called = {
        node.func.id
        for statement in body
        if not isinstance(statement, ast.FunctionDef)
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    }
    uses = {function.name: syntax.used_names(function) for function in functions}
    while more := {name for name, used in uses.items() if used & writers} - writers:
        writers |= more
    return writers & called


def _drop_documentation(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef):
            node.body = [
                statement
                for statement in node.body
                if not (isinstance(statement, ast.Expr) and type(statement.value) is ast.Constant)
            ]
        elif isinstance(node, ast.Call) and _takes_doc(node.func):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "doc"]


def _takes_doc(function: ast.expr) -> bool:
    if isinstance(function, ast.Attribute):
        return getattr(function.value, "id", "") == "attr"
    return getattr(function, "id", "") in ("rule", "aspect", "provider", "repository_rule")
