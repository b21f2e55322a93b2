"""Writes a workspace shaped like XLA: about 13,000 targets in 440 packages at scale 1.

Most targets come from macros that expand a test for each backend. It has selects, globs, generated
files, a Starlark rule, layered dependencies and source files. It needs no external repository.

    python -m benchmarks.synthetic DIR [--scale 10]
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

_AREAS = ("hlo", "service", "runtime", "codegen", "client", "tools", "backends/cpu", "backends/gpu")
# How many packages have each number of libraries. As in XLA, a few are very large.
_SIZES = {1: 80, 2: 80, 3: 80, 5: 70, 8: 60, 14: 42, 30: 22, 140: 6}
_PACKAGES = sum(_SIZES.values())

_DEFS = '''\
"""Rules and macros."""

BACKENDS = {
    "cpu": [],
    "a100": ["gpu", "requires-gpu-sm80"],
    "h100": ["gpu", "requires-gpu-sm90"],
    "b200": ["gpu", "requires-gpu-sm100"],
    "amd": ["gpu", "rocm-only", "requires-gpu-amd"],
}

def if_cuda(then, otherwise = []):
    return select({"//build:cuda": then, "//conditions:default": otherwise})

def copts():
    return ["-Wall"] + select({"//build:opt": ["-O3"], "//conditions:default": ["-g"]})

def _table_impl(ctx):
    ctx.actions.write(ctx.outputs.out, "")

table = rule(
    implementation = _table_impl,
    attrs = {
        "src": attr.label(allow_single_file = True),
        "out": attr.output(),
        "_generator": attr.label(default = "//build:generator"),
    },
)

def unit_test(name, deps = [], **kwargs):
    native.cc_test(name = name, copts = copts(), deps = deps + ["//build:test_main"], **kwargs)

def backend_test(name, deps = [], tags = [], **kwargs):
    tests = []
    for backend, needs in BACKENDS.items():
        tests.append("%s_%s" % (name, backend))
        extra = ["//build:{}_plugin".format(backend)]
        if "gpu" in needs:
            extra += if_cuda(["//build:cuda_runtime"])
        unit_test(
            name = tests[-1],
            deps = deps + extra,
            env = {"BACKEND": backend},
            tags = tags + needs + ["backend_" + backend],
            **kwargs
        )
    native.test_suite(name = name, tests = tests, tags = tags)
'''

_SHARED = """\
load(":defs.bzl", "BACKENDS")

package(default_visibility = ["//visibility:public"])

config_setting(name = "cuda", define_values = {"cuda": "true"})

config_setting(name = "opt", values = {"compilation_mode": "opt"})

cc_binary(name = "generator", srcs = ["main.cc"])

cc_library(name = "test_main", testonly = True, srcs = ["main.cc"])

cc_library(name = "cuda_runtime")

[cc_library(name = backend + "_plugin") for backend in BACKENDS]
"""

_HEADER = """\
load("//build:defs.bzl", "backend_test", "copts", "if_cuda", "table", "unit_test")

package(default_visibility = ["//visibility:public"])

filegroup(
    name = "testdata",
    srcs = glob(["testdata/**/*.hlo"], exclude = ["**/broken_*"]),
)

table(
    name = "ops_table",
    src = "ops.td",
    out = "ops.inc",
)
"""


def generate(root: Path, scale: float = 1) -> Path:
    """Writes the workspace under `root`. Returns a library's source file, halfway up the layers."""
    rng = random.Random(0)
    files = {
        "MODULE.bazel": 'module(name = "synthetic")\n',
        ".gitignore": "/bazel-*\n/MODULE.bazel.lock\n",
        "build/BUILD": _SHARED,
        "build/defs.bzl": _DEFS,
        "build/main.cc": "int main() { return 0; }\n",
    }
    write_files(root, files)
    libraries: list[str] = []
    # The same sizes repeat at every scale, so ten times the packages is ten times the work.
    sizes = [size for size, count in _SIZES.items() for _ in range(count)]
    rng.shuffle(sizes)
    for index in range(max(1, round(_PACKAGES * scale))):
        folder = f"src/{rng.choice(_AREAS)}/group{index // 40}/part{index}"
        write_files(root / folder, dict(_package(rng, folder, sizes[index % _PACKAGES], libraries)))
    return root / f"{_stem(libraries[len(libraries) // 2])}.cc"


def _package(
    rng: random.Random, folder: str, size: int, libraries: list[str]
) -> Iterator[tuple[str, str]]:
    rules = [_HEADER]
    for index in range(size):
        name = f"lib{index}"
        # Everything uses the base libraries, and its neighbours.
        choices = libraries[:40] + libraries[max(40, len(libraries) - 150) :]
        deps = sorted(rng.sample(choices, min(len(choices), rng.randint(3, 16))))
        chosen = (
            f"{_list(deps[1:])} + if_cuda({_list(deps[:1])})" if index % 4 == 3 else _list(deps)
        )
        sources = {"srcs": _list([f"{name}.cc"]), "hdrs": _list([f"{name}.h", "ops.inc"])}
        rules.append(_rule("cc_library", name, **sources, copts="copts()", deps=chosen))
        libraries.append(f"//{folder}:{name}")
        yield f"{name}.h", "#pragma once\n"
        yield f"{name}.cc", _source([libraries[-1], *deps])
        if kind := rng.choices(["", "unit_test", "backend_test"], [30, 35, 35])[0]:
            used = [libraries[-1], *deps[::2]]
            attrs = {"srcs": _list([f"{name}_test.cc"]), "data": _list([":testdata"])}
            rules.append(_rule(kind, f"{name}_test", **attrs, deps=_list(used)))
            yield f"{name}_test.cc", _source(used)
    yield "BUILD", "\n".join(rules)
    for path in ("ops.td", "testdata/a.hlo", "testdata/large/b.hlo", "testdata/broken_c.hlo"):
        yield path, f"// {folder}/{path}\n"


def _rule(kind: str, name: str, **attrs: str) -> str:
    lines = "".join(f"    {key} = {value},\n" for key, value in attrs.items())
    return f'{kind}(\n    name = "{name}",\n{lines})\n'


def _list(items: Sequence[str]) -> str:
    if len(items) == 1:
        return f'["{items[0]}"]'
    return "[\n" + "".join(f'        "{item}",\n' for item in items) + "    ]"


def _stem(label: str) -> str:
    return label[2:].replace(":", "/")


def _source(libraries: Sequence[str]) -> str:
    return "".join(f'#include "{_stem(label)}.h"\n' for label in libraries)


def write_files(root: Path, files: dict[str, str]) -> None:
    for relative, text in files.items():
        (root / relative).parent.mkdir(parents=True, exist_ok=True)
        (root / relative).write_text(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes a workspace shaped like XLA.")
    parser.add_argument("directory", type=Path, help="a folder that is empty or absent")
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    if arguments.directory.exists() and any(arguments.directory.iterdir()):
        parser.error(f"{arguments.directory} is not empty")
    generate(arguments.directory, arguments.scale)
