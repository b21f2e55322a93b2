"""The reviewed list of tests that run and are shown, but whose failures do not fail a job."""

import datetime
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from bzlyard.base.config import Document, read_document
from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.graph.label import Label
from bzlyard.graph.patterns import parse_pattern

QUARANTINE_FILE = "ci/quarantine.yaml"
_MAX_ENTRIES = 5000


class QuarantineEntry(NamedTuple):
    """A test is excused up to the end of the UTC day `expires`."""

    reason: str
    expires: datetime.date
    location: str
    is_merged: bool = True
    """False while the change under test is what adds it."""

    def holds_on(self, day: datetime.date) -> bool:
        return day <= self.expires


Quarantine = Mapping[Label, QuarantineEntry]


class _Written(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    label: str
    reason: Annotated[str, msgspec.Meta(max_length=500)]
    expires: Any


class _File(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    tests: tuple[_Written, ...] | None = None


def today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def read_quarantine(workspace: Workspace) -> Quarantine:
    """The workspace's entries, expired ones too; none if it has no such file."""
    path = workspace.root / QUARANTINE_FILE
    if not path.exists() and not path.is_symlink():
        return {}
    return parse_quarantine(read_document(path, workspace.root))


def parse_quarantine(document: Document) -> Quarantine:
    document.require_version()
    written = document.convert(_File).tests or ()
    if len(written) > _MAX_ENTRIES:
        raise UserError(f"there are more than {_MAX_ENTRIES} tests", document.location("tests"))
    entries: dict[Label, QuarantineEntry] = {}
    for index, test in enumerate(written):
        where = document.location("tests", index)
        label = _one_label(test.label.strip(), where)
        if label in entries:
            raise UserError(f"{label} is also listed at {entries[label].location}", where)
        if not (reason := " ".join(test.reason.split())):
            raise UserError(f"say why {label} is quarantined, in `reason`", where)
        expires = _date(test.expires, document.location("tests", index, "expires"))
        entries[label] = QuarantineEntry(reason, expires, where)
    return entries


def _one_label(text: str, where: str) -> Label:
    try:
        pattern = parse_pattern(text) if text.startswith(("//", "@")) else None
    except UserError as error:
        raise UserError(error.message, where) from None
    if pattern is None or not pattern.name or pattern.recursive:
        raise UserError(f"{text!r} is not one test; write its label, such as //a:b_test", where)
    return f"{pattern.package}:{pattern.name}"


def _date(value: object, where: str) -> datetime.date:
    """YAML has already made a date of one that stands without quotes."""
    try:
        return datetime.datetime.fromisoformat(str(value).strip()).date()
    except ValueError:
        raise UserError(f"{value!r} is no date; write it as YYYY-MM-DD", where) from None
