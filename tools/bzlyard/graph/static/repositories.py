"""Which repositories can be read, where they lie and what they call each other."""

import os
from collections.abc import Iterator, Mapping

from bzlyard.graph.label import package_id, path_of, repo_of
from bzlyard.graph.model import Externals
from bzlyard.graph.static import layout
from bzlyard.graph.static.eval.attributes import Labels
from bzlyard.graph.static.protocol import Layout
from bzlyard.graph.static.tree import Tree, join

_TOP_BUILD_FILE = "//:BUILD.bazel"


class Repositories:
    """`own` are in the checkout or mapped by the user; `fetched` are copies of pinned ones."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.names: dict[str, str] = {}
        self.own: dict[str, str] = {}
        self.fetched: dict[str, str] = {}
        self.mappings: dict[str, dict[str, str]] = {}
        self.externals = Externals()
        self._deleted: frozenset[str] = frozenset()
        self._absolute: dict[str, dict[str, str]] = {}
        self._nested: frozenset[str] = frozenset()
        self._modules: frozenset[str] = frozenset()
        self._ignored: dict[str, tuple[str, ...]] = {}
        self._names_in: dict[str, dict[str, str]] = {}

    def lay_out(self, told: Layout) -> None:
        externals = self.externals = told.externals
        self.names, self.own, self.fetched = externals.names, externals.paths, told.fetched
        self.mappings = externals.mappings
        self._deleted = frozenset(externals.deleted_packages)
        self._nested = frozenset(externals.nested)
        self._modules = frozenset(told.modules)
        self._names_in.clear()
        self._absolute.clear()
        self.tree.allow(f for f in (*self.own.values(), *self.fetched.values()) if f[:1] == "/")
        self.tree.ignore(externals.ignored)

    def names_in(self, repo: str) -> Mapping[str, str]:
        """The root's name for each repository that `repo` spells in another way."""
        if repo not in self._modules:
            return self.names | self.mappings[repo] if repo in self.mappings else self.names
        self.tree.note(f"{self.fetched[repo]}/MODULE.bazel")
        if repo not in self._names_in:
            spellings = layout.read_module_file(self.tree, self.fetched[repo]).spellings
            own = {spelling: self.names.get(name, name) for spelling, name in spellings.items()}
            self._names_in[repo] = self.names | own | self.mappings.get(repo, {})
        return self._names_in[repo]

    def labels_in(self, package: str) -> Labels:
        repo = repo_of(package)
        return Labels(package, self.names_in(repo), self._absolute.setdefault(repo, {}))

    def path(self, label: str) -> str | None:
        """The tree path of a file label or a package; None in an absent repository."""
        repo = repo_of(label)
        folder = self.own.get(repo, self.fetched.get(repo)) if repo else ""
        return None if folder is None else join(folder, path_of(label))

    def is_in_checkout(self, label: str) -> bool:
        path = self.path(label)
        return path is not None and not os.path.isabs(path)

    def source_of(self, label: str) -> str:
        """The label of the file that holds the text of `label`, which is mostly that itself."""
        if label.endswith(_TOP_BUILD_FILE):
            return self.externals.build_files.get(repo_of(label), label)
        return label

    def read(self, label: str) -> bytes:
        """The contents of a file. Raises OSError."""
        if label.endswith(_TOP_BUILD_FILE) and repo_of(label) in self.externals.build_texts:
            return self.externals.build_texts[repo_of(label)].encode()
        return self.tree.read(self.path(self.source_of(label)) or "")

    def shown(self, label: str) -> str:
        """How locations name a file: from the root, or as `external/REPO/...`."""
        path = self.path(self.source_of(label))
        is_text = label.endswith(_TOP_BUILD_FILE) and repo_of(label) in self.externals.build_texts
        if path is None or os.path.isabs(path) or is_text:
            return f"external/{repo_of(label)}/{path_of(label)}"
        return path

    def build_file(self, package: str) -> str | None:
        """The label of a package's BUILD file; None if there is no such package."""
        folder = self.path(package)
        if folder is None or package in self._deleted or self.is_ignored(package):
            return None
        if self._has_given_build_file(package):
            return package.removesuffix("//") + _TOP_BUILD_FILE
        name = self.tree.folder(folder).build_file
        return f"{package}:{name}" if name else None

    def is_package(self, package: str) -> bool:
        """As `build_file`, and the tree records what the answer depends on."""
        folder = self.path(package)
        if folder is None or package in self._deleted or self.is_ignored(package):
            return False
        return self._has_given_build_file(package) or self.tree.has_build_file(folder)

    def is_ignored(self, package: str) -> bool:
        """Whether a folder, named as a package, is hidden by its own repository's .bazelignore."""
        return self._is_ignored(repo_of(package), package.partition("//")[2])

    def _is_ignored(self, repo: str, folder: str) -> bool:
        if not repo:
            return folder == ".git" or self.tree.is_ignored(folder)
        top = self.path(package_id(repo, "")) or ""
        self.tree.note(join(top, ".bazelignore"))
        if top not in self._ignored:
            self._ignored[top] = tuple(f"{f}/" for f in layout.ignored_folders(self.tree, top))
        return f"{folder}/".startswith(self._ignored[top])

    def _has_given_build_file(self, package: str) -> bool:
        given = self.externals.build_files, self.externals.build_texts
        return package.endswith("//") and any(repo_of(package) in some for some in given)

    def packages_beneath(self, package: str) -> Iterator[str]:
        """The packages at and beneath one, as `/...` finds them. One may come twice."""
        repo, top = repo_of(package), self.path(package_id(repo_of(package), ""))
        if top is None:
            return
        if self._has_given_build_file(package) and self.build_file(package):
            yield package
        # As `build_file` and `walks.reachable`, written out: this runs for every folder.
        prefix, nested = package_id(repo, ""), () if repo else self._nested
        paths = [path_of(package)]
        for path in paths:
            if path in nested or self._is_ignored(repo, path):
                continue
            folder = self.tree.folder(join(top, path))
            if folder.build_file and prefix + path not in self._deleted:
                yield prefix + path
            for name in folder.subfolders:
                if ":" not in name and name.isprintable():
                    paths.append(join(path, name))
