"""Which repositories can be read, where they lie and what they call each other."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from bzlyard.graph.label import package_id, path_of, repo_of
from bzlyard.graph.static.eval.attributes import Labels
from bzlyard.graph.static.protocol import Layout
from bzlyard.graph.static.tree import Tree, join
from bzlyard.graph.walks import reachable


class Repositories:
    """`own` are in the checkout or mapped by the user; `fetched` are Bazel's copies."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.names: dict[str, str] = {}
        self.own: dict[str, str] = {}
        self.fetched: dict[str, str] = {}
        self.mappings: dict[str, dict[str, str]] = {}
        self.defaults: dict[str, Any] = {}
        self._deleted: frozenset[str] = frozenset()
        self._absolute: dict[str, dict[str, str]] = {}
        self._nested: frozenset[str] = frozenset()

    def lay_out(self, layout: Layout) -> None:
        externals = layout.externals
        self.names, self.own, self.fetched = externals.names, externals.paths, layout.fetched
        self.mappings, self.defaults = externals.mappings, externals.defaults
        self._deleted = frozenset(externals.deleted_packages)
        self._nested = frozenset(externals.nested)
        self.tree.allow(f for f in (*self.own.values(), *self.fetched.values()) if f[:1] == "/")
        self.tree.ignore(externals.ignored)

    def names_in(self, repo: str) -> Mapping[str, str]:
        """The root's name for each repository that `repo` spells in another way."""
        return self.names | self.mappings[repo] if repo in self.mappings else self.names

    def labels_in(self, package: str) -> Labels:
        repo = repo_of(package)
        return Labels(package, self.names_in(repo), self._absolute.setdefault(repo, {}))

    def path(self, label: str) -> str | None:
        """The tree path of a file label or a package; None in an absent repository."""
        repo = repo_of(label)
        folder = self.own.get(repo, self.fetched.get(repo)) if repo else ""
        return None if folder is None else join(folder, path_of(label))

    def shown(self, label: str) -> str:
        """How locations name a file: from the root, or as `external/REPO/...`."""
        path = self.path(label)
        if path is None or os.path.isabs(path):
            return f"external/{repo_of(label)}/{path_of(label)}"
        return path

    def build_file(self, package: str) -> str | None:
        """The label of a package's BUILD file; None if there is no such package."""
        folder = self.path(package)
        if folder is None or package in self._deleted:
            return None
        if not repo_of(package) and self.tree.is_ignored(folder):
            return None
        path = self.tree.build_file(folder)
        return None if path is None else f"{package}:{path.rpartition('/')[2]}"

    def packages_beneath(self, package: str) -> Iterator[str]:
        """The packages at and beneath one, as `/...` finds them."""
        repo, top = repo_of(package), self.path(package_id(repo_of(package), ""))
        if top is None:
            return

        def is_searched(folder: str) -> bool:
            return bool(repo) or not (
                folder == ".git" or folder in self._nested or self.tree.is_ignored(folder)
            )

        def subfolders(folder: str) -> Iterator[str]:
            entries = self.tree.listing(join(top, folder)).items()
            names = (n for n, is_folder in entries if is_folder and ":" not in n)
            return filter(is_searched, (join(folder, n) for n in names if n.isprintable()))

        for folder in reachable(filter(is_searched, [path_of(package)]), subfolders):
            if self.build_file(package_id(repo, folder)):
                yield package_id(repo, folder)
