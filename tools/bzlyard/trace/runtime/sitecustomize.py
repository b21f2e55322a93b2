"""Runs at the start of each traced Python process, 3.8 or newer, and logs the functions that run.

It compiles the checkout's modules with a probe at the top of each function. Unlike a trace
function, that costs the libraries nothing, and sees threads that C code starts. Code that is loaded
in any other way is logged by files.c as read, and then counts as executed in full.
"""

from __future__ import annotations

import _ast
import gc
import marshal
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

TYPE_CHECKING = False  # Importing `typing` would slow every process.
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

_HERE = os.path.dirname(__file__)
_EVENTS = os.path.join(os.path.dirname(_HERE), "events")
_PROBE = "__bzlyard_ran__"
_UNLOGGED_READ = os.O_RDONLY | os.O_DSYNC  # See files.c.
# Tests replace these with mocks, and `os` is emptied before the last destructors run.
_APPEND = os.O_WRONLY | os.O_APPEND
_open, _write, _close, _compile = os.open, os.write, os.close, compile


def _log(record: bytes) -> None:
    descriptor = _open(_EVENTS, _APPEND)
    _write(descriptor, record + b"\0")
    _close(descriptor)


class _Ran(dict):  # type: ignore[type-arg]
    """A probe looks its record up here, which logs it the first time."""

    def __missing__(self, record: bytes) -> None:
        _log(record)
        self[record] = None


def _install_table() -> None:
    """At exit Python resets the builtins from a copy and then runs destructors. Both get it."""
    ran = _Ran()
    for each in gc.get_referrers(len):
        if type(each) is dict and each.get("__name__") == "builtins":
            each[_PROBE] = ran


def _probe(line: int, path: str, at: int) -> Any:
    place: Any = {"lineno": at, "end_lineno": at, "col_offset": 0, "end_col_offset": 0}
    record: Any = _ast.Constant(b"line %d %s" % (line, os.fsencode(path)), **place)
    if sys.version_info < (3, 9):  # noqa: UP036
        record = _ast.Index(record)
    table = _ast.Name(_PROBE, _ast.Load(), **place)
    return _ast.Expr(_ast.Subscript(table, record, _ast.Load(), **place), **place)


def _add_probes(parent: Any, path: str) -> None:
    """A nested function needs none: the one around it has run."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for node in getattr(parent, field, ()):
            if isinstance(node, (_ast.FunctionDef, _ast.AsyncFunctionDef)):
                first = node.body[0]
                is_text = isinstance(first, _ast.Expr) and isinstance(first.value, _ast.Constant)
                node.body.insert(is_text, _probe(node.body[-1].lineno, path, first.lineno))
            else:
                _add_probes(node, path)


def _is_own(path: str) -> bool:
    return path.endswith(".py") and "/site-packages/" not in path and "/lib/python3" not in path


def _instrumented(name: str) -> CodeType:
    """The code of a source file, which the processes of one test compile once between them."""
    import zlib

    path = os.path.realpath(name)
    _log(b"line 0 " + os.fsencode(path))
    with open(_open(name, _UNLOGGED_READ), "rb") as file:
        source = file.read()
    key = (sys.version, sys.flags.optimize, name, path, source)
    cached = f"{_HERE}/{zlib.crc32(repr(key).encode())}.code"
    try:
        with open(cached, "rb") as file:
            stored_key, code = marshal.loads(file.read())
        if stored_key == key:
            return code  # type: ignore[no-any-return]
    except (OSError, EOFError, ValueError):
        pass
    tree: Any = _compile(source, name, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    _add_probes(tree, path)
    code = _compile(tree, name, "exec", dont_inherit=True)
    with open(cached, "wb") as output:
        output.write(marshal.dumps((key, code)))
    return code


def _instrumented_script(name: str) -> CodeType:
    # Python has just read the script, to see whether it is a zip file.
    _log(b"script %d %s" % (os.getpid(), os.fsencode(os.path.realpath(name))))
    return _instrumented(name)


def _trace_imports() -> None:
    plain = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if type(loader) is SourceFileLoader and _is_own(os.path.realpath(loader.path)):
            return _instrumented(loader.path)
        return plain(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def _trace_run_path() -> None:
    """rules_python starts a program with `runpy.run_path`."""
    import runpy

    def compile_script(source: bytes, name: str, mode: str) -> Any:
        is_own = _is_own(os.path.realpath(name))
        return _instrumented_script(name) if is_own else _compile(source, name, mode)

    vars(runpy)["compile"] = compile_script


def _run_script(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook that runs the main script, just before Python would."""
    if event == "cpython.run_file":
        main, name = vars(sys.modules["__main__"]), arguments[0]
        main.update(__file__=name, __cached__=None, __loader__=SourceFileLoader("__main__", name))
        exec(_instrumented_script(name), main)
        raise SystemExit


def _run_hidden_sitecustomize() -> None:
    spec = PathFinder.find_spec("sitecustomize", [each for each in sys.path if each != _HERE])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _install_table()
    _trace_imports()
    _trace_run_path()
    if _is_own(os.path.realpath(sys.argv[0])):
        vars(_run_script)["__cantrace__"] = True
        sys.addaudithook(_run_script)
    _run_hidden_sitecustomize()
