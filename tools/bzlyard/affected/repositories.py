"""Changes to external repositories, and what may follow from them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

import msgspec

from bzlyard.affected import declarations, known, locks
from bzlyard.affected.declarations import host_of, names_of
from bzlyard.affected.inputs import Inputs
from bzlyard.affected.paths import within_reach
from bzlyard.affected.reach import UNKNOWN_USE, Reach, files_step, repository_in, targets_step
from bzlyard.affected.revisions import Revisions, places_of
from bzlyard.affected.selection import ANY_MODULE
from bzlyard.affected.settings import AffectedSettings
from bzlyard.base.wording import listed
from bzlyard.graph.label import package_of, path_of, repo_of
from bzlyard.graph.model import Repository

_MODULE_LOCK = "MODULE.bazel.lock"
_USUAL_HUB = re.compile(r"(^|_)(pypi|pip)($|_)")


class RepositorySteps:
    """Adds the repositories of the working tree to a search, as steps between labels."""

    def __init__(
        self,
        revisions: Revisions,
        inputs: list[tuple[Repository, Inputs]],
        settings: AffectedSettings,
        reach: Reach,
    ) -> None:
        self.read: set[str] = set()
        """The changed paths that a repository is made from."""
        self._revisions = revisions
        self._externals = revisions.head.externals
        self._inputs = inputs
        self._settings = settings
        self._reach = reach
        self._declarations: dict[str, list[tuple[Repository, Inputs]]] = defaultdict(list)
        self._bumped_modules: list[str] = []
        self._changed_entry = ""
        for repository, found in inputs:
            if repository.kind == "bind":
                reach.link(repository.attrs.get("actual", ""), declarations.bound_label(repository))
            for name in names_of(repository, self._externals):
                self._declarations[name].append((repository, found))
                self._link(name, repository, found)

    def add_changes(self) -> None:
        """Adds the repositories whose declaration or inputs differ."""
        revisions = self._revisions
        if revisions.base is not revisions.head:
            self._add_declarations()
        for path in revisions.changed:
            if path.startswith("../"):
                self._add_outside(path)
            elif path.endswith("MODULE.bazel") and path in self._externals.files:
                old, new = (
                    declarations.imports(revisions.old_text(path)),
                    declarations.imports(revisions.new_text(path)),
                )
                steps = sorted(files_step(name) for name, _ in old ^ new)
                self._reach.add_all(steps, f"{path}: the repositories of an extension changed")
                for repo, inside in places_of(self._externals, path):
                    if repo and inside == "MODULE.bazel" and revisions.differs(path):
                        self._reach.add(files_step(repo), revisions.describe(path))
                        self._bumped_modules.append(repo)
        code = revisions.changed_code({c for _, found in self._inputs for c in found.code})
        readers = defaultdict(list)
        unmade = revisions.removed_packages()
        for repository, found in self._inputs:
            paths = revisions.changed.keys() & found.files
            paths |= {p for glob in found.globs for p in revisions.changed if fnmatchcase(p, glob)}
            self.read |= paths | (revisions.changed.keys() & found.locks)
            paths = set(filter(revisions.differs, paths))
            if unmade:  # A label needs its package, even if the BUILD file was empty.
                code_files = (revisions.head.checkout_path(c.partition("%")[0]) for c in found.code)
                folders = map(posixpath.dirname, [*found.files, *filter(None, code_files)])
                paths.update(filter(None, map(unmade.get, folders)))
            causes = [revisions.describe(path) for path in sorted(paths)]
            causes += [f"{code[name]} changed" for name in sorted(found.code & code.keys())]
            if causes:
                self._add_changed(repository, causes[0])
            for path in revisions.changed.keys() & found.locks:
                readers[path].append(repository)
        for path in sorted(readers):
            self._add_requirements(path, readers[path])
        if _MODULE_LOCK in revisions.changed:
            self.read.add(_MODULE_LOCK)
            self._add_module_lock()

    def add_files_read_by_path(self) -> None:
        """Adds the repositories whose rule may reach a changed file by a path of its own making."""
        revisions = self._revisions
        for repository, found in self._inputs:
            paths = revisions.changed.keys() & found.mentions
            if found.anchors:
                paths |= within_reach(found.anchors, found.words, revisions.changed)
            if folder := self._externals.paths.get(repository.name):  # Its edges are exact.
                paths = {path for path in paths if not path.startswith(f"{folder}/")}
            for path in sorted(filter(revisions.differs, paths)):
                self.read.add(path)
                cause = f"{revisions.describe(path)}, and a repository rule may read it"
                self._add_changed(repository, cause)

    def unknown(self) -> list[str]:
        """The absent repositories in use that are neither in the table nor a lock's."""
        head = self._revisions.head
        repos = set(map(repo_of, head.dependents.keys() - head.packages.keys())) - {""}
        absent = (name for name in sorted(repos) if name not in self._externals.paths)
        return [
            name for name in absent if self._listed_uses(name) is None and not self._is_hub(name)
        ]

    def add_guesses(self) -> Iterator[str]:
        """Once the sure edges are followed, adds what cannot be ruled out; yields the notes."""
        reach = self._reach
        first = next(map(targets_step, self._affected()), self._changed_entry)
        if not first:
            return
        unknown = []
        for name in self._absent():
            self._link_parts(name)
            uses = self._uses(name)
            for used in uses or ():
                reach.link(targets_step(self._name(used)), targets_step(name))
            if uses is None:
                unknown.append(name)
        reach.spread()
        guessed = self._guess([name for name in unknown if not self._is_sealed(name)], first)
        if any(map(self._is_module, self._affected())):
            guessed += self._guess(unknown, first)
        users = {name: reach.count_users(name) for name in guessed}
        if guessed := sorted(filter(users.get, guessed), key=lambda name: -users[name]):
            yield (
                f"selected the users of {_listed(guessed)} too: these repositories are not "
                "fetched, so they may use what changed; fetch them, or list what they use under "
                "`affected.repositories` in bzlyard.yaml"
            )
        if raised := self._add_raised_modules():
            reach.spread()
            yield (
                f"selected the users of {_listed(raised)} too: a changed module may raise their "
                f"versions, and no {_MODULE_LOCK} shows whether it does"
            )

    def _link_parts(self, name: str) -> None:
        reach = self._reach
        for other in self._declarations:
            if known.configures(name, other):
                reach.link(files_step(other), targets_step(name))
        for spelling in self._spellings(name):
            for glob, uses in known.parts_of(spelling).items():
                for label in reach.labels_in_repository(name):
                    for used in uses if fnmatchcase(label, glob) else ():
                        reach.link(files_step(self._name(used)), label)

    def _guess(self, names: list[str], cause: str) -> list[str]:
        guessed = [name for name in names if targets_step(name) not in self._reach.causes]
        self._reach.add(UNKNOWN_USE, cause)
        self._reach.add_all(map(targets_step, guessed), UNKNOWN_USE)
        self._reach.spread()
        return guessed

    def _is_module(self, name: str) -> bool:
        """Whether other modules can see a repository: a module, or one of a module's extension."""
        return any(self._modular(name))

    def _is_sealed(self, name: str) -> bool:
        """Whether a repository sees only other modules, and nothing that the root declares."""
        return all(self._modular(name)) and not self._injects

    def _modular(self, name: str) -> list[bool]:
        declared = [declarations.is_modular(r) for r, _ in self._declarations.get(name, ())]
        # With no WORKSPACE, only a module can bring a repository that the root does not declare.
        return declared or [{r.system for r, _ in self._inputs} == {"module"}]

    @cached_property
    def _injects(self) -> bool:
        files = [path for path in self._externals.files if path.endswith("MODULE.bazel")]
        texts = (self._revisions.new_text(path) or "" for path in files)
        return any("inject_repo" in text or "override_repo" in text for text in texts)

    def _link(self, name: str, repository: Repository, found: Inputs) -> None:
        reach, head = self._reach, self._revisions.head
        if host := host_of(repository):
            reach.link(files_step(host), files_step(name))
            if repository.uncertain and not known.is_build_support(name) and not found.locks:
                # Its BUILD files may be the host's, with the edges that the host's patches add.
                for _, of_host in self._declarations.get(host, ()):
                    found = msgspec.structs.replace(found, labels=found.labels | of_host.labels)
        for label in found.labels:
            inside = head.checkout_path(label) is not None
            reach.link(label if inside else targets_step(repo_of(label)), targets_step(name))

    def _add_declarations(self) -> None:
        before, after = (
            declarations.by_identity(self._revisions.base.externals),
            declarations.by_identity(self._externals),
        )
        for key in sorted(before.keys() | after.keys()):
            old, new = before.get(key, {}), after.get(key, {})
            differing = sorted(old.keys() ^ new.keys(), key=old.__contains__)
            # An extension sees the order of its tags.
            for identity in differing or (list(new)[:1] if list(old) != list(new) else ()):
                repository = new.get(identity) or old[identity]
                place = self._place(repository)
                what = "changed" if old and new else "is new" if new else "was removed"
                self._add_changed(repository, f"{place}: a declaration {what}")
                if declarations.is_dependency(repository):
                    self._bumped_modules += names_of(repository, self._externals)

    def _place(self, repository: Repository) -> str:
        """The innermost call that lies in a changed file, since the last is often a wrapper's."""
        changed = self._revisions.changed
        edited = [place for place in repository.stack if place.rpartition(":")[0] in changed]
        return (edited or repository.stack or [repository.name])[-1]

    def _add_outside(self, path: str) -> None:
        """The old revision of a repository beside the workspace is not loaded; all of it counts."""
        root = self._revisions.head.root
        for name, folder in self._externals.paths.items():
            if (root / path).resolve().is_relative_to((root / folder).resolve()):
                self.read.add(path)
                self._reach.add(files_step(name), self._revisions.describe(path))

    def _add_changed(self, repository: Repository, cause: str) -> None:
        if repository.kind == "bind":
            self._reach.seed([declarations.bound_label(repository)], cause)
        names = names_of(repository, self._externals)
        is_hub = any(key == "hub_name" or "requirements_lock" in key for key in repository.attrs)
        if (repository.kind == "tag" or repository.uncertain) and not is_hub:
            # A macro or an extension that we cannot read may register toolchains for its rules.
            names += filter(None, [host_of(repository)])
        if repository.uncertain:
            names += [
                name
                for name in self._absent()
                if name not in self._declarations and not _is_rule_set(name)
            ]
        self._reach.add_all(map(files_step, names), cause)

    def _add_requirements(self, path: str, readers: list[Repository]) -> None:
        revisions, reach = self._revisions, self._reach
        old, new = revisions.old_text(path) or "", revisions.new_text(path) or ""
        change = locks.compare_requirements(old, new)
        if not change.names:  # Not a list of requirements after all.
            for repository in readers:
                self._add_changed(repository, revisions.describe(path))
        if not change.affected:
            return
        hubs = {name for repository in readers for name in names_of(repository, self._externals)}
        if any(repository.kind == "call" for repository in readers):
            # The macro chooses the hub's name. With an unusual one it counts as unknown.
            unnamed = [name for name in self._absent() if name not in self._declarations]
            hubs.update(filter(self._is_hub, unnamed))
        self._changed_entry = revisions.describe(path)
        for labels in reach.by_repository.values():
            for label in labels:
                name = locks.distribution_of(label, hubs, change.names)
                if name == "":
                    reach.seed([label], self._changed_entry)
                elif name in change.affected:
                    reach.seed([label], f"{path}: {change.affected[name]} changed")
        for target in revisions.head.targets.values():
            if any("//" in symbol and repo_of(symbol) in hubs for symbol in target.uncertain):
                reach.seed([target.label], self._changed_entry)

    def _add_module_lock(self) -> None:
        revisions = self._revisions
        old, new = revisions.old_text(_MODULE_LOCK) or "", revisions.new_text(_MODULE_LOCK) or ""
        if revisions.changed[_MODULE_LOCK] != "changed":
            return  # Bazel writes one on any run, and resolves the same versions without it.
        names = locks.changed_modules(old, new)
        if names is None:
            head = revisions.head
            used = self._reach.by_repository
            absent = [name for name in used if head.checkout_path(f"@{name}//") is None]
            self._reach.seeds |= dict.fromkeys(map(files_step, absent), f"{_MODULE_LOCK} changed")
            steps = list(map(targets_step, absent))
        else:
            self._bumped_modules.clear()
            steps = [files_step(self._name(name)) for name in sorted(names)]
        self._reach.add_all(steps, revisions.describe(_MODULE_LOCK))

    def _add_raised_modules(self) -> list[str]:
        """Bazel takes the highest version that any module asks for."""
        reach, raised = self._reach, []
        for bumped in dict.fromkeys(self._bumped_modules):
            uses = self._uses(bumped)
            reach.seeds.setdefault(
                files_step(ANY_MODULE), f"@{bumped} may raise any module's version"
            )
            for name, declared in self._declarations.items():
                kinds = {
                    r.kind
                    for r, _ in declared
                    if r.system == "module" and declarations.sets_version(r)
                }
                if (
                    kinds == {"bazel_dep"}
                    and (uses is None or name in map(self._name, uses))
                    and not known.is_build_support(name)
                    and targets_step(name) not in reach.causes
                    and reach.labels_in_repository(name)
                ):
                    reach.add(targets_step(name), files_step(bumped))
                    raised.append(name)
        return raised

    def _affected(self) -> list[str]:
        return list(filter(None, map(repository_in, self._reach.causes)))

    def _absent(self) -> list[str]:
        """The repositories that something uses and whose edges the graph lacks."""
        head, reach = self._revisions.head, self._reach
        names = {
            n for n, labels in reach.by_repository.items() if any(map(reach.is_opaque, labels))
        }
        names.update(
            repo_of(file) for package in head.packages.values() for file in package.absent_loads
        )
        names.update(repo_of(label) for _, found in self._inputs for label in found.labels)
        fresh = set(names)
        while fresh := {self._name(u) for name in fresh for u in self._uses(name) or ()} - names:
            names |= fresh
        return sorted(n for n in names if n and head.checkout_path(f"@{n}//") is None)

    def _uses(self, name: str) -> list[str] | None:
        """What an absent repository uses, besides its `Inputs.labels`; None if unknown."""
        if (uses := self._listed_uses(name)) is not None:
            return uses
        declared = self._declarations.get(name, ())
        if any(found.computes_names for _, found in declared):
            return None
        folders = {path_of(package_of(x)) for x in self._reach.labels_in_repository(name)} - {""}
        if declared and all(i.complete and folders <= i.subpackages for _, i in declared):
            return []
        return [] if self._is_hub(name) else None

    def _listed_uses(self, name: str) -> list[str] | None:
        """What bzlyard.yaml or the table of popular repositories says that it uses."""
        spellings = self._spellings(name)
        for spelling in spellings:
            for glob, uses in self._settings.repositories.items():
                if fnmatchcase(spelling, glob.lstrip("@")):
                    return [used.lstrip("@") for used in uses]
        declared = self._declarations.get(name, ())
        if any(found.computes_names for _, found in declared) and not known.is_build_support(name):
            return None
        version = declarations.version_of(repository for repository, _ in declared)
        for spelling in spellings:
            if (libraries := known.libraries_of(spelling, version)) is not None:
                return libraries
        return None

    def _is_hub(self, name: str) -> bool:
        """Whether a repository holds the wheels of a requirements lock."""
        hubs = [n for n, found in self._declarations.items() if any(i.locks for _, i in found)]
        if name in self._declarations:
            return name in hubs
        return name.startswith(tuple(f"{hub}_" for hub in hubs)) or bool(_USUAL_HUB.search(name))

    def _spellings(self, name: str) -> list[str]:
        return [name, *(other for other, n in self._externals.names.items() if n == name)]

    def _name(self, spelling: str) -> str:
        return self._externals.names.get(spelling, spelling)


def _is_rule_set(name: str) -> bool:
    return known.is_build_support(name) and not name.startswith("local_config_")


def _listed(names: list[str]) -> str:
    return listed(map(files_step, names), 12)
