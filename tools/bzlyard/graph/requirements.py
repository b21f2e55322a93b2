"""The one parser of Python requirement files and locks, as pip-compile and uv write them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

Span = tuple[int, int]

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_COMMENT = re.compile(r"(?<!\S)#|(?<=\\)#")
_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:$|[\[(=<>!~@;]|--)")
_OPTION = re.compile(r"\s--?[a-zA-Z]")
_HASH = re.compile(r"--hash[=\s]\s*(\w+:\w+)")
_VIA = re.compile(r"#[ \t]*via\b([^\r\n]*(?:[\r\n]+[ \t]*#  [^\r\n]*)*)")
_TRAILING = re.compile(r"(?:[ \t]*#[ \t]*via\b.*\n?)?(?:[ \t]+#[^\r\n]*(?:\r\n|\r|\n|\Z))*")


class Requirement(NamedTuple):
    """One entry. Spans are offsets into the file's text."""

    name: str
    """As `normalize` spells it."""
    line: int
    code: str
    """The text from the start of `block`, with blanks for comments and continuations."""
    block: Span
    """Its lines, with the indented comments below."""
    via_written: tuple[str, ...]
    via_span: Span | None

    @property
    def words(self) -> frozenset[str]:
        """All that pip reads of it: version, markers and hashes."""
        return frozenset(self.code.split())

    @property
    def specification(self) -> str:
        """The PEP 508 part of `code`, before options such as `--hash`."""
        option = _OPTION.search(self.code)
        return self.code[: option.start()] if option else self.code

    @property
    def hashes(self) -> tuple[Span, ...]:
        start = self.block[0]
        return tuple((start + h.start(1), start + h.end(1)) for h in _HASH.finditer(self.code))

    @property
    def via(self) -> tuple[str, ...]:
        """The distributions, or the input files, that ask for it."""
        return tuple(u if " " in u else normalize(u.partition("[")[0]) for u in self.via_written)


class Lock(NamedTuple):
    """A name may have several entries, with different markers."""

    entries: tuple[Requirement, ...]
    options: tuple[str, ...]
    """The lines that name no distribution, such as `--index-url`, `-r` and paths."""


def normalize(name: str) -> str:
    """A distribution's name as rules_python spells it in labels."""
    return re.sub(r"[-_.]+", "_", name).lower()


def parse_lock(text: str) -> Lock:
    entries, options = [], []
    for number, start, code in _logical_lines(text):
        named = _NAME.match(code)
        if named is None:
            options.append(" ".join(code.split()))
            continue
        trailing = _TRAILING.match(text, start + len(code))
        end = trailing.end() if trailing else start + len(code)
        via = _VIA.search(text, start, end)
        users = tuple(filter(None, map(str.strip, re.split("[#,]", via[1])))) if via else ()
        name, via_span = normalize(named[1]), via.span() if via else None
        entries.append(Requirement(name, number, code, (start, end), users, via_span))
    return Lock(tuple(entries), tuple(options))


def _logical_lines(text: str) -> Iterator[tuple[int, int, str]]:
    """Each line's number, offset and text, with blanks for comments and continuations."""
    pending: list[str] = []
    first = start = 0
    for number, line in enumerate(_LINE.finditer(text), 1):
        if not pending:
            first, start = number, line.start()
        code = (_COMMENT.split(line[1], 1)[0] if "#" in line[1] else line[1]).rstrip()
        pending.append(code.removesuffix("\\").ljust(len(line[0])))
        if not code.endswith("\\"):
            if (joined := "".join(pending)).strip():
                yield first, start, joined
            pending = []
