"""What applies to every build: .bazelrc, Bazel's version, platforms and toolchains."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from bzlyard.affected.revisions import Revisions
from bzlyard.affected.symbols import Reader
from bzlyard.base.errors import UserError
from bzlyard.bazel.rc import read_rc
from bzlyard.graph.model import Externals
from bzlyard.graph.patterns import Pattern, parse_pattern

_GLOBAL_FILES = (
    ".bazelversion",
    ".bazeliskrc",
    "platform_mappings",
    "tools/bazel",
    "tools/build_rules/prelude_bazel",
)
# The commands whose options `bazel test` and `bazel coverage` inherit.
_TEST_COMMANDS = ("startup", "common", "always", "build", "test", "coverage")
# Flags whose value only looks like a label, and those whose value may be a file that is read.
_FILTER_FLAGS = ("--instrumentation_filter", "--per_file_copt", "--test_filter")
_FILE_FLAGS = ("--platform_mappings", "--run_under", "--workspace_status_command")
_LABEL_VALUE = re.compile(r"(?:^|[=, ])((?:@[\w.+~@-]*)?//[^\s,=%]*)")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `affected` section of bzlyard.yaml."""

    everything: list[str] = []
    """Globs of paths whose change selects everything."""
    ignore: list[str] = []
    """Globs of paths whose change selects nothing."""
    always_tags: list[str] = []
    """Targets with one of these tags are selected by any change."""
    repositories: dict[str, list[str]] = {}
    """All the repositories that an absent one uses."""
    uncertain: Literal["package", "always"] = "package"
    """Which changes select an uncertain target, besides those that its edges show."""


class Root(NamedTuple):
    """Targets that any build may use although no edge leads to them."""

    pattern: Pattern
    role: str


def global_roots(
    root: Path, externals: Externals, read: Reader, flags: Sequence[str] = ()
) -> list[Root]:
    """`flags` are those that Bazel gets besides .bazelrc, each as one word."""
    named = [(text, "is a registered toolchain or platform") for text in externals.registered]
    for words in _options(root, read):
        for word in words[1:]:
            named += [(text, "is named in .bazelrc") for text in _LABEL_VALUE.findall(word)]
    for name, _, value in (flag.partition("=") for flag in flags):
        texts = [] if name in _FILTER_FLAGS else _LABEL_VALUE.findall(f"{name[2:]} {value}")
        named += [(text, f"is named by {name}") for text in texts]
    roots = []
    for text, role in dict.fromkeys(named):
        try:
            pattern = parse_pattern(text, "", externals.names)
        except UserError:
            continue
        if not pattern.negative:
            roots.append(Root(pattern, role))
    return roots


def files_in_flags(flags: Sequence[str]) -> dict[str, str]:
    """The paths that flags make part of every build, each with a reason."""
    return {
        _as_path(word): f"{name} names it"
        for name, _, value in (flag.partition("=") for flag in flags)
        if name in _FILE_FLAGS
        for word in value.split()
    }


def global_changes(
    revisions: Revisions, settings: Settings, files: Mapping[str, str]
) -> Iterator[str]:
    """The changes that can alter any target. `files` are further such paths, with reasons."""
    options = _options(revisions.head.root, revisions.new_text)
    if _options(revisions.head.root, revisions.old_text) != options:
        yield "the options in .bazelrc or its imports changed"
    if revisions.base.externals.registered != revisions.head.externals.registered:
        yield "the registered toolchains or platforms changed"
    programs = {
        _as_path(word)
        for words in options
        for argument in words[1:]
        if "/" in argument or "." in argument
        for word in argument.split()
    }
    for path, status in revisions.changed.items():
        if status == "unknown":
            yield (
                f"cannot tell who uses {path}: it is a submodule that lacks the old commit, a link "
                "that led to a folder or out of the repository, or a name that is not UTF-8"
            )
        elif path in _GLOBAL_FILES or posixpath.basename(path) == "REPO.bazel":
            if path == "tools/bazel" or _differs(revisions, path):
                yield revisions.describe(path)
        elif path in programs:
            yield f"{revisions.describe(path)}, and .bazelrc names it"
        elif path in files:
            yield f"{revisions.describe(path)}, and {files[path]}"
        elif any(fnmatchcase(path, glob) for glob in settings.everything):
            yield f"{revisions.describe(path)}, and `affected.everything` lists it"


def _as_path(word: str) -> str:
    return word.rpartition("=")[2].replace("%workspace%/", "").removeprefix("./")


def _differs(revisions: Revisions, path: str) -> bool:
    old, new = revisions.old_text(path) or "", revisions.new_text(path) or ""
    return old.strip() != new.strip()


def _options(root: Path, read: Reader) -> list[list[str]]:
    """The options that bear on tests, each after its command, and what Bazel would refuse."""
    rc = read_rc(root, lambda path: None if (text := read(path)) is None else text.encode())
    return [
        [f"{option.command}:{option.config}{option.conditions}", option.text]
        for option in rc.options
        if option.command in _TEST_COMMANDS
    ] + [[problem.message] for problem in rc.problems]
