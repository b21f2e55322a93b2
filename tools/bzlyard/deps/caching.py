"""All that the lint stores between runs. The analysis gives the same answers without it.

A file's imports hold while its stamp does. What a package provides holds while the packages that
were read for it stay the same. The results of its calls also need their files, and the providers of
the keys that they looked up, to be unchanged. The last report holds while all results do.
"""

import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import msgspec

from bzlyard.base.cache import Cache, code_digest, digest
from bzlyard.base.files import UNSETTLED, file_state
from bzlyard.deps.analysis.index import PackageProvides, ProviderIndex, provides_of_package
from bzlyard.deps.analysis.per_call import PackageChecker
from bzlyard.deps.analysis.reach import Links
from bzlyard.deps.analysis.workspace import CheckedWorkspace
from bzlyard.deps.languages.interface import LanguageContext, RcValues
from bzlyard.deps.languages.registry import LANGUAGES, PROGRAM_KINDS
from bzlyard.deps.model import CallResult, Import, LintReport
from bzlyard.deps.parallel import map_forked
from bzlyard.deps.settings import DepsSettings
from bzlyard.deps.sources import Expander, Overlay, Reader, Scanner
from bzlyard.graph.label import Label, package_of
from bzlyard.graph.model import Graph, Package
from bzlyard.graph.reverse_edges import ReverseEdges
from bzlyard.graph.walks import reachable

_Scan = tuple[int, list[Import] | None]
"""A file's stamp and its imports."""
_Scans = dict[str, _Scan]

_PROVIDES = msgspec.msgpack.Decoder(PackageProvides)
_RESULTS = msgspec.msgpack.Decoder(list[CallResult])


class _StoredProvides(msgspec.Struct, array_like=True, gc=False):
    consulted: dict[str, str]
    """The fingerprints of the packages that were read, its own among them."""
    encoded: bytes


class _SeenTargets(msgspec.Struct, array_like=True, gc=False):
    """How some labels of one package looked. While the package is the same, so are they."""

    fingerprint: str
    build_file: dict[str, int]
    """Its stamp."""
    digests: dict[Label, str]


class _StoredPackage(msgspec.Struct, array_like=True, gc=False):
    """The results of one package's calls, and what they rest on."""

    fingerprint: str
    shared: str
    """A digest of what its calls share: the package's defaults, file groups and outputs."""
    consulted: dict[str, str]
    seen: dict[str, _SeenTargets]
    """By package, what its `not_cacheable` calls looked at. Most packages look into a large one,
    and an edit there leaves most of its targets alone."""
    stamps: dict[str, int]
    key_names: str
    """The last part of each key that was looked up, a line each."""
    results: bytes


class _StoredResults(msgspec.Struct, array_like=True):
    basis: str = ""
    """A digest of what bears on every result."""
    provides: dict[str, bytes] = {}
    """What each package provided when the results were computed."""
    packages: dict[str, _StoredPackage] = {}


class _StoredReport(msgspec.Struct, array_like=True):
    key: str
    stamps: dict[str, int]
    """Those of the files that phase 3 read."""
    answers: dict[str, int]
    """What `Reader.derived` gave meanwhile."""
    report: LintReport


