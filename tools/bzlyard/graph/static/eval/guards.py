"""Lets evaluation go on after an unknown value has made an operation fail.

Starlark cannot catch an error, so the effect is had by running again. `guard` routes each operation
of a file through the prelude's `bz_try`, which asks `Attempts` first. After a failure the operation
that was under way is remembered, and on the next run it gives an unknown value instead.

A guarded file behaves as the plain one does until something fails. So a worker may keep it for
later packages, and their results do not depend on the order of the jobs.
"""

import ast
import copy
import re
from collections.abc import Iterator, Sequence

from bzlyard.graph import syntax
from bzlyard.graph.static.eval.text import quote

_MAX_FAILURES = 200
_SAFE_COMPARISONS = (ast.Eq, ast.NotEq)
# These can fail for some values of the operands' types only, so each place counts on its own.
_PARTIAL_OPERATORS = (ast.Mod, ast.Div, ast.FloorDiv, ast.LShift, ast.RShift)
_IN_PLACE = {ast.Add: "_bz_add(_0[_1], _2)", ast.BitOr: "_bz_or(_0[_1], _2)"}


class Attempts:
    """The guarded operations that failed during one file's evaluation, and those under way."""

    def __init__(self) -> None:
        self._failed: dict[str, Sequence[str]] = {}
        self._open: list[str] = []

    def enter(self, operation: str) -> Sequence[str] | None:
        """The unknown symbols that made this operation fail before; None if it is to be tried."""
        if operation not in self._failed:
            self._open.append(operation)
        return self._failed.get(operation)

    def leave(self) -> None:
        self._open.pop()

    @property
    def has_failed(self) -> bool:
        return bool(self._failed)

    def restart(self) -> None:
        self._open.clear()

    def give_up_innermost(self, reasons: Sequence[str]) -> bool:
        """Skips the operation that has just failed from now on. False if that cannot help."""
        if not self._open or len(self._failed) >= _MAX_FAILURES:
            return False
        self._failed[self._open[-1]] = reasons
        return True


def guard(path: str, text: str) -> str:
    """The text with each operation that can fail as a call of `_bz_try`, on the same line."""
    return _Guard(path, text).module()


