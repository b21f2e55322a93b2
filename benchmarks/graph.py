"""Times loading and `affected` beside real `bazel query`, and prints a Markdown table.

    python -m benchmarks.graph [--only [speed] [scaling]] [--checkout DIR PATTERN]...

A cold load has an empty cache; a cold query has no server but an installed Bazel. The files are in
the page cache for both. Times are medians.
"""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measure import Timed, compile_bytecode, peak_mib, timed
from benchmarks.synthetic import generate
from bzlyard.bazel.program import find_bazel
from offline.standins import write_standins

_BZLYARD = (sys.executable, "-m", "bzlyard")
_GIT = ("git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com")
# The output that has what a load gives: every target with its attributes and edges.
_FULL_QUERY = ("query", "--output=streamed_jsonproto", "--order_output=no", "//...")

Row = tuple[str, str]


class Bench:
    """Runs measurements with their files under `scratch`."""

    def __init__(self, scratch: Path, runs: int) -> None:
        self._scratch = scratch
        self._runs = runs

    def speed(self, scale: float) -> Iterator[Row]:
        root, source = self._workspace("speed", scale)
        os.sync()
        cold = timed([*_BZLYARD, "targets"], root, self._empty_cache())
        ours = {line.split()[1] for line in cold.output.splitlines()}
        yield "Targets", f"{len(ours):,}"
        bazelrc = self._scratch / "bazelrc"
        bazelrc.write_text(write_standins(self._scratch / "standins"))
        startup = [f"--bazelrc={bazelrc}", f"--output_user_root={self._scratch / 'bazel'}"]
        bazel = [find_bazel(), "--nohome_rc", "--nosystem_rc", *startup]
        try:
            if set(timed([*bazel, "query", "//..."], root).output.split()) != ours:
                raise SystemExit("bzlyard and Bazel list different targets")
            for name, query in (("attributes", _FULL_QUERY), ("labels only", ("query", "//..."))):
                yield f"Cold load; cold `bazel query`, {name}", self._cold_pair(bazel, query, root)
            for edited in (source, source.with_name("BUILD")):
                yield from self._after_edit(bazel, root, edited)
        finally:
            timed([*bazel, "shutdown"], root)

    def _cold_pair(self, bazel: list[str], query: tuple[str, ...], root: Path) -> str:
        """The two take turns, so that both meet the same state of the machine."""
        ours, peer = [], []
        for _ in range(self._runs):
            timed([*bazel, "shutdown"], root)
            ours.append(timed([*_BZLYARD, "targets"], root, self._empty_cache()))
            peer.append(timed([*bazel, *query], root))
        load = statistics.median_low(ours)
        return f"{load.seconds:.2f} s; {_beside(statistics.median_low(peer), load)}"

    def _after_edit(self, bazel: list[str], root: Path, edited: Path) -> Iterator[Row]:
        """Each run follows a new edit, so neither tool has seen the file as it is."""
        original = edited.read_text()
        is_build = edited.name == "BUILD"

        def after_edit(*argv: str) -> Timed:
            mark = os.urandom(4).hex()
            flagged = original.replace("copts()", f'copts() + ["-D{mark}"]', 1)
            edited.write_text(flagged if is_build else f"{original}// {mark}\n")
            return timed(argv, root, cache)

        cache = self._empty_cache()
        affected = (*_BZLYARD, "affected", "--base", "HEAD", "--format", "json")
        after_edit(*affected)
        ours = self._median(lambda: after_edit(*affected))
        tests = json.loads(ours.output)["tests"]
        what = "a BUILD file" if is_build else "a source file"
        yield f"`affected` after editing {what} ({len(tests):,} tests)", f"{ours.seconds:.2f} s"
        changed = f"//{edited.parent.relative_to(root)}:{'lib0' if is_build else edited.name}"
        users = ("query", "--noimplicit_deps", f"tests(rdeps(//..., {changed}))")
        for name, query in (("attributes", _FULL_QUERY), ("`rdeps` of the edit", users)):
            after_edit(*bazel, *query)
            peer = self._median(lambda query=query: after_edit(*bazel, *query))  # type: ignore[misc]
            yield f"Warm `bazel query`, {name}", _beside(peer, ours)
        if missed := set(peer.output.decode().split()) - set(tests):
            raise SystemExit(f"affected missed {len(missed)} tests, such as {min(missed)}")
        edited.write_text(original)

    def scaling(self, scale: float) -> Iterator[Row]:
        figures = []
        for name, factor in (("small", scale), ("large", scale * 10)):
            root = self._scratch / name
            generate(root, factor)
            load, memory = self._cold_load(root, "//..."), self._cold_memory(root, "//...")
            figures.append((load.seconds, memory))
            yield f"Cold load of {len(load.output.splitlines()):,} targets", _cost(load, memory)
        time, memory = (large / small for small, large in zip(*figures, strict=True))
        yield "Growth at ten times the size", f"time {time:.1f} times, memory {memory:.1f} times"

    def checkout(self, root: Path, pattern: str) -> Iterator[Row]:
        load, memory = self._cold_load(root, pattern), self._cold_memory(root, pattern)
        count = len(load.output.splitlines())
        yield f"Cold load of `{pattern}` in {root.name}, {count:,} targets", _cost(load, memory)
        cache = self._empty_cache()
        timed([*_BZLYARD, "targets", pattern], root, cache)
        warm = self._median(lambda: timed([*_BZLYARD, "targets", pattern], root, cache))
        yield "The same, cached", f"{warm.seconds:.2f} s"

    def _workspace(self, name: str, scale: float) -> tuple[Path, Path]:
        root = self._scratch / name
        source = generate(root, scale)
        for command in ("init", "add --all", "-c gc.auto=0 commit --no-gpg-sign -m Start"):
            timed([*_GIT, *command.split()], root)
        return root, source

    def _cold_load(self, root: Path, pattern: str) -> Timed:
        os.sync()  # Writing out a workspace that was just generated would slow the first runs.
        return self._median(
            lambda: timed([*_BZLYARD, "targets", pattern], root, self._empty_cache())
        )

    def _cold_memory(self, root: Path, pattern: str) -> float:
        return peak_mib([*_BZLYARD, "targets", pattern], root, self._empty_cache())

    def _empty_cache(self) -> dict[str, str]:
        return {"BZLYARD_CACHE_DIR": tempfile.mkdtemp(prefix="cache", dir=self._scratch)}

    def _median(self, once: Callable[[], Timed]) -> Timed:
        return statistics.median_low(once() for _ in range(self._runs))