class LintCache:
    """Runs phases 1 to 3, and skips the work whose inputs are as they were."""

    def __init__(self, root: str, settings: DepsSettings, rc: Mapping[str, RcValues]) -> None:
        self._root, self._settings, self._rc = root, settings, rc
        self._key = digest(sys.version, code_digest(), root)
        self._provides_cache = Cache("deps", dict[str, _StoredProvides])
        self._results_cache = Cache("deps", _StoredResults)
        self._provides: dict[str, _StoredProvides] | None = None
        self._results: _StoredResults | None = None
        self._decoded: dict[bytes, PackageProvides] = {}
        self._stamps: dict[str, int] = {}
        self._ahead: dict[tuple[str, Scanner], _Scan] = {}

    def read_ahead(self) -> Iterator[object]:
        """Does in short steps the part of `check` that needs no graph."""
        for known in self._stored_provides.values():
            yield self._decode(known.encoded)
        for package in self._stored_results.packages.values():
            yield self._edited(package.stamps)
        if not self._stored_results.packages:
            yield from self._scan_ahead()

    def index(self, graph: Graph) -> ProviderIndex:
        """Phase 1. Only the first graph, that of the working tree, is stored."""
        return self._index_of(graph, self._encoded_provides(graph))

    def check(self, graph: Graph, overlay: Overlay) -> CheckedWorkspace:
        """Phases 1 and 2 for the whole checkout. The graph was loaded with `overlay`."""
        old = self._results or self._stored_results
        provides = self._encoded_provides(graph)
        index = self._index_of(graph, provides)
        new = _StoredResults(self._basis(graph, index), provides)
        viewer = _TargetViewer(graph, _StampingReader(self._root, overlay, {}))
        stale = self._carry_over(viewer, index, old, new)

        def check_package(name: str) -> _StoredPackage:
            scans, place = Cache("deps", _Scans), digest(self._key, name)
            reader = _StampingReader(self._root, overlay, scans.get(place) or {}, viewer.reader)
            reader.ahead = self._ahead
            context = LanguageContext(Expander(graph), reader, index.provides, self._rc, {})
            checker = PackageChecker(graph.packages[name], index, context)
            checked = _checked_package(checker, reader, viewer, old.packages.get(name), stale[name])
            if reader.has_scanned and not overlay:
                kept = {
                    path: scan for path, scan in reader.earlier.items() if path in checked.stamps
                }
                scans.put(place, kept | reader.scans)
            return checked

        new.packages |= map_forked(check_package, _heaviest_first(graph, stale), _StoredPackage)
        if not overlay:
            self._results = new
            if stale or old.provides != provides:
                self._results_cache.put(f"{self._key}-results", new)
        reader = _StampingReader(self._root, overlay, {})
        context = LanguageContext(Expander(graph), reader, index.provides, self._rc, {})
        return CheckedWorkspace(graph, index, _Results(new), context, Links(graph))

    def report(
        self, checked: CheckedWorkspace, question: str, collect: Callable[[], LintReport]
    ) -> LintReport:
        """Phase 3 for what `check` returned. `question` is all else that `collect` rests on."""
        results, reader = checked.results, checked.context.reader
        marks = [package.fingerprint for package in checked.graph.packages.values()]
        is_stored = isinstance(results, _Results) and results.stored is self._results
        if not (is_stored and all(marks) and self._results and isinstance(reader, _StampingReader)):
            return collect()
        encoded = (each.results for _, each in sorted(self._results.packages.items()))
        key = digest(question, self._results.basis, *marks, *encoded)
        cache = Cache("deps", _StoredReport)
        known = cache.get(f"{self._key}-report")
        if known and known.key == key and not self._edited(known.stamps):
            return known.report
        reader.earlier_answers = known.answers if known else {}
        report = collect()
        cache.put(f"{self._key}-report", _StoredReport(key, reader.stamps, reader.answers, report))
        cache.prune()
        return report

    def _scan_ahead(self) -> Iterator[None]:
        """With nothing stored, every source will be scanned, and few files are no sources."""
        for folder, subfolders, names in os.walk(self._root):
            subfolders[:] = [name for name in subfolders if name[0] != "."]
            for name in names:
                for language in LANGUAGES.values():
                    if language.scanner and name.endswith(language.endings):
                        path = f"{folder}/{name}"[len(self._root) + 1 :]
                        reader = _StampingReader(self._root, {}, {})
                        reader.imports(path, language.scanner)
                        self._ahead[path, language.scanner] = reader.scans[path]
                        yield
            yield

    @cached_property
    def _stored_provides(self) -> dict[str, _StoredProvides]:
        return self._provides_cache.get(f"{self._key}-provides") or {}

    @cached_property
    def _stored_results(self) -> _StoredResults:
        return self._results_cache.get(f"{self._key}-results") or _StoredResults()

    def _encoded_provides(self, graph: Graph) -> dict[str, bytes]:
        old = self._provides or self._stored_provides

        def compute(name: str) -> _StoredProvides:
            expander = Expander(graph)
            provides = provides_of_package(graph.packages[name], expander)
            consulted = _fingerprints(graph, {name, *map(package_of, expander.consulted)})
            self._decoded[encoded := msgspec.msgpack.encode(provides)] = provides
            return _StoredProvides(consulted, encoded)

        stale = [
            name
            for name in graph.packages
            if name not in old or not _is_current(graph, old[name].consulted)
        ]
        fresh = map_forked(compute, _heaviest_first(graph, stale), _StoredProvides)
        new = {name: fresh.get(name) or old[name] for name in graph.packages}
        if self._provides is None:
            self._provides = new
            if new != old:
                self._provides_cache.put(f"{self._key}-provides", new)
                self._provides_cache.prune()
        return {name: each.encoded for name, each in new.items()}

    def _decode(self, encoded: bytes) -> PackageProvides:
        if encoded not in self._decoded:
            self._decoded[encoded] = _PROVIDES.decode(encoded)
        return self._decoded[encoded]

    def _index_of(self, graph: Graph, provides: Mapping[str, bytes]) -> ProviderIndex:
        return ProviderIndex(graph, map(self._decode, provides.values()), self._settings)

    def _basis(self, graph: Graph, index: ProviderIndex) -> str:
        roots = [(label, each.roots) for label, each in index.provides.items() if each.roots]
        externals = graph.externals
        repositories = externals.paths, externals.names, externals.mappings
        known = index.unfetched, sorted(index.absent), index.forwards, roots
        return digest(msgspec.msgpack.encode((known, repositories, self._rc)))

    def _carry_over(
        self,
        viewer: "_TargetViewer",
        index: ProviderIndex,
        old: _StoredResults,
        new: _StoredResults,
    ) -> dict[str, dict[int, CallResult]]:
        """Copies the packages that hold to `new`. Returns the others, with the calls that hold."""
        graph, overlay = viewer.graph, viewer.reader.overlay
        is_same_basis = new.basis == old.basis
        labels, names = self._differences(index, old, new) if is_same_basis else (set(), set())
        users: set[Label] = set().union(*map(ReverseEdges(graph).users, labels) if labels else ())
        used_in = set(map(package_of, users))
        stale: dict[str, dict[int, CallResult]] = {}
        for name, package in graph.packages.items():
            if graph.checkout_path(name) is None:
                continue
            known = old.packages.get(name)
            if (
                known is None
                or not is_same_basis
                or not _is_current(graph, known.consulted)
                or (names and not names.isdisjoint(known.key_names.split("\n")))
            ):
                stale[name] = {}
                continue
            edited = self._edited(known.stamps, overlay)
            is_same = package.fingerprint == known.fingerprint != ""
            is_touched = edited or name in used_in
            if is_same and not is_touched and (seen := self._seen_again(viewer, known)) is not None:
                new.packages[name] = msgspec.structs.replace(known, seen=seen)
                continue
            calls = _RESULTS.decode(known.results)
            stale[name] = {
                call.key: call
                for call in (calls if is_same or _shared(package) == known.shared else ())
                if not call.not_cacheable
                and edited.isdisjoint(call.paths)
                and users.isdisjoint(call.targets)
            }
        return stale

    def _seen_again(
        self, viewer: "_TargetViewer", known: _StoredPackage
    ) -> dict[str, _SeenTargets] | None:
        """`known.seen` for the present graph; None if one of its targets looks different."""
        seen = dict(known.seen)
        for name, old in known.seen.items():
            is_edited = self._edited(old.build_file, viewer.reader.overlay)
            if is_edited or not _is_current(viewer.graph, {name: old.fingerprint}):
                seen |= viewer.view(old.digests)
                if seen[name].digests != old.digests:
                    return None
        return seen

    def _differences(
        self, index: ProviderIndex, old: _StoredResults, new: _StoredResults
    ) -> tuple[set[Label], set[str]]:
        """The targets that provide something else now, and the last parts of their keys."""
        labels: set[Label] = set()
        names: set[str] = set()
        for package in old.provides.keys() | new.provides.keys():
            sides = old.provides.get(package), new.provides.get(package)
            if sides[0] == sides[1]:
                continue
            before, after = (self._decode(side).provides if side else {} for side in sides)
            for label in before.keys() | after.keys():
                if before.get(label) != after.get(label):
                    labels.add(label)
                    for provided in filter(None, (before.get(label), after.get(label))):
                        keys = (*provided.files, *provided.spellings, *provided.private)
                        names.update(key.rpartition("/")[2] for key in keys)
        return set(reachable(labels, lambda label: index.forwarders.get(label, ()))), names

    def _edited(self, stamps: Mapping[str, int], overlay: Container[str] = ()) -> set[str]:
        """The files that no longer have these stamps."""
        now = self._stamps
        now |= {path: _stamp_of(self._root, path) for path in stamps if path not in now}
        return {
            path
            for path, stamp in stamps.items()
            if now[path] != stamp or stamp == UNSETTLED or path in overlay
        }


