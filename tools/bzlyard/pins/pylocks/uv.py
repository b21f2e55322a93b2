"""Runs `uv pip compile`, away from the checkout and on requirements that were spelled afresh.

So none of a checkout's index lines or settings reach it. No source distribution is ever built:
that would run code which the checkout chose.
"""

import contextlib
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from bzlyard.base import process
from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.secrets import Masker
from bzlyard.pins.pylocks.environments import ANY, HOST, LockTarget
from bzlyard.pins.pylocks.index_settings import IndexSettings, index_settings
from bzlyard.pins.pylocks.syntax import RequirementsText, parse

_TIMEOUT_SECONDS = 900
_FLAGS = (
    "--color=never",
    "--no-progress",
    "--no-header",
    "--no-strip-extras",
    "--no-python-downloads",
    "--resolution=highest",
    "--fork-strategy=fewest",
    "--annotation-style=split",
)


class Unsatisfiable(UserError):
    """The index answered, and no set of versions fits. The message is uv's explanation."""


def find_one(requirement: str, target: LockTarget, *flags: str) -> RequirementsText:
    """The best version for one requirement, whatever it requires in turn."""
    return parse("uv", _compile([requirement], target, ["--no-deps", *flags]))


def hashes_of(name: str, version: str, python: str) -> tuple[str, ...]:
    """The hashes of a release's files for every platform."""
    wanted, target, settings = [f"{name}=={version}"], LockTarget(python, ANY), index_settings()
    values: set[str] = set()
    # uv takes a release's files from one index, where pip may pick a file from any.
    for one in (settings, *settings.each_index()):
        with contextlib.suppress(Unsatisfiable):
            text = _compile(wanted, target, ["--no-deps", "--generate-hashes"], settings=one)
            if not (found := re.findall(rb"--hash=(\S+)", text)):
                # For this format alone, uv computes the hashes that an index does not give.
                text = _compile(wanted, target, ["--no-deps"], output="pylock.toml", settings=one)
                found = [b"sha256:" + value for value in re.findall(rb'sha256 = "(\w+)"', text)]
            values.update(value.decode() for value in found)
    if not values:
        raise UserError(f"your index gives no hashes for {name} {version}; try a newer uv")
    return tuple(sorted(values))


def resolve(
    requirements: Sequence[str],
    target: LockTarget,
    constraints: Sequence[str],
    preferences: Sequence[str],
    without_wheel: Sequence[tuple[str, str]],
) -> RequirementsText:
    """Resolves in full. The (name, version) pairs of `without_wheel` require nothing."""
    flags = ["--no-build", "--no-strip-markers"] if target.platform == ANY else ["--no-build"]
    return parse(
        "uv", _compile(requirements, target, flags, constraints, preferences, without_wheel)
    )


def _compile(
    requirements: Sequence[str],
    target: LockTarget,
    flags: Sequence[str],
    constraints: Sequence[str] = (),
    preferences: Sequence[str] = (),
    without_wheel: Sequence[tuple[str, str]] = (),
    output: str = "found.txt",
    settings: IndexSettings | None = None,
) -> bytes:
    env, own_flags, _ = settings or index_settings()
    command = [_program(), "pip", "compile", "wanted.in", "-c", "held.txt", "-o", output]
    command += [*_FLAGS, *own_flags, *flags, f"--python={sys.executable}"]
    command.append(f"--python-version={target.python}")
    if target.platform != HOST:
        universal = target.platform == ANY
        command.append("--universal" if universal else f"--python-platform={target.platform}")
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as name:
        folder = Path(name)
        inputs = {"wanted.in": requirements, "held.txt": constraints, "found.txt": preferences}
        for file, lines in inputs.items():
            (folder / file).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        # uv looks upwards for a project's settings, and stops at the first that it finds.
        (folder / "uv.toml").touch()
        for pair in without_wheel:
            _write_empty_wheel(folder, *pair)
        if without_wheel:
            env["UV_FIND_LINKS"] = ",".join(filter(None, [env.get("UV_FIND_LINKS"), name]))
        done = process.run(command, cwd=folder, env=env, timeout=_TIMEOUT_SECONDS)
        if done.code == 0:
            return (folder / output).read_bytes()
    lines = decode(done.stderr).splitlines()
    said = " ".join(line.strip(" ×╰─▶├│") for line in lines if not line.startswith("warning:"))  # noqa: RUF001
    said = Masker()(" ".join(said.split()))
    if "No solution found" in said:
        # Of uv's hints, only those on credentials are for our user; the rest name its own flags.
        reason, *hints = said[max(said.find("Because"), 0) :].split(" hint: ")
        raise Unsatisfiable(" ".join([reason, *(h for h in hints if re.search("40[13] ", h))]))
    raise UserError(f"uv failed: {said[:2000]}; check your index settings")


def _write_empty_wheel(folder: Path, name: str, version: str) -> None:
    stem = f"{name.replace('-', '_')}-{Version(version)}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)


def _program() -> str:
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    return process.find_program("uv", {"PATH": path})
