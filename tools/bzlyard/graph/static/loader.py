"""Finds the packages to load, answers from the cache and evaluates the rest."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Self

import msgspec

from bzlyard.base.cache import Cache, code_digest, digest
from bzlyard.base.errors import UserError
from bzlyard.base.workspace import ROOT_MARKERS, Workspace
from bzlyard.graph.label import repo_of
from bzlyard.graph.memo import Memo, Remembered
from bzlyard.graph.model import Externals, Graph, LoadError, Package
from bzlyard.graph.patterns import Pattern, asks_for
from bzlyard.graph.static.copies import Copy, fetched_copies
from bzlyard.graph.static.output_base import bazels_copies
from bzlyard.graph.static.pin_keys import PinKeys
from bzlyard.graph.static.protocol import EXTERNALS, Layout, Result, Setup
from bzlyard.graph.static.repositories import Repositories
from bzlyard.graph.static.settings import read_settings
from bzlyard.graph.static.tree import Tree
from bzlyard.graph.stored import decode_package

if TYPE_CHECKING:
    from bzlyard.graph.static.workers import Workers

# One BUILD file is often loaded over two or three versions of its macros: a change and its base.
_VERSIONS_KEPT = 3
_EXTERNALS = msgspec.msgpack.Decoder(Externals)


class StaticLoader:
    """Reads one state of a workspace. Use it in a `with` block, which ends its child processes."""

    def __init__(
        self, workspace: Workspace, overlay: Mapping[str, bytes | None], memo: Memo
    ) -> None:
        self._memo = memo
        self._root = workspace.root
        self._setup = Setup(str(workspace.root), dict(overlay), read_settings(workspace))
        self._reads_output_base = workspace.read_fetched and self._setup.settings.read_fetched
        self._tree = Tree(self._setup.root, overlay, self._setup.settings.stamp, memo.files)
        self._repositories = Repositories(self._tree)
        self._cache = Cache("graph", list[Result])
        self._workers: Workers | None = None
        self._layout: Layout | None = None
        # Each profile has its own entries on disk. In memory, a result serves every profile that
        # agrees on the settings which it read.
        settings = self._setup.settings
        self._profile = digest(msgspec.msgpack.encode(settings))
        bare = msgspec.structs.replace(settings, profile={}, symbols={})
        self._salt = digest(code_digest(), msgspec.msgpack.encode(bare))

    def __enter__(self) -> Self:
        try:
            self._lay_out()
        except BaseException:
            self.__exit__(None, None, None)
            raise
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._workers is not None:
            self._workers.close()
            self._cache.prune()

    def load(self, patterns: Sequence[Pattern], closure: bool) -> Graph:
        wanted = sorted({name for p in patterns if not p.negative for name in self._named(p)})
        if any(pattern.negative for pattern in patterns):
            wanted = [name for name in wanted if asks_for(patterns, name)]
        packages = {
            package.name: package
            for package in self._packages(wanted)
            if not self._is_misread_copy(package, patterns)
        }
        tried, fresh = set(packages), list(packages.values())
        while closure and fresh:
            reached = {name for package in fresh for name in package.reaches} - tried
            tried |= reached
            fresh = [
                package
                for package in self._packages(
                    filter(self._repositories.build_file, sorted(reached))
                )
                # A fetched package that we cannot evaluate counts as absent: it is not the user's.
                if not (package.error and repo_of(package.name) in self._repositories.fetched)
            ]
            packages.update((package.name, package) for package in fresh)
        return Graph(self._root, (packages[name] for name in sorted(packages)), self.externals)

    def _lay_out(self) -> None:
        settings = self._setup.settings
        self._tree.allow(settings.mapped.values())
        key = digest(self._salt, self._setup.root, *map(self._tree.stamp, ROOT_MARKERS))
        externals = dict(self._results({EXTERNALS: key}))[EXTERNALS]
        if isinstance(externals, LoadError):
            raise UserError(externals.message, externals.location or "WORKSPACE or MODULE.bazel")
        assert isinstance(externals, Externals)
        copies = self._copies(externals)
        fetched = {name: copy.folder for name, copy in copies.items()}
        mappings = {name: dict(c.repo_mapping) for name, c in copies.items() if c.repo_mapping}
        externals = msgspec.structs.replace(externals, mappings=mappings | externals.mappings)
        self.externals = msgspec.structs.replace(
            externals,
            paths=fetched | externals.paths,
            fetched=tuple(name for name, copy in copies.items() if not copy.is_from_bazel),
            from_bazel=tuple(name for name, copy in copies.items() if copy.is_from_bazel),
        )
        # A package does not depend on the pins, so a bump leaves its cache entry good.
        bare = msgspec.structs.replace(externals, declared=(), registered=(), files=(), errors=())
        self._layout = Layout(
            bare, fetched, [name for name, copy in copies.items() if copy.is_module]
        )
        self._repositories.lay_out(self._layout)
        self._salt = digest(self._salt, msgspec.msgpack.encode(self._layout))
        if self._workers is not None:
            self._workers.broadcast(self._layout)

    def _copies(self, externals: Externals) -> dict[str, Copy]:
        """The copies of pinned repositories that match their pins, the preferred source last."""
        keys = PinKeys(externals, self._tree)
        copies = bazels_copies(self._tree, externals, keys) if self._reads_output_base else {}
        here = self._memo.copies if self._setup.overlay else None
        copies |= {name: copy for name, copy in (here or {}).items() if copy.pin == keys.own(name)}
        copies |= fetched_copies(externals, keys)
        # A copy that only the other revision has would look like a change to all of its targets.
        names = (copies.keys() if here is None else copies.keys() & here) - externals.paths.keys()
        copies = {name: copies[name] for name in sorted(names)}
        if not self._setup.overlay:
            self._memo.copies = copies
        return copies

    def _named(self, pattern: Pattern) -> list[str]:
        if self._repositories.path(pattern.package) is None:
            raise UserError(
                f"{pattern.text}: the repository @{repo_of(pattern.package)} is not on this "
                "machine; run `bzlyard fetch`, or map it under graph.repositories in bzlyard.yaml"
            )
        if pattern.recursive:
            names = list(self._repositories.packages_beneath(pattern.package))
        else:
            names = [pattern.package] if self._repositories.build_file(pattern.package) else []
        if (not names and pattern.package != "//") or not (names or pattern.recursive):
            where = "at or beneath" if pattern.recursive else "in"
            raise UserError(f"{pattern.text}: there is no BUILD file {where} {pattern.package}")
        return names

    def _is_misread_copy(self, package: Package, patterns: Sequence[Pattern]) -> bool:
        """A wildcard also sweeps vendored repositories, whose loads need their own name."""
        if not package.error or repo_of(package.name):
            return False
        folders = [f"//{path}/" for path in self._repositories.own.values()]
        return any(
            f"{package.name}/".startswith(folder)
            and not any(f"{p.package}/".startswith(folder) for p in patterns)
            for folder in folders
        )

    def _packages(self, names: Iterable[str]) -> list[Package]:
        repositories = self._repositories
        build_files = {name: repositories.build_file(name) or "" for name in names}
        keys = {
            name: digest(self._salt, label, self._tree.stamp(repositories.path(source) or ""))
            for name, label in build_files.items()
            for source in [repositories.source_of(label)]
        }
        packages = []
        for name, result in self._results(keys):
            if isinstance(result, LoadError):
                shown = repositories.shown(build_files[name])
                error = LoadError(result.location or f"{shown}:1", result.message)
                result = Package(name, shown, error=error)
            assert isinstance(result, Package)
            packages.append(result)
        return packages

    def _results(
        self, keys: Mapping[str, str]
    ) -> Iterator[tuple[str, Package | Externals | LoadError]]:
        """The result of each job: from the memo, else from the cache, else from a child."""
        wanted = {}
        for name, key in keys.items():
            versions = self._memo.results.get(key, ())
            if known := next((v for v in versions if self._tree.is_current(v.inputs)), None):
                yield name, known.value
            else:
                wanted[name] = key + self._profile
        for name, result in self._evaluate(wanted):
            if isinstance(result, LoadError):
                yield name, result
                continue
            value = (
                _EXTERNALS.decode(result.value)
                if name == EXTERNALS
                else decode_package(result.value)
            )
            self._memo.results.setdefault(keys[name], []).append(Remembered(result.inputs, value))
            yield name, value

    def _evaluate(self, keys: Mapping[str, str]) -> Iterator[tuple[str, Result | LoadError]]:
        # An edited BUILD file has a new key. It is evaluated while the other entries are read.
        unseen = {name: key for name, key in keys.items() if not self._cache.has(key)}
        early = self._start_workers().run(list(unseen)) if unseen else ()
        stale: dict[str, list[Result]] = {}
        for name, key in keys.items():
            if name in unseen:
                continue
            versions = self._cache.get(key) or []
            if current := next((v for v in versions if self._tree.is_current(v.inputs)), None):
                yield name, current
            else:
                stale[name] = versions
        yield from self._stored(early, keys, {})
        if stale:
            yield from self._stored(self._start_workers().run(list(stale)), keys, stale)

    def _stored(
        self,
        results: Iterable[tuple[str, Result | LoadError]],
        keys: Mapping[str, str],
        earlier: Mapping[str, list[Result]],
    ) -> Iterator[tuple[str, Result | LoadError]]:
        for name, result in results:
            if isinstance(result, Result) and result.cacheable:
                self._cache.put(keys[name], [result, *earlier.get(name, ())][:_VERSIONS_KEPT])
            yield name, result

    def _start_workers(self) -> "Workers":
        if self._workers is None:
            from bzlyard.graph.static.workers import Workers

            self._workers = Workers(self._setup)
            if self._layout is not None:
                self._workers.broadcast(self._layout)
        return self._workers
