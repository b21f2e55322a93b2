"""Adapts Bazel's Starlark to the interpreter, keeping every line where it is.

The interpreter has no user-defined types, so the prelude builds selects from lists, labels from
strings and sets from dicts. That covers most code as it stands. The few forms that differ, and the
uses of stand-ins, become calls into the prelude.
"""

import ast
import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import accumulate, repeat
from typing import NamedTuple, TypeGuard

from bzlyard.graph import syntax
from bzlyard.graph.label import repo_of

_LABEL_MEMBERS = frozenset(
    """name package workspace_name repo_name workspace_root relative same_package_label
    to_list""".split()
)
_SET_MEMBERS = frozenset(
    """
        add discard remove pop update union intersection difference symmetric_difference issubset
        issuperset isdisjoint intersection_update difference_update symmetric_difference_update
    """.split()
)
_POSITIONAL = {
    "get": ("", "default"),
    "pop": ("", "default"),
    "setdefault": ("", "default"),
} | dict.fromkeys(("split", "rsplit"), ("sep", "maxsplit"))
_SET_OPERATORS = {ast.Sub: "-", ast.BitAnd: "&", ast.BitXor: "^"}
_STRING_METHODS = frozenset(dir(str)) - frozenset(dir(list))
_DICT_METHODS = frozenset(("get", "items", "keys", "values"))
_TEXT_CONSTANTS = re.compile("(VERSION|PREFIX|SUFFIX|NAME|NUMBER|PATH|STAMP|COMMIT|SHA256|URL)$")
_LIST_ARGUMENTS = re.compile(r"deps$|srcs$|hdrs$|opts$|^(data|tags|defines|visibility|args)$")

# Each starts with a literal, which lets the regex engine skip ahead quickly.
_MEMBER_HINT = re.compile(rf"\.(?<!ctx\.label\.)(?<!attr\.)(?:{'|'.join(_LABEL_MEMBERS)}|elems)\b")
_METHOD_HINT = re.compile(
    r"\.(?:(?:get|pop|setdefault|r?split)\([^()]*\b(?:default|sep|maxsplit) *="
    r"|pop\(-|[lr]?strip\(None|replace\(.*, *-|to_json\()"
)
_ASSIGNMENT_HINT = re.compile(r"=(?<=[+|]=)")
_RANGE_HINT = re.compile(r"swith\([^()]*,")
_TUPLE_HINT = re.compile(r"\+(?:(?<=,\) \+)|(?<=\"\) \+) select| \([^()]*,)")
_SLICE_HINT = re.compile(r"\[(?:[A-Za-z_]\w*:|[\w-]*:[A-Za-z_]\w*\])")
_SET_HINT = re.compile(r"set\((?<!\wset\()")


_Access = ast.Attribute | ast.Subscript
_ON_LINES = (ast.stmt, ast.expr, ast.keyword)


class UnknownNames(NamedTuple):
    """Loaded names that are stand-ins, and those whose real value came from one; with reasons."""

    stand_ins: dict[str, str]
    tainted: dict[str, tuple[str, ...]]


def rewrite(path: str, text: str, unknown: UnknownNames, sets: bool = False) -> str:
    """Returns `text` itself where nothing needs to change. `sets` may come from other files."""
    sets = sets or bool(_SET_HINT.search(text))
    hints = [_ASSIGNMENT_HINT, _MEMBER_HINT, _METHOD_HINT, _RANGE_HINT, _TUPLE_HINT, _SLICE_HINT]
    if names := [*unknown.stand_ins, *unknown.tainted]:
        hints.append(re.compile("|".join(map(re.escape, names))))
    places = sorted(found.start() for hint in hints for found in hint.finditer(text))
    if not places and not sets:
        return text
    lines = list(accumulate(map(text.count, repeat("\n"), [0, *places], places), initial=1))[1:]
    rewriter = _Rewriter(text, unknown, None if sets else lines, path.endswith(".bzl"))
    rewriter.visit(syntax.parse(path, text), [], frozenset())
    return rewriter.result()


