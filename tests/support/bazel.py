"""Temporary workspaces that real Bazel can query, build and test with no network.

Starting a server takes seconds and a server belongs to one directory. So tests borrow a
directory, with its running server, from a `WorkspacePool`, and hand it back when they end.
"""

import contextlib
import itertools
import os
import shlex
import shutil
import signal
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest

from offline.standins import write_standins
from tests.support.trees import write_tree

MODULE_BAZEL = """\
bazel_dep(name = "platforms", version = "0.0.10")
bazel_dep(name = "rules_cc", version = "0.0.11")
bazel_dep(name = "rules_python", version = "0.40.0")
bazel_dep(name = "rules_shell", version = "0.3.0")
"""

# These servers live for seconds, so they are tuned to start fast rather than to run fast.
_BAZELRC = """\
startup --host_jvm_args=-XX:+UseSerialGC
startup --host_jvm_args=-XX:TieredStopAtLevel=1
startup --host_jvm_args=-XX:-UsePerfData
startup --host_jvm_args=-Xmx2g
startup --max_idle_secs=300
startup --noidle_server_tasks
common --color=no --curses=no
build --experimental_convenience_symlinks=ignore
build --sandbox_add_mount_pair=/tmp
"""

# Bazel changes its defaults, and tests under it their behaviour, when they see the outer test's.
_LAUNCHER = """\
#!/bin/sh
unset TEST_TMPDIR RUNFILES_DIR RUNFILES_MANIFEST_FILE PYTHONPATH PYTHONSAFEPATH
[ "$1" = --version ] && exec {bazel} "$@"
exec {bazel} --nosystem_rc --nohome_rc --bazelrc={bazelrc} --output_user_root={outputs} \\
  {startup} "$@"
"""


@dataclass(frozen=True)
class BazelWorkspace:
    """`root` holds the files. `executable` is a plain `bazel` that works offline anywhere."""

    root: Path
    executable: Path
    bzlmod: bool
    major: int

    def write(self, files):
        """Adds, changes or deletes files, as `write_tree` does."""
        write_tree(self.root, files)

    def replace(self, files):
        """Starts again from `files`, adding a MODULE.bazel or WORKSPACE if they have none."""
        self.root.mkdir(exist_ok=True)
        # The directory itself stays: it is the server's working directory.
        for child in self.root.iterdir():
            if child.is_dir() and not child.is_symlink():
                shutil.rmtree(child)
            else:
                child.unlink()
        if self.bzlmod:
            files = {"MODULE.bazel": MODULE_BAZEL, **files}
        elif "WORKSPACE.bazel" not in files:
            files = {"WORKSPACE": "", **files}
        self.write(files)

    def run(self, *args, check=True, timeout=600):
        """Runs `bazel ARGS...` and returns the `CompletedProcess`, with its output as text."""
        done = subprocess.run(
            [self.executable, *args],
            cwd=self.root,
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
        assert not (check and done.returncode), f"bazel {args} failed:\n{done.stdout}{done.stderr}"
        return done

    def query(self, expression, *flags):
        """The lines that `bazel query` prints, sorted."""
        return sorted(self.run("query", *flags, "--", expression).stdout.splitlines())


class WorkspacePool:
    def __init__(self, directory):
        self._directory = directory
        self._standins = {}
        self._idle = defaultdict(list)
        self._loans = itertools.count()

    def _create(self, home, bzlmod, major):
        name = "bazel" if major == 7 else f"bazel-{major}"
        if not (bazel := shutil.which(name)):
            pytest.fail(f"{name} is not installed: run ./dev setup, then .venv/bin/pytest")
        if major not in self._standins:
            self._standins[major] = write_standins(self._directory / f"standins{major}", major)
        paths = {"bazel": bazel, "bazelrc": home / "bazelrc", "outputs": home / "outputs"}
        quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
        # Bazel 9 locks a file beside its installation, which is read-only in a test's sandbox.
        startup = ""
        if major > 8:
            (option,) = (x for x in shlex.split(Path(bazel).read_text()) if "--install_base=" in x)
            (write_tree(home, {}) / "install").symlink_to(option.partition("=")[2])
            startup = shlex.quote(f"--install_base={home / 'install'}")
        write_tree(home, {"bazel": _LAUNCHER.format(startup=startup, **quoted)})
        return BazelWorkspace(home / "workspace", home / "bazel", bzlmod, major)

    @contextlib.contextmanager
    def borrow(self, files, bzlmod=True, major=7):
        loan, idle = next(self._loans), self._idle[bzlmod, major]
        workspace = idle.pop() if idle else self._create(self._directory / str(loan), bzlmod, major)
        mode = "" if bzlmod else "common --noenable_bzlmod --enable_workspace\n"
        # A new value keeps one borrower from seeing the cached test results of another.
        fresh = f"build --test_env=WORKSPACE_LOAN={loan}\n"
        bazelrc = _BAZELRC + self._standins[major] + mode + fresh
        write_tree(workspace.executable.parent, {"bazelrc": bazelrc})
        workspace.replace(files)
        try:
            yield workspace
        finally:
            idle.append(workspace)

    def close(self):
        """Ends every server, also those that the code under test started in other directories."""
        for pid_file in self._directory.glob("*/outputs/*/server/server.pid.txt"):
            with contextlib.suppress(OSError, ValueError):
                pid = int(pid_file.read_text())
                # The file may have outlived its server, and the number may be in use again.
                if _command_line_has(pid, str(pid_file.parents[1])):
                    os.kill(pid, signal.SIGKILL)


def _command_line_has(pid, text):
    if Path("/proc/self").exists():
        return os.fsencode(text) in Path(f"/proc/{pid}/cmdline").read_bytes()
    listing = subprocess.run(["ps", "-ww", "-p", str(pid)], capture_output=True, text=True)
    return text in listing.stdout
