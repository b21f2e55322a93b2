"""The two sides of a comparison."""

import os
import posixpath
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from bzlyard.affected.symbols import Symbols, changed_definitions, same_code
from bzlyard.base.files import decode, read_bytes
from bzlyard.base.workspace import BUILD_NAMES, ROOT_MARKERS
from bzlyard.graph.label import Label, package_id, repo_of
from bzlyard.graph.model import Externals, Graph, Package, Target
from bzlyard.graph.walks import reachable

STARLARK_ENDINGS = (".bzl", ".scl")
_STARLARK_NAMES = (*BUILD_NAMES, *ROOT_MARKERS, "WORKSPACE.bzlmod")
_CODE_WORD = re.compile(r'''#.*|"""(?s:.*?)"""|["']([^"'\n]*)["']|(\w+)''')


def read_file(root: Path, path: str) -> str | None:
    """A file's text, or None where Bazel could not read one either."""
    return _decoded(read_data(root, path))


def read_data(root: Path, path: str) -> bytes | None:
    try:
        return read_bytes(root / path)
    except (OSError, ValueError):
        return None


def _decoded(data: bytes | None) -> str | None:
    return None if data is None else decode(data)


def _code_words(text: str) -> list[str]:
    """A text's names and one-line strings, without comments and docstrings."""
    return [string or name for string, name in _CODE_WORD.findall(text) if string or name]


def is_starlark(path: str) -> bool:
    """Whether Bazel evaluates a file of this name."""
    name = posixpath.basename(path)
    return name in _STARLARK_NAMES or name.endswith((*STARLARK_ENDINGS, ".MODULE.bazel"))


class Revisions:
    """The merge base and the working tree. `base` is `head` if no change can alter the graph.

    `changed` gives each path's status, and `old` its contents at the merge base.
    """

    def __init__(
        self,
        base: Graph,
        head: Graph,
        changed: Mapping[str, str],
        old: Callable[[str], bytes | None],
    ) -> None:
        self.base = base
        self.head = head
        self.changed = changed
        self.old_symbols = Symbols(base, self.old_text)
        self.new_symbols = Symbols(head, self.new_text)
        self._old = old
        self._same_code: dict[str, bool] = {}

    def new_data(self, path: str) -> bytes | None:
        return read_data(self.head.root, path)

    def old_data(self, path: str) -> bytes | None:
        return self._old(path) if path in self.changed else self.new_data(path)

    def new_text(self, path: str) -> str | None:
        return _decoded(self.new_data(path))

    def old_text(self, path: str) -> str | None:
        return _decoded(self.old_data(path))

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self.head.root / path)

    def differs(self, path: str) -> bool:
        """Whether a file changed; in Starlark, by more than comments, documentation and layout."""
        if self.changed.get(path) != "changed" or not is_starlark(path):
            return path in self.changed
        if path not in self._same_code:
            old, new = self.old_text(path) or "", self.new_text(path) or ""
            # Parsing a large BUILD file twice costs more than the rest of a small answer.
            is_build_file = posixpath.basename(path) in BUILD_NAMES
            may_be_same = not is_build_file or _code_words(old) == _code_words(new)
            self._same_code[path] = may_be_same and same_code(old, new)
        return not self._same_code[path]

    def describe(self, path: str) -> str:
        """The first step of a chain."""
        status = self.changed[path]
        return f"{path} was {status}" if status in ("added", "deleted") else f"{path} changed"

    @cached_property
    def starlark(self) -> set[Label]:
        """The labels of the .bzl files whose code changed."""
        paths = [path for path in self.changed if path.endswith(STARLARK_ENDINGS)]
        paths = list(filter(self.differs, paths))
        return {label for path in paths for label in labels_of(self.head.externals, path)}

    def changed_code(self, definitions: set[str]) -> dict[str, str]:
        """For each rule or macro whose code differs, a changed symbol that it uses."""
        if not self.starlark:
            return {}
        return changed_definitions(self.old_symbols, self.new_symbols, definitions)

    def is_call_changed(self, old: Target, new: Target) -> bool:
        """Whether the statement that makes a target differs, or any code that it reaches."""
        try:
            before, after = (
                symbols.call_code(f"{target.package}:{posixpath.basename(path)}", int(line))
                for symbols, target in ((self.old_symbols, old), (self.new_symbols, new))
                for path, _, line in [target.location.rpartition(":")]
            )
        except RecursionError:  # An expression too long to compare.
            return True
        return before != after

    def changed_input(self, package: Package, repositories: Container[str] = ()) -> str:
        """A change to a package's BUILD file or to what it loads; empty if there is none."""
        if self.differs(package.build_file):
            return self.describe(package.build_file)
        loads: Iterable[Label] = (*package.loads, *package.absent_loads)
        if package.error and (self.starlark or repositories):  # It stopped before its last load.
            build_file = f"{package.name}:{posixpath.basename(package.build_file)}"
            loads = reachable([build_file, *loads], self.new_symbols.loads)
        for file in loads if self.starlark or repositories else ():
            if file in self.starlark or repo_of(file) in repositories:
                return f"{file} changed"
        return ""

    def lost_file(self, package: str) -> str:
        """The deletion of one of a package's files, which a glob may have held; empty if none."""
        paths = (path for path, _ in self.owned.get(package, ()))
        return next((self.describe(p) for p in paths if self.changed[p] == "deleted"), "")

    def removed_packages(self) -> dict[str, str]:
        """The folders that lost their last BUILD file, each with that file."""
        return {
            folder: path
            for path, status in self.changed.items()
            for folder, name in [posixpath.split(path)]
            if status == "deleted"
            and name in BUILD_NAMES
            and not any(self.is_file(posixpath.join(folder, other)) for other in BUILD_NAMES)
        }

    @cached_property
    def owned(self) -> dict[str, list[tuple[str, str]]]:
        """For each loaded package, its changed files: the path, and the part inside the package."""
        found: dict[str, list[tuple[str, str]]] = {}
        for path in self.changed:
            for repo, inside in places_of(self.head.externals, path):
                for folder in (*folders_above(inside), ""):
                    if (package := package_id(repo, folder)) in self.head.packages:
                        name = inside[len(folder) :].lstrip("/")
                        found.setdefault(package, []).append((path, name))
                        break
        return found


def places_of(externals: Externals, path: str) -> Iterator[tuple[str, str]]:
    """Each (repository, path inside it) under which a file of the checkout is known."""
    if not path.startswith("../"):
        yield "", path
    for repo, folder in externals.paths.items():
        if folder in ("", "."):
            yield repo, path
        elif path.startswith(f"{folder}/"):
            yield repo, path[len(folder) + 1 :]


def labels_of(externals: Externals, path: str) -> Iterator[Label]:
    """Every label that could name a file, whichever folder above it is the package."""
    for repo, inside in places_of(externals, path):
        parts = inside.split("/")
        for cut in reversed(range(len(parts))):
            yield f"{package_id(repo, '/'.join(parts[:cut]))}:{'/'.join(parts[cut:])}"


def folders_above(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path.strip("/")):
        yield path
