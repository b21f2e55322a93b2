"""The file of findings that a team has accepted for now."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_text, write_atomic
from bzlyard.base.findings import Finding

_VERSION = 1


class Accepted(NamedTuple):
    """An entry of a baseline. It has no line number, so that it outlives edits round it."""

    label: str
    code: str
    dep: str


def key_of(finding: Finding) -> Accepted:
    """The entry that accepts a finding."""
    return Accepted(finding.label, finding.code, finding.dep or "")


class _Entry(msgspec.Struct):
    label: str
    code: str
    dep: str


class _Version(msgspec.Struct):
    version: int


class _File(_Version):
    findings: list[_Entry]


def read_baseline(path: Path, command: str) -> set[Accepted]:
    """`command`, such as `deps check`, is the one that writes this file."""
    text = read_text(path)
    try:
        if (version := msgspec.json.decode(text, type=_Version).version) != _VERSION:
            message = f"this bzlyard reads version {_VERSION}, not {version}; upgrade bzlyard"
            raise UserError(message, f"{path}:1")
        entries = msgspec.json.decode(text, type=_File).findings
    except (msgspec.DecodeError, RecursionError) as error:
        offset = str(error).rpartition("(byte ")[2].rstrip(")")
        line = text.encode()[: int(offset)].count(b"\n") + 1 if offset.isdecimal() else 1
        advice = f"mend it, or delete it and run `bzlyard {command} --update-baseline`"
        raise UserError(f"not a baseline: {error}; {advice}", f"{path}:{line}") from None
    return {Accepted(entry.label, entry.code, entry.dep) for entry in entries}


def write_baseline(path: Path, accepted: Iterable[Accepted]) -> None:
    """One finding a line, sorted, so that versions of the file merge well."""
    rows = [msgspec.json.encode(_Entry(*each)).decode() for each in sorted(set(accepted))]
    body = ",".join(f"\n    {row}" for row in rows)
    write_atomic(path, f'{{\n  "version": {_VERSION},\n  "findings": [{body}\n  ]\n}}\n')
