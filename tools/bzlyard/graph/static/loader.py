"""Finds the packages to load, answers from the cache and evaluates the rest."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Self

import msgspec

from bzlyard.base.cache import code_digest, digest
from bzlyard.base.errors import UserError
from bzlyard.base.workspace import ROOT_MARKERS, Workspace
from bzlyard.graph.label import repo_of
from bzlyard.graph.memo import Memo, Remembered
from bzlyard.graph.model import Externals, Graph, LoadError, Package
from bzlyard.graph.patterns import Pattern, asks_for
from bzlyard.graph.static.copies import Copy, fetched_copies
from bzlyard.graph.static.output_base import bazels_copies
from bzlyard.graph.static.pin_keys import PinKeys
from bzlyard.graph.static.protocol import EXTERNALS, Layout, LoadResult, Profile, Setup
from bzlyard.graph.static.repositories import Repositories
from bzlyard.graph.static.result_store import ResultStore
from bzlyard.graph.static.settings import read_settings
from bzlyard.graph.static.tree import Tree

if TYPE_CHECKING:
    from bzlyard.graph.static.workers import Workers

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
        self._workers: Workers | None = None
        self._layout: Layout | None = None
        # Each profile has its own entries on disk. In memory, a result serves every profile that
        # agrees on the settings which it read.
        settings = self._setup.settings
        self._profile = digest(msgspec.msgpack.encode(settings))
        bare = msgspec.structs.replace(settings, profile={}, symbols={})
        self._salt = digest(code_digest(), msgspec.msgpack.encode(bare))
        self._store = self._open_store()

    def __enter__(self) -> Self:
        try:
            self._lay_out()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def close(self) -> None:
        if (workers := self._workers) is None:
            return
        self._workers, idle = None, self._memo.idle
        if idle is not None and self._layout and workers.is_reusable:
            idle[self._children_key()] = workers
        else:
            workers.close()
        self._store.prune()

    def load(self, patterns: Sequence[Pattern], closure: bool) -> Graph:
        if any(pattern.recursive for pattern in patterns):
            self._tree.recall()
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
                for package in self._packages(sorted(reached))
                # A fetched package that we cannot evaluate counts as absent: it is not the user's.
                if not (package.error and repo_of(package.name) in self._repositories.fetched)
            ]
            packages.update((package.name, package) for package in fresh)
        if not self._setup.overlay:
            self._store.save_index()
            self._memo.files.save(self._setup.root)
        return Graph(self._root, (packages[name] for name in sorted(packages)), self.externals)

    def _lay_out(self) -> None:
        settings = self._setup.settings
        self._tree.allow(settings.mapped.values())
        key = digest(self._setup.root, *map(self._tree.stamp, ROOT_MARKERS))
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
        self._store = self._open_store()
        if self._workers is not None:
            self._workers.broadcast(self._layout)
            if self._children_key() in (self._memo.idle or ()):  # Those have run more files.
                self._workers.close()
                self._workers = None

    def _open_store(self) -> ResultStore:
        return ResultStore(self._salt + self._profile, self._repositories)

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
        """Those that have a BUILD file."""
        repositories = self._repositories
        build_files = {name: label for name in names if (label := repositories.build_file(name))}
        packages = []
        for name, result in self._results(build_files):
            if isinstance(result, LoadError):
                shown = repositories.shown(build_files[name])
                error = LoadError(result.location or f"{shown}:1", result.message)
                result = Package(name, shown, error=error)
            assert isinstance(result, Package)
            packages.append(result)
        return packages

    def _results(
        self, sources: Mapping[str, str]
    ) -> Iterator[tuple[str, Package | Externals | LoadError]]:
        """The result of each job, given its BUILD file: from the memo, the cache or a child."""
        remembered = self._memo.results.setdefault(self._salt, {})
        wanted = {}
        for name, source in sources.items():
            for known in remembered.get(source, ()):
                if self._tree.is_current(known.inputs):
                    yield name, known.value
                    break
            else:
                wanted[name] = source
        for name, result in self._evaluate(wanted):
            if isinstance(result, LoadError):
                yield name, result
                continue
            value = (
                _EXTERNALS.decode(result.value)
                if name == EXTERNALS
                else self._store.package(result, self._evaluate_again)
            )
            if isinstance(value, Package) and result.bulk and sources[name] not in remembered:
                iter(value.targets)  # Decoded now, they cost no time after the last child is done.
            remembered.setdefault(sources[name], []).append(Remembered(result.inputs, value))
            yield name, value

    def _evaluate(self, sources: Mapping[str, str]) -> Iterator[tuple[str, LoadResult | LoadError]]:
        found = self._store.find(sources.values())
        missing = [name for name, source in sources.items() if source not in found]
        if len(missing) > 1:  # The largest go first, so that all children finish together.
            missing.sort(key=lambda name: -self._size_of(sources[name]))
        # The children work while the caller decodes what was found.
        evaluated = self._start_workers().run(missing) if missing else ()
        yield from ((name, found[source]) for name, source in sources.items() if source in found)
        for name, result in evaluated:
            if isinstance(result, LoadResult):
                self._store.add(sources[name], result)
            yield name, result

    def _size_of(self, build_file: str) -> int:
        try:
            return os.path.getsize(
                os.path.join(self._root, self._repositories.path(build_file) or "")
            )
        except OSError:
            return 0

    def _evaluate_again(self, names: Sequence[str]) -> Iterator[LoadResult]:
        """For packages whose bulk has gone from the cache since they were loaded.

        This may happen at any time, also while the loader's own children are at work.
        """
        with contextlib.closing(self._new_workers(iter(()))) as workers:
            yield from (
                result for _, result in workers.run(names) if isinstance(result, LoadResult)
            )

    def _start_workers(self) -> "Workers":
        idle, settings = self._memo.idle, self._setup.settings
        if self._workers is None and self._layout and idle and self._children_key() in idle:
            self._workers = idle.pop(self._children_key())
            self._workers.broadcast(Profile(settings.profile, settings.symbols))
        if self._workers is None:
            self._workers = self._new_workers(self._memo.background)
        return self._workers

    def _new_workers(self, background: Iterator[object]) -> "Workers":
        from bzlyard.graph.static.workers import Workers

        workers = Workers(self._setup, background)
        if self._layout is not None:
            workers.broadcast(self._layout)
        return workers

    def _children_key(self) -> str:
        return digest(self._salt, msgspec.msgpack.encode(self._setup.overlay))
