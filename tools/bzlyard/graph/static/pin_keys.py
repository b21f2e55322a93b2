"""Keys that change with what a checkout pins a repository to."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import msgspec

from bzlyard.base.cache import digest
from bzlyard.graph.label import path_of, repo_of, resolve
from bzlyard.graph.model import Externals, Repository
from bzlyard.graph.static.tree import Tree, join


def is_module(declared: Repository) -> bool:
    """Whether it is a `bazel_dep` or an override."""
    is_override = declared.kind.endswith("_override") and "module_name" in declared.attrs
    return declared.kind == "bazel_dep" or is_override


class PinKeys:
    """A key covers the attributes of declarations, and the patches and BUILD files they name."""

    def __init__(self, externals: Externals, tree: Tree) -> None:
        self._externals, self._tree = externals, tree

    def declarations(self, name: str) -> list[Repository]:
        """What Bazel makes a repository from; none for one that only other repositories declare."""
        return self._by_name.get(name, [])

    def own(self, name: str) -> str:
        return self._key(self.declarations(name))

    def files(self, name: str) -> list[str]:
        """The paths of the files that a repository's declarations name."""
        return self._paths(self.declarations(name))

    def resolution(self) -> str:
        """Covers all that decides the versions of modules, for registries that do not change."""
        modules = self._key(filter(is_module, self._externals.declared))
        local = (f"{folder}/MODULE.bazel" for folder in self._externals.paths.values())
        return digest(modules, *self._externals.registries, *map(self._tree.stamp, local))

    def everything(self) -> str:
        """Covers every declaration, for a repository whose own is out of sight."""
        return self._key(self._externals.declared)

    @cached_property
    def _by_name(self) -> dict[str, list[Repository]]:
        by_system: dict[str, dict[str, list[Repository]]] = defaultdict(lambda: defaultdict(list))
        for declared in self._externals.declared:
            if not declared.shadowed and declared.kind not in ("call", "bind"):
                for name in {declared.name, *declared.provides}:
                    by_system[declared.system][name].append(declared)
        # Where Bazel reads both files, a name in MODULE.bazel hides the same name in WORKSPACE.
        systems = reversed(self._externals.systems)
        return {name: some for system in systems for name, some in by_system[system].items()}

    def _key(self, declarations: Iterable[Repository]) -> str:
        declarations = list(declarations)
        facts = [(r.kind, r.definition, r.attrs) for r in declarations]
        stamps = map(self._tree.stamp, self._paths(declarations))
        return digest(msgspec.json.encode(facts, order="sorted"), *stamps)

    def _paths(self, declarations: Iterable[Repository]) -> list[str]:
        paths = []
        for text in (text for r in declarations for text in _label_texts(r.attrs)):
            with contextlib.suppress(ValueError):
                label = resolve(text, "//", self._externals.names)
                folder = self._externals.paths.get(repo_of(label)) if repo_of(label) else ""
                paths += [] if folder is None else [join(folder, path_of(label))]
        return paths


def _label_texts(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.startswith(("//", "@", ":")):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _label_texts(item)
