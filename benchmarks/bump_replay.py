"""Replays recorded bump commits, and compares the edits with the ones that were made.

    python -m benchmarks.bump_replay bumps.json xla=PATH jax=PATH heir=PATH

Each record of the JSON list has `repo`, `commit`, `parent`, `dependency`, `new`, `pin_files` and
`patches_removed`, and may have `new_sha256`, `module_new` and `also_bumped`. No archive is
downloaded: the recorded hash stands in for it, and the patches that the commit removed are dropped
by name. A Python record uses your package index, and runs only with --python.
"""

import argparse
import difflib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bzlyard.base import process
from bzlyard.base.wording import counted
from bzlyard.vcs.git import Git

_ENDINGS = (".bzl", ".bazel", "BUILD", "WORKSPACE", "bazelrc", ".patch", ".txt", ".in", ".toml")


def export(git: Git, commit: str, root: Path) -> None:
    """Writes the files of a commit that a bump can read."""
    names = os.fsdecode(git.output("ls-tree", "-rz", "--name-only", commit)).split("\0")
    names = [name for name in names if name.endswith(_ENDINGS)]
    for name, data in zip(names, git.read_files(commit, names), strict=True):
        if data is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data)


def bump(root: Path, *arguments: str) -> process.Completed:
    command = [sys.executable, "-m", "bzlyard", "-C", str(root), "bump", *arguments]
    return process.run([*command, "--no-test", "--no-commit", "--no-lock", "--offline"])


def _commands(record: dict[str, Any]) -> Iterator[list[str]]:
    for step in (record, *record["also_bumped"]):
        command = [step["dependency"], "--to", step["new"], "--skip-patches"]
        if step.get("new_sha256"):
            command += ["--sha256", step["new_sha256"]]
        if step is record:
            command += [f"--drop-patch={path}" for path in record["patches_removed"]]
            command += ["--system=module"] if record["pin_files"] == ["MODULE.bazel"] else []
            locks = [path for path in record["pin_files"] if path.endswith(".txt")]
            command += [f"--in={os.path.dirname(path)}" for path in locks]
        yield command
    if record.get("module_new", record["new"]) != record["new"]:
        yield [record["dependency"], "--to", record["module_new"], "--system=module"]


def _replay(record: dict[str, Any], git: Git, rewrites: list[str]) -> str:
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as folder:
        root = Path(folder)
        export(git, record["parent"], root)
        before = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
        for command in _commands(record):
            if (done := bump(root, *command, *rewrites)).code:
                return "failed: " + done.stderr.decode().strip().rpartition("\n")[2]
        touched = [p for p, data in before.items() if not p.exists() or p.read_bytes() != data]
        paths = sorted({*record["pin_files"], *(str(path.relative_to(root)) for path in touched)})
        lines = []
        for path, theirs in zip(paths, git.read_files(record["commit"], paths), strict=True):
            ours = (root / path).read_text() if (root / path).exists() else ""
            sides = (text.splitlines() for text in (ours, (theirs or b"").decode()))
            changes = list(difflib.unified_diff(next(sides), next(sides), n=0))[2:]
            lines += [f"{path}: {line}" for line in changes if line[0] in "+-"]
    for line in lines[:20]:
        print(line, file=sys.stderr)
    return f"{len(lines)} lines differ" if lines else f"identical in {counted(len(paths), 'file')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("records", type=Path)
    parser.add_argument("checkouts", nargs="+", metavar="NAME=PATH")
    parser.add_argument("--rewrite", action="append", default=[], help="as for `bzlyard bump`")
    parser.add_argument("--python", action="store_true", help="also replay the Python records")
    args = parser.parse_args()
    checkouts = {name: Git(Path(path)) for name, path in (c.split("=", 1) for c in args.checkouts)}
    print("| Commit | Dependency | Result |\n|---|---|---|")
    for record in json.loads(args.records.read_text()):
        is_python = record["pin_files"][0].endswith(".txt")
        if record["repo"] in checkouts and (args.python or not is_python):
            rewrites = [f"--rewrite={each}" for each in args.rewrite]
            result = _replay(record, checkouts[record["repo"]], rewrites)
            print(
                f"| {record['repo']} {record['commit'][:10]} | {record['dependency']} | {result} |"
            )


if __name__ == "__main__":
    main()
