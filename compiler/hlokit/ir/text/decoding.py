"""The one place where the bytes of a file become text."""

from hlokit.ir.errors import HloError


def decode(data: bytes | bytearray, path: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise HloError(f"{path}:{line}: the file is not UTF-8; save it as UTF-8") from None
