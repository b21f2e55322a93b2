"""Who uses a label. Packages are indexed only when a label that they may name is asked for."""

from collections import defaultdict
from collections.abc import Callable
from itertools import islice

from bzlyard.graph.label import Label, repo_of
from bzlyard.graph.model import Graph, Package
from bzlyard.graph.stored import edges_of, label_checksum, label_checksums

# Searching for a label's checksum is far cheaper than decoding a package, but not without end.
_SEARCHES_PER_PACKAGE = 24


class _Deferred:
    """A graph whose edges are not in the index yet, and the function that adds a package's."""

    def __init__(self, graph: Graph, add: Callable[[Package], None]) -> None:
        self.graph, self._add = graph, add
        self._waiting: dict[str, bytes] = {}
        """The checksums of each package that has not been added."""
        for name, package in graph.packages.items():
            if (checksums := label_checksums(package)) is None:
                add(package)
            else:
                self._waiting[name] = checksums

    def add_users_of(self, package: str, checksum: bytes = b"") -> None:
        """Adds the packages with edges into one; with `checksum`, those that may name its label."""
        waiting = self._waiting
        for user in self.graph.dependents.get(package, ()):
            if user.name in waiting and checksum in waiting[user.name]:
                del waiting[user.name]
                self._add(user)


class ReverseEdges:
    def __init__(self, graph: Graph) -> None:
        self._users: defaultdict[str, list[str]] = defaultdict(list)
        self._asked: dict[str, dict[str, None]] = defaultdict(dict)
        """By package, the labels that were asked for."""
        self._whole: dict[str, None] = {}
        """The packages of which all labels count as asked for."""
        self._by_package: dict[str, list[Label]] = defaultdict(list)
        self._grouped = 0
        self._deferred = [_Deferred(graph, self._index)]

    def defer(self, graph: Graph, add: Callable[[Package], None]) -> None:
        """Calls `add` for each package of another graph, before the first answer that its edges
        could bear on. If such an answer has been given already, that is now.
        """
        self._deferred.append(deferred := _Deferred(graph, add))
        for package in list(self._whole):
            deferred.add_users_of(package)
        for package, labels in list(self._asked.items()):
            for label in list(labels) if package not in self._whole else ():
                deferred.add_users_of(package, label_checksum(label))

    def add(self, step: str, user: str) -> None:
        self._users[step].append(user)

    def users(self, step: str) -> list[str]:
        package = step.partition(":")[0]
        if package not in self._whole and step not in (asked := self._asked[package]):
            asked[step] = None
            if len(asked) > _SEARCHES_PER_PACKAGE:
                self._add_all_users_of(package)
            else:
                checksum = label_checksum(step)
                for deferred in self._deferred:
                    deferred.add_users_of(package, checksum)
        return self._users.get(step) or []

    def in_package(self, package: str) -> list[Label]:
        """The labels of a package that something uses."""
        self._add_all_users_of(package)
        if self._grouped < len(self._users):
            for label in islice(self._users, self._grouped, None):
                self._by_package[label.partition(":")[0]].append(label)
            self._grouped = len(self._users)
        return sorted(label for label in self._by_package.get(package, ()) if label != package)

    def by_repository(self) -> dict[str, list[Label]]:
        """The used labels of each external repository."""
        found: dict[str, list[Label]] = defaultdict(list)
        for deferred in self._deferred:
            for package in (name for name in deferred.graph.dependents if name[0] == "@"):
                self._add_all_users_of(package)
        self.in_package("")
        for package in sorted(self._by_package):
            if package.startswith("@") and "//" in package and (labels := self.in_package(package)):
                found[repo_of(package)] += labels
        return found

    def _add_all_users_of(self, package: str) -> None:
        self._whole[package] = None
        for deferred in self._deferred:
            deferred.add_users_of(package)

    def _index(self, package: Package) -> None:
        users, edges = self._users, edges_of(package)
        label_at = edges.labels.__getitem__
        for dep, indices in edges.users.items():
            users[dep] += map(label_at, indices)
