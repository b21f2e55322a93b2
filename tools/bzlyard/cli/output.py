"""Results to stdout, and everything else to stderr."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from bzlyard.base.errors import EXIT_CLEAN, EXIT_FINDINGS
from bzlyard.base.findings import Finding
from bzlyard.cli.tables import aligned

if TYPE_CHECKING:
    from bzlyard.graph.model import LoadError

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_CI_COMMAND = re.compile(r"^(\s*:)(?=:)|(#)(?=#\[)", re.MULTILINE)


def printable(text: str) -> str:
    """Makes a checkout's text harmless to a terminal and to a CI runner that reads the log."""
    text = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return _CI_COMMAND.sub(r"\g<0> ", text) if "::" in text or "##[" in text else text


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.write(printable("".join(f"{line}\n" for line in lines)))


def print_json(value: object) -> None:
    """Prints plain data, dataclasses and msgspec structs as one JSON document."""
    sys.stdout.write(msgspec.json.format(msgspec.json.encode(value), indent=2).decode() + "\n")


def table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """The indented lines of a table, which never wrap."""
    return (f"  {line}" for line in aligned([[*map(str, row)] for row in (head, *rows)]))


def note(message: str) -> None:
    """Prints progress, a warning or an error."""
    print(printable(f"bzlyard: {message}"), file=sys.stderr, flush=True)


def note_errors(errors: Iterable["LoadError"]) -> None:
    for error in errors:
        note(f"error: {error.location}: {error.message}")
        folder = error.location.rpartition(":")[0].rpartition("/")[0]
        if error.packages and error.packages != (f"//{folder}",):
            note(f"  it stops {' '.join(error.packages)}")


def print_findings(findings: Sequence[Finding], form: str, **more: object) -> int:
    """Prints findings as text or JSON (with the fields in `more`); returns the exit code."""
    if form == "json":
        print_json({"findings": findings, **more})
    else:
        print_lines(f"{f.location}: {f.code}: {f.label}: {f.message}" for f in findings)
    return EXIT_FINDINGS if findings else EXIT_CLEAN
