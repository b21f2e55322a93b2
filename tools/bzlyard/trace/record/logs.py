"""Reads the logs that runtime/run.sh leaves, one for each shard and run of a test."""

import os
import re
import struct
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bzlyard.base import process
from bzlyard.trace.index import FunctionIndex
from bzlyard.trace.model import Executed, Test
from bzlyard.trace.record import symbols
from bzlyard.trace.record.outputs import bazel_out, contains
from bzlyard.trace.record.symbols import Module

_LOG = "test.outputs/bzlyard-trace.log"
_HEADER = struct.Struct("=QII")  # `struct hits` in runtime/shared.h.
_HOOK = b"__cyg_profile_func_enter"
_IS_CALL_SITE = 1 << 32
_BYTECODE = re.compile(r"(?:__pycache__/)?([^/.]+)(?:\.[^/]*)?\.pyc$")
_UNSEEN_PROGRAMS = {
    "static": "is linked statically",
    "go": "is written in Go",
    "setuid": "changes its user",
}
_THIS_MACHINE = re.compile(r"(?:::ffff:)?(?:127\..*|0\.0\.0\.0)|::1?")
# Python asks the first for its libraries, and CUDA greets the second. Neither runs other code.
_LDCONFIG, _GPU_DAEMON = re.compile(r"(?:/usr)?/s?bin/ldconfig(?:\.real)?"), "nvidia-persistenced"


class _IncompleteError(Exception):
    """Why a test gets no trace."""


class _Log(NamedTuple):
    outputs: Path
    """The `bazel-out` that it lies in."""
    addresses: dict[Module, list[int]]
    lines: set[tuple[str, int]]
    """Of Python code."""
    read: list[str]
    """The sources that were read as text."""
    binaries: set[str]
    """The programs and libraries that were read, and not run."""
    programs: set[str]
    """The outputs of Bazel that were run."""


def read_logs(
    folders: Mapping[Test, Sequence[Path]], index: FunctionIndex, untraced: dict[str, str]
) -> Iterator[Executed]:
    """`folders` are each test's in `bazel-testlogs`. Incomplete ones are added to `untraced`."""
    # Logs are read twice, so that a program is searched once and the logs are never all in memory.
    wanted: dict[tuple[Module, Path], set[int]] = defaultdict(set)
    for folder in (folder for each in folders.values() for folder in each):
        try:
            log = _read(folder)
        except _IncompleteError:
            continue
        for module, addresses in log.addresses.items():
            wanted[module, log.outputs].update(addresses)
    flags_at = cache(lambda path, line: tuple(index.flags_at(path, line)))
    folded: set[Module] = set()

    def resolve(key: tuple[Module, Path]) -> dict[int, tuple[int, ...]]:
        """A call site that has no line is left out. A function's address may be in any library."""
        program, entries = symbols.locate(*key), sorted(wanted[key])
        found: dict[int, tuple[int, ...]] = {e: () for e in entries if not e & _IS_CALL_SITE}
        addresses = [e % _IS_CALL_SITE for e in entries]
        calls = [e % _IS_CALL_SITE for e in entries if e & _IS_CALL_SITE]
        if program and calls and symbols.has_folded_code(program, calls):
            folded.add(key[0])
        lines = symbols.lines_of(program, addresses) if program else ()
        return found | {e: flags_at(*line) for e, line in zip(entries, lines, strict=False) if line}

    with ThreadPoolExecutor(process.cores()) as pool:
        resolved = dict(zip(wanted, pool.map(resolve, wanted), strict=True))
    for test, own in folders.items():
        flags = bytearray(index.offsets[-1])
        try:
            if not own:
                raise _IncompleteError("its outputs are not on this machine")
            for log in map(_read, own):
                _check_binaries(log)
                found = {flags_at(*line) for line in log.lines}
                for module, addresses in log.addresses.items():
                    known, name = resolved[module, log.outputs], os.path.basename(module.path)
                    if module in folded:
                        raise _IncompleteError(f"functions of {name} share code; avoid --icf=all")
                    if not known.keys() >= set(addresses):
                        raise _IncompleteError(f"{name} is stripped, or not among Bazel's outputs")
                    found.update(map(known.__getitem__, addresses))
                whole = (index.flags_in(n) for path in set(log.read) for n in index.places_of(path))
                for flag in (flag for each in (*found, *whole) for flag in each):
                    flags[flag] = 1
        except _IncompleteError as why:
            untraced[test.label] = str(why)
        else:
            yield Executed(test, flags)


