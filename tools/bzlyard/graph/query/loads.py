"""Reads `load` statements, since Bazel lists the loads of a `BUILD` but not of a `BUILD.bazel`."""

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode, read_bytes
from bzlyard.graph import syntax
from bzlyard.graph.label import Label, package_of, resolve
from bzlyard.graph.model import Graph
from bzlyard.graph.walks import reachable


class Loads:
    """Follows loads through the repositories whose folders `disk` knows."""

    def __init__(self, disk: Graph) -> None:
        self._disk = disk
        self._direct: dict[Label, set[Label]] = {}

    def of(self, file: Label) -> set[Label]:
        """The files that `file` loads, at any depth."""
        return set(reachable(self._loaded_by(file), self._loaded_by))

    def _loaded_by(self, file: Label) -> set[Label]:
        if file not in self._direct:
            self._direct[file] = self._read(file)
        return self._direct[file]

    def _read(self, file: Label) -> set[Label]:
        path = self._disk.disk_path(file)
        try:
            text = decode(read_bytes(path)) if path else ""
            symbols = syntax.loaded_symbols(syntax.parse(file, text))
            names = self._disk.externals.names
            return {resolve(name, package_of(file), names) for name, _ in symbols.values()}
        except (UserError, OSError, ValueError):
            return set()  # Bazel has reported the file, if it is at fault.
