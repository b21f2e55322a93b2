"""What one load of a checkout leaves for the next."""

from typing import NamedTuple

from bzlyard.graph.model import Externals, Package
from bzlyard.graph.static.copies import Copy
from bzlyard.graph.static.known_files import KnownFiles


class Remembered(NamedTuple):
    """A result, and the stamps of all that it was made from, parts of the profile included."""

    inputs: dict[str, str]
    value: Package | Externals


class Memo:
    """Makes a load with an overlay or another profile cheap. It holds while no file changes."""

    def __init__(self) -> None:
        self.files = KnownFiles()
        self.results: dict[str, dict[str, list[Remembered]]] = {}
        """By a digest of the settings and the layout, and then by BUILD file."""
        self.copies: dict[str, Copy] | None = None
        """The working tree's copies of repositories. They serve an overlay with the same pins."""
