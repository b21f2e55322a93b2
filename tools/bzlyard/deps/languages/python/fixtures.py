"""The pytest fixtures that a file defines and asks for."""

import ast
from collections.abc import Iterator

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def fixtures_of(module: ast.Module) -> tuple[dict[str, int], dict[str, int]]:
    """Those that it defines, and those that it needs from a conftest.py; each with its line."""
    defined: dict[str, int] = {}
    wanted: dict[str, int] = {}
    for function, outer in _functions(module.body, []):
        decorators = [*function.decorator_list, *outer]
        names = [ast.unparse(getattr(each, "func", each)) for each in decorators]
        fixture = next(
            (d for d, n in zip(decorators, names, strict=True) if "fixture" in n.split(".")), None
        )
        if fixture is not None:
            renamed = (k.value for k in getattr(fixture, "keywords", ()) if k.arg == "name")
            defined[str(getattr(next(renamed, None), "value", function.name))] = function.lineno
        elif not function.name.startswith("test"):
            continue
        # Any other decorator, such as `mock.patch`, may fill the parameters itself.
        if all({"mark", "fixture"} & set(name.split(".")) for name in names):
            asked = {*_parameters(function), *_marked(decorators, "usefixtures")}
            for name in sorted(asked.difference(_marked(decorators, "parametrize"))):
                wanted.setdefault(name, function.lineno)
    imports = (each for each in module.body if isinstance(each, ast.ImportFrom))
    imported = {alias.asname or alias.name for each in imports for alias in each.names}
    return defined, {k: at for k, at in wanted.items() if k not in defined and k not in imported}


def _functions(
    body: list[ast.stmt], outer: list[ast.expr]
) -> Iterator[tuple[_Function, list[ast.expr]]]:
    """The functions that pytest collects, each with the decorators of its classes."""
    for node in body:
        if isinstance(node, _Function):
            yield node, outer
        elif isinstance(node, ast.ClassDef) and node.name.startswith("Test"):
            yield from _functions(node.body, [*outer, *node.decorator_list])


def _parameters(function: _Function) -> list[str]:
    arguments = function.args
    required = arguments.args[: len(arguments.args) - len(arguments.defaults)]
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    required += [argument for argument, default in pairs if default is None]
    return [argument.arg for argument in required if argument.arg != "self"]


def _marked(decorators: list[ast.expr], mark: str) -> Iterator[str]:
    """The names that `usefixtures` or `parametrize` is given."""
    for call in decorators:
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == mark:
            arguments = call.args[:1] if mark == "parametrize" else call.args
            for node in (node for argument in arguments for node in ast.walk(argument)):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield from node.value.replace(",", " ").split()