def _check_binaries(log: _Log) -> None:
    for path in sorted(log.binaries):
        if any(contains(copy, _HOOK) for copy in symbols.local_copies(path, log.outputs)):
            raise _IncompleteError(f"it reads {os.path.basename(path)} as data")
    for path in sorted(log.programs) if not log.addresses else ():
        copies = (copy.resolve() for copy in symbols.local_copies(path, log.outputs))
        if any("bazel-out" in copy.parts and "external" not in copy.parts for copy in copies):
            raise _IncompleteError(f"{os.path.basename(path)} was built without the tracer's calls")


def _check_connections(connected: set[tuple[str, int]], bound: set[tuple[str, int]]) -> None:
    """Each is a host and a port, or the path of a socket and 0."""
    ports = {port for _, port in bound if port}
    for host, port in sorted(connected - bound):
        if not (port in ports and _THIS_MACHINE.fullmatch(host)) and _GPU_DAEMON not in host:
            where = f"port {port} of {host}" if port else host
            raise _IncompleteError(f"it connects to {where}, a server that it did not start")


def _read(folder: Path) -> _Log:
    try:
        data = (folder / _LOG).read_bytes()
        count, _, is_incomplete = _HEADER.unpack_from(data)
    except (OSError, struct.error):
        raise _IncompleteError("the tracer did not start, or left no log") from None
    end = _HEADER.size + 8 * count
    if is_incomplete or not data[end:].endswith(b"end 0 \0"):
        raise _IncompleteError("one of its processes could not be followed")
    log = _Log(bazel_out(folder) or folder, defaultdict(list), set(), [], set(), set())
    entries = sorted(array("Q", data[_HEADER.size : end]))
    reads: dict[int, list[str]] = defaultdict(list)
    sockets: dict[str, set[tuple[str, int]]] = {"bind": set(), "connect": set()}
    for record in os.fsdecode(data[end:-1]).split("\0"):
        if not (found := re.fullmatch(r"(\w+) (\d+) (.*)", record, re.DOTALL)):
            raise _IncompleteError("its log is damaged")
        kind, number, text = found[1], int(found[2]), found[3].removesuffix(" (deleted)")
        if kind == "module":
            size, digest, path = text.split(" ", 2)
            first, last = (bisect_left(entries, n << 33) for n in (number, number + 1))
            own = (entry % (1 << 33) for entry in entries[first:last])
            log.addresses[Module(int(size, 16), int(digest, 16), path)] += own
        elif kind == "line":
            log.lines.add((text, number))
        elif kind == "read":
            reads[number].append(_BYTECODE.sub(r"\1.py", text))
        elif kind == "script":
            while reads[number][-1:] == [text]:
                reads[number].pop()
        elif kind == "binary":
            log.binaries.add(text)
        elif kind == "program":
            log.programs.add(text)
        elif kind in sockets:
            sockets[kind].add((text, number))
        elif kind in _UNSEEN_PROGRAMS and not _LDCONFIG.fullmatch(text):
            name = os.path.basename(text)
            raise _IncompleteError(f"it runs {name}, which {_UNSEEN_PROGRAMS[kind]}")
    _check_connections(sockets["connect"], sockets["bind"])
    log.read.extend(path for paths in reads.values() for path in paths)
    return log
