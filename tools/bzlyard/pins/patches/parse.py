"""Reads a patch file by the rules of Bazel's own patcher, which are stricter than GNU patch's."""

import posixpath
import re
from dataclasses import dataclass, field
from typing import NamedTuple

Lines = tuple[bytes, ...]

_HUNK = re.compile(rb"@@\s+-(\d{1,9})(?:,(\d{1,9}))?\s+\+(\d{1,9})(?:,(\d{1,9}))?\s+@@")
_GIT_LINES = (
    *(b"old mode ", b"deleted file mode ", b"copy from ", b"copy to ", b"rename old "),
    *(b"rename new ", b"similarity index ", b"dissimilarity index ", b"index "),
)
_ANNOUNCEMENTS = (b"diff ", b"Index: ", b"====")


class PatchError(Exception):
    """Why Bazel would refuse a patch. `line` is in the patch file."""

    def __init__(self, message: str, line: int, hunk: "Hunk | None" = None) -> None:
        super().__init__(message)
        self.message, self.line, self.hunk = message, line, hunk


class Hunk(NamedTuple):
    """Positions count from 0, and `line`, in the patch file, from 1."""

    old_position: int
    new_position: int
    header: bytes
    body: Lines
    line: int

    def side(self, signs: bytes) -> Lines:
        return tuple(line[1:] for line in self.body if line[:1] in signs)

    @property
    def before(self) -> Lines:
        return self.side(b" -")

    @property
    def after(self) -> Lines:
        return self.side(b" +")

    @property
    def text(self) -> str:
        return b"\n".join((self.header, *self.body)).decode(errors="replace")


@dataclass
class Section:
    """What a patch does to one file. It is the patch's lines `start:end`; None is /dev/null."""

    start: int
    end: int = 0
    old: str | None = None
    new: str | None = None
    hunks: list[Hunk] = field(default_factory=list)
    executable: bool | None = None
    headers: bytes = b""
    """The first characters of the `---` and `+++` lines that were seen."""
    is_git: bool = False
    rename_lines: int = 0

    @property
    def is_rename(self) -> bool:
        return self.rename_lines == 2

    @property
    def paths(self) -> set[str]:
        return {path for path in (self.old, self.new) if path}


class Patch(NamedTuple):
    """`error` is set, and `sections` are those before it, where the file is malformed."""

    path: str
    data: bytes
    sections: tuple[Section, ...]
    error: PatchError | None = None

    @property
    def paths(self) -> set[str]:
        """The files that it touches."""
        return {path for section in self.sections for path in section.paths}


def parse_patch(path: str, data: bytes, strip: int, *, lenient: bool = False) -> Patch:
    """`lenient` also takes what only GNU patch does."""
    parser = _Parser(data.splitlines(), strip, lenient)
    try:
        parser.run()
    except PatchError as error:
        return Patch(path, data, tuple(parser.sections), error)
    return Patch(path, data, tuple(parser.sections))


class _Parser:
    def __init__(self, lines: list[bytes], strip: int, lenient: bool) -> None:
        self.sections: list[Section] = []
        self._lines, self._strip, self._lenient = lines, strip, lenient
        self._section = Section(0)
        self._index = 0

    def run(self) -> None:
        while self._index < len(self._lines):
            line, section = self._lines[self._index], self._section
            if line.startswith((b"--- ", b"+++ ")):
                self._file_header(line)
            elif found := _HUNK.match(line):
                self._hunk(found)
            elif not (section.is_git and self._git_line(line)):
                self._finish(self._index + line.startswith(b"\\"))
                self._begin(line)
            self._index += 1
        self._finish(self._index)

    def _begin(self, line: bytes) -> None:
        is_announced = line.startswith(_ANNOUNCEMENTS)
        self._section = section = Section(self._index + (not is_announced))
        section.is_git = line.startswith(b"diff --git ")
        if section.is_git and len(words := line.split(b" ")) >= 4:
            section.old, section.new = (self._inside(self._stripped(w)) for w in words[2:4])

    def _finish(self, end: int) -> None:
        section = self._section
        section.end = end
        if section.headers and not section.hunks and not self._lenient:
            raise self._error("a `---` or `+++` line is followed by no hunk")
        if section.hunks or section.is_rename or section.executable is not None:
            self.sections.append(section)

    def _file_header(self, line: bytes) -> None:
        if self._section.hunks:
            if not self._lenient:
                raise self._error("Bazel needs a `diff` line or an empty line before each file")
            self._finish(self._index)
            self._section = Section(self._index)
        name = line[4:].partition(b"\t")[0].strip()
        path = None
        if name != b"/dev/null":
            path = self._inside(self._stripped(name))
            if path is None:
                raise self._error(f"no file name is left at strip level {self._strip}")
        self._section.headers += line[:1]
        setattr(self._section, "old" if line.startswith(b"-") else "new", path)

    def _git_line(self, line: bytes) -> bool:
        section = self._section
        if line.startswith(b"rename from "):
            section.old = section.old or self._inside(line[12:].strip())
            section.rename_lines += 1
        elif line.startswith(b"rename to "):
            section.new = section.new or self._inside(line[10:].strip())
            section.rename_lines += 1
        elif line.startswith((b"new mode ", b"new file mode ")):
            owner = line.rpartition(b"mode ")[2][3:4]
            if not owner or owner not in b"01234567":
                raise self._error("the file mode is malformed")
            section.executable = owner in b"1357"
        else:
            return line.startswith(_GIT_LINES)
        return True

    def _hunk(self, header: re.Match[bytes]) -> None:
        if self._section.headers[:2] != b"-+":
            raise self._error("a hunk must follow `---` and `+++` lines, or another hunk, directly")
        start, body = self._index, []
        old, new = (1 if size is None else int(size) for size in (header[2], header[4]))
        while old > 0 or new > 0:
            self._index += 1
            line = (self._lines[self._index] or b" ") if self._index < len(self._lines) else b"$"
            if _HUNK.match(line) and not self._lenient:
                self._index -= 1  # Bazel lets the next hunk's header end one that is too short.
                break
            if line.startswith(b"\\"):
                if self._lenient:
                    continue
                raise self._error(
                    "Bazel cannot read `\\ No newline` inside a hunk; delete the line"
                )
            old, new = old - (line[:1] in b" -"), new - (line[:1] in b" +")
            if line[:1] not in b" -+" or min(old, new) < 0:
                raise self._error("the hunk does not have the number of lines that its header says")
            body.append(line)
        positions = (max(int(number) - 1, 0) for number in (header[1], header[3]))
        hunk = Hunk(next(positions), next(positions), self._lines[start], tuple(body), start + 1)
        self._section.hunks.append(hunk)

    def _stripped(self, name: bytes) -> bytes:
        parts = name.split(b"/", self._strip)
        return parts[-1] if len(parts) > self._strip else b""

    def _inside(self, name: bytes) -> str | None:
        path = posixpath.normpath(name.decode(errors="surrogateescape"))
        if f"{path}/".startswith(("/", "../")) or "\0" in path:
            raise self._error(f"{path} lies outside the repository")
        return None if path == "." else path

    def _error(self, message: str) -> PatchError:
        return PatchError(message, min(self._index + 1, len(self._lines)))
