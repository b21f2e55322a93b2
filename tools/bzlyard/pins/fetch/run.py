"""Chooses the repositories to fetch, and brings each."""

import contextlib
import dataclasses
from collections.abc import Container, Sequence
from enum import StrEnum
from functools import cached_property

import msgspec
from msgspec.structs import replace

from bzlyard.base.cache import digest
from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.base.workspace import Workspace
from bzlyard.graph.absences import absent_repositories
from bzlyard.graph.label import repo_of, resolve
from bzlyard.graph.loading import load_externals, load_graph
from bzlyard.graph.model import Graph
from bzlyard.graph.static import copies
from bzlyard.pins.fetch import store
from bzlyard.pins.fetch.assembly import PinDeclaration, assemble
from bzlyard.pins.fetch.pinned import NO_PIN, PinnedRepositories
from bzlyard.pins.fetch.resolution import ModuleLock, select_versions
from bzlyard.pins.kinds import kind_of, module
from bzlyard.pins.listing import unknown_name
from bzlyard.pins.model import Pin
from bzlyard.pins.sources import Sources
from bzlyard.pins.upstream.access import Access, TooLarge
from bzlyard.pins.upstream.download import kept_on_success
from bzlyard.pins.upstream.registry import Registries

DEFAULT_MIB = 64
"""The largest download that a fetch with no names takes."""

_MAX_ROUNDS = 8


class FetchStatus(StrEnum):
    FETCHED = "fetched"
    PRESENT = "present"
    SKIPPED = "skipped"
    FAILED = "failed"


class FetchOutcome(msgspec.Struct, frozen=True):
    """What became of one repository. `message` says why it was skipped, or failed."""

    name: str
    status: FetchStatus
    version: str = ""
    message: str = ""


_USABLE = (FetchStatus.FETCHED, FetchStatus.PRESENT)


