"""Reading users' text files and writing files atomically."""

import contextlib
import os
import stat
from pathlib import Path

from bzlyard.base.errors import UserError

MAX_TEXT_BYTES = 32 * 2**20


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


def decode(data: bytes) -> str:
    """Decodes text as editors save it: drops a BOM and turns every line end into `\\n`."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        text = data.decode("utf-16", "replace")
    else:
        try:
            text = data.decode().removeprefix("\ufeff")
        except UnicodeDecodeError:
            text = data.decode("latin-1")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: Path, shown: str = "") -> str:
    """Reads and decodes a user's file; `shown` is its name in an error."""
    try:
        return decode(read_bytes(path))
    except OSError as error:
        raise UserError(f"cannot read the file: {error.strerror}", shown or str(path)) from None


def write_atomic(path: Path, content: str | bytes) -> None:
    """Replaces `path` in one step, keeping its mode: a reader sees the old or the new, whole."""
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        with contextlib.suppress(FileNotFoundError):
            os.chmod(temporary, stat.S_IMODE(path.stat().st_mode))
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
