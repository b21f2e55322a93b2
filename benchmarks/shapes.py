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


def _library(folder: str, name: str, dep: str, used: str = "") -> tuple[str, dict[str, str]]:
    """A library with a test, and their sources. It includes the header of `used`, or of `dep`."""
    rules = (
        f'cc_library(name = "{name}", hdrs = ["{name}.h"], deps = ["{dep}"])\n'
        f'cc_test(name = "{name}_test", srcs = ["{name}_test.cc"], deps = [":{name}"])\n'
    )
    return rules, {
        f"{folder}/{name}.h": f'#include "{(used or dep)[2:].replace(":", "/")}.h"\n',
        f"{folder}/{name}_test.cc": f'#include "{folder}/{name}.h"\n',
    }


def _packages(size: int, dep_of: Callable[[int], str]) -> _Files:
    for index in range(size):
        rules, sources = _library(f"p{index}", "lib", dep_of(index))
        yield from ((f"p{index}/BUILD", _PUBLIC + rules), *sources.items())


def _one_package(size: int, link: str = "") -> _Files:
    """With `link`, a rule for one step of a chain, each library reaches the base through it."""
    lines = []
    for index in range(size):
        before = f"//one:{'link' if link else 'lib'}{index - 1}" if index else _BASE
        lines.append(link.format(name=f"link{index}", dep=before))
        dep, used = (f"//one:link{index}", _BASE) if link else (before, before)
        rules, sources = _library("one", f"lib{index}", dep, used)
        lines.append(rules)
        yield from sources.items()
    yield "one/BUILD", "".join(lines)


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
        500, lambda size: _one_package(size, 'alias(name = "{name}", actual = "{dep}")\n')
    ),
    "A chain of forwarding libraries": Shape(
        500, lambda size: _one_package(size, 'cc_library(name = "{name}", deps = ["{dep}"])\n')
    ),
    "Files in one glob": Shape(3000, _glob),
}
