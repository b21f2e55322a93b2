"""Phase 1: what each target provides, and the one index of who provides each key."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from bzlyard.deps.analysis.reach import Bits, Closure
from bzlyard.deps.languages.registry import LANGUAGES
from bzlyard.deps.model import Provides
from bzlyard.deps.settings import DepsSettings
from bzlyard.deps.sources import Expander, side_effects_of, strings
from bzlyard.graph.label import Label, package_of, repo_of
from bzlyard.graph.model import Graph, Package, Target
from bzlyard.graph.stored import edges_of
from bzlyard.graph.walks import reachable

_BY_KIND = {kind: rule for each in LANGUAGES.values() for kind, rule in each.provides.items()}
_NO_LIBRARIES = frozenset(
    "filegroup genrule test_suite config_setting package_group platform toolchain".split()
)
_WORD = re.compile(r"[a-z\d]+")
_COMMON_WORDS = frozenset("third party include src lib com org github google h py pb".split())


class PackageProvides(Struct, array_like=True, gc=False):
    """One package's share of the index."""

    provides: dict[Label, Provides]
    foreign: list[Label]
    """Its edges into other repositories."""


def provides_of_package(package: Package, expander: Expander) -> PackageProvides:
    provides = {t.label: found for t in package.targets if (found := _provides_of(t, expander))}
    foreign = sorted(edge for edge in edges_of(package).users if edge[0] == "@")
    return PackageProvides(provides, foreign)


def _provides_of(target: Target, expander: Expander) -> Provides | None:
    """None for a target that nothing can have among its `deps`."""
    if target.kind in _BY_KIND:
        provided = _BY_KIND[target.kind](target, target.attrs, expander)
    elif target.kind in ("alias", "label_flag", "label_setting"):
        attrs = target.attrs
        behind = tuple(strings(attrs.get("actual") or attrs.get("build_setting_default")))
        is_plain = target.kind == "alias"
        provided = Provides(forwards=behind, keep=not is_plain, proposable=is_plain)
    elif target.is_test or target.kind in _NO_LIBRARIES:
        return None
    else:
        guesses = (each.provides_of_unknown_rule(target) for each in LANGUAGES.values())
        provided = next(filter(None, guesses), None) or Provides(opaque=True, proposable=False)
    if b'"target_compatible_with"' in target.encoded_attrs:
        # Its users inherit the constraints, and may fail on a platform that they now skip.
        constraints = side_effects_of(target.attrs, ("target_compatible_with",))
        provided = replace(provided, side_effects=provided.side_effects + constraints)
    if target.uncertain:
        provided = replace(provided, opaque=True, proposable=False)
    return replace(provided, keep=True) if "keep_dep" in target.tags else provided


class Match(Struct, frozen=True, gc=False):
    """Who has a key. `ProviderIndex.among` adds the targets that pass it on."""

    providers: Mapping[Label, str]
    """The targets that provide it, each with the file that it stands for."""
    holders: frozenset[Label]
    """Those, and the targets that have it as a private file."""
    is_searched: bool = False
    """It is no path from the top of a repository."""
    through: tuple[Label, ...] = ()
    """The targets whose search path leads to it, if no provider's does."""
    spellers: tuple[Label, ...] = ()
    """The providers that give it this spelling; the others only export the same file."""