def _beside(peer: Timed, ours: Timed) -> str:
    return f"{peer.seconds:.2f} s, {peer.seconds / ours.seconds:.1f} times as long"


def _cost(load: Timed, memory: float) -> str:
    return f"{load.seconds:.2f} s, {memory:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="*", choices=("speed", "scaling"), help="default: both")
    parser.add_argument("--scale", type=float, default=1, help="1 is about 13,000 targets")
    parser.add_argument("--runs", type=int, default=3, help="runs of each timing (default: 3)")
    parser.add_argument(
        "--checkout",
        nargs=2,
        action="append",
        default=[],
        metavar=("DIR", "PATTERN"),
        help="also measure the load of a real checkout",
    )
    args = parser.parse_args()
    compile_bytecode()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| Measurement | Result |\n|---|---|")
    with tempfile.TemporaryDirectory(prefix="bzlyard-benchmark-") as scratch:
        bench = Bench(Path(scratch), args.runs)
        parts = {"speed": bench.speed(args.scale), "scaling": bench.scaling(args.scale)}
        chosen = [parts[name] for name in (parts if args.only is None else args.only)]
        chosen += [bench.checkout(Path(path).resolve(), pattern) for path, pattern in args.checkout]
        for part in chosen:
            for name, result in part:
                print(f"| {name} | {result} |", flush=True)


if __name__ == "__main__":
    main()
