"""Bazel, buildifier, clang and libxsmm: installed under .venv/conda, started from .venv/bin."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from dev.layout import BIN, CONDA, PYTHON, ROOT, VENV, DevError, run, write_atomically

PACKAGES = Path(__file__).with_name("conda_packages.txt")
BAZEL_VERSION = ROOT / ".bazelversion"
NEWEST_BAZEL = "9.0.0"
"""The tests drive this version too, as `bazel-9`."""
_LAUNCHER_MARK = "# Written by ./dev setup."


def find_bazel(version: str) -> Path | None:
    """The user's own Bazel, if one on PATH has this version."""
    for directory in os.get_exec_path():
        found = shutil.which("bazel", path=directory)
        if not found:
            continue
        with open(found, "rb") as program:
            if _LAUNCHER_MARK.encode() in program.read(100):
                continue
        try:
            answer = subprocess.run(
                [found, "--version"], cwd=ROOT, capture_output=True, text=True, timeout=120
            )
        except (OSError, subprocess.TimeoutExpired):
            continue
        if re.search(rf"^bazel {re.escape(version)}(?![\w.])", answer.stdout, re.MULTILINE):
            return Path(found).absolute()
    return None


def launcher(bazel: Path, version: str) -> str:
    """A script that starts `bazel` in any workspace from one shared installation."""
    real = bazel.resolve().with_name("bazel-real")
    prefix = real.parents[1]
    if install_bases := sorted(prefix.glob("share/bazel/install/*/")):
        # conda's own wrapper splits arguments at spaces, and only its unpacked copy is relocated.
        bazel, install_base = real, install_bases[0]
        variables = {"JAVA_HOME": str(prefix / "lib/jvm")}
    else:
        # Bazelisk must find this version again where tests have changed HOME and the workspace.
        install_base = VENV / f"bazel-{version}"
        cache = os.environ.get("BAZELISK_HOME", str(VENV / "bazelisk"))
        variables = {"BAZELISK_HOME": cache, "USE_BAZEL_VERSION": version}
    program = shlex.quote(str(bazel))
    lines = [
        "#!/bin/sh",
        _LAUNCHER_MARK,
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f'[ "$1" = --version ] && exec {program} "$@"',
        f'exec {program} --install_base={shlex.quote(str(install_base))} "$@"',
    ]
    return "\n".join(lines) + "\n"


def _link(name: str, target: Path) -> None:
    link = BIN / name
    if link.resolve() != target.resolve():
        link.unlink(missing_ok=True)
        link.symlink_to(target)


def install_programs() -> None:
    """Installs the conda packages, with Bazel and its JDK unless the user has that version."""
    version = BAZEL_VERSION.read_text().strip()
    specs = [line for line in PACKAGES.read_text().splitlines() if line and line[0] != "#"]
    bazel = find_bazel(version)
    if bazel:
        specs = [spec for spec in specs if not spec.startswith("openjdk ")]
    else:
        specs.append(f"bazel =={version}")
    run(PYTHON, "-I", Path(__file__).with_name("conda.py"), CONDA, *specs)

    write_atomically(BIN / "bazel", launcher(bazel or CONDA / "bin/bazel", version), 0o755)
    _link("buildifier", CONDA / "bin/buildifier")
    for name in ("clang", "clang++"):
        _link(name, max((CONDA / "bin").glob(f"{name}-[0-9]*")))
    if bazel:
        # Unpack the installation now: sandboxed tests cannot.
        command = [str(BIN / "bazel"), "--batch", "--ignore_all_rc_files", "version"]
        answer = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if answer.returncode:
            raise DevError(
                f"{bazel} does not start; repair it or take it off PATH\n{answer.stderr}"
            )


def install_newest_bazel() -> None:
    """It has a prefix of its own, since one prefix holds one Bazel."""
    name = f"bazel-{NEWEST_BAZEL.partition('.')[0]}"
    prefix = VENV / f"conda-{name}"
    run(PYTHON, "-I", Path(__file__).with_name("conda.py"), prefix, f"bazel =={NEWEST_BAZEL}")
    write_atomically(BIN / name, launcher(prefix / "bin/bazel", NEWEST_BAZEL), 0o755)
