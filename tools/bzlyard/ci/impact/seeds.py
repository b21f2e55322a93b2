"""Where a change enters Bazel's graph: files, repositories, packages and single targets."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from bzlyard.affected.revisions import STARLARK_ENDINGS
from bzlyard.base.files import decode
from bzlyard.base.workspace import BUILD_NAMES
from bzlyard.bazel.analysis import Analysis
from bzlyard.bazel.configured import SOURCE_FILE, ConfiguredTargets
from bzlyard.bazel.flags import values
from bzlyard.bazel.labels import repository_of
from bzlyard.bazel.rc import rc_files
from bzlyard.bazel.repositories import FetchedRepositories
from bzlyard.ci.impact.loads import FetchedLoads
from bzlyard.ci.impact.paths import ChangedPaths
from bzlyard.ci.impact.repositories import RepositoryChanges
from bzlyard.ci.selection import Selected
from bzlyard.graph.label import package_of
from bzlyard.graph.query.names import Names

_DECLARATIONS = ("MODULE.bazel", "REPO.bazel", ".bazelignore")
_MODULE_CALL = re.compile(r"^module\s*\((?:#.*|[^)])*", re.MULTILINE)
_TOOLCHAIN = re.compile(r"\b(?:toolchain|platform)\s*\(")


class SeedFinder:
    """Takes and gives canonical labels. Each answer is the reason, or is empty."""

    def __init__(self, selected: Selected, analysis: Analysis) -> None:
        self._static, self._base = selected.loaded.graph, selected.base
        self._seeds, self._analysis = selected.selection.seeds, analysis
        self._affected, self._unaccounted = (
            selected.selection.causes,
            selected.selection.unaccounted,
        )
        self._statuses, self._old = selected.change.statuses, selected.change.old
        root, externals = self._static.root, self._static.externals
        self.names = Names(externals)
        self.paths = ChangedPaths(root, self._statuses)
        self.repositories = FetchedRepositories(root, analysis.output_base)
        self.loads = FetchedLoads(self.repositories, externals.names)
        self._lost: dict[str, str] = {}
        self._packages: dict[str, tuple[str, str]] = {}

    def in_graph(self, graph: ConfiguredTargets) -> Iterator[tuple[str, str]]:
        """The labels that the change alters directly."""
        for label, kind in graph.kinds.items():
            if kind == "package group":  # It matters to the analysis alone, which has passed.
                continue
            reason = self.of_file(label) if kind == SOURCE_FILE else self.of_target(label)
            # A query reads its scope, but has no edge to it.
            if reason := reason or (self._reshaped if kind == "genquery rule" else ""):
                yield label, reason

    def of_file(self, label: str) -> str:
        if changed := self.paths.at_or_beneath(self.repositories.path(label)):
            return self.paths.describe(changed)
        # At the merge base, a rule may have had this name or made this file.
        reason = self._changed_repositories.get(repository_of(label))
        return reason or self._redefined.get(self.names.label(label), "")

    def of_target(self, label: str) -> str:
        name = self.names.label(label)
        reason = self._changed_repositories.get(repository_of(label)) or self._redefined.get(name)
        every_target, unseen_targets = self.of_package(package_of(label))
        if (reason := reason or every_target) or not unseen_targets:
            return reason
        target = self._static.targets.get(name)
        is_sure = not target.uncertain if target else self._static.declares(name)
        return "" if is_sure else unseen_targets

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
        changed = self.paths.at(self.repositories.path(build_file))
        changed = changed or self.paths.glob_in(folder, self._deleted_packages)
        changed = changed or self._lost_file(repository_of(package))
        unseen = self.paths.describe(changed) if changed else self._seeds.packages.get(name, "")
        if self._starlark or self._changed_repositories:
            for file in self.loads.closure(build_file):
                if reason := self._changed_repositories.get(repository_of(file)):
                    return reason, reason
                if path := self._changed_code(file):
                    unseen = self.paths.describe(path)
                    if self.names.label(file) not in seen:
                        return unseen, unseen
        return "", unseen

    @cached_property
    def _redefined(self) -> dict[str, str]:
        """The static graph's seeds, and the files that those rules made at the merge base."""
        targets = self._seeds.targets
        old = filter(None, map(self._base.targets.get, targets))
        return {out: targets[rule.label] for rule in old for out in rule.outs} | dict(targets)

    def _lost_file(self, repository: str) -> str:
        """A deleted file is no node of the graph, so the repository's links are searched for it."""
        if repository not in self._lost:
            folder = self.repositories.folder(repository)
            self._lost[repository] = self.paths.lost_behind_links(folder) if repository else ""
        return self._lost[repository]

    def _changed_code(self, file: str) -> str:
        path = self.paths.at(self.repositories.path(file))
        return path if path in self._starlark else ""

    def _global_changes(self) -> Iterator[str]:
        root = self._static.root
        for source in values(self._analysis.options, "rc_source"):
            path = self.paths.at(os.path.join(root, source))
            if path and path not in rc_files(root):
                yield f"{self.paths.describe(path)}, and Bazel reads it as an rc file"
        for path, status in self._statuses.items():
            if os.path.basename(path) == "MODULE.bazel" and status == "changed":
                old, new = decode(self._old.get(path) or b""), self.loads.text(f"//:{path}")
                is_used = path in self._static.externals.files or path == "MODULE.bazel"
                if is_used and _module_call(old) != _module_call(new):
                    yield f"{path} changed its module's name or version, which any macro can read"
        for path in self._unread_changes():
            name, whole = os.path.basename(path), f"{self._static.root}/{path}"
            if name in _DECLARATIONS:
                if self.paths.real(os.path.dirname(whole)) in self._local_roots:
                    yield f"{self.paths.describe(path)}, in a module that was not read"
            elif _TOOLCHAIN.search(self.loads.text(f"//:{path}")) and self._is_local(whole):
                yield f"{self.paths.describe(path)}, and may declare a toolchain or a platform"
        for aspect in (x for v in values(self._analysis.options, "aspects") for x in v.split(",")):
            written = aspect.partition("%")[0]
            written = written if "//" in written else f"//{written}"
            for start in self.loads.resolve(written, "//:"):
                if reason := self._of_aspect(self.loads.closure(start)):
                    yield f"{reason}, and the aspect {aspect} may use it"

    def _of_aspect(self, files: Iterable[str]) -> str:
        """An aspect of the command line has inputs that are no edges of any target."""
        for file in files:
            if reason := self._changed_repositories.get(repository_of(file)):
                return reason
            for label in (file, *self.loads.named_in(file)):
                changed = self.paths.at(self.repositories.path(label))
                if changed and (
                    changed in self._starlark or not changed.endswith(STARLARK_ENDINGS)
                ):
                    return self.paths.describe(changed)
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
            or (path.endswith(STARLARK_ENDINGS) and (status != "changed" or path.startswith("../")))
            or os.path.islink(self._static.root / path)
        }

    @cached_property
    def _reshaped(self) -> str:
        """Why any package at all may declare something else."""
        for path, status in self._statuses.items():
            if status != "changed" or path in self._starlark or path.endswith(BUILD_NAMES):
                return self.paths.describe(path)
        return next(iter(self._changed_repositories.values()), "")

    @cached_property
    def _changed_repositories(self) -> dict[str, str]:
        changes = RepositoryChanges(
            self.repositories, self._static.externals, self.paths, self.loads, self._changed_code
        )
        return changes.find(self._seeds.repositories, bool(self._starlark), self._unaccounted)

    @cached_property
    def _deleted_packages(self) -> set[str]:
        lists = values(self._analysis.options, "deleted_packages")
        folders = (name.rpartition("//")[2] for names in lists for name in names.split(","))
        return {self.paths.real(f"{self._static.root}/{folder}") for folder in folders}


def _module_call(text: str) -> list[str]:
    """The words of the `module()` call, whatever its layout and comments."""
    return re.findall(r"[\w.+-]+", re.sub("#.*", "", "".join(_MODULE_CALL.findall(text))))
