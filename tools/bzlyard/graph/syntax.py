"""Starlark as a syntax tree. Python's parser reads it; nothing here evaluates anything."""

import ast
import warnings
from collections.abc import Iterator
from typing import Any

from bzlyard.base.errors import UserError


def parse(path: str, text: str) -> ast.Module:
    """Parses decoded Starlark. Column offsets in the tree count UTF-8 bytes."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text, path)
    except SyntaxError as error:
        raise UserError(f"syntax error: {error.msg}", f"{path}:{error.lineno or 1}") from None
    except (RecursionError, MemoryError, ValueError):
        raise UserError("the file is nested too deeply or is not text", f"{path}:1") from None


def is_load(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Call)
        and isinstance(node.value.func, ast.Name)
        and node.value.func.id == "load"
    )


def loaded_symbols(tree: ast.Module) -> dict[str, tuple[str, str]]:
    """For each name that `load` binds: the label as written, and the symbol's name there."""
    symbols = {}
    for statement in tree.body:
        if is_load(statement):
            call = statement.value  # type: ignore[attr-defined]
            texts = [str(getattr(argument, "value", "")) for argument in call.args] or [""]
            symbols.update({name: (texts[0], name) for name in texts[1:]})
            symbols.update(
                {k.arg: (texts[0], getattr(k.value, "value", "")) for k in call.keywords}
            )
    return symbols


def call_names(tree: ast.AST) -> dict[int, str]:
    """By line, the `name = "literal"` of the call that starts there."""
    return {
        call.lineno: keyword.value.value
        for call in ast.walk(tree)
        if isinstance(call, ast.Call)
        for keyword in call.keywords
        if keyword.arg == "name"
        and isinstance(keyword.value, ast.Constant)
        and isinstance(keyword.value.value, str)
    }


def literal_calls(tree: ast.Module) -> Iterator[tuple[str, list[Any], dict[str, Any]]]:
    """Each call of a plain name, with those arguments that are constants or globals holding one."""
    constants = {
        getattr(s.targets[0], "id", ""): s.value
        for s in tree.body
        if isinstance(s, ast.Assign) and isinstance(s.value, ast.Constant)
    }

    def known(node: ast.expr) -> ast.expr:
        return constants.get(node.id, node) if isinstance(node, ast.Name) else node

    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            args = [arg.value for arg in map(known, call.args) if isinstance(arg, ast.Constant)]
            named = ((keyword.arg, known(keyword.value)) for keyword in call.keywords)
            given = {k: v.value for k, v in named if k and isinstance(v, ast.Constant)}
            yield call.func.id, args, given


def parameters_of(tree: ast.Module, function: str, attribute: str) -> list[str] | None:
    """The parameters of a function, at any depth, if its name leaves no doubt.

    A `lambda` is looked for in the entry of `attribute` first.
    """
    places: list[list[ast.AST]] = [[], [tree]]
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            entries = zip(node.keys, node.values, strict=True)
            places[0] += [v for k, v in entries if getattr(k, "value", None) == attribute]
        elif isinstance(node, ast.keyword) and f"@{node.arg}" == attribute:
            places[0].append(node.value)
    for roots in places:
        found = {
            tuple(argument.arg for argument in node.args.args)
            for root in roots
            for node in ast.walk(root)
            if isinstance(node, ast.FunctionDef | ast.Lambda)
            and getattr(node, "name", "lambda") == function
        }
        if len(found) == 1:
            return list(found.pop())
    return None


def bound_names(statement: ast.stmt) -> set[str]:
    """The globals that a top-level statement defines or may change."""
    if isinstance(statement, ast.FunctionDef):
        return {statement.name}
    names: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Assign):
            names.update(*map(used_names, node.targets))
        elif isinstance(node, ast.AugAssign):
            names |= used_names(node.target)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _MUTATORS:
            names |= used_names(node.func)
    return names


def used_names(node: ast.AST) -> set[str]:
    """Every name that stands in a node, local ones included."""
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


_MUTATORS = frozenset(
    ("append", "extend", "insert", "remove", "pop", "popitem", "clear", "update", "setdefault")
)
