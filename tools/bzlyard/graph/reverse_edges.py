"""Who uses a label. Packages are indexed only when a label that they may name is asked for."""

from collections import defaultdict
from collections.abc import Callable
from itertools import islice

from bzlyard.graph.label import Label, repo_of
from bzlyard.graph.model import Graph, Package
from bzlyard.graph.stored import edges_of, is_stored, may_name

# Searching a package's bytes for a label is far cheaper than decoding it, but not without end.
_SEARCHES_PER_PACKAGE = 16


class _Deferred:
    """A package whose edges are not in the index yet."""

    __slots__ = ("add", "package", "searches")

    def __init__(self, package: Package, add: Callable[[Package], None]) -> None:
        self.package = package
        self.add: Callable[[Package], None] | None = add
        self.searches = 0

    def run(self) -> None:
        if (add := self.add) is not None:
            self.add = None
            add(self.package)

    def may_name(self, label: Label) -> bool:
        self.searches += 1
        return self.searches > _SEARCHES_PER_PACKAGE or may_name(self.package, label)


class ReverseEdges:
    def __init__(self, graph: Graph) -> None:
        self._users: defaultdict[str, list[str]] = defaultdict(list)
        self._deferred: dict[str, list[_Deferred]] = defaultdict(list)
        """By the name of a package: those that may have edges into it."""
        self._asked: dict[str, set[str]] = defaultdict(set)
        self._whole: set[str] = set()
        self._by_package: dict[str, list[Label]] = defaultdict(list)
        self._grouped = 0
        for package in graph.packages.values():
            deferred = _Deferred(package, self._index)
            if is_stored(package):
                for name in (package.name, *package.reaches):
                    self._deferred[name].append(deferred)
            else:
                deferred.run()

    def defer(self, package: Package, add: Callable[[Package], None]) -> None:
        """Calls `add` before the first answer that the package's edges could bear on.

        If such an answer has been given already, that is now.
        """
        deferred = _Deferred(package, add)
        if not is_stored(package):
            deferred.run()
            return
        for name in (package.name, *package.reaches):
            asked = self._asked.get(name, ())
            if name in self._whole or (asked and any(map(deferred.may_name, asked))):
                deferred.run()
                return
            self._deferred[name].append(deferred)

    def add(self, step: str, user: str) -> None:
        self._users[step].append(user)

    def users(self, step: str) -> list[str]:
        package = step.partition(":")[0]
        if step not in (asked := self._asked[package]):
            asked.add(step)
            if waiting := self._deferred.get(package):
                for deferred in waiting:
                    if deferred.add and deferred.may_name(step):
                        deferred.run()
                self._deferred[package] = [deferred for deferred in waiting if deferred.add]
        return self._users.get(step) or []

    def in_package(self, package: str) -> list[Label]:
        """The labels of a package that something uses."""
        self._whole.add(package)
        for deferred in self._deferred.pop(package, ()):
            deferred.run()
        if self._grouped < len(self._users):
            for label in islice(self._users, self._grouped, None):
                self._by_package[label.partition(":")[0]].append(label)
            self._grouped = len(self._users)
        return sorted(label for label in self._by_package.get(package, ()) if label != package)

    def by_repository(self) -> dict[str, list[Label]]:
        """The used labels of each external repository."""
        found: dict[str, list[Label]] = defaultdict(list)
        for package in [name for name in self._deferred if name.startswith("@")]:
            self.in_package(package)
        self.in_package("")
        for package in sorted(self._by_package):
            if package.startswith("@") and "//" in package and (labels := self.in_package(package)):
                found[repo_of(package)] += labels
        return found

    def _index(self, package: Package) -> None:
        users, edges = self._users, edges_of(package)
        label_at = edges.labels.__getitem__
        for dep, indices in edges.users.items():
            users[dep] += map(label_at, indices)