class _Results(Mapping[str, Sequence[CallResult]]):
    """Decodes a package's results when they are first asked for."""

    def __init__(self, stored: _StoredResults) -> None:
        self.stored = stored
        self._decoded: dict[str, list[CallResult]] = {}

    def __getitem__(self, package: str) -> Sequence[CallResult]:
        if package not in self._decoded:
            self._decoded[package] = _RESULTS.decode(self.stored.packages[package].results)
        return self._decoded[package]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.stored.packages))

    def __len__(self) -> int:
        return len(self.stored.packages)


class _StampingReader(Reader):
    """Notes the state of each file that it reads, and scans only those that have changed.

    With `calls`, that reader gives the text of calls, and keeps the stamps of their BUILD files.
    """

    def __init__(
        self, root: str, overlay: Overlay, earlier: _Scans, calls: Reader | None = None
    ) -> None:
        super().__init__(root, overlay)
        self._calls = calls
        self.earlier = earlier
        self.ahead: Mapping[tuple[str, Scanner], _Scan] = {}
        self.stamps: dict[str, int] = {}
        self.scans: _Scans = {}
        self.has_scanned = False
        self.earlier_answers: dict[str, int] = {}
        self.answers: dict[str, int] = {}

    def data(self, path: str) -> bytes | None:
        self.stamp(path)
        return super().data(path)

    def call_text(self, location: str) -> str:
        return Reader.call_text(self._calls or self, location)

    def imports(self, path: str, scanner: Scanner) -> list[Import] | None:
        if not path:
            return None
        if path not in self.scans:
            stamp, known = self.stamp(path), self.earlier.get(path)
            if known is None:
                known, self.has_scanned = self.ahead.get((path, scanner)), True
            if known is None or known[0] != stamp or stamp == UNSETTLED:
                known, self.has_scanned = (stamp, super().imports(path, scanner)), True
            self.scans[path] = known
        return self.scans[path][1]

    def derived(self, question: str, paths: Sequence[str], compute: Callable[[], int]) -> int:
        stamps = [self.stamp(path) for path in paths]
        if UNSETTLED in stamps:
            return compute()
        key = digest(question, repr((paths, stamps)))
        if key not in self.answers:
            known = self.earlier_answers.get(key)
            self.answers[key] = int(compute()) if known is None else known
        return self.answers[key]

    def stamp(self, path: str) -> int:
        if path not in self.stamps:
            is_real = path not in self.overlay
            self.stamps[path] = _stamp_of(self.root, path) if is_real else UNSETTLED
        return self.stamps[path]


