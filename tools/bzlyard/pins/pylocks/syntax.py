"""Requirement files with the place of each part, so that an edit changes nothing else."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bzlyard.base.errors import UserError
from bzlyard.graph.edit.source import Source

Span = tuple[int, int]

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_COMMENT = re.compile(r"(?<!\S)#|(?<=\\)#")
_OPTION = re.compile(r"\s--?[a-zA-Z]")
_HASH = re.compile(r"--hash[=\s]\s*(\w+:\w+)")
_EXACT = re.compile(r"===?\s*([^\s,;)]+)")
_VIA = re.compile(r"#[ \t]*via\b([^\r\n]*(?:[\r\n]+[ \t]*#  [^\r\n]*)*)")
_TRAILING = re.compile(r"(?:[ \t]+#[^\r\n]*(?:\r\n|\r|\n|\Z))*")
_TOML_STRING = re.compile(r"""#.*|"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'""")
_MAX_REQUIREMENT = 4_000


@dataclass(frozen=True, eq=False)
class Entry:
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
class File:
    """`text` keeps its line ends. `options` are the lines such as `-r other.txt`."""

    source: Source
    entries: tuple[Entry, ...]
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


def parse(path: str, data: bytes) -> File:
    """Lines that are no requirement on an index, such as URLs and paths, are passed over."""
    source = Source(path, data)
    text = source.text
    if path.endswith(".toml"):
        return File(source, tuple(_project_entries(path, text)))
    entries, options = [], []
    for number, start, code in _logical_lines(text):
        if code.lstrip().startswith("-"):
            options.append(" ".join(code.split()))
            continue
        option = _OPTION.search(code)
        entry = _entry(path, number, code[: option.start()] if option else code, start)
        if entry is None:
            continue
        trailing = _TRAILING.match(text, start + len(code))
        end = trailing.end() if trailing else start + len(code)
        via = _VIA.search(text, start, end)
        users = (user.strip() for user in re.split(r"[#,]", via[1])) if via else ()
        entry = replace(
            entry,
            block=(start, end),
            hashes=tuple((start + h.start(1), start + h.end(1)) for h in _HASH.finditer(code)),
            via=tuple(filter(None, users)),
            via_span=via.span() if via else None,
        )
        entries.append(entry)
    return File(source, tuple(entries), tuple(options))


def _logical_lines(text: str) -> Iterator[tuple[int, int, str]]:
    """Each line's number, offset and text, with blanks for comments and continuations."""
    pending: list[str] = []
    first = start = 0
    for number, line in enumerate(_LINE.finditer(text), 1):
        if not pending:
            first, start = number, line.start()
        code = _COMMENT.split(line[1], 1)[0].rstrip()
        pending.append(code.removesuffix("\\").ljust(len(line[0])))
        if not code.endswith("\\"):
            if (joined := "".join(pending)).strip():
                yield first, start, joined
            pending = []


def _entry(path: str, line: int, code: str, offset: int) -> Entry | None:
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
    return Entry(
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


def _project_entries(path: str, text: str) -> Iterator[Entry]:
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
