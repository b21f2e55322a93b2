"""The two sides of a comparison."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from bzlyard.affected.symbols import Symbols, changed_definitions
from bzlyard.base.files import decode, read_bytes
from bzlyard.graph.label import Label, package_id
from bzlyard.graph.model import Externals, Graph, Target

STARLARK_ENDINGS = (".bzl", ".scl")


def read_file(root: Path, path: str) -> str | None:
    """A file's text, or None where Bazel could not read one either."""
    try:
        return decode(read_bytes(root / path))
    except (OSError, ValueError):
        return None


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
        self._old = old

    def new_text(self, path: str) -> str | None:
        return read_file(self.head.root, path)

    def old_text(self, path: str) -> str | None:
        if path not in self.changed:
            return self.new_text(path)
        data = self._old(path)
        return None if data is None else decode(data)

    def describe(self, path: str) -> str:
        """The first step of a chain."""
        status = self.changed[path]
        return f"{path} was {status}" if status in ("added", "deleted") else f"{path} changed"

    @cached_property
    def starlark(self) -> set[Label]:
        """The labels of the changed .bzl files."""
        paths = [path for path in self.changed if path.endswith(STARLARK_ENDINGS)]
        return {label for path in paths for label in labels_of(self.head.externals, path)}

    def changed_code(self, definitions: set[str]) -> dict[str, str]:
        """For each rule or macro whose code differs, a changed symbol that it uses."""
        return changed_definitions(*self._symbols, definitions) if self.starlark else {}

    def is_call_changed(self, old: Target, new: Target) -> bool:
        """Whether the statement that makes a target differs, or any code that it reaches."""
        try:
            before, after = (
                symbols.call_code(f"{target.package}:{posixpath.basename(path)}", int(line))
                for symbols, target in zip(self._symbols, (old, new), strict=True)
                for path, _, line in [target.location.rpartition(":")]
            )
        except RecursionError:  # An expression too long to compare.
            return True
        return before != after

    def transition_labels(self, definitions: set[str]) -> dict[str, set[Label]]:
        """For each rule, what its transitions may set a flag or the platform to."""
        loads = {file for package in self.head.packages.values() for file in package.loads}
        paths = filter(None, map(self.head.checkout_path, loads))
        if not any("transition(" in (self.new_text(path) or "") for path in paths):
            return {}
        return {rule: self._symbols[1].transition_labels(rule) for rule in definitions}

    @cached_property
    def _symbols(self) -> tuple[Symbols, Symbols]:
        return Symbols(self.base, self.old_text), Symbols(self.head, self.new_text)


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
