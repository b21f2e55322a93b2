"""Workspaces of one extreme shape each. Everything in them rests on `base/base.h`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

_Files = Iterator[tuple[str, str]]
_PUBLIC = 'package(default_visibility = ["//visibility:public"])\n'
_BASE = "//base:base"


class Shape(NamedTuple):
    usual_size: int
    files: Callable[[int], _Files]


def workspace(shape: Shape, size: int) -> dict[str, str]:
    """The text of each file, by its path."""
    rule = 'cc_library(name = "base", hdrs = ["base.h"])\n'
    files = {"MODULE.bazel": "", "base/BUILD": _PUBLIC + rule, "base/base.h": ""}
    return files | dict(shape.files(size))


def _library(folder: str, name: str, dep: str) -> tuple[str, dict[str, str]]:
    """A library with a test, and their sources. It includes the header of `dep`."""
    rules = (
        f'cc_library(name = "{name}", hdrs = ["{name}.h"], deps = ["{dep}"])\n'
        f'cc_test(name = "{name}_test", srcs = ["{name}_test.cc"], deps = [":{name}"])\n'
    )
    return rules, {
        f"{folder}/{name}.h": f'#include "{dep[2:].replace(":", "/")}.h"\n',
        f"{folder}/{name}_test.cc": f'#include "{folder}/{name}.h"\n',
    }


def _packages(size: int, dep_of: Callable[[int], str]) -> _Files:
    for index in range(size):
        rules, sources = _library(f"p{index}", "lib", dep_of(index))
        yield from ((f"p{index}/BUILD", _PUBLIC + rules), *sources.items())


def _one_package(size: int) -> _Files:
    names = [f"lib{index}" for index in range(size)]
    deps = [_BASE, *(f"//one:{name}" for name in names)]
    libraries = [_library("one", name, dep) for name, dep in zip(names, deps, strict=False)]
    yield from (source for _, sources in libraries for source in sources.items())
    yield "one/BUILD", "".join(rules for rules, _ in libraries)


def _chain(size: int, link: str) -> _Files:
    """`link` is the rule for one step of the chain. Each step has a test that imports its end."""
    rules = ['py_library(name = "link0", srcs = ["end.py"], data = ["//base"])\n']
    for i in range(1, size + 1):
        rules.append(link.format(name=f"link{i}", dep=f":link{i - 1}"))
        rules.append(f'py_test(name = "t{i}", srcs = ["t{i}.py"], deps = [":link{i}"])\n')
        yield f"one/t{i}.py", "import one.end\n"
    yield from (("one/BUILD", "".join(rules)), ("one/end.py", ""))


def _glob(size: int) -> _Files:
    yield from ((f"all/d{i % 50}/f{i}.h", '#include "base/base.h"\n') for i in range(size))
    yield "all/test.cc", '#include "all/d0/f0.h"\n'
    yield (
        "all/BUILD",
        f'cc_library(name = "all_headers", hdrs = glob(["**/*.h"]), deps = ["{_BASE}"])\n'
        'cc_test(name = "test", srcs = ["test.cc"], deps = [":all_headers"])\n',
    )


SHAPES = {
    "A chain of packages": Shape(
        300, lambda size: _packages(size, lambda i: f"//p{i - 1}:lib" if i else _BASE)
    ),
    "Packages that use one library": Shape(300, lambda size: _packages(size, lambda _: _BASE)),
    "Libraries in one package": Shape(500, _one_package),
    "A chain of aliases": Shape(
        500, lambda size: _chain(size, 'alias(name = "{name}", actual = "{dep}")\n')
    ),
    "A chain of forwarding libraries": Shape(
        500, lambda size: _chain(size, 'py_library(name = "{name}", deps = ["{dep}"])\n')
    ),
    "Files in one glob": Shape(3000, _glob),
}
