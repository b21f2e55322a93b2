"""Requirement files with the place of each part, so that an edit changes nothing else."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bzlyard.base.errors import UserError
from bzlyard.graph.edit.source import Source
from bzlyard.graph.requirements import Span, parse_lock

_EXACT = re.compile(r"===?\s*([^\s,;)]+)")
_TOML_STRING = re.compile(r"""#.*|"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'""")
_MAX_REQUIREMENT = 4_000


@dataclass(frozen=True, eq=False)
class LockEntry:
    """One requirement. `version` is "" unless it is pinned with `==`."""

    path: str
    line: int
    name: str
    extras: frozenset[str]
    specifier: str
    """The clauses besides the pin."""
    marker: str
    version: str
    version_span: Span
    marker_span: Span
    """From the end of the version clauses to the end of the marker."""
    block: Span = (0, 0)
    """Its lines, with the indented comments below."""
    hashes: tuple[Span, ...] = ()
    via: tuple[str, ...] = ()
    via_span: Span | None = None


@dataclass(frozen=True, eq=False)
class RequirementsText:
    """`text` keeps its line ends. `options` are the lines such as `-r other.txt`."""

    source: Source
    entries: tuple[LockEntry, ...]
    options: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        return self.source.path

    @property
    def text(self) -> str:
        return self.source.text

    @property
    def newline(self) -> str:
        found = re.search(r"\r\n|\r|\n", self.text)
        return found[0] if found else "\n"

    @property
    def header(self) -> str:
        return self.text[: self.entries[0].block[0]] if self.entries else ""


def parse(path: str, data: bytes) -> RequirementsText:
    """Lines that are no requirement on an index, such as URLs and paths, are passed over."""
    source = Source(path, data)
    text = source.text
    if path.endswith(".toml"):
        return RequirementsText(source, tuple(_project_entries(path, text)))
    lock = parse_lock(text)
    entries = (
        replace(entry, block=r.block, hashes=r.hashes, via=r.via_written, via_span=r.via_span)
        for r in lock.entries
        if (entry := _entry(path, r.line, r.specification, r.block[0]))
    )
    return RequirementsText(
        source, tuple(entries), tuple(o for o in lock.options if o.startswith("-"))
    )


def _entry(path: str, line: int, code: str, offset: int) -> LockEntry | None:
    try:
        requirement = Requirement(" ".join(code.split())) if len(code) < _MAX_REQUIREMENT else None
    except (ValueError, RecursionError):
        return None
    if requirement is None or requirement.url or requirement.name.endswith((".whl", ".tar.gz")):
        return None
    clauses = code.partition(";")[0].rstrip()
    exact = _EXACT.search(clauses)
    exact = exact if exact and "*" not in exact[1] and exact[1][0].isdigit() else None
    others = [str(c) for c in requirement.specifier if not (exact and c.version == exact[1])]
    return LockEntry(
        path,
        line,
        canonicalize_name(requirement.name),
        frozenset(requirement.extras),
        ",".join(sorted(others)),
        str(requirement.marker or ""),
        exact[1] if exact else "",
        (offset + exact.start(1), offset + exact.end(1)) if exact else (0, 0),
        (offset + len(clauses), offset + len(code.rstrip())),
    )


def _project_entries(path: str, text: str) -> Iterator[LockEntry]:
    try:
        data = tomllib.loads(text)
        project = data.get("project", {})
        groups = [
            project.get("dependencies", ()),
            *project.get("optional-dependencies", {}).values(),
            *data.get("dependency-groups", {}).values(),
        ]
        wanted = {item.partition(";")[0] for g in groups for item in g if isinstance(item, str)}
    except (tomllib.TOMLDecodeError, AttributeError, TypeError, RecursionError) as error:
        raise UserError(f"not a valid pyproject.toml: {error}", path) from None
    for found in _TOML_STRING.finditer(text):
        if found.lastindex and found[found.lastindex].partition(";")[0] in wanted:
            line = text.count("\n", 0, found.start()) + 1
            code = found[found.lastindex].replace('\\"', '"')
            if entry := _entry(path, line, code, found.start(found.lastindex)):
                yield entry
