"""Reading users' text files and writing files atomically."""

import contextlib
import os
import stat
import time
from pathlib import Path

from bzlyard.base.errors import UserError

MAX_TEXT_BYTES = 32 * 2**20
UNSETTLED, _ABSENT = -1, -2
_TICK_NANOSECONDS = 20_000_000
_COARSE_NANOSECONDS = 2_000_000_000


def read_bytes(path: str | Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Reads a regular file. Raises OSError for a pipe, a device or a file past `limit`."""
    # O_NONBLOCK: opening a named pipe would otherwise wait for a writer.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        info = os.fstat(descriptor)
        if not stat.S_ISREG(info.st_mode):
            raise OSError(0, "not a regular file")
        if info.st_size > limit:
            raise OSError(0, f"larger than the limit of {limit // 2**20} MiB")
        data = os.read(descriptor, info.st_size + 1)
        if len(data) == info.st_size:
            return data
        with open(descriptor, "rb", buffering=0, closefd=False) as file:
            return data + file.readall()
    finally:
        os.close(descriptor)


def file_state(path: str) -> int:
    """A number that changes whenever a file does, or the names in a folder.

    A file may change again within one tick of the file system's clock, so the state of one that
    is that new is `UNSETTLED`, which matches nothing later.
    """
    try:
        info = os.stat(path)
    except (OSError, ValueError):
        return _ABSENT
    changed = info.st_ctime_ns
    if time.time_ns() - changed < (_TICK_NANOSECONDS if changed % 10**9 else _COARSE_NANOSECONDS):
        return UNSETTLED
    return hash((changed, info.st_mtime_ns, info.st_size, info.st_ino)) & (2**62 - 1)


def decode(data: bytes) -> str:
    """Text to scan or show: UTF-8 with no BOM and `\\n` for line ends. Other bytes are escaped."""
    return _with_plain_line_ends(data.decode("utf-8-sig", "backslashreplace"))


def decode_strictly(data: bytes, shown: str) -> str:
    """UTF-8 text with no BOM, and its line ends as they are; `shown` is its name in an error."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError("the file is not UTF-8; save it as UTF-8", f"{shown}:{line}") from None


def read_text(path: Path, shown: str = "") -> str:
    """Reads a user's UTF-8 file, with `\\n` for line ends; `shown` is its name in an error."""
    try:
        return _with_plain_line_ends(decode_strictly(read_bytes(path), shown or str(path)))
    except OSError as error:
        raise UserError(f"cannot read the file: {error.strerror}", shown or str(path)) from None


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def write_atomic(path: str | Path, content: str | bytes, *, mode: int | None = None) -> None:
    """Replaces `path` in one step. With no `mode`, a file that exists keeps its own."""
    # A load writes thousands of small files, and pathlib would add half to what each costs.
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name}.{os.urandom(6).hex()}.tmp")
    try:
        if folder and not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(path).st_mode) if mode is None else mode)
            file.write(content.encode() if isinstance(content, str) else content)
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
