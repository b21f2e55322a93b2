"""Times a plan and the lint, cold and after an edit, and prints a Markdown table.

    python -m benchmarks.plan speed CHECKOUT SOURCE [--bant PROGRAM] [--beside TOOLS]
    python -m benchmarks.plan growth [FOLDER]
    python -m benchmarks.plan shapes

`speed` works on a temporary copy of the checkout. Its edits add a declaration to the C++ file
SOURCE, and a target to the BUILD file beside it. TOOLS is the `tools` folder of another version of
bzlyard. `growth` edits one test's source in a generated workspace and in one ten times its size,
and keeps both in FOLDER if that is given. `shapes` does the like for workspaces of extreme shapes.
Times are medians; CPU time includes child processes.
"""

import argparse
import compileall
import itertools
import os
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import compile_bytecode, peak_mib, timed
from benchmarks.shapes import SHAPES, workspace
from benchmarks.synthetic import generate, write_files
from bzlyard.base import process
from bzlyard.base.workspace import BUILD_NAMES

_BZLYARD = (sys.executable, "-m", "bzlyard")
_GIT = ("git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com")
_PLAN = ("ci", "--base", "HEAD", "--dry-run")
_LINT = ("deps", "check")
_SETTLE_SECONDS = 0.05
"""No cache trusts a file that was written a moment ago."""
_FRESH = itertools.count()

Row = Sequence[str]


class Times(NamedTuple):
    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.2f} s)"


def speed(
    root: Path, source: str, programs: Mapping[str, Row], bant: str, runs: int
) -> Iterator[Row]:
    """The programs take turns, so that all meet the same load on the machine."""
    folder = (root / source).parent
    build_file = next(folder / name for name in BUILD_NAMES if (folder / name).is_file())
    edit_source = _appender(root / source, "int Added{}();\n")
    cases: dict[str, Callable[[], object]] = {
        # With no change at all, a plan would load only one profile and lint nothing.
        "cold": lambda: (edit_source(), _empty_cache(root)),
        "after a source edit": edit_source,
        "after a BUILD edit": _appender(build_file, 'filegroup(name = "added{}")\n'),
    }
    columns = [(f"{name} (CPU)", "Ratio to bant")[: 1 + bool(bant)] for name in programs]
    yield "Run", *itertools.chain(*columns), *["bant (CPU)"] * bool(bant)
    for command in (_PLAN, _LINT):
        argvs = [[*program, *command] for program in programs.values()]
        argvs += [[bant, "-q", "dwyu", "//..."]] * bool(bant)
        for name, prepare in cases.items():
            samples = []
            for _ in range(runs):
                timed([*_GIT, "checkout", "-q", "."], root)
                prepare()
                time.sleep(_SETTLE_SECONDS)
                samples.append([_measure(argv, root) for argv in argvs])
            times = [_median(each) for each in zip(*samples, strict=True)]
            row = [f"`{' '.join(command)}`, {name}"]
            for own in times[: len(programs)]:
                row += [str(own), *[f"{own.wall / times[-1].wall:.2f}"] * bool(bant)]
            yield [*row, *map(str, times[len(programs) :])]


def growth(scratch: Path, runs: int) -> Iterator[Row]:
    roots = [scratch / "scale1", scratch / "scale10"]
    for scale, root in zip((1, 10), roots, strict=True):
        if not root.exists():
            generate(root, scale)
            _commit(root)
        timed([*_GIT, "checkout", "-q", "."], root)
    edits = [_appender(min(r.glob("src/*/group0/*/*_test.cc")), "int Added{}();\n") for r in roots]
    yield "Run", "Usual size (CPU)", "Ten times the size (CPU)", "Growth", "Peak memory"
    for command in (_PLAN, ("affected", "--base", "HEAD")):
        argv = [*_BZLYARD, *command]
        samples = [
            [(edit(), _measure(argv, root))[1] for edit, root in zip(edits, roots, strict=True)]
            for _ in range(2 + runs)
        ]
        small, large = map(_median, zip(*samples[2:], strict=True))
        memory = " and ".join(f"{peak_mib(argv, root, {}, codes=(0, 3)):.0f}" for root in roots)
        factor = f"{large.wall / small.wall:.1f} times"
        yield f"`{' '.join(command)}`", str(small), str(large), factor, f"{memory} MiB"


def shapes(scratch: Path) -> Iterator[Row]:
    """One run of each. The edit is of the header on which everything rests."""
    yield "Shape", "Size", "Cold `deps check`, CPU", "Plan after an edit, CPU"
    for number, (name, shape) in enumerate(SHAPES.items()):
        sizes, lints, plans = (shape.usual_size, 10 * shape.usual_size), [], []
        for size in sizes:
            write_files(root := scratch / f"shape{number}-{size}", workspace(shape, size))
            _commit(root)
            lints.append(_measure([*_BZLYARD, *_LINT], root).cpu)
            (root / "base/base.h").write_text("int Added();\n")
            plans.append(_measure([*_BZLYARD, *_PLAN], root).cpu)
        cells = (f"{small:.2f} s and {large:.2f} s" for small, large in (lints, plans))
        yield name, f"{sizes[0]:,} and {sizes[1]:,}", *cells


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
    parser.add_argument("experiment", choices=("speed", "growth", "shapes"))
    parser.add_argument("checkout", nargs="?", type=Path)
    parser.add_argument("source", nargs="?")
    parser.add_argument("--bant", default="")
    parser.add_argument("--beside", type=Path)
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
            profile = [f"--profile={args.profile}"] * bool(args.profile)
            programs = {"bzlyard": [*_BZLYARD, *profile]}
            if args.beside:
                compileall.compile_dir(args.beside, quiet=1)
                path = f"PYTHONPATH={args.beside.resolve()}"
                programs["The other version"] = ["env", path, *_BZLYARD, *profile]
            rows = speed(root, args.source, programs, args.bant, args.runs)
        elif args.experiment == "growth":
            rows = growth(args.checkout.resolve() if args.checkout else scratch, args.runs)
        else:
            rows = shapes(scratch)
        for number, row in enumerate(rows):
            print(f"| {' | '.join(row)} |", flush=True)
            print("|---" * len(row) + "|\n" if number == 0 else "", end="")


if __name__ == "__main__":
    main()