class _TargetViewer:
    """Digests all that a check can learn of a label, but for the line of its call."""

    def __init__(self, graph: Graph, reader: _StampingReader) -> None:
        self.graph, self.reader = graph, reader
        self._digests: dict[Label, str] = {}

    def view(self, labels: Iterable[Label]) -> dict[str, _SeenTargets]:
        seen: dict[str, _SeenTargets] = {}
        for label in labels:
            if (name := package_of(label)) not in seen:
                files = (
                    [self.graph.packages[name].build_file] if name in self.graph.packages else []
                )
                stamps = {path: self.reader.stamp(path) for path in files}
                seen[name] = _SeenTargets(_fingerprint(self.graph, name), stamps, {})
            if label not in self._digests:
                self._digests[label] = self._digest(label)
            seen[name].digests[label] = self._digests[label]
        return seen

    def _digest(self, label: Label) -> str:
        if (target := self.graph.targets.get(label)) is None:
            return self.graph.generated.get(label, "")
        placeless = msgspec.structs.replace(target, location="")
        return digest(msgspec.msgpack.encode(placeless), self.reader.call_text(target.location))


def _heaviest_first(graph: Graph, names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: -len(graph.packages[name].targets))


def _stamp_of(root: str, path: str) -> int:
    return file_state(path if path[:1] == "/" else f"{root}/{path}")


def _checked_package(
    checker: PackageChecker,
    reader: _StampingReader,
    viewer: _TargetViewer,
    earlier: _StoredPackage | None,
    reusable: Mapping[int, CallResult],
) -> _StoredPackage:
    """Checks a package's calls, and records what was read for them, now or `earlier`."""
    results = checker.results(reusable)
    package, expander = checker.package, checker.context.expander
    names = {key.rpartition("/")[2] for key in checker.keys}
    stamps, consulted = reader.stamps, set(map(package_of, expander.consulted))
    if earlier and reusable:
        names.update(earlier.key_names.split("\n"))
        consulted.update(earlier.consulted)
        unread = {path for result in results for path in result.paths} - stamps.keys()
        stamps = {path: earlier.stamps[path] for path in unread} | stamps
    return _StoredPackage(
        package.fingerprint,
        _shared(package),
        _fingerprints(expander.graph, consulted - {package.name}),
        viewer.view(checker.uncached_context.expander.consulted),
        stamps,
        "\n".join(names),
        msgspec.msgpack.encode(results),
    )


def _shared(package: Package) -> str:
    shared = [
        (target.label, target.outs, target.uncertain, target.encoded_attrs)
        for target in package.targets
        if target.kind in ("filegroup", "alias")
        or (target.outs and target.kind not in PROGRAM_KINDS)
    ]
    return digest(msgspec.msgpack.encode((package.defaults, shared)))


def _fingerprint(graph: Graph, name: str) -> str:
    package = graph.packages.get(name)
    return "absent" if package is None else package.fingerprint


def _fingerprints(graph: Graph, names: Iterable[str]) -> dict[str, str]:
    return {name: _fingerprint(graph, name) for name in sorted(names)}


def _is_current(graph: Graph, consulted: Mapping[str, str]) -> bool:
    return all(mark and _fingerprint(graph, name) == mark for name, mark in consulted.items())
