"""Where a change enters Bazel's graph: files, repositories, packages and single targets."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from bzlyard.affected.selection import ANY_MODULE
from bzlyard.base.workspace import BUILD_NAMES
from bzlyard.bazel.analysis import Analysis
from bzlyard.bazel.configured import ConfiguredTargets
from bzlyard.bazel.flags import values
from bzlyard.bazel.labels import repository_of
from bzlyard.bazel.repositories import Repositories
from bzlyard.ci.impact.loads import Loads
from bzlyard.ci.impact.paths import ChangedPaths
from bzlyard.ci.selection import Selected
from bzlyard.graph.label import package_of
from bzlyard.graph.query.names import Names

_STARLARK = (".bzl", ".scl")
_DECLARATIONS = ("MODULE.bazel", "REPO.bazel", ".bazelignore")
# The canonical names of modules, and of what the extensions of other modules than the root make.
_MODULE = re.compile(r"platforms|(?!_main~|bazel_tools)[^~+]+[~+].*")
_TOOLCHAIN = re.compile(r"\b(?:toolchain|platform)\s*\(")


class SeedFinder:
    """Takes and gives canonical labels. Each answer is the reason, or is empty."""

    def __init__(self, selected: Selected, analysis: Analysis) -> None:
        self._static, self._base = selected.loaded.graph, selected.base
        self._seeds, self._analysis = selected.selection.seeds, analysis
        self._affected = selected.selection.causes
        self._statuses = selected.change.statuses
        root, externals = self._static.root, self._static.externals
        self.names = Names(externals)
        self.paths = ChangedPaths(root, self._statuses)
        self.repositories = Repositories(root, analysis.output_base)
        self.loads = Loads(self.repositories, externals.names)
        self._packages: dict[str, tuple[str, str]] = {}

    def in_graph(self, graph: ConfiguredTargets) -> Iterator[tuple[str, str]]:
        """The labels that the change alters directly."""
        files = set(graph.files)
        for label in graph.nodes:
            if reason := self.of_file(label) if label in files else self.of_target(label):
                yield label, reason

    def of_file(self, label: str) -> str:
        name = self.names.label(label)
        if (group := self._static.targets.get(name)) and group.kind == "package_group":
            return ""  # It matters to the analysis alone, which has passed.
        if changed := self.paths.at_or_beneath(self.repositories.path(label)):
            return self._describe(changed)
        # At the merge base, a rule may have had this name or made this file.
        return self._changed_repositories.get(repository_of(label)) or self._defined_otherwise(name)

    def of_target(self, label: str) -> str:
        name = self.names.label(label)
        reason = self._changed_repositories.get(repository_of(label))
        reason = reason or self._defined_otherwise(name)
        every_target, unseen_targets = self.of_package(package_of(label))
        if reason := reason or every_target:
            return reason
        target = self._static.targets.get(self._static.generated.get(name, name))
        if target is None:
            top_level = self._analysis.targets.get(label)
            is_query = top_level is not None and top_level.kind == "genquery"
            return unseen_targets or (self._reshaped if is_query else "")
        if target.kind == "genquery":  # It reads its scope, but has no edge to it.
            return self._reshaped
        return self._seeds.packages.get(target.package, "") if target.uncertain else ""

    def of_package(self, package: str) -> tuple[str, str]:
        """Why all its targets may differ, and why those may that the static graph lacks."""
        if package not in self._packages:
            self._packages[package] = self._examine(package)
        return self._packages[package]

    def of_everything(self) -> str:
        """A change that can alter any target, and that the static graph could not see."""
        return next(self._global_changes(), "")

    def _examine(self, package: str) -> tuple[str, str]:
        name = self.names.label(package)
        static = self._static.packages.get(name)
        seen = set(static.loads) if static and not static.error else set()
        build_file = self.loads.build_file(package)
        folder = self.repositories.path(package)
        changed = self.paths.at(self.repositories.path(build_file)) or self.paths.listing(folder)
        unseen = self._describe(changed) if changed else self._seeds.packages.get(name, "")
        if self._starlark or self._changed_repositories:
            for file in self.loads.closure(build_file):
                if reason := self._changed_repositories.get(repository_of(file)):
                    return reason, reason
                if (path := self.paths.at(self.repositories.path(file))) in self._starlark:
                    unseen = self._describe(path)
                    if self.names.label(file) not in seen:
                        return unseen, unseen
        return "", unseen

    def _defined_otherwise(self, name: str) -> str:
        """The static graph's reason, also for a file that a changed rule made at the merge base."""
        targets = self._seeds.targets
        return targets.get(name) or targets.get(self._base.generated.get(name, ""), "")

    def _global_changes(self) -> Iterator[str]:
        for path in self._unread_changes():
            name, whole = os.path.basename(path), f"{self._static.root}/{path}"
            if name in _DECLARATIONS:
                if self.paths.real(os.path.dirname(whole)) in self._local_roots:
                    yield f"{self._describe(path)}, which belongs to a module that was not read"
            elif _TOOLCHAIN.search(self.loads.text(f"//:{path}")) and self._is_local(whole):
                yield f"{self._describe(path)}, and may declare a toolchain or a platform"
        for aspect in (x for v in values(self._analysis.options, "aspects") for x in v.split(",")):
            written = aspect.partition("%")[0]
            written = written if "//" in written else f"//{written}"
            for start in self.loads.resolve(written, "//:", lambda _: True):
                if reason := self._of_aspect(self.loads.closure(start)):
                    yield f"{reason}, and the aspect {aspect} may use it"

    def _of_aspect(self, files: Iterable[str]) -> str:
        """An aspect of the command line has inputs that are no edges of any target."""
        for file in files:
            if reason := self._changed_repositories.get(repository_of(file)):
                return reason
            for label in (file, *self.loads.named_in(file)):
                changed = self.paths.at(self.repositories.path(label))
                if changed and (changed in self._starlark or not changed.endswith(_STARLARK)):
                    return self._describe(changed)
                if (name := self.names.label(label)) in self._affected and not changed:
                    return f"{name} is affected"
        return ""

    def _unread_changes(self) -> Iterator[str]:
        """The changed BUILD and module files that the static loader did not evaluate."""
        read = {p.build_file for p in self._static.packages.values() if not p.error}
        read.update(self._static.externals.files)
        for path in self._statuses:
            if os.path.basename(path) in (*BUILD_NAMES, *_DECLARATIONS) and path not in read:
                yield path

    def _is_local(self, path: str) -> bool:
        return any(self.paths.real(path).startswith(f"{root}/") for root in self._local_roots)

    @cached_property
    def _local_roots(self) -> set[str]:
        local = filter(self.repositories.is_local, self.repositories.names)
        return {self.paths.real(self.repositories.folder(name)) for name in local}

    @cached_property
    def _starlark(self) -> set[str]:
        """The changed paths that may hold changed Starlark code; comments do not count."""
        edited = {self._static.checkout_path(label) for label in self._seeds.starlark}
        return {
            path
            for path, status in self._statuses.items()
            if path in edited
            or status == "unknown"
            or (path.endswith(_STARLARK) and (status != "changed" or path.startswith("../")))
            or os.path.islink(self._static.root / path)
        }

    @cached_property
    def _reshaped(self) -> str:
        """Why any package at all may declare something else."""
        for path, status in self._statuses.items():
            if status != "changed" or path in self._starlark or path.endswith(BUILD_NAMES):
                return self._describe(path)
        return next(iter(self._changed_repositories.values()), "")

    @cached_property
    def _changed_repositories(self) -> dict[str, str]:
        """Those whose declaration changed, and those that read what changed."""
        changed = {
            name: reason
            for short_name, reason in self._seeds.repositories.items()
            for name in self._canonical_names(short_name)
        }
        readers = defaultdict(list)
        for name, read in self.repositories.reads():
            readers[read.repository].append(name)
            ask = {"FILE": self.paths.at, "DIRENTS": self.paths.listing}.get(read.kind)
            if path := (ask or self.paths.at_or_beneath)(read.path):
                reason = f"{self._describe(path)}, and the repository @@{name} reads it"
                changed.setdefault(name, reason)
        for name in (pending := list(changed)):
            for reader in readers[name]:
                if reader not in changed:
                    changed[reader] = changed[name]
                    pending.append(reader)
        return changed

    def _canonical_names(self, short_name: str) -> list[str]:
        if short_name == ANY_MODULE:
            return [
                name
                for name in self.repositories.names
                if _MODULE.fullmatch(name) and not self.repositories.is_local(name)
            ]
        names = self._static.externals.names
        spellings = [short_name, *(other for other, name in names.items() if name == short_name)]
        return [name for spelling in spellings for name in self.repositories.called(spelling)]

    def _describe(self, path: str) -> str:
        status = self._statuses[path]
        return f"{path} was {status}" if status in ("added", "deleted") else f"{path} changed"
