"""Sends signals at random moments to every command that writes, and looks for torn checkouts.

    python -m benchmarks.signals [--signals 500] [--seed 0] [--files 200] [COMMAND...]

After each signal the checkout must be wholly as before or wholly as after a full run, with its
uncommitted edits and with no lock left. After SIGKILL, that must hold once any command has run.
Two signals in three are aimed at the moments in which the command writes.
"""

import argparse
import contextlib
import hashlib
import importlib
import io
import itertools
import os
import random
import select
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.files import write_atomic
from bzlyard.cli.main import main as bzlyard

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
_POLL_SECONDS = 0.0002
_ENVIRONMENT = {
    "BZLYARD_BAZEL": os.devnull,
    "BZLYARD_HISTORY": "off",
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{who}_NAME": "Someone" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "someone@example.invalid" for who in ("AUTHOR", "COMMITTER")},
}


def _git(root: Path, *arguments: str | Path) -> str:
    return subprocess.check_output(["git", "-C", root, *arguments], text=True)


def _commit(root: Path, files: Mapping[str, str]) -> None:
    for name, text in {"MODULE.bazel": "", "notes.txt": "", **files}.items():
        write_atomic(root / name, text)
    if not (root / ".git").exists():
        _git(root, "init", "--quiet", "--template=", "--initial-branch=main")
    _git(root, "add", "--all")
    _git(root, "commit", "--quiet", "--message=Change")
    _git(root, "repack", "-adq")


def _for_deps(root: Path, count: int) -> None:
    public = 'visibility = ["//visibility:public"]'
    files = {
        "lib/BUILD": f'cc_library(name = "lib", hdrs = ["lib.h"], {public})\n',
        "lib/lib.h": "",
    }
    for number in range(count):
        files[f"p{number}/BUILD"] = 'cc_library(name = "a", srcs = ["a.cc"])\n'
        files[f"p{number}/a.cc"] = '#include "lib/lib.h"\n'
    _commit(root, files)
    write_atomic(root / "p0/BUILD", f"# Not committed.\n{files['p0/BUILD']}")


def _for_pools(root: Path, count: int) -> None:
    _commit(root, {})


def _for_pools_fix(root: Path, count: int) -> None:
    build = """sh_library(name = "cuda", tags = ["gpu"])
sh_test(name = "t", srcs = ["t.sh"], deps = [":cuda"])
"""
    _commit(root, {f"p{number}/BUILD": build for number in range(count)})