class _Guard:
    def __init__(self, path: str, text: str) -> None:
        self._path = path
        self._tree = syntax.parse(path, text)
        self._source = text.encode()
        self._starts = [0, 0, *(found.end() for found in re.finditer(b"\n", self._source))]
        self._shapes: dict[ast.AST, tuple[str, str]] = {}
        """For a value that is iterated or unpacked: its check, and what stands for it otherwise."""
        self._unbound_reads = {
            read
            for node in ast.walk(self._tree)
            if isinstance(node, ast.FunctionDef)
            for read in _unbound_reads(node.body, _assigned(node) - _parameters(node))
        }

    def module(self) -> str:
        return self._copy(0, len(self._source), self._tree)

    def _emit(self, node: ast.expr | ast.stmt) -> str:
        text = self._operation(node) or self._copy(*self._span(node), node)
        if node in self._shapes:
            check, otherwise = self._shapes[node]
            site = self._site(node, check)
            return f"_bz_try_else({otherwise}, {site}, {check}, ({text}))"
        return text

    def _operation(self, node: ast.expr | ast.stmt) -> str:
        """The guarded form of a node that is an operation; empty for any other."""
        match node:
            case ast.Call(func=ast.Name(id="load" | "_bz_tainted" | "_bz_stand_in_function")):
                return self._source[slice(*self._span(node))].decode()
            case ast.Call():
                return self._call(node)
            case ast.Name() if node in self._unbound_reads:
                return self._try(node, self._site(node, node.id), f"lambda: {node.id}", [])
            case ast.Attribute(ctx=ast.Load()):
                return self._lambda(node, [node.value], anywhere=False)
            case ast.Subscript(ctx=ast.Load(), slice=ast.Slice() as part):
                bounds = filter(None, (part.lower, part.upper, part.step))
                return self._lambda(node, [node.value, *bounds], anywhere=False)
            case ast.Subscript(ctx=ast.Load()):
                return self._lambda(node, [node.value, node.slice], anywhere=False)
            case ast.BinOp():
                anywhere = not isinstance(node.op, _PARTIAL_OPERATORS)
                return self._lambda(node, [node.left, node.right], anywhere)
            case ast.UnaryOp() if not isinstance(node.op, ast.Not):
                return self._lambda(node, [node.operand], anywhere=True)
            case ast.Compare() if not isinstance(node.ops[0], _SAFE_COMPARISONS):
                return self._lambda(node, [node.left, *node.comparators], anywhere=False)
            case ast.Dict() if not all(isinstance(key, ast.Constant) for key in node.keys):
                pairs = zip(node.keys, node.values, strict=True)
                return self._lambda(node, [x for pair in pairs for x in pair if x], anywhere=False)
            case ast.Assign(targets=[ast.Subscript() as item]):
                operands = [item.value, item.slice, node.value]
                return self._try(node, self._site(node, "[]="), "_bz_store", operands)
            case ast.AugAssign(target=ast.Name() as name):
                operation = ast.BinOp(name, node.op, node.value)
                guarded = self._lambda(
                    ast.copy_location(operation, node), [name, node.value], False
                )
                return f"{name.id} = {guarded}"
            case ast.AugAssign(target=ast.Subscript() as item):
                value = ast.unparse(ast.BinOp(ast.Name("_0[_1]"), node.op, ast.Name("_2")))
                value = _IN_PLACE.get(type(node.op), value)
                function = f"lambda _0, _1, _2: _bz_store(_0, _1, {value})"
                operands = [item.value, item.slice, node.value]
                return self._try(node, self._site(node, "[]="), function, operands)
        return ""

    def _call(self, node: ast.Call) -> str:
        for argument in node.args:
            if isinstance(argument, ast.Starred):
                self._shapes[argument.value] = "list", "[]"
        self._shapes.update((k.value, ("_bz_keywords", "{}")) for k in node.keywords if not k.arg)
        name = getattr(node.func, "id", "") or getattr(node.func, "attr", "call")
        site = self._site(node, name)
        start, end = self._span(node)
        after = self._span(node.func)[1]
        # The callee may stand in brackets of its own, with comments among them.
        opening = re.compile(rb"(?:#[^\n]*|[^(#])*\(").match(self._source, after)
        assert opening is not None
        callee = f"{self._gap(start, self._span(node.func)[0])}({self._emit(node.func)})"
        arguments = self._copy(opening.end(), end, *node.args, *node.keywords, whole=True)
        return f"_bz_try({site}, {callee},{self._gap(after, opening.end())} {arguments}"

    def _lambda(self, node: ast.expr, operands: list[ast.expr], anywhere: bool) -> str:
        """With `anywhere`, the operands' types alone decide whether the operation fails."""
        names = {id(operand): ast.Name(f"_{i}") for i, operand in enumerate(operands)}
        body = ast.unparse(copy.deepcopy(node, dict(names)))
        function = f"lambda {', '.join(name.id for name in names.values())}: {body}"
        return self._try(node, self._site(None if anywhere else node, body), function, operands)

    def _site(self, node: ast.expr | ast.stmt | None, operation: str) -> str:
        """Names an operation, as a literal: `LINE:COLUMN|PATH OPERATION`."""
        place = f"{node.lineno}:{node.col_offset}" if node else ""
        return quote(f"{place}|{self._path} {operation}")

    def _try(
        self, node: ast.expr | ast.stmt, site: str, function: str, operands: list[ast.expr]
    ) -> str:
        done, end = self._span(node)
        pieces = [f"_bz_try({site}, {function}"]
        for operand in operands:
            pieces.append(f",{self._gap(done, self._span(operand)[0])} ({self._emit(operand)})")
            done = self._span(operand)[1]
        return f"{''.join(pieces)}{self._gap(done, end)})"

    def _copy(self, start: int, end: int, *nodes: ast.AST, whole: bool = False) -> str:
        """The source from `start` to `end`, with the parts of `nodes`, or all of them, guarded."""
        parts = [part for node in nodes for part in self._parts(node, whole)]
        pieces = []
        for part in sorted(parts, key=self._span):
            pieces += [self._source[start : self._span(part)[0]].decode(), self._emit(part)]
            start = self._span(part)[1]
        return "".join(pieces) + self._source[start:end].decode()

    def _parts(self, node: ast.AST, whole: bool) -> list[ast.expr | ast.stmt]:
        if whole and isinstance(node, ast.expr | ast.stmt):
            return [node]
        if isinstance(node, ast.For | ast.comprehension):
            check = "_bz_iterable"
            if isinstance(node.target, ast.Tuple | ast.List):
                check = f"lambda _0: [_0 for {ast.unparse(node.target)} in _0][:0] or _0"
            self._shapes[node.iter] = check, "[]"
        elif isinstance(node, ast.DictComp):
            self._shapes[node.key] = "lambda _0: {_0: 0}.keys()[0]", "None"
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple | ast.List):
            pattern = _pattern(node.targets[0], "_")
            check = f"lambda _0: [_0 for {pattern} in [_0]][0]"
            self._shapes[node.value] = check, _pattern(node.targets[0], "None")
        return [part for child in ast.iter_child_nodes(node) for part in self._parts(child, True)]

    def _gap(self, start: int, end: int) -> str:
        return "\n" * self._source.count(b"\n", start, end)

    def _span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        end = self._starts[node.end_lineno or 0] + (node.end_col_offset or 0)
        return self._starts[node.lineno] + node.col_offset, end


def _unbound_reads(block: list[ast.stmt], unbound: set[str]) -> Iterator[ast.Name]:
    """The reads of locals that only an `if` or a loop may have bound, which an unknown value skips.

    `unbound` loses the names that the block surely binds.
    """
    for statement in block:
        head: ast.AST = getattr(statement, "iter", getattr(statement, "test", statement))
        changed = statement.target if isinstance(statement, ast.AugAssign) else None
        for node in ast.walk(head) if unbound else ():
            is_read = node is changed or isinstance(getattr(node, "ctx", None), ast.Load)
            if is_read and isinstance(node, ast.Name) and node.id in unbound:
                yield node
        if isinstance(statement, ast.For):
            yield from _unbound_reads(statement.body, unbound - _assigned(statement.target))
        elif isinstance(statement, ast.If):
            after = set(unbound), set(unbound)
            yield from _unbound_reads(statement.body, after[0])
            yield from _unbound_reads(statement.orelse, after[1])
            unbound &= after[0] | after[1]
        elif isinstance(statement, ast.Assign):
            unbound -= _assigned(statement.targets[0])


def _assigned(node: ast.AST) -> set[str]:
    """The names that a node binds. A comprehension keeps its own."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    children = () if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node)
    return set().union(*map(_assigned, children))


def _parameters(function: ast.FunctionDef) -> set[str]:
    return {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}


def _pattern(target: ast.expr, leaf: str) -> str:
    """A tuple with the nesting of an assignment's target."""
    if isinstance(target, ast.Tuple | ast.List):
        return f"({''.join(f'{_pattern(item, leaf)}, ' for item in target.elts)})"
    return leaf
