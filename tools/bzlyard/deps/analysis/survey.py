"""Judges every package of the checkout, and remembers the verdicts.

A verdict holds while its package, the files that it read, and the offers that bear on it stay the
same. So after an edit only the packages that can be affected are judged again.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import msgspec

from bzlyard.base.cache import digest
from bzlyard.deps.analysis.index import Index, offer_of
from bzlyard.deps.analysis.judge import Judge
from bzlyard.deps.analysis.parallel import map_forked
from bzlyard.deps.analysis.sources import Expander, Reader, Scans
from bzlyard.deps.caching import SITES, Offers, State, Store, Verdict
from bzlyard.deps.languages.interface import Context
from bzlyard.deps.languages.pip import pip_offers
from bzlyard.deps.model import Offer, Site
from bzlyard.graph.label import Label, package_of
from bzlyard.graph.model import Graph, Package

_PROGRAMS = ("cc_binary", "cc_test")
_SCANS = msgspec.msgpack.Decoder(Scans)


class Survey:
    """The verdicts on all calls, with the graph and the index that they rest on."""

    def __init__(self, graph: Graph, index: Index, store: Store, state: State) -> None:
        self.graph, self.index, self._store = graph, index, store
        self._encoded = {name: state.verdicts[name].sites for name in sorted(state.verdicts)}
        self._basis = store.key + state.basis

    @cached_property
    def sites(self) -> Mapping[str, Sequence[Site]]:
        """By package."""
        return {name: self._store.sites(data) for name, data in self._encoded.items()}

    def digest(self) -> str:
        """Equal digests mean equal findings; empty where the loader has no fingerprints."""
        marks = [package.fingerprint for package in self.graph.packages.values()]
        return digest(self._basis, *marks, *self._encoded.values()) if all(marks) else ""


def survey(
    graph: Graph, modules: Mapping[str, Sequence[str]], overlay: Mapping[str, bytes], store: Store
) -> Survey:
    """`overlay` holds the BUILD files that the graph was loaded with in place of those on disk."""
    root = str(graph.root)
    old, new = store.state, State()
    for name, package in graph.packages.items():
        known = old.offers.get(name)
        is_good = known is not None and _is_current(graph, known.consulted)
        new.offers[name] = known if known and is_good else _offers_of(package, graph)
    index, new.basis = _index(graph, new.offers.values(), modules)
    labels, names = _differences(old.offers, new.offers)
    stale: dict[str, dict[int, Site]] = {}
    for name, package in graph.packages.items():
        if graph.checkout_path(name) is None:
            continue
        verdict = old.verdicts.get(name)
        if (
            verdict is None
            or new.basis != old.basis
            or not _is_current(graph, verdict.consulted)
            or (names and not names.isdisjoint(verdict.names.split("\n")))
            or (labels and any(not labels.isdisjoint(t.deps) for t in package.targets))
        ):
            stale[name] = {}
            continue
        edited = store.edited(name)
        is_same = package.fingerprint == verdict.fingerprint != ""
        is_edited = edited or not overlay.keys().isdisjoint(verdict.stamps)
        if is_edited or not is_same or not _is_current(graph, verdict.glanced):
            is_framed_alike = is_same or _frame(package) == verdict.frame
            stale[name] = _lasting(verdict, edited) if is_framed_alike else {}
        else:
            new.verdicts[name] = verdict

    def judge(name: str) -> Verdict:
        earlier = old.verdicts.get(name)
        reader = Reader(root, _SCANS.decode(earlier.scans) if earlier else {}, overlay)
        context = Context(Expander(graph), reader, index.offers)
        return _judge(graph.packages[name], index, context, earlier, stale[name])

    heaviest_first = sorted(stale, key=lambda name: -len(graph.packages[name].targets))
    new.verdicts |= map_forked(judge, heaviest_first, Verdict)
    if not overlay and (stale or old.offers != new.offers):
        store.put(new)
    return Survey(graph, index, store, new)


def _fingerprint(graph: Graph, name: str) -> str:
    package = graph.packages.get(name)
    return "absent" if package is None else package.fingerprint


def _is_current(graph: Graph, consulted: Mapping[str, str]) -> bool:
    return all(mark and _fingerprint(graph, name) == mark for name, mark in consulted.items())


def _fingerprints(graph: Graph, names: Iterable[str]) -> dict[str, str]:
    return {name: _fingerprint(graph, name) for name in sorted(names)}


def _offers_of(package: Package, graph: Graph) -> Offers:
    expander = Expander(graph)
    offers = {t.label: offer for t in package.targets if (offer := offer_of(t, expander))}
    edges = set().union(*(target.deps for target in package.targets))
    consulted = _fingerprints(graph, {package.name, *expander.consulted})
    return Offers(consulted, offers, sorted(e for e in edges if e[0] == "@"))


def _frame(package: Package) -> str:
    """A digest of what the calls of a package share: its defaults, file groups and outputs."""
    shared = [
        (target.label, target.outs, target.uncertain, target.encoded_attrs)
        for target in package.targets
        if target.kind in ("filegroup", "alias") or (target.outs and target.kind not in _PROGRAMS)
    ]
    return digest(msgspec.msgpack.encode((package.defaults, shared)))


def _lasting(verdict: Verdict, edited: set[str]) -> dict[int, Site]:
    """The verdicts on single calls that the edited files have no bearing on."""
    sites = SITES.decode(verdict.sites)
    return {s.key: s for s in sites if not s.is_entangled and edited.isdisjoint(s.paths)}


def _judge(
    package: Package,
    index: Index,
    context: Context,
    earlier: Verdict | None,
    lasting: Mapping[int, Site],
) -> Verdict:
    judge = Judge(package, index, context)
    sites = judge.sites(lasting)
    expander, reader = context.expander, context.reader
    names = {key.rpartition("/")[2] for key in judge.keys}
    stamps, scans = reader.stamps, reader.scans
    if earlier and lasting:
        names.update(earlier.names.split("\n"))
        expander.consulted.update(earlier.consulted)
        wanted = {path for site in sites for path in site.paths} - scans.keys()
        kept = {path: reader.earlier[path] for path in wanted}
        scans |= kept
        stamps = {path: scan[0] for path, scan in kept.items()} | stamps
    consulted = _fingerprints(expander.graph, expander.consulted - {package.name})
    return Verdict(
        package.fingerprint,
        _frame(package),
        consulted,
        _fingerprints(expander.graph, judge.aside.expander.consulted),
        stamps,
        "\n".join(names),
        msgspec.msgpack.encode(sites),
        msgspec.msgpack.encode(scans),
    )


def _index(
    graph: Graph, parts: Iterable[Offers], modules: Mapping[str, Sequence[str]]
) -> tuple[Index, str]:
    offers: dict[Label, Offer] = {}
    foreign: set[Label] = set()
    for part in parts:
        offers |= part.offers
        foreign.update(part.foreign)
    installed = pip_offers(graph, foreign, modules)
    offers |= installed
    absent = sorted(k for k in foreign if k not in offers and package_of(k) not in graph.packages)
    routes = [(k, o.forwards, o.roots) for k, o in offers.items() if o.forwards or o.roots]
    externals = graph.externals
    basis = (installed, absent, routes, externals.paths, externals.names, externals.mappings)
    return Index(offers, absent), digest(msgspec.msgpack.encode(basis))


def _differences(
    old: Mapping[str, Offers], new: Mapping[str, Offers]
) -> tuple[set[Label], set[str]]:
    """The targets whose offers differ, and the last parts of their keys."""
    labels: set[Label] = set()
    names: set[str] = set()
    for package in old.keys() | new.keys():
        before, after = (side[package].offers if package in side else {} for side in (old, new))
        for label in before.keys() | after.keys() if before is not after else ():
            if before.get(label) != after.get(label):
                labels.add(label)
                for offer in filter(None, (before.get(label), after.get(label))):
                    keys = (*offer.files, *offer.spellings, *offer.private)
                    names.update(key.rpartition("/")[2] for key in keys)
    forwarding = [(k, o.forwards) for p in new.values() for k, o in p.offers.items() if o.forwards]
    while more := {k for k, behind in forwarding if not labels.isdisjoint(behind)} - labels:
        labels |= more
    return labels, names
