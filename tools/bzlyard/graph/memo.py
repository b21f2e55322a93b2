"""What one load of a checkout leaves for the next."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from bzlyard.graph.model import Externals, Package
from bzlyard.graph.static.copies import Copy
from bzlyard.graph.static.known_files import KnownFiles

if TYPE_CHECKING:
    from bzlyard.graph.static.workers import Workers


class Remembered(NamedTuple):
    """A result, and the stamps of all that it was made from, parts of the profile included."""

    inputs: dict[str, str]
    value: Package | Externals


class Memo:
    """Makes a load with an overlay or another profile cheap. It holds while no file changes."""

    def __init__(self, background: Iterable[object] = ()) -> None:
        self.background = iter(background)
        """Work for later, in short steps. A load takes them while it waits for its children."""
        self.files = KnownFiles()
        self.results: dict[str, dict[str, list[Remembered]]] = {}
        """By a digest of the settings and the layout, and then by BUILD file."""
        self.copies: dict[str, Copy] | None = None
        """The working tree's copies of repositories. They serve an overlay with the same pins."""
        self.idle: dict[str, Workers] | None = None
        """Children that a load has left for the next, by a digest of their layout and overlay."""

    def packages(self) -> list[Package]:
        """Those that were loaded so far."""
        versions = (each for by_source in self.results.values() for each in by_source.values())
        return [known.value for each in versions for known in each if type(known.value) is Package]

    @contextlib.contextmanager
    def keeping_children(self) -> Iterator[None]:
        """Lets the loads in the block share child processes, and the .bzl files that those ran."""
        idle: dict[str, Workers] = {}
        self.idle = idle
        try:
            yield
        finally:
            self.idle = None
            for workers in idle.values():
                workers.close()
