"""What `bzlyard ci --base` costs beside Bazel alone, on the generated 13,000-target workspace.

    python -m benchmarks.gate [--scale 1] [--runs 5] [--only cold|warm]

`cold` is a change to the docs on a new server. `warm` is a change to one test, with all other
results cached. For that, the C++ rules give way to rules with the same edges that compile nothing:
filling the cache then takes minutes, and Bazel alone is as fast as it can be.
"""

import argparse
import itertools
import re
import shlex
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.measure import timed
from benchmarks.synthetic import generate
from bzlyard.bazel.program import find_bazel
from offline.standins import write_standins

_LIGHT_RULES = """
_SCRIPT = "#!/bin/sh\\necho '<testsuites/>' >$XML_OUTPUT_FILE"

def _test(ctx):
    ctx.actions.write(ctx.outputs.executable, _SCRIPT)
    return [DefaultInfo(runfiles = ctx.runfiles(ctx.files.srcs))]

_EDGES = {name: attr.label_list(allow_files = True) for name in ["srcs", "hdrs", "deps", "data"]}
_ATTRS = _EDGES | {"copts": attr.string_list(), "env": attr.string_dict()}
light_library = rule(lambda ctx: [], attrs = _ATTRS)
light_binary = rule(lambda ctx: [], attrs = _ATTRS)
light_test = rule(_test, attrs = _ATTRS, test = True)
"""
_LOAD = 'load("//build:light.bzl", "light_binary", "light_library", "light_test")\n'
_GIT = ("git", "-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0")


class _Workspace:
    def __init__(self, home: Path, scale: float, *, light: bool) -> None:
        self.root = home / "workspace"
        generate(self.root, scale)
        (self.root / "README.md").write_text("")
        if light:
            _lighten(self.root)
        for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
            timed([*_GIT, *command], self.root)
        flags = "build --spawn_strategy=local --experimental_convenience_symlinks=ignore\n"
        (home / "rc").write_text(write_standins(home / "standins") + flags)
        self._bazel = home / "bazel"
        options = ["--nohome_rc", f"--bazelrc={home}/rc", f"--output_user_root={home}/outputs"]
        self._bazel.write_text(f'#!/bin/sh\nexec {shlex.join([find_bazel(), *options])} "$@"\n')
        self._bazel.chmod(0o755)
        self._env = {
            "BZLYARD_BAZEL": str(self._bazel),
            "BZLYARD_CACHE_DIR": str(home / "cache"),
            "BZLYARD_DATA_DIR": str(home / "data"),
        }

    def bazel(self, *arguments: str) -> float:
        return timed([str(self._bazel), *arguments], self.root).seconds

    def ci(self, expected: bytes) -> float:
        command = [sys.executable, "-m", "bzlyard", "ci", "--base=HEAD", "--gpus=1", "--no-checks"]
        seconds, output = timed(command, self.root, self._env)
        if expected not in output:
            raise SystemExit(f"ci did not say {expected!r}:\n{output.decode()}")
        return seconds


def _lighten(root: Path) -> None:
    for path in [*root.rglob("BUILD"), root / "build/defs.bzl"]:
        text = re.sub(r"(?:native\.)?cc_(\w+)\(", r"light_\1(", path.read_text())
        path.write_text(_LOAD + text)
    (root / "build/light.bzl").write_text(_LIGHT_RULES)


def _cold(workspace: _Workspace, runs: int) -> tuple[list[float], list[float]]:
    (workspace.root / "README.md").write_text("New words.\n")
    alone, gated = [], []
    for _ in range(runs):
        alone.append(workspace.bazel("build", "--nobuild", "//..."))
        workspace.bazel("clean", "--expunge")
        gated.append(workspace.ci(b"No test is affected"))
        workspace.bazel("clean", "--expunge")
    return alone, gated


def _warm(workspace: _Workspace, runs: int) -> tuple[list[float], list[float]]:
    source = next(
        build.with_name("lib0_test.cc")
        for build in sorted(workspace.root.glob("src/**/BUILD"))
        if 'unit_test(\n    name = "lib0_test"' in build.read_text()
    )
    edits = (source.write_text(f"// {number}\n") for number in itertools.count())
    workspace.bazel("test", "//...")
    alone, gated = [], []
    # The first rounds warm the JVM's compiler up, for both alike.
    for _ in range(runs + 2):
        next(edits)
        alone.append(workspace.bazel("test", "//..."))
        next(edits)
        gated.append(workspace.ci(b"1 test passed"))
    return alone[2:], gated[2:]


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", choices=("cold", "warm"))
    args = parser.parse_args(argv)
    cases = {"cold": (_cold, "build --nobuild //..."), "warm": (_warm, "test //...")}
    for name, (measure, peer) in cases.items():
        if args.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                workspace = _Workspace(Path(folder), args.scale, light=name == "warm")
                try:
                    alone, gated = map(statistics.median, measure(workspace, args.runs))
                finally:
                    workspace.bazel("shutdown")
            print(
                f"{name}: bazel {peer} {alone:.1f} s, bzlyard ci {gated:.1f} s "
                f"({gated / alone:.2f} times, {gated - alone:+.1f} s)"
            )


if __name__ == "__main__":
    main(sys.argv[1:])
