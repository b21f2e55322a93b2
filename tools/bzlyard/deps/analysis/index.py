"""The one index: who offers each key."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from bzlyard.deps.analysis.sources import Expander, strings
from bzlyard.deps.languages import cpp, proto, python
from bzlyard.deps.model import Offer
from bzlyard.graph.label import Label, path_of, repo_of
from bzlyard.graph.model import Target

LANGUAGES = {each.name: each for each in (cpp.LANGUAGE, python.LANGUAGE, proto.LANGUAGE)}

_OFFERS = {kind: offer for each in LANGUAGES.values() for kind, offer in each.offers.items()}
_NO_LIBRARIES = frozenset(
    "filegroup genrule test_suite config_setting package_group platform toolchain".split()
)
_WORD = re.compile(r"[a-z\d]+")
_COMMON_WORDS = frozenset("third party include src lib com org github google h py pb".split())


def offer_of(target: Target, expander: Expander) -> Offer | None:
    """None for a target that nothing can have among its `deps`."""
    if target.kind in _OFFERS:
        offer = _OFFERS[target.kind](target, target.attrs, expander)
    elif target.kind in ("alias", "label_flag", "label_setting"):
        attrs = target.attrs
        behind = tuple(strings(attrs.get("actual") or attrs.get("build_setting_default")))
        is_plain = target.kind == "alias"
        offer = Offer(forwards=behind, keep=not is_plain, proposable=is_plain)
    elif target.is_test or target.kind in _NO_LIBRARIES:
        return None
    else:
        # Of an unknown rule, the headers that it reads or writes are the best guess.
        edges = map(path_of, (*target.outs, *target.deps))
        headers = tuple(path for path in edges if path.endswith(cpp.HEADERS + cpp.FRAGMENTS))
        makes_one = any(out.endswith(cpp.HEADERS) for out in target.outs)
        offer = Offer("cc", headers, opaque=True, proposable=makes_one and "cc" in target.kind)
    if target.uncertain:
        offer = replace(offer, opaque=True, proposable=False)
    return replace(offer, keep=True) if "keep_dep" in target.tags else offer


class Match(Struct, frozen=True, gc=False):
    """Who has a key."""

    providers: Mapping[Label, str]
    """The targets that offer it or pass it on, each with the file that it stands for."""
    holders: frozenset[Label]
    """Those, and the targets that have it as a private file."""
    is_searched: bool = False
    """It is no path from the top of a repository."""
    through: tuple[Label, ...] = ()
    """The targets whose search path leads to it, if no provider's does."""
    spellers: tuple[Label, ...] = ()
    """The providers that give it this spelling; the others only export the same file."""


class Index:
    """`absent` are the labels in use that lie in a repository that cannot be read."""

    def __init__(self, offers: Mapping[Label, Offer], absent: Iterable[Label]) -> None:
        self.offers = offers
        self.absent = frozenset(absent)
        self._tables: dict[str, _Table] = {}
        self._guesses: dict[str, frozenset[Label]] = {}
        self._removable: dict[str, set[Label]] = {}
        self._behind: dict[Label, list[Label]] = {}

    def table(self, language: str) -> Mapping[str, Match | None]:
        """Looks keys up; one that nobody has gives None."""
        if language not in self._tables:
            self._tables[language] = _Table(self.offers, language, self._forwarders)
        return self._tables[language]

    def behind(self, label: Label) -> list[Label]:
        """A target and all whose offers it passes on."""
        if label not in self._behind:
            self._behind[label] = found = [label]
            for each in found:
                forwards = self.offers[each].forwards if each in self.offers else ()
                found += [other for other in dict.fromkeys(forwards) if other not in found]
        return self._behind[label]

    def removable(self, language: str) -> set[Label]:
        """The targets that are of use to a language only through what they offer it."""
        if language not in self._removable:
            plain = {
                label
                for label, offer in self.offers.items()
                if not (offer.keep or offer.opaque)
                and (offer.forwards or (offer.files and offer.language == language))
            }
            self._removable[language] = {
                k for k in plain if not self.offers[k].forwards or plain.issuperset(self.behind(k))
            }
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
    def _absent_by_word(self) -> dict[str, list[Label]]:
        labels = defaultdict(list)
        for label in self.absent:
            for word in set(_WORD.findall(label.lower())):
                labels[word].append(label)
        return labels

    @cached_property
    def _forwarders(self) -> dict[Label, list[Label]]:
        forwarders = defaultdict(list)
        for label, offer in self.offers.items():
            if offer.forwards:
                for other in self.behind(label)[1:]:
                    forwarders[other].append(label)
        return forwarders


class _Table(dict[str, Match | None]):
    def __init__(
        self, offers: Mapping[Label, Offer], language: str, forwarders: Mapping[Label, list[Label]]
    ) -> None:
        self._forwarders = forwarders
        self._files: dict[str, list[Label]] = defaultdict(list)
        self._private: dict[str, list[Label]] = defaultdict(list)
        self._spelled: dict[str, dict[Label, str]] = defaultdict(dict)
        self._roots: dict[str, list[Label]] = defaultdict(list)
        for label, offer in offers.items():
            if offer.language == language:
                for key in offer.files:
                    self._files[key].append(label)
                for key in offer.private:
                    self._private[key].append(label)
                for key, path in offer.spellings.items():
                    self._spelled[key][label] = path
                for root in offer.roots:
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
        for root, labels in self._roots.items():
            if f"{root}/{key}" in self._files and (match := self._match(f"{root}/{key}", {})):
                return replace(match, is_searched=True, through=tuple(labels))
        return None

    def _match(self, path: str, spelled: Mapping[Label, str]) -> Match | None:
        found = dict.fromkeys(self._files.get(path, ()), path)
        is_searched = not found
        for label, file in spelled.items():
            # Whoever exports the same file satisfies `layering_check`, under any spelling.
            same = (o for o in self._files.get(file, ()) if repo_of(o) == repo_of(label))
            found.update(dict.fromkeys((label, *same), file))
        private = self._private.get(path, ())
        if not found and not private:
            return None
        for label, file in list(found.items()):
            found.update(dict.fromkeys(self._forwarders.get(label, ()), file))
        passed_on = (other for label in private for other in self._forwarders.get(label, ()))
        return Match(
            found, frozenset((*found, *private, *passed_on)), is_searched, (), tuple(spelled)
        )
