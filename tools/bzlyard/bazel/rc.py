"""Reads .bazelrc files as Bazel's client does, and expands their configs as its server does."""

import operator
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.bazel.flags import is_on, is_pattern, joined_words

Reader: TypeAlias = Callable[[str], bytes | None]
"""Gives a file by its path from the root, or by an absolute one; None if it cannot be read."""

WORKSPACE_RC = ".bazelrc"
HOST_CONFIG = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
"""The config that `--enable_platform_specific_config` stands for on this machine."""

_INHERITED = {
    "startup": ("startup",),
    "test": ("always", "common", "build", "test"),
    "coverage": ("always", "common", "build", "test", "coverage"),
    "fetch": ("always", "common", "build", "test", "fetch"),
    **{name: ("always", "common", "build", name) for name in ("run", "cquery", "aquery", "info")},
}
_IMPORT_WORDS = {"import": 2, "try-import": 2, "try-import-if-bazel-version": 3}
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_CONDITION = re.compile(r"(<=?|>=?|==|!=|~)(\d+(?:\.\d+){0,2})([-+]\S*)?")
_LINE = re.compile(r"(?:\\\r?\n|[^\n])*+\n?")
_CONTINUATION = re.compile(r"\\\r?\n")
# A backslash escapes inside both kinds of quotes, and an open quote ends with its line.
_WORD = re.compile(r"""#.*|(?:\\.?|"(?:\\.?|[^"\\])*+"?|'(?:\\.?|[^'\\])*+'?|[^ \t\r#"'\\])++""")
_QUOTING = re.compile(r"""\\(.?)|"((?:\\.?|[^"\\])*+)"?|'((?:\\.?|[^'\\])*+)'?""")
_ESCAPE = re.compile(r"\\(.?)")
_MAX_BYTES = 8 * 2**20
_MAX_IMPORTS = 1000
_MAX_DEPTH = 100
_MAX_FLAGS = 100_000


class Option(NamedTuple):
    """One flag as a single `--name=value` word, or a target pattern."""

    text: str
    path: str = ""
    """Its file: from the root, or absolute outside the workspace. Empty on the command line."""
    line: int = 0
    command: str = ""
    config: str = ""
    conditions: tuple[str, ...] = ()
    """Those of the `try-import-if-bazel-version` lines that led to it, such as `>=8.0.0`."""

    @property
    def location(self) -> str:
        return f"{self.path}:{self.line}" if self.path else "the command line"


class RcProblem(NamedTuple):
    """A line that Bazel refuses, or does not read as it was meant."""

    location: str
    message: str


class Rc(NamedTuple):
    """The options of every command and config, in the order of reading."""

    options: tuple[Option, ...]
    files: tuple[str, ...]
    """Every file that was looked for, present or not."""
    problems: tuple[RcProblem, ...]

    def expand(
        self, flags: Sequence[str] = (), command: str = "test", version: str = ""
    ) -> list[Option]:
        """The options that `bazel COMMAND FLAGS` ends up with; the last of a name wins.

        A conditional import counts unless Bazel's `version` rules it out. A `--config` is replaced
        by its options; one that is not defined, or that includes itself, stays.
        """
        sections: dict[tuple[str, str], list[Option]] = defaultdict(list)
        for option in self.options:
            if all(_may_hold(condition, version) for condition in option.conditions):
                sections[option.command, option.config].append(option)
        commands = _INHERITED.get(command, ("always", "common", command))

        def section(config: str) -> list[Option]:
            return [option for name in commands for option in sections.get((name, config), ())]

        if command == "startup":
            return [*section(""), *section(HOST_CONFIG), *map(Option, flags)]
        found = _expanded([*section(""), *map(Option, flags)], section)
        for index in reversed(range(len(found))):
            state = is_on([found[index].text], "enable_platform_specific_config")
            if state:
                found[index + 1 : index + 1] = _expanded(section(HOST_CONFIG), section)
            if state is not None:
                break
        return found


def read_rc(root: Path, read: Reader | None = None, *, machine: bool = False) -> Rc:
    """Reads the workspace's rc file with its imports; with `machine`, the system's and user's too.

    `read` stands for the disk, so that another revision can be read.
    """
    paths = [WORKSPACE_RC]
    if machine:
        named = filter(None, os.environ.get("BAZELRC", "").split(","))
        paths = ["/etc/bazel.bazelrc", *paths, os.path.expanduser("~/.bazelrc"), *named]
    parser = _Parser(root, read)
    files = [file for path in dict.fromkeys(map(parser.name, paths)) for file in parser.parse(path)]
    return Rc(tuple(parser.options), tuple(dict.fromkeys(files)), tuple(parser.problems))


def effective_flags(root: Path, flags: Sequence[str], command: str = "test") -> list[str]:
    """The flags that `bazel COMMAND FLAGS` ends up with on this machine.

    What Bazel would refuse, such as an unknown config, is left for Bazel to report.
    """
    options = _effective_options(root, flags, command)
    return [o.text for o in options if o.text.startswith("-") and not is_pattern(o.text)]


def refuse_rc_patterns(root: Path, flags: Sequence[str]) -> None:
    """Bazel would add them to every command, so that no selection could leave their tests out."""
    for option in _effective_options(root, flags, "test"):
        if option.path and is_pattern(option.text):
            raise UserError(
                f"Bazel would add the pattern {option.text} to any selection of tests; "
                "move it from the rc file to the job's `patterns`",
                option.location,
            )