class Fetcher:
    """Serves one run. Bazel's own copies do not count: the next runner may not have them."""

    def __init__(self, workspace: Workspace, access: Access, *, run_commands: bool = False) -> None:
        self._workspace = workspace._replace(read_fetched=False, loader="static")
        self._access, self._run_commands = access, run_commands
        self._pinned = PinnedRepositories(workspace)
        self._keys, self._externals = self._pinned.keys, self._pinned.externals
        self._sources = Sources(workspace.root, {})
        self._lock = ModuleLock(self._sources.read("MODULE.bazel.lock"))
        self._outcomes: dict[str, FetchOutcome] = {}
        self._is_limited = False
        self._with_macros: PinnedRepositories | None = None

    def fetch_named(self, names: Sequence[str]) -> list[FetchOutcome]:
        """A repository that is asked for by name and cannot be had has failed."""
        outcomes = []
        for name in names:
            self._with_macros = None
            outcomes.append(self._fetch(self._repository_named(name.removeprefix("@"))))
        outcomes = list(dict.fromkeys(outcomes))
        store.prune()
        unmet = (o for o in outcomes if o.status is FetchStatus.SKIPPED)
        failed = {o.name for o in unmet} - self._externals.paths.keys()
        return [replace(o, status=FetchStatus.FAILED) if o.name in failed else o for o in outcomes]

    def fetch_used(self, limit_mib: int) -> list[FetchOutcome]:
        """Fetches what the checkout uses, and then what the used parts of those copies use."""
        self._access = dataclasses.replace(self._access, download_mib=limit_mib)
        self._is_limited = True
        for _ in range(_MAX_ROUNDS):
            graph = load_graph(self._workspace, closure=True).graph
            # A name with no pin may have one in the macros that the last round brought.
            self._outcomes = {n: o for n, o in self._outcomes.items() if o.message != NO_PIN}
            used = {*absent_repositories(graph), *graph.externals.fetched} - self._outcomes.keys()
            self._with_macros = None
            if not all(map(self._pinned.pin_of, used)):
                calls = (r.name for r in self._externals.declared if r.kind == "call")
                used |= set(calls) - self._outcomes.keys()
            if FetchStatus.FETCHED not in [self._fetch(name).status for name in sorted(used)]:
                break
        store.prune()
        # The rest are generated, as `@local_config_cuda` is, or built into Bazel.
        pinned = (o for o in self._outcomes.values() if o.message != NO_PIN)
        return sorted(pinned, key=lambda outcome: outcome.name)

    def _repository_named(self, name: str) -> str:
        if found := self._pinned.repository_named(name):
            return found
        if name in self._known_versions() or self._inherited().pin_of(name):
            return name
        raise unknown_name(name, [known for pin in self._pinned.pins for known in pin.names])

    def _fetch(self, name: str) -> FetchOutcome:
        if name not in self._outcomes:
            # This stands while the work is under way, for a pin whose patch is in its own sources.
            self._outcomes[name] = FetchOutcome(name, FetchStatus.FAILED)
            try:
                self._outcomes[name] = self._bring(name)
            except UserError as error:
                self._outcomes[name] = self._failure(name, error)
        return self._outcomes[name]

    def _failure(self, name: str, error: UserError) -> FetchOutcome:
        if isinstance(error, TooLarge) and self._is_limited:
            message = f"it is larger than {self._access.download_mib} MiB; name it to fetch it"
            return FetchOutcome(name, FetchStatus.SKIPPED, message=message)
        return FetchOutcome(name, FetchStatus.FAILED, message=str(error))

    def _bring(self, name: str) -> FetchOutcome:
        if not self._keys.declarations(name) and name in self._known_versions():
            # Only other modules depend on it.
            return self._copy_module(name, Pin(name, module.KIND.name, "", "", module=name))
        is_own = self._pinned.pin_of(name) or name in self._externals.paths
        pinned = self._pinned if is_own else self._inherited()
        pin, obstacle = pinned.pin_of(name), pinned.obstacle(name, self._run_commands)
        if pin is None or obstacle:
            return FetchOutcome(name, FetchStatus.SKIPPED, pin.version if pin else "", obstacle)
        if not is_own:
            return self._copy_inherited(name, pin, pinned)
        if kind_of(pin).version_index:
            return self._copy_module(name, pin)
        folder = copies.folder_name(name, self._keys.own(name))
        return self._copy(name, pin, folder, PinDeclaration(pinned.attributes(name), self._read))

    def _copy_module(self, name: str, pin: Pin) -> FetchOutcome:
        resolution = self._resolution()
        pin = replace(pin, version=resolution.versions.get(pin.module, pin.version))
        if (folder := resolution.folders.get(name)) and store.renew(folder):
            return FetchOutcome(name, FetchStatus.PRESENT, pin.version)
        registries, release = Registries(self._access, pin.urls), (pin.module, pin.version)
        source, module_file = (
            self._lock.read(registries, release, file) for file in ("source.json", "MODULE.bazel")
        )
        key = digest(self._keys.own(name), pin.version, source, module_file)
        folder = resolution.folders[name] = copies.folder_name(name, key)
        declaration = PinDeclaration(self._pinned.attributes(name), self._read, module_file)
        outcome = self._copy(name, pin, folder, declaration)
        copies.resolutions().put(self._keys.resolution(), resolution)
        return outcome

    def _copy_inherited(self, name: str, pin: Pin, pinned: PinnedRepositories) -> FetchOutcome:
        declared = pinned.keys.declarations(name)[-1]
        # Its patches may lie in the copy that holds its rule, whose folder is named by its pin.
        home = pinned.externals.paths.get(repo_of(declared.definition), "").rpartition("/")[2]
        folder = copies.folder_name(name, digest(pinned.keys.own(name), home))
        outcome = self._copy(name, pin, folder, PinDeclaration(pinned.attributes(name), self._read))
        record, place = copies.inheritances(), self._keys.everything()
        entry = copies.Inherited(folder, declared.repo_mapping)
        record.put(place, (record.get(place) or {}) | {name: entry})
        return outcome

    def _copy(self, name: str, pin: Pin, folder: str, declaration: PinDeclaration) -> FetchOutcome:
        if store.renew(folder):
            return FetchOutcome(name, FetchStatus.PRESENT, pin.version)
        self._access.tell(f"fetching @{name} {pin.version}".strip())
        with kept_on_success(self._access) as access, store.staging(folder) as top:
            assemble(access, pin, declaration, top)
        return FetchOutcome(name, FetchStatus.FETCHED, pin.version)

    def _read(self, text: str) -> bytes:
        """A patch or a BUILD file, from the checkout or from a copy of another repository."""
        with contextlib.suppress(OSError, ValueError):
            label = resolve(text, "//", self._externals.names)
            graph = Graph(self._workspace.root, (), self._externals)
            if (path := graph.checkout_path(label)) is not None:
                if (data := self._sources.read(path)) is not None:
                    return data
            elif graph.disk_path(label) or self._fetch(repo_of(label)).status in _USABLE:
                graph = Graph(graph.root, (), load_externals(self._workspace))
                return read_bytes(graph.disk_path(label) or "")
        raise UserError(f"cannot read {text}, which the pin names")

    def _inherited(self) -> PinnedRepositories:
        """The pins once the macros and extensions of the copies so far have run too."""
        if self._with_macros is None:
            externals = load_externals(self._workspace)
            mapped = tuple((name, externals.paths[name]) for name in externals.fetched)
            wider = self._workspace._replace(mapped=mapped)
            self._with_macros = PinnedRepositories(wider) if mapped else self._pinned
        return self._with_macros

    def _known_versions(self) -> Container[str]:
        """The modules in the graph. A failed resolution is reported for the root's own."""
        return () if isinstance(self._resolved, UserError) else self._resolved.versions

    def _resolution(self) -> copies.ResolvedModules:
        if isinstance(self._resolved, UserError):
            raise self._resolved
        return self._resolved

    @cached_property
    def _resolved(self) -> copies.ResolvedModules | UserError:
        lock = digest(repr(self._lock.selected(())))
        known = copies.resolutions().get(self._keys.resolution())
        if known and known.lock == lock:
            return known
        root = self._pinned.root_module()
        if root.asked:
            self._access.tell("resolving the versions of modules")
        try:
            versions = select_versions(self._access, root, self._lock, self._module_file)
        except UserError as error:
            return UserError(f"cannot resolve the modules: {error}")
        return copies.ResolvedModules(versions, {}, lock)

    def _module_file(self, pin: Pin) -> bytes | None:
        """That of a module from no registry. If it cannot be had, its own demands go unheard."""
        name = pin.repository
        folder = self._externals.paths.get(name)
        if folder is None and self._fetch(name).status in _USABLE:
            folder = str(copies.store_directory() / copies.folder_name(name, self._keys.own(name)))
        with contextlib.suppress(OSError):
            if folder is not None:
                return read_bytes(self._workspace.root / folder / "MODULE.bazel")
        self._access.tell(f"resolving without the MODULE.bazel of {pin.module}")
        return None
