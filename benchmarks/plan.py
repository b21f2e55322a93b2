"""Times a plan and the lint, cold and after an edit, and prints a Markdown table.

    python -m benchmarks.plan speed CHECKOUT SOURCE [--bant PROGRAM] [--profile NAME]
    python -m benchmarks.plan growth

`speed` works on a temporary copy of the checkout. Its edits add a declaration to the C++ file
SOURCE, and a target to the BUILD file beside it. `growth` edits one test's source in a generated
workspace and in one ten times its size. Times are medians; CPU time includes child processes.
"""

import argparse
import itertools
import os
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import compile_bytecode, peak_mib, timed
from benchmarks.synthetic import generate
from bzlyard.base import process
from bzlyard.base.workspace import BUILD_NAMES

_BZLYARD = (sys.executable, "-m", "bzlyard")
_GIT = ("git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com")
_PLAN = ("ci", "--base", "HEAD", "--dry-run")
_FRESH = itertools.count()

Row = Sequence[str]


class Times(NamedTuple):
    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.2f} s)"


def speed(root: Path, source: str, ours: Sequence[str], bant: str, runs: int) -> Iterator[Row]:
    """Each run of bzlyard follows one of bant, so that both meet the same load on the machine."""
    folder = (root / source).parent
    build_file = next(folder / name for name in BUILD_NAMES if (folder / name).is_file())
    edit_source = _appender(root / source, "int Added{}();\n")
    cases: dict[str, Callable[[], object]] = {
        # With no change at all, a plan would load only one profile and lint nothing.
        "cold": lambda: (edit_source(), _empty_cache(root)),
        "after a source edit": edit_source,
        "after a BUILD edit": _appender(build_file, 'filegroup(name = "added{}")\n'),
    }
    yield "Run", "Wall time (CPU)", *(["bant (CPU)", "Ratio of wall times"] if bant else [])
    for command in (_PLAN, ("deps", "check")):
        for name, prepare in cases.items():
            own, peer = [], []
            for _ in range(runs):
                timed([*_GIT, "checkout", "-q", "."], root)
                prepare()
                peer += [_measure([bant, "-q", "dwyu", "//..."], root)] if bant else []
                own.append(_measure([*ours, *command], root))
            row = [f"`{' '.join(command)}`, {name}", str(_median(own))]
            if bant:
                row += [str(_median(peer)), f"{_median(own).wall / _median(peer).wall:.2f}"]
            yield row


def growth(scratch: Path, runs: int) -> Iterator[Row]:
    commands = (("affected", "--base", "HEAD"), (*_PLAN, "--no-checks"), _PLAN)
    yield "Run", "Scale", "Wall time (CPU)", "Peak memory"
    for scale in (1, 10):
        root = scratch / f"scale{scale}"
        generate(root, scale)
        _commit(root)
        edit = _appender(min(root.glob("src/**/group0/*/*_test.cc")), "int Added{}();\n")
        for command in commands:
            argv, samples = [*_BZLYARD, *command], []
            for _ in range(1 + runs):
                edit()
                samples.append(_measure(argv, root))
            memory = f"{peak_mib(argv, root, {}, codes=(0, 3)):.0f} MiB"
            yield f"`{' '.join(command)}`", str(scale), str(_median(samples[1:])), memory


def _appender(file: Path, text: str) -> Callable[[], object]:
    """Makes an edit that no cache has seen."""
    original = file.read_text()
    return lambda: file.write_text(original + text.format(next(_FRESH)))


def _empty_cache(root: Path) -> str:
    os.environ["BZLYARD_CACHE_DIR"] = folder = str(root.parent / f"cache{next(_FRESH)}")
    return folder


def _commit(root: Path) -> None:
    for arguments in (("init", "-q"), ("add", "-Af"), ("-c", "gc.auto=0", "commit", "-qm", "Base")):
        timed([*_GIT, *arguments], root)


def _measure(argv: Sequence[str], root: Path) -> Times:
    used, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    done = process.run(argv, cwd=root, timeout=3600)
    wall = time.perf_counter() - started
    if done.code not in (0, 3):
        raise SystemExit(f"{argv} exited with {done.code}:\n{done.stderr.decode()[-2000:]}")
    return Times(wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used)


def _median(samples: Sequence[Times]) -> Times:
    return Times(*map(statistics.median, zip(*samples, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("experiment", choices=("speed", "growth"))
    parser.add_argument("checkout", nargs="?", type=Path)
    parser.add_argument("source", nargs="?")
    parser.add_argument("--bant", default="")
    parser.add_argument("--profile", default="")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if args.experiment == "speed" and not args.source:
        parser.error("speed needs CHECKOUT and SOURCE")
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        _empty_cache(root := scratch / "tree")
        if args.experiment == "speed":
            skipped = shutil.ignore_patterns(".git", "bazel-*")
            shutil.copytree(args.checkout, root, symlinks=True, ignore=skipped)
            _commit(root)
            ours = [*_BZLYARD, f"--profile={args.profile}"]
            rows = speed(root, args.source, ours, args.bant, args.runs)
        else:
            rows = growth(scratch, args.runs)
        for number, row in enumerate(rows):
            print(f"| {' | '.join(row)} |", flush=True)
            print("|---" * len(row) + "|\n" if number == 0 else "", end="")


if __name__ == "__main__":
    main()