def _effective_options(root: Path, flags: Sequence[str], command: str) -> list[Option]:
    return read_rc(root, machine=True).expand(flags, command, pinned_version(root))


def pinned_version(root: Path) -> str:
    """The version of Bazel that Bazelisk would start; empty if none is pinned."""
    pinned = os.fsdecode(_read_disk(root, ".bazelversion") or b"").strip().partition("\n")[0]
    return os.environ.get("USE_BAZEL_VERSION") or pinned.strip()


def rc_files(root: Path) -> Iterator[str]:
    """.bazelrc and all that it imports from the workspace. Each is read after it is yielded."""
    seen = set()
    for path in _Parser(root, None).parse(WORKSPACE_RC):
        if path not in seen and not os.path.isabs(path):
            seen.add(path)
            yield path


def tokenize(line: str) -> list[str]:
    """The words of one line. Unlike in a shell, `#` starts a comment inside a word too."""
    words = (_QUOTING.sub(_unquoted, word) for word in _WORD.findall(line) if word[0] != "#")
    return list(filter(None, words))


def _unquoted(found: re.Match[str]) -> str:
    return found[1] or _ESCAPE.sub(r"\1", found[2] or found[3] or "")


class _Parser:
    def __init__(self, root: Path, read: Reader | None) -> None:
        self.options: list[Option] = []
        self.problems: list[RcProblem] = []
        self._root = str(root)
        self._read = read or (lambda path: _read_disk(root, path))
        self._stack: list[str] = []
        self._bytes = self._imports = 0

    def name(self, written: str) -> str:
        """Bazel runs in the root, so a relative import starts there."""
        relative = written.removeprefix("%workspace%/")
        path = os.path.normpath(relative if relative == written else relative.lstrip("/"))
        return path.removeprefix(f"{self._root}/")

    def parse(
        self, path: str, conditions: tuple[str, ...] = (), required_at: str = ""
    ) -> Iterator[str]:
        """Collects a file's options, and yields each file's name just before it is read."""
        yield path
        if (data := self._read(path)) is None:
            if required_at:
                self.problems.append(RcProblem(required_at, f"cannot read {path} to import it"))
            return
        self._bytes += len(data)
        self._imports += 1
        self._stack.append(path)
        if self._bytes > _MAX_BYTES or self._imports > _MAX_IMPORTS or self._stack[_MAX_DEPTH:]:
            raise UserError(
                f"the rc files are over the limit of {_MAX_BYTES >> 20} MiB in all, "
                f"{_MAX_IMPORTS} imports or {_MAX_DEPTH} levels",
                path,
            )
        for line, words in _lines(os.fsdecode(data)):
            if words[0] in _IMPORT_WORDS:
                yield from self._import(words, f"{path}:{line}", conditions)
                continue
            if words[0].startswith("\ufeff") and words[1:]:
                message = "Bazel skips this line because of its byte order mark; remove the mark"
                self.problems.append(RcProblem(f"{path}:{line}", message))
            command, _, config = words[0].partition(":")
            self.options += [
                Option(text, path, line, command, config, conditions)
                for text, _ in joined_words(words[1:])
            ]
        self._stack.pop()

    def _import(self, words: list[str], place: str, conditions: tuple[str, ...]) -> Iterator[str]:
        kind, *condition, written = words if words[1:] else [*words, ""]
        if len(words) != _IMPORT_WORDS[kind] or not all(map(_CONDITION.fullmatch, condition)):
            usage = "a condition such as >=8.0.0, and a path" if "if" in kind else "one path"
            self.problems.append(RcProblem(place, f"`{kind}` takes {usage}"))
        elif (path := self.name(written)) in self._stack:
            self.problems.append(RcProblem(place, f"the imports loop back to {path}"))
        else:
            yield from self.parse(path, (*conditions, *condition), place * (kind == "import"))


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """The words of each line that has any, with the number of the line on which it starts."""
    number = 1
    for line in _LINE.findall(text):
        if words := tokenize(_CONTINUATION.sub("", line).strip(" \t\r\n\v\f")):
            yield number, words
        number += line.count("\n")


def _read_disk(root: Path, path: str) -> bytes | None:
    try:
        return read_bytes(root / path)
    except (OSError, ValueError):
        return None


def _expanded(options: list[Option], section: Callable[[str], list[Option]]) -> list[Option]:
    found: list[Option] = []
    stack: list[tuple[Option, tuple[str, ...]]] = [(option, ()) for option in reversed(options)]
    for _ in range(_MAX_FLAGS):
        if not stack:
            return found
        option, inside = stack.pop()
        name = option.text[len("--config=") :] if option.text.startswith("--config=") else ""
        if name and name not in inside and (members := section(name)):
            stack += [(member, (*inside, name)) for member in reversed(members)]
        else:
            found.append(option)
    raise UserError(f"the configs expand to more than {_MAX_FLAGS} flags", WORKSPACE_RC)


def _may_hold(condition: str, version: str) -> bool:
    """False only if `version` is a release that the condition rules out."""
    found = _CONDITION.fullmatch(condition)
    if not found or found[3] or not re.fullmatch(r"\d{1,9}\.\d{1,9}\.\d{1,9}", version):
        return True
    have, want = ([int(part[:9]) for part in text.split(".")] for text in (version, found[2]))
    if found[1] == "~":
        return have >= want and have[: len(want[:2])] == want[:2]
    return bool(_COMPARISONS[found[1]](have, want))
