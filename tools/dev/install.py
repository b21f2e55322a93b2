"""`./dev setup`: each step runs only when one of its inputs has changed."""

import fcntl
import hashlib
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from dev import programs, python_env
from dev.layout import BIN, LOCK, PYTHON, ROOT, VENV, DevError, write_atomically
from offline import standins


def _test_path() -> str:
    """A PATH for actions that stays the same from shell to shell, so that results stay cached."""
    found = [shutil.which(name) for name in ("git", "c++", "chromium")]
    standard = ["/usr/local/bin", "/usr/bin", "/bin"]
    unusual = [os.path.dirname(path) for path in found if path]
    unusual = [directory for directory in unusual if directory not in standard]
    return os.pathsep.join(dict.fromkeys([str(BIN), *unusual, *standard]))


def _write_bazelrc() -> None:
    text = standins.write_standins(VENV / "offline")
    flags = [
        f"--action_env=PATH={_test_path()}",
        f"--host_action_env=PATH={_test_path()}",
    ]
    if not shutil.which("gcc"):
        # Bazel looks for gcc alone, here and in the workspaces that tests create.
        compiler = os.environ.get("CC", "clang")
        flags += [f"--repo_env=CC={compiler}", f"--test_env=CC={compiler}"]
    if any(path.resolve().is_relative_to("/tmp") for path in (ROOT, PYTHON, BIN / "bazel")):
        # The sandbox would hide the interpreter and the tools behind an empty /tmp.
        flags.append("--noincompatible_sandbox_hermetic_tmp")
    text += "".join(f"build {shlex.quote(flag)}\n" for flag in flags)
    write_atomically(VENV / "offline.bazelrc", text)


def _step(name: str, action: Callable[[], None], *inputs: str | Path) -> None:
    digest = hashlib.sha256(os.fsencode(ROOT))
    for path in inputs:
        digest.update(Path(path).read_bytes())
    stamp = VENV / f"{name}.stamp"
    if stamp.exists() and stamp.read_text() == digest.hexdigest():
        return
    print(f"dev: setting up {name}", file=sys.stderr)
    action()
    write_atomically(stamp, digest.hexdigest())


def setup() -> None:
    """Installs whatever is missing or out of date. Needs no network when nothing is."""
    if not shutil.which("git"):
        raise DevError("git is not on PATH; install it")
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        raise DevError("no C++ compiler is on PATH; install g++ or clang, or set CC")
    with open(ROOT / "dev") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        python_env.ensure_uv()
        _step("packages", python_env.install_packages, LOCK, ROOT / "pyproject.toml")
        pins = (programs.PACKAGES, programs.BAZEL_VERSION)
        _step("programs", programs.install_programs, *pins, programs.__file__)
        _step("newest-bazel", programs.install_newest_bazel, programs.__file__)
        _step("bazelrc", _write_bazelrc, standins.__file__, __file__)
