"""Reads what a failed test or action left behind, by the URIs in the build events."""

import contextlib
import os
import re
from collections.abc import Callable
from urllib.parse import unquote, urlsplit
from xml.parsers import expat

from bzlyard.base.files import read_bytes

_TAIL_BYTES = 16 * 2**10
_MAX_XML_BYTES = 16 * 2**20
_MAX_CASES = 100
_DOWNLOAD_FAILURES = ("Error downloading", "Error cloning", "Error accessing registry")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_BAZEL_HEADER = re.compile(r"\Aexec \$\{PAGER.*\nExecuting tests from .*\n(?:-{20,}\n)?")


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def is_download_failure(message: str) -> bool:
    """Bazel exits with 1 for a failed download as for a compile error; only the text differs."""
    return any(text in message for text in _DOWNLOAD_FAILURES)


def local_path(uri: str) -> str:
    return unquote(urlsplit(uri).path) if uri.startswith("file:") else ""


def log_tail(uri: str) -> str:
    """The last 16 KiB of a log; empty if it is not on this machine."""
    path = local_path(uri)
    try:
        if not os.path.isfile(path):
            return ""
        with open(path, "rb") as file:
            start = file.seek(max(0, os.path.getsize(path) - _TAIL_BYTES))
            data = file.read(_TAIL_BYTES)
    except OSError:
        return ""
    if start:
        # The cut line goes too: half a secret would no longer be recognised.
        data = b"[...]\n" + (data.partition(b"\n")[2] or data[4096:])
    text = without_colour(data.decode(errors="replace")).replace("\r\n", "\n")
    return _BAZEL_HEADER.sub("", text)


def failed_cases(uri: str) -> list[str]:
    """The names of the first failed cases in a test's JUnit file."""
    found: dict[str, None] = {}
    current = ""

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal current
        if tag == "testcase":
            # The file that Bazel writes for a test that wrote none has one case and no class.
            group = attributes.get("classname")
            current = f"{group}.{attributes.get('name', '')}"[:300] if group else ""
        elif tag in ("failure", "error") and current and len(found) < _MAX_CASES:
            found[current] = None

    _parse_junit(uri, start)
    return list(found)


class _CaseRan(Exception):
    """Ends the reading of a JUnit file whose answer is known."""


def skipped_cases(uri: str) -> int | None:
    """How many cases a test's JUnit file has, if it skipped them all; otherwise None."""
    cases = skipped = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal cases, skipped
        if tag == "testcase":
            if skipped < cases:
                raise _CaseRan
            cases += 1
        # GoogleTest gives a disabled case no element of its own.
        if tag == "skipped" or attributes.get("result") in ("skipped", "suppressed"):
            skipped = cases

    with contextlib.suppress(_CaseRan):
        if _parse_junit(uri, start) and skipped == cases:
            return cases
    return None


def _parse_junit(uri: str, start: Callable[[str, dict[str, str]], None]) -> bool:
    """Calls `start` for each element. Returns whether the file could be read to its end."""

    def refuse_entity(*_: object) -> None:
        raise expat.ExpatError

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EntityDeclHandler = refuse_entity
    with contextlib.suppress(OSError, ValueError, LookupError, expat.ExpatError):
        parser.Parse(read_bytes(local_path(uri), _MAX_XML_BYTES), True)
        return True
    return False
