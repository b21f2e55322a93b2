"""The steps of patching that are programs: `patch_cmds`, and a `patch_tool`."""

import os
import re
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from bzlyard.base import process
from bzlyard.base.errors import UserError
from bzlyard.base.files import decode, read_bytes
from bzlyard.pins.patches.apply import Files, TextFile
from bzlyard.pins.patches.parse import Patch, PatchError

_TIMEOUT_SECONDS = 600
# These neither name a file nor leave the folder, so they need no permission.
_HARMLESS = re.compile(
    r"-[lEfNstu]*(?:[pF] ?\d*)?|\d+|--(?:strip|fuzz)(?:=\d+)?|--(?:binary|forward|force|batch"
    r"|silent|quiet|verbose|unified|ignore-whitespace|remove-empty-files|no-backup-if-mismatch)"
)
_GIT_APPLY = re.compile(r"git apply(?: (?:-p\d+|-v|--verbose|--whitespace=(?:no)?warn))*")
# What `Section` does not hold: line ends, copies, binary and empty files, quoted names, and the
# context and normal formats.
_BEYOND_SECTIONS = re.compile(
    rb"\r$|^(?:\\ |copy from |GIT binary patch|Binary files |\*{15}|(?:---|\+\+\+) \""
    rb"|\d[\d,]*[acd]\d|deleted file mode .*\n(?!index .*\n--- |--- ))",
    re.M,
)


def is_harmless(command: Sequence[str]) -> bool:
    """Whether a patch command is plain GNU patch, and no code of the checkout's."""
    return command[0] == "patch" and all(map(_HARMLESS.fullmatch, command[1:]))


def is_predictable(command: Sequence[str], patches: Sequence[Patch]) -> bool:
    """Whether the patches' sections are all that the command does. `patch -R` does the opposite."""
    is_plain = is_harmless(command) or _GIT_APPLY.fullmatch(" ".join(command)) is not None
    return is_plain and not any(_BEYOND_SECTIONS.search(patch.data) for patch in patches)


def apply_with_tool(command: Sequence[str], patch: Patch, files: Files) -> Files:
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as name:
        folder = Path(name)
        write_files(folder, files)
        apply_in_folder(command, patch, folder)
        return read_files(folder, {*files, *patch.paths})


def apply_in_folder(command: Sequence[str], patch: Patch, folder: Path) -> None:
    """Raises PatchError."""
    if patch.error and (not patch.data or "outside the repository" in patch.error.message):
        raise patch.error
    if not patch.data.strip():
        return
    argv = [*command[0].split(), *command[1:]]
    # Inside another repository, `git apply` would pass over the files in silence.
    env = os.environ | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    done = process.run(argv, cwd=folder, env=env, stdin=patch.data, timeout=_TIMEOUT_SECONDS)
    if done.code:
        said = " ".join(decode(done.stdout + done.stderr).split())
        raise PatchError(f"{command[0]} refuses it: {said[:500]}", 1)


def run_commands(commands: Sequence[str], folder: Path) -> None:
    for command in commands:
        done = process.run(["bash", "-c", command], cwd=folder, timeout=_TIMEOUT_SECONDS)
        if done.code:
            said = decode(done.stderr).strip()[-500:]
            raise UserError(f"the patch command {command!r} exits with {done.code}: {said}")


def write_files(folder: Path, files: Files) -> None:
    for name, file in files.items():
        if path := _inside(folder, name):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.data)
            path.chmod(0o755 if file.executable else 0o644)


def delete_files(folder: Path, names: Collection[str]) -> None:
    for path in filter(None, (_inside(folder, name) for name in names)):
        path.unlink(missing_ok=True)


def read_files(folder: Path, names: Collection[str]) -> Files:
    return {
        name: TextFile(tuple(read_bytes(path).splitlines()), os.access(path, os.X_OK))
        for name in names
        if (path := _inside(folder, name)) and path.is_file()
    }


def _inside(folder: Path, name: str) -> Path | None:
    path = Path(os.path.realpath(folder / name))
    return path if path.is_relative_to(folder.resolve()) else None
