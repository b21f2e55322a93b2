"""Runs `bzlyard deps fix` on generated projects with hidden needs; Bazel judges the result.

    python -m benchmarks.deps_fix [--count 300] [--seed 0] [--batch 300] [--mode MODE]...

The modes are `proven` (the default of `deps fix`), `no-bazel`, and `unsafe`, which shows how many
projects a fixer can break. The exit code is 1 if one of the first two breaks a target, or
leaves a plainly unused dependency.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.hidden_needs import Project, generate, workspace_files
from bzlyard.base import process
from bzlyard.base.files import write_atomic
from bzlyard.bazel.program import find_bazel, stop_server

_FLAGS = {"no-bazel": ["--no-bazel"], "unsafe": ["--no-bazel", "--unsafe"], "proven": []}
_COLUMNS = (
    "Built before",
    "Passed before",
    "Broken",
    "Plain ones left",
    "Removed",
    "Proven",
    "Left",
)
_SECONDS = 4 * 3600


def _write(root: Path, projects: list[Project], more_rc: str) -> None:
    for folder in root.glob("w*"):
        shutil.rmtree(folder)
    for path, text in workspace_files(projects).items():
        write_atomic(root / path, text + more_rc * (path == ".bazelrc"))


def _working(root: Path) -> set[tuple[str, str]]:
    """Each target that builds, as `(label, "built")`, and each test that passes."""
    events = root.with_name("events.json")
    argv = [find_bazel(), "test", "--keep_going", f"--build_event_json_file={events}", "//..."]
    done = process.run(argv, cwd=root, timeout=_SECONDS)
    if done.code not in (0, 1, 3):
        raise SystemExit(f"Bazel exited with {done.code}:\n{done.stderr.decode()[-2000:]}")
    found = set()
    for event in map(json.loads, events.read_text().splitlines()):
        if event.get("completed", {}).get("success"):
            found.add((event["id"]["targetCompleted"]["label"], "built"))
        elif event.get("testSummary", {}).get("overallStatus") == "PASSED":
            found.add((event["id"]["testSummary"]["label"], "passed"))
    return found


def _fix(
    root: Path, projects: Sequence[Project], mode: str, before: set[tuple[str, str]]
) -> Counter[str]:
    if mode == "proven":
        stop_server(root)  # The fixer starts one of its own.
    argv = [sys.executable, "-m", "bzlyard", "deps", "fix", "--format=json", *_FLAGS[mode]]
    done = process.run(argv, cwd=root, timeout=_SECONDS)
    if done.code not in (0, 3) or b"not proven with Bazel" in done.stderr:
        raise SystemExit(f"{argv} exited with {done.code}:\n{done.stderr.decode()[-2000:]}")
    result = json.loads(done.stdout)
    removed = {(f["label"], f["dep"]) for f in result["fixed"] if f["code"] == "unused-dep"}
    broken = {label for label, _ in before - _working(root)}
    left = [pair for project in projects for pair in project.plain if pair not in removed]
    needs = {f"//{project.top}": project.need for project in projects}
    for label in sorted(broken):
        print(f"{mode}: {label} is broken ({needs[label.partition(':')[0]]})", file=sys.stderr)
    built, passed = ([k for k, how in before if how == word] for word in ("built", "passed"))
    counts = built, passed, broken, left, removed, result["proven"], result["left"]
    return Counter(dict(zip(_COLUMNS, map(len, counts), strict=True)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batch", type=int, default=300, help="projects in one Bazel workspace")
    parser.add_argument("--mode", action="append", choices=_FLAGS)
    args = parser.parse_args()
    totals: dict[str, Counter[str]] = {mode: Counter() for mode in args.mode or _FLAGS}
    seeds = range(args.seed, args.seed + args.count)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BZLYARD_CACHE_DIR"] = f"{scratch}/cache"
        root = Path(scratch, "workspace").resolve()
        rc = f"build --disk_cache={scratch}/disk\ntry-import {sys.prefix}/offline.bazelrc\n"
        try:
            for start in range(0, args.count, args.batch):
                projects = [generate(seed) for seed in seeds[start : start + args.batch]]
                _write(root, projects, rc)
                before = _working(root)
                for project in projects:
                    if (f"//{project.top}:needs_test", "passed") not in before:
                        print(f"{project.need} does not pass with this toolchain", file=sys.stderr)
                for mode, total in totals.items():
                    _write(root, projects, rc)
                    total.update(_fix(root, projects, mode, before))
                    print(f"{start + len(projects)} projects, {mode}: {total}", file=sys.stderr)
        finally:
            stop_server(root)
    print(f"| Mode | {' | '.join(_COLUMNS)} |\n|---{'|--:' * len(_COLUMNS)}|")
    for mode, total in totals.items():
        print(f"| {mode} | {' | '.join(str(total[column]) for column in _COLUMNS)} |")
    judged = (total for mode, total in totals.items() if mode != "unsafe")
    return any(total["Broken"] or total["Plain ones left"] for total in judged)


if __name__ == "__main__":
    sys.exit(main())
