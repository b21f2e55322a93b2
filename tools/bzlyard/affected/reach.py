"""Spreads a change along the reverse edges of a graph, remembering the way.

A step is a label, or one of the texts below, which read well in a chain.
"""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice

from bzlyard.affected import known
from bzlyard.affected.selection import Guess
from bzlyard.graph import selects
from bzlyard.graph.label import Label, package_of, repo_of
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.reverse_edges import ReverseEdges

UNKNOWN_USE = "an absent repository may use it"


def files_step(repo: str) -> str:
    """The files of a repository differ, so its rules and macros may too."""
    return f"@{repo}"


def targets_step(repo: str) -> str:
    """Some targets of a repository are affected."""
    return f"@{repo}//..."


def loose_step(package: str) -> str:
    """Something that a package hands to a macro of an absent repository is affected."""
    return f"a macro of an absent repository in {package}"


def changed_repository(step: str) -> str:
    """The inverse of `files_step`; empty for any other step."""
    return step[1:] if step.startswith("@") and "/" not in step else ""


def repository_in(step: str) -> str:
    """The inverse of `targets_step`; empty for any other step."""
    return step[1:-5] if step.endswith("//...") and step.startswith("@") else ""


class Reach:
    """A search for all that depends on a change. Steps are added, and then spread."""

    def __init__(
        self, graph: Graph, is_unused_edge: Callable[[str, str], bool] = lambda user, dep: False
    ) -> None:
        self.causes: dict[str, str] = {}
        """All that is affected so far, each with the step before it."""
        self.seeds: dict[str, str] = {}
        """The steps that changed themselves, even if an edge reached them first."""
        self.entries: dict[str, str] = {}
        """The steps that something other than an edge leads to, even if an edge came first."""
        self.guesses: dict[str, Guess] = {}
        self.files: dict[Label, str] = {}
        """The labels of changed files and folders. Each becomes a step once something uses it."""
        self.documentation: set[str] = set()
        """The causes that are edits of documentation, and the steps that only those reach.

        They do not follow a `select` branch that the run cannot take; all other changes do.
        """
        self.skipped: set[str] = set()
        """The users that were passed over for that reason."""
        self._is_unused_edge = is_unused_edge
        self.edges = ReverseEdges(graph)
        self._graph = graph
        self._queue: deque[str] = deque()
        self._follows_absent_macros = False
        self._searched: set[str] = set()
        self._links: dict[str, set[str]] = defaultdict(set)
        self._loose = {loose_step(p.name): p for p in graph.packages.values() if p.loose_deps}

    def link(self, step: str, user: str) -> None:
        """Adds an edge: whatever affects `step` affects `user`."""
        self.edges.add(step, user)
        if "by_repository" in self.__dict__ and step.startswith("@") and "//" in step:
            labels = self.by_repository.setdefault(repo_of(step), [])
            if ":" in step and step not in labels:
                labels.append(step)
        self._links[step].add(user)
        self._searched.discard(package_of(step))
        if step in self.files:
            self.add(step, self.files[step])
        if step in self.causes and not self._skips(step, user):
            self.add(user, step)

    def is_used(self, label: Label) -> bool:
        return bool(self.edges.users(label))

    def add_file(self, label: Label, cause: str) -> None:
        self.files.setdefault(label, cause)
        if self.is_used(label):
            self.add(label, cause)

    def seed(self, steps: Iterable[str], cause: str) -> None:
        """Adds steps that Bazel's edges need not lead to, such as an edited target."""
        for step in steps:
            self.seeds.setdefault(step, cause)
            self.add(step, cause)

    @contextmanager
    def guessing(self, guess: Guess) -> Iterator[list[str]]:
        """Marks as guessed all that the block reaches. The list holds those steps afterwards."""
        self.spread()
        known_before = len(self.causes)
        guessed: list[str] = []
        yield guessed
        self.spread()
        guessed += islice(self.causes, known_before, None)
        self.guesses.update(dict.fromkeys(guessed, guess))

    def follow_absent_macros(self) -> None:
        """From now on, what an absent macro was given reaches all that it may have made."""
        self._follows_absent_macros = True
        for step, package in self._loose.items():
            for dep in package.loose_deps:
                self.link(dep, step)
        for step in list(self.causes):
            if (target := self._graph.targets.get(step)) and target.uncertain:
                self.add_all(self.undeclared(target.package), step)

    def add(self, step: str, cause: str) -> None:
        self.entries.setdefault(step, cause)
        self._follow(step, cause)

    def _follow(self, step: str, cause: str) -> None:
        if step not in self.causes and step != cause:
            if cause in self.documentation:
                self.documentation.add(step)
        elif step in self.documentation and cause not in self.documentation:
            self.documentation.remove(step)
        else:
            return
        self.causes[step] = cause
        self._queue.append(step)

    def _skips(self, step: str, user: str) -> bool:
        if is_skipped := step in self.documentation and self._is_unused_edge(user, step):
            self.skipped.add(user)
        return is_skipped

    def add_all(self, steps: Iterable[str], cause: str) -> None:
        for step in steps:
            self.add(step, cause)

    def spread(self) -> None:
        """Searches breadth first, so that chains are short."""
        while self._queue:
            step = self._queue.popleft()
            users, linked = set(self.edges.users(step)), self._links.get(step, ())
            if not self.documentation:  # Most edges then lead to nothing new.
                users = users.difference(self.causes).union(linked)
            for user in sorted(users):
                if not self._skips(step, user):
                    (self.add if user in linked else self._follow)(user, step)
            if target := self._graph.targets.get(step):
                for out in target.outs:
                    self._follow(out, step)
                if target.kind == "package_group":
                    self.add_all(self._gated.get(step, ()), step)
                if target.uncertain and self._follows_absent_macros:
                    self.add_all(self.undeclared(target.package), step)
            elif package := self._loose.get(step):
                self.add_all((t.label for t in package.targets if t.uncertain), step)
                self.add_all(self.undeclared(package.name), step)
            elif repo := repository_in(step):
                self.add_all(self._opaque_users(repo), step)
            elif repo := changed_repository(step):
                self.seeds.setdefault(step, self.causes[step])
                self.add_all(self.labels_in_repository(repo), step)
                self.seed(self._loaders(repo), step)
                self.add(targets_step(repo), step)

    def labels_in_package(self, package: str) -> list[Label]:
        """The labels of a package that something uses."""
        return self.edges.in_package(package)

    def labels_in_repository(self, repo: str) -> list[Label]:
        return self.by_repository.get(repo, [])

    def count_users(self, repo: str) -> int:
        """The edges from targets into a repository, and into the absent ones that use it."""
        edges, repos = 0, [repo]
        for name in repos:
            edges += sum(len(self.edges.users(label)) for label in self.labels_in_repository(name))
            edges += len(self._hidden_users.get(name, ()))
            users = map(repository_in, self.edges.users(targets_step(name)))
            repos += [user for user in dict.fromkeys(users) if user and user not in repos]
        return edges

    def undeclared(self, package: str) -> Iterator[Label]:
        """Yields, once, the used labels of a package that only an absent macro can have made."""
        if package in self._searched:
            return
        self._searched.add(package)
        for label in self.labels_in_package(package):
            if not self._graph.declares(label):
                path = self._graph.disk_path(label)
                if path is None or not os.path.lexists(path):
                    yield label

    def is_opaque(self, label: Label) -> bool:
        """Whether the graph lacks the edges of a label's package."""
        package = self._graph.packages.get(package_of(label))
        return package is None or package.error is not None

    @cached_property
    def by_repository(self) -> dict[str, list[Label]]:
        """The used labels of each external repository."""
        return self.edges.by_repository()

    def _opaque_users(self, repo: str) -> Iterator[Label]:
        yield from filter(self.is_opaque, self.labels_in_repository(repo))
        yield from self._hidden_users.get(repo, ())

    def _loaders(self, repo: str) -> Iterator[Label]:
        """Every target of the packages that evaluate a repository's Starlark, or lie in it."""
        prefix = f"@{repo}//"
        for package in self._graph.packages.values():
            files = (package.name, *package.loads, *package.absent_loads)
            if any(file.startswith(prefix) for file in files):
                yield from (target.label for target in package.targets)
                if package.uncertain:
                    yield from self.undeclared(package.name)

    @cached_property
    def _hidden_users(self) -> dict[str, list[Label]]:
        """The targets that may have edges into a repository that the graph does not show."""
        found = defaultdict(list)
        names = self._graph.externals.names
        by_kind: dict[str, list[str]] = {}
        for target in self._graph.targets.values():
            if target.kind not in by_kind:
                by_kind[target.kind] = known.repositories_of(target.kind)
            hosts = (repo_of(symbol) for symbol in target.uncertain if "//" in symbol)
            for repo in {*by_kind[target.kind], *hosts}:
                found[names.get(repo, repo)].append(target.label)
        return found

    @cached_property
    def _gated(self) -> dict[Label, list[Label]]:
        """What each package group makes visible, and the groups that include it."""
        found = defaultdict(list)
        for package in self._graph.packages.values():
            for label, visibility in package.exports.items():
                for group in visibility:
                    found[group].append(label)
            default = package.defaults.get("default_visibility") or []
            for target in package.targets:
                for group in _groups(target, default):
                    found[group].append(target.label)
        return found


def _groups(target: Target, default: list[str]) -> list[str]:
    if target.kind == "package_group":
        return selects.flatten(target.attrs.get("includes"))
    visibility = target.attrs.get("visibility")
    return default if visibility is None else selects.flatten(visibility)
