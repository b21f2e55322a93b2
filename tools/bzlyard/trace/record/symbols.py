"""Finds the programs that tests ran among Bazel's outputs, and the lines of their addresses."""

import glob
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from bzlyard.base import process
from bzlyard.trace.record.recorder import first_program

_IN_RUNFILES = re.compile(r".*\.runfiles/([^/]+)/(.*)")
_PLACE = re.compile(r"(.*):(\d+|\?)(?: \(discriminator \d+\))?")
# The compiler's own functions, which run a file's static initializers and destructors.
_START_UP = re.compile(
    r"_GLOBAL__sub_[ID]_|(?:_Z\d+)?__static_initialization_and_destruction_|__cxx_global_|__tcf_"
)
# Two functions at one address in the output of `nm -nS`: the address, the size and both names.
_SHARED_CODE = re.compile(r"^(\w+) (\w+) [tTwW] (\S+)\n(?=\1 \2 [tTwW] (\S+))", re.MULTILINE)
_STRUCTOR = re.compile(r"(C|CI|D)[0-5](?=[A-Z\d])")


class Module(NamedTuple):
    """A program or shared library as a test saw it. `digest` is that of its first kilobyte."""

    size: int
    digest: int
    path: str


def local_copies(path: str, outputs: Path) -> Iterator[Path]:
    """Where a file of a sandbox or a worker may be in `outputs`, which is `bazel-out` here."""
    candidates = [Path(path), outputs / path.rpartition("/bazel-out/")[2]]
    if found := _IN_RUNFILES.fullmatch(path):
        for inside in (found[2], f"external/{found[1]}/{found[2]}"):
            candidates += outputs.glob(f"*/bin/{glob.escape(inside)}")
    return filter(Path.is_file, candidates)


def locate(module: Module, outputs: Path) -> Path | None:
    for path in local_copies(module.path, outputs):
        if path.stat().st_size == module.size:
            with path.open("rb") as file:
                if reduce(_fnv, file.read(1024), 0xCBF29CE484222325) == module.digest:
                    return path
    return None


def _fnv(value: int, byte: int) -> int:
    return (value ^ byte) * 0x100000001B3 % 2**64


def has_folded_code(program: Path, addresses: Sequence[int]) -> bool:
    """Whether one of the sorted addresses is in code that `--icf=all` gave to several functions.

    The line table then names only one of them.
    """
    done = process.run([first_program("nm", "llvm-nm"), "-nS", "--defined-only", str(program)])
    for start, size, *names in _SHARED_CODE.findall(done.stdout.decode(errors="replace")):
        # Compilers give a constructor several names, and a destructor that of its base class too.
        plain = {_STRUCTOR.sub(r"\1", name.partition(".")[0]) for name in names}
        if len(plain) > 1 and not all(name.endswith("DEv") for name in plain):
            first = bisect_left(addresses, int(start, 16))
            if first < bisect_left(addresses, int(start, 16) + int(size, 16)):
                return True
    return False


def lines_of(program: Path, addresses: Sequence[int]) -> list[tuple[str, int] | None]:
    """The file and line of each address; None if the program has no line table for it."""
    command = [first_program("llvm-addr2line", "addr2line"), "-f", "-e", str(program)]
    done = process.run(command, stdin="".join(f"{a:#x}\n" for a in addresses).encode())
    answers = done.stdout.decode(errors="replace").splitlines()
    if done.code or len(answers) != 2 * len(addresses):
        return [None] * len(addresses)
    return list(map(_line, answers[::2], answers[1::2]))


def _line(function: str, place: str) -> tuple[str, int] | None:
    found = _PLACE.fullmatch(place)
    if _START_UP.match(function):
        return "", 0  # gcc puts them on the file's last line. linkage.py looks after initializers.
    if not found or "/" not in found[1]:  # A bare name comes from the symbol table.
        return None
    return found[1], int(found[2].replace("?", "0"))