def _for_bump(root: Path, count: int) -> None:
    """The new release has absorbed every patch, so the bump edits one file and deletes many."""
    names, hashes = [f"f{number}" for number in range(max(2, count // 10))], {}
    for version, text in (("1.0", b"old\n"), ("1.1", b"new\n")):
        with tarfile.open(path := root.with_name(f"lib-{version}.tar"), "w") as archive:
            for name in names:
                member = tarfile.TarInfo(name)
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text))
        hashes[version] = hashlib.sha256(path.read_bytes()).hexdigest()
    patches = {f"{n}.patch": f"--- {n}\n+++ {n}\n@@ -1 +1 @@\n-old\n+new\n" for n in names}
    workspace = f"""load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
http_archive(
    name = "lib",
    patches = {[f"//:{name}" for name in patches]},
    sha256 = "{hashes["1.0"]}",
    url = "{root.with_name("lib-1.0.tar").as_uri()}",
)
"""
    _commit(root, {"WORKSPACE": workspace, "BUILD": "", **patches})
    write_atomic(root / "f0.patch", f"Not committed.\n{patches['f0.patch']}")


def _for_sync(root: Path, count: int) -> None:
    upstream = root.with_name("upstream")
    _commit(upstream, {f"{top}/{n % 7}/{n}": "old" for n in range(count // 2) for top in "ab"})
    _git(root.parent, "clone", "--quiet", "--template=", "--origin=upstream", upstream, root)
    _commit(root, {"ours": ""})
    shutil.rmtree(upstream / "a")
    _commit(upstream, {f"{top}/{n % 7}/{n}": "new" for n in range(count // 2) for top in "bc"})


_BUMP = "bump lib --to 1.1 --offline --no-test"
_COMMANDS: dict[str, tuple[str, Callable[[Path, int], None]]] = {
    "deps-fix": ("deps fix", _for_deps),
    "pools-generate": ("pools generate", _for_pools),
    "pools-fix": ("pools fix", _for_pools_fix),
    "bump-in-place": (f"{_BUMP} --no-commit", _for_bump),
    "bump-branch": (_BUMP, _for_bump),
    "sync": ("sync", _for_sync),
}


def _start(root: Path, command: str) -> int:
    """A fork of this process, whose imports are done, as the leader of a new process group."""
    if pid := os.fork():
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return pid
    code = 1
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        log = os.open(root.with_name("log"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        for stream in (1, 2):
            os.dup2(log, stream)
        code = bzlyard(["-C", str(root), *command.split()])
    finally:
        os._exit(code)


def _has_ended(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _wait_until(pid: int, condition: Callable[[], bool]) -> float:
    while not (condition() or _has_ended(pid)):
        time.sleep(_POLL_SECONDS)
    return time.monotonic()


def _wait_for(pid: int, seconds: float) -> None:
    """Returns early if the process ends."""
    with open(os.pidfd_open(pid)) as process:
        select.select([process], [], [], seconds)


def _descendants(pid: int) -> list[int]:
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += [*map(int, listing.read_text().split())]
    return [*children, *(deeper for child in children for deeper in _descendants(child))]


def _state(root: Path) -> object:
    """The files, the index and the branches. Commit ids differ from run to run; trees do not."""
    paths = [path for path in root.rglob("*") if ".git" not in path.relative_to(root).parts]
    files = {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}
    branches = _git(root, "for-each-ref", "--format=%(refname) %(tree)", "refs/heads")
    return files, branches, _git(root, "ls-files", "--stage")


class _Subject(NamedTuple):
    """A command in its checkout. `writing` is how long its journal exists; 0 if it has none."""

    command: str
    root: Path
    old: object
    new: object
    seconds: float
    writing: float

    @property
    def journal(self) -> Path:
        return self.root / ".git/bzlyard/journal"


def _prepare(folder: Path, name: str, files: int) -> _Subject:
    command, make = _COMMANDS[name]
    (root := folder / name / "checkout").parent.mkdir()
    make(root, files)
    write_atomic(root / "notes.txt", "Not committed.\n")
    shutil.copytree(root, root.with_name("template"))
    subject = _Subject(command, root, _state(root), None, 0, 0)
    start, pid = time.monotonic(), _start(root, command)
    opened = _wait_until(pid, subject.journal.exists)
    closed = _wait_until(pid, lambda: not subject.journal.exists())
    status, seconds = os.waitpid(pid, 0)[1], time.monotonic() - start
    if status or _state(root) == subject.old:
        sys.exit(f"{command} failed, or changed nothing:\n{root.with_name('log').read_text()}")
    return subject._replace(new=_state(root), seconds=seconds, writing=closed - opened)


def _start_and_wait(subject: _Subject, is_aimed: bool, share: float) -> int:
    """Starts the command in a fresh checkout, and waits for a share of its run or writing."""
    shutil.rmtree(subject.root)
    shutil.copytree(subject.root.with_name("template"), subject.root)
    pid = _start(subject.root, subject.command)
    if is_aimed and subject.writing > _POLL_SECONDS and share > 0.001:
        _wait_until(pid, subject.journal.exists)
        _wait_for(pid, share * subject.writing)
    else:
        _wait_for(pid, share * subject.seconds)
    return pid


def _interrupt(subject: _Subject, number: int, rng: random.Random) -> str:
    """Returns `old` or `new`, with `repaired` if a repair was needed, or else what is wrong."""
    root, is_aimed, share = subject.root, rng.random() < 2 / 3, rng.random()
    reaches_children = rng.random() < 0.5  # As when a runner is shut down.
    while _has_ended(pid := _start_and_wait(subject, is_aimed, share)):
        os.waitpid(pid, 0)  # Only a signal that reaches a running command counts.
        share /= 2
    children = _descendants(pid) if reaches_children else []
    os.killpg(pid, number)
    for child in children:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, number)
    os.waitpid(pid, 0)
    is_repaired = number == signal.SIGKILL and subject.journal.exists()
    if number == signal.SIGKILL:
        os.waitpid(_start(root, "pools list"), 0)
    if left := [*root.glob(".git/**/*.lock"), *root.glob(".git/bzlyard/journal")]:
        return f"FAULT: {left[0].relative_to(root)} is left"
    state = _state(root)
    if state not in (subject.old, subject.new):
        return f"FAULT: torn\n{_git(root, 'status', '--short')[:1000]}"
    return ("old" if state == subject.old else "new") + " repaired" * is_repaired


def run_campaign(names: Sequence[str], signals: int, seed: int, files: int) -> int:
    """Prints a line for each command and signal, and returns the number of faults."""
    rng, outcomes = random.Random(seed), Counter[tuple[str, str, str]]()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        os.environ.update(_ENVIRONMENT, BZLYARD_CACHE_DIR=str(folder / "cache"))
        for module in ("git", "filelock", "jinja2"):
            importlib.import_module(module)
        for name in names:
            importlib.import_module(f"bzlyard.cli.{_COMMANDS[name][0].split()[0]}")
        subjects = {name: _prepare(folder, name, files) for name in names}
        pairs = itertools.cycle(itertools.product(_SIGNALS, names))
        for number, name in itertools.islice(pairs, signals):
            outcomes[name, number.name, _interrupt(subjects[name], number, rng)] += 1
    for key, group in itertools.groupby(sorted(outcomes), lambda outcome: outcome[:2]):
        print(f"{key[0]:15} {key[1]:8}", ", ".join(f"{outcomes[o]} {o[2]}" for o in group))
    faults = sum(count for outcome, count in outcomes.items() if outcome[2].startswith("FAULT"))
    print(f"{outcomes.total()} signals, {faults} faults")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help=", ".join(_COMMANDS))
    parser.add_argument("--signals", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--files", type=int, default=200, help="how many files a command writes")
    args = parser.parse_args()
    return bool(run_campaign(args.commands or [*_COMMANDS], args.signals, args.seed, args.files))


if __name__ == "__main__":
    sys.exit(main())