class _Rewriter:
    """`lines` are those that may need an edit; None in a file with sets, where any may."""

    def __init__(
        self, text: str, unknown: UnknownNames, lines: list[int] | None, is_bzl: bool
    ) -> None:
        self._source = text.encode()
        self._starts = [0, 0, *(found.end() for found in re.finditer(b"\n", self._source))]
        self._unknown = unknown
        self._lines = lines
        self._sets = lines is None
        self._is_bzl = is_bzl
        self._members = _LABEL_MEMBERS | _SET_MEMBERS if self._sets else _LABEL_MEMBERS
        self._edits: list[tuple[int, int, str]] = []

    def result(self) -> str:
        pieces, done = [], 0
        # Edits at one place were made outermost first for openings, innermost first for closings.
        for start, end, new in sorted(self._edits, key=lambda edit: edit[0]):
            kept_lines = b"\n" * self._source.count(b"\n", start, end)
            pieces += [self._source[done:start], new.encode().replace(b"\0", kept_lines)]
            done = max(done, end)
        return b"".join([*pieces, self._source[done:]]).decode()

    def visit(self, node: ast.AST, parents: list[ast.AST], local: frozenset[str]) -> None:
        if isinstance(node, ast.Name | _Access) and self._replace_unknown(node, parents, local):
            return
        closing = self._open(node, parents[-1] if parents else node)
        has_unknowns = self._unknown.stand_ins or self._unknown.tainted
        if has_unknowns and isinstance(
            node, ast.FunctionDef | ast.Lambda | ast.ListComp | ast.DictComp
        ):
            inner = local.union(self._bound_in(node))
        else:
            inner = local
        parents.append(node)
        for child in ast.iter_child_nodes(node):
            if self._may_change(child):
                # A default such as `def macro(rule = rule)` is evaluated outside the function.
                self.visit(child, parents, local if isinstance(child, ast.arguments) else inner)
        parents.pop()
        self._edits += closing

    def _bound_in(self, node: ast.AST) -> Iterator[str]:
        """The names that a node binds, at least those that are also names of unknown values."""
        if isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        for child in filter(self._may_change, ast.iter_child_nodes(node)):
            yield from self._bound_in(child)

    def _may_change(self, node: ast.AST) -> bool:
        if self._lines is None or not isinstance(node, _ON_LINES):
            return not isinstance(node, ast.expr_context)
        index = bisect_left(self._lines, node.lineno)
        return index < len(self._lines) and self._lines[index] <= (node.end_lineno or 0)

    def _open(self, node: ast.AST, parent: ast.AST) -> list[tuple[int, int, str]]:
        """Records the edits before a node's children, and returns those that come after them."""
        if isinstance(node, ast.Attribute) and node.attr in self._members:
            if (
                isinstance(parent, ast.Call)
                and parent.func is node
                and _is_lenient(node.attr, parent.args)
            ):
                return []
            self._insert(self._start(node), "_bz_member(")
            return [(self._dot(node), self._end(node), f', \0"{node.attr}")')]
        if isinstance(parent, ast.Slice) and not parent.step and _may_be_none(node):
            self._insert(self._start(node), "_bz_bound(")
            default = 0 if node is parent.lower else 2**31 - 1
            return [(self._end(node), self._end(node), f", {default})")]
        if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add | ast.BitOr):
            if any(isinstance(part, ast.Call) for part in ast.walk(node.target)):
                return []  # The rewritten form would make the call twice.
            symbol, helper = ("+=", "_bz_add") if isinstance(node.op, ast.Add) else ("|=", "_bz_or")
            at = self._source.index(symbol.encode(), self._end(node.target))
            self._edits.append((at, at + 2, f"= {helper}({ast.unparse(node.target)}, ("))
            return [(self._end(node), self._end(node), "))")]
        if isinstance(node, ast.AugAssign) and (symbol := self._own_operator(node)):
            name, at = ast.unparse(node.target), self._token(f"{symbol}=", self._end(node.target))
            self._edits.append((at, at + 2, f'= _bz_operate_in_place({name}, "{symbol}", ('))
            return [(self._end(node), self._end(node), "))")]
        if isinstance(node, ast.BinOp) and (symbol := self._own_operator(node)):
            at = self._token(symbol, self._end(node.left))
            self._insert(self._start(node), "_bz_operate(")
            self._edits.append((at, at + 1, f', "{symbol}",'))
            return [(self._end(node), self._end(node), ")")]
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if _is_lenient(node.func.attr, node.args):
                self._insert(self._start(node), "_bz_method(")
                call = f', \0"{node.func.attr}")'
                return [(self._dot(node.func), self._end(node.func), call)]
            if node.func.attr == "elems":
                self._insert(self._start(node), "list(")
                return [(self._end(node), self._end(node), ")")]
            names = _POSITIONAL.get(node.func.attr, ())[len(node.args) :]
            for keyword, name in zip(node.keywords, names, strict=False):
                if keyword.arg != name:
                    break
                self._edits.append(
                    (self._start(keyword), self._token("=", self._start(keyword)) + 1, "\0")
                )
        return []

    def _own_operator(self, node: ast.BinOp | ast.AugAssign) -> str:
        """The operator, if it may act on sets, or may add a tuple to a select."""
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return "+" * any(isinstance(side, ast.Tuple) for side in (node.left, node.right))
        return _SET_OPERATORS.get(type(node.op), "") if self._sets else ""

    def _replace_unknown(
        self, node: ast.Name | _Access, parents: list[ast.AST], local: frozenset[str]
    ) -> bool:
        base: ast.expr = node
        members: list[str] = []
        while isinstance(base, _Access):
            members += [base.attr] if isinstance(base, ast.Attribute) else []
            base = base.value
        if not isinstance(base, ast.Name) or base.id in local or isinstance(node.ctx, ast.Store):
            return False
        if base.id in self._unknown.tainted and base is node:
            new = f"_bz_tainted({json.dumps(self._unknown.tainted[base.id])}, {base.id})"
        elif base.id in self._unknown.stand_ins:
            if members and members[0] in _STRING_METHODS | _DICT_METHODS and base.id.isupper():
                return False  # A method of a constant: only the constant is replaced.
            reason = ".".join([self._unknown.stand_ins[base.id], *reversed(members)])
            new = self._stand_in(node, parents, reason)
        else:
            return False
        self._edits.append((self._start(node), self._end(node), f"({new}\0)"))
        return True

    def _stand_in(self, node: ast.expr, parents: list[ast.AST], reason: str) -> str:
        """A stand-in takes the shape that the code around it expects."""
        parent, quoted = parents[-1], json.dumps(reason, ensure_ascii=False)
        name = re.split("[%.]", reason)[-1]
        label = json.dumps(f"@{repo_of(reason)}//:{name}", ensure_ascii=False)
        if isinstance(parent, ast.Call) and parent.func is node:
            result = label if _is_item(parent, parents[-2]) else _expected(parent, parents[-2])
            if result == "[]" and isinstance(parents[-2], ast.BinOp | ast.AugAssign):
                result = None  # The lists that it was given.
            elif result is None and _is_kept(parent, parents[-2]):
                return f"_bz_unknown({quoted})"
            return f"_bz_stand_in_function({quoted}, {result})"
        value = _expected(node, parent)
        if _is_item(node, parent) and (name.isupper() or not self._is_bzl):
            value = label
        if value is None and name.isupper():
            value = '"0"' if _TEXT_CONSTANTS.search(name) else "[]"
        if value is None and isinstance(parent, ast.keyword) and not name[0].isupper():
            value = "[]" if not self._is_bzl or _LIST_ARGUMENTS.search(parent.arg or "") else None
        if value is None and name[0].isupper() and not name.isupper():
            return f"_bz_unknown({quoted})"  # A provider, which decides nothing while loading.
        value = value or f"_bz_unknown({quoted})"
        return f"_bz_tainted([{quoted}], {value})"

    def _insert(self, at: int, new: str) -> None:
        self._edits.append((at, at, new))

    def _start(self, node: ast.expr | ast.keyword) -> int:
        return self._starts[node.lineno] + node.col_offset

    def _end(self, node: ast.expr | ast.stmt) -> int:
        return self._starts[node.end_lineno or 0] + (node.end_col_offset or 0)

    def _dot(self, node: ast.Attribute) -> int:
        return self._token(".", self._end(node.value))

    def _token(self, symbol: str, start: int) -> int:
        """The first `symbol` from `start` that is not in a comment."""
        tokens = re.compile(rb"#[^\n]*|" + re.escape(symbol.encode())).finditer(self._source, start)
        return next(token.start() for token in tokens if token[0] == symbol.encode())