class ProviderIndex:
    """What all targets provide. `absent` are the labels in use of which nothing is known."""

    def __init__(
        self, graph: Graph, parts: Iterable[PackageProvides], settings: DepsSettings
    ) -> None:
        self.provides: dict[Label, Provides] = {}
        foreign: set[Label] = set()
        for part in parts:
            self.provides |= part.provides
            foreign.update(part.foreign)
        self.unfetched: dict[Label, Provides] = {}
        """What languages know of targets in absent repositories."""
        for language in LANGUAGES.values():
            self.unfetched.update(language.provides_of_absent(graph, foreign, settings))
        self.provides |= self.unfetched
        self.absent = frozenset(
            k for k in foreign if k not in self.provides and package_of(k) not in graph.packages
        )
        self.forwards = {label: p.forwards for label, p in self.provides.items() if p.forwards}
        self._forwarding = frozenset(self.forwards)
        self._tables: dict[str, _Table] = {}
        self._guesses: dict[str, frozenset[Label]] = {}
        self._removable: dict[str, set[Label]] = {}
        self._chain_ends: dict[Label, Label] = {}
        self._bits = Bits()
        self._passed_on = Closure(self._bit_of, lambda label: self.forwards.get(label, ()))

    def table(self, language: str) -> Mapping[str, Match | None]:
        """Looks keys up; one that nobody has gives None."""
        if language not in self._tables:
            self._tables[language] = _Table(self.provides, language)
        return self._tables[language]

    def among(self, deps: set[Label], providers: Collection[Label]) -> set[Label]:
        """The dependencies that are one of the providers, or pass one on."""
        found = deps.intersection(providers)
        if forwarding := self._forwarding & deps:
            mask = self._bits.of(self._forwarded.intersection(providers))
            found.update(dep for dep in forwarding if mask and self._passed_on[dep] & mask)
        return found

    def behind(self, label: Label) -> list[Label]:
        """The targets that a label stands for: itself and all that it passes on, less aliases."""
        if label not in self.forwards:
            return [label]
        found = reachable(
            [self._chain_end(label)], lambda k: map(self._chain_end, self.forwards.get(k, ()))
        )
        return list(found)

    def removable(self, language: str) -> set[Label]:
        """The targets that are of use to a language only through what they provide to it."""
        if language not in self._removable:
            plain = {
                label
                for label, each in self.provides.items()
                if not (each.keep or each.opaque)
                and (each.forwards or (each.files and each.language == language))
            }
            others = self.forwarders.keys() - plain
            plain.difference_update(reachable(others, lambda k: self.forwarders.get(k, ())))
            self._removable[language] = plain
        return self._removable[language]

    def guess_absent(self, key: str) -> frozenset[Label]:
        """The absent targets whose labels look most like a key. This only ever withholds."""
        folder = key.rpartition("/")[0] or key
        if folder not in self._guesses:
            scores: dict[Label, int] = defaultdict(int)
            for word in set(_WORD.findall(folder.lower())) - _COMMON_WORDS:
                for label in self._absent_by_word.get(word, ()):
                    scores[label] += 1
            best = max(scores.values(), default=0)
            self._guesses[folder] = frozenset(k for k, score in scores.items() if score == best)
        return self._guesses[folder]

    @cached_property
    def forwarders(self) -> Mapping[Label, Sequence[Label]]:
        """For each target, those that pass it on directly."""
        forwarders: dict[Label, list[Label]] = {}
        for label, behind in self.forwards.items():
            for other in behind:
                forwarders.setdefault(other, []).append(label)
        return forwarders

    @cached_property
    def givers(self) -> Mapping[str, Sequence[Label]]:
        """The libraries that have each side effect."""
        givers = defaultdict(list)
        for label, provided in self.provides.items():
            for effect in provided.side_effects:
                givers[effect].append(label)
        return givers

    @cached_property
    def _forwarded(self) -> frozenset[Label]:
        return frozenset(self.forwarders)

    def _bit_of(self, label: Label) -> int:
        """Only a target with files takes a bit, so a long chain of aliases stays small."""
        provided = self.provides.get(label)
        return self._bits[label] if provided and (provided.files or provided.private) else 0

    def _chain_end(self, label: Label) -> Label:
        """Skips the targets that do nothing but pass one other on."""
        chain: dict[Label, None] = {}
        while label not in self._chain_ends and label not in chain:
            provided = self.provides.get(label)
            if not provided or len(provided.forwards) != 1 or provided.files or provided.opaque:
                break
            chain[label] = None
            label = provided.forwards[0]
        end = self._chain_ends.get(label, label)
        self._chain_ends.update(dict.fromkeys(chain, end))
        return end

    @cached_property
    def _absent_by_word(self) -> dict[str, list[Label]]:
        labels = defaultdict(list)
        for label in self.absent:
            for word in set(_WORD.findall(label.lower())):
                labels[word].append(label)
        return labels


class _Table(dict[str, Match | None]):
    """The keys of one language. Each match is worked out when it is first asked for."""

    def __init__(self, provides: Mapping[Label, Provides], language: str) -> None:
        self._files: dict[str, list[Label]] = defaultdict(list)
        self._private: dict[str, list[Label]] = defaultdict(list)
        self._spelled: dict[str, dict[Label, str]] = defaultdict(dict)
        self._roots: dict[str, list[Label]] = defaultdict(list)
        for label, provided in provides.items():
            if provided.language == language:
                for key in provided.files:
                    self._files[key].append(label)
                for key in provided.private:
                    self._private[key].append(label)
                for key, path in provided.spellings.items():
                    self._spelled[key][label] = path
                for root in provided.roots:
                    self._roots[root].append(label)

    def __missing__(self, key: str) -> Match | None:
        path = key.lstrip("/")
        if path == key:
            match = self._match(path, self._spelled.get(key, {})) or self._search(key)
        else:
            match = self._match(path, {}) if path in self._files or path in self._private else None
        self[key] = match
        return match

    def _search(self, key: str) -> Match | None:
        """Finds a key beneath the search path that any target adds."""
        for root in self._roots_above.get(key.rpartition("/")[2], ()):
            if f"{root}/{key}" in self._files and (match := self._match(f"{root}/{key}", {})):
                return replace(match, is_searched=True, through=tuple(self._roots[root]))
        return None

    @cached_property
    def _roots_above(self) -> dict[str, list[str]]:
        """For each base name, the search paths that have a file of that name beneath them."""
        above: dict[str, set[str]] = defaultdict(set)
        for path in self._files if self._roots else ():
            folder, _, name = path.rpartition("/")
            while folder:
                if folder in self._roots:
                    above[name].add(folder)
                folder = folder.rpartition("/")[0]
        order = {root: place for place, root in enumerate(self._roots)}
        return {name: sorted(roots, key=order.__getitem__) for name, roots in above.items()}

    def _match(self, path: str, spelled: Mapping[Label, str]) -> Match | None:
        found = dict.fromkeys(self._files.get(path, ()), path)
        is_searched = not found
        for label, file in spelled.items():
            # Whoever exports the same file satisfies a strict build, under any spelling.
            same = (o for o in self._files.get(file, ()) if repo_of(o) == repo_of(label))
            found.update(dict.fromkeys((label, *same), file))
        private = self._private.get(path, ())
        if not found and not private:
            return None
        return Match(found, frozenset((*found, *private)), is_searched, (), tuple(spelled))