def _may_be_none(node: ast.AST) -> TypeGuard[ast.expr]:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Constant) and node.value is None)


def _is_lenient(method: str, args: list[ast.expr]) -> bool:
    """Whether a call of a method has a form that only Bazel takes."""
    match method, args:
        case ("startswith" | "endswith", [_, _, *_]) | ("to_json", []):
            return True
        case ("pop", [ast.UnaryOp()]) | ("replace", [_, _, ast.UnaryOp()]):
            return True
        case ("strip" | "lstrip" | "rstrip", [ast.Constant(None)]):
            return True
    return False


def _is_item(node: ast.expr, parent: ast.AST) -> bool:
    """Whether it is an item of a list or a key of a dict, where a label fits best."""
    if isinstance(parent, ast.Dict):
        return node in parent.keys
    return isinstance(parent, ast.List) or getattr(parent, "elt", None) is node


def _is_kept(call: ast.Call, parent: ast.AST) -> bool:
    """Whether a call's result is stored or used further, so that it may well be no list."""
    return isinstance(parent, ast.Assign | _Access) or getattr(parent, "func", None) is call


def _expected(node: ast.expr, parent: ast.AST) -> str | None:
    """Source for an empty value of the type that `parent` needs of `node`, if that is plain."""
    if isinstance(parent, ast.Attribute):
        is_text = parent.attr in _STRING_METHODS
        return "{}" if parent.attr in _DICT_METHODS else '"0"' if is_text else None
    if isinstance(parent, ast.BinOp | ast.AugAssign):
        if isinstance(parent.op, ast.BitOr):
            return "{}"
        literals: Mapping[type, str] = {str: '"0"', int: "0"}
        for child in ast.iter_child_nodes(parent):
            while isinstance(child, ast.BinOp):
                child = child.right
            if isinstance(child, ast.Constant):
                return literals.get(type(child.value))
        return '"0"' if _TEXT_CONSTANTS.search(getattr(node, "id", "")) else "[]"
    if isinstance(parent, ast.Compare):
        if isinstance(parent.ops[0], ast.In | ast.NotIn):
            return '"0"' if parent.left is node else "[]"
        other = parent.comparators[0] if parent.left is node else parent.left
        return "0" if isinstance(getattr(other, "value", None), int) else '"0"'
    if isinstance(parent, ast.keyword) and parent.arg is None:
        return "{}"
    if isinstance(parent, ast.Starred | ast.BoolOp | ast.UnaryOp):
        return "[]"
    if getattr(parent, "test", None) is node or getattr(parent, "iter", None) is node:
        return "[]"
    return None
