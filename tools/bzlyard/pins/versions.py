"""The order of git tags, and which spellings name one release. `module_versions` has Bazel's."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_TAG = re.compile(r"((?:.*?[^0-9A-Za-z])??[A-Za-z]*)(\d+(?:([._-])\d+(?:\3\d+)*)?)(.*)", re.S)
_DOTTED = re.compile(r"(.*?)(?<!\d)(\d+(\.)\d+(?:\.\d+)*)(.*)", re.S)
_REGISTRY_EDIT = re.compile(r"\.bcr\.(\d+)$")
_PRERELEASE = re.compile(
    r"(?<![a-z])(?:rc|cr|alpha|beta|pre|preview|prerelease|dev|nightly|snapshot|canary|init)(?![a-z])"
    r"|^[-._]?[abm]\d+$",
    re.I,
)
_MAX_VERSION = 200

Key = tuple[tuple[int, ...], bool, tuple[tuple[bool, int, str], ...], int]


class Version(NamedTuple):
    """`llvmorg-19.1-rc2` has the prefix `llvmorg-`, the release 19, 1 and the suffix `-rc2`."""

    prefix: str
    release: tuple[int, ...]
    suffix: str
    edition: int
    """N of `.bcr.N`: the registry's own revision of an upstream release."""

    @property
    def is_prerelease(self) -> bool:
        return _PRERELEASE.search(self.suffix) is not None

    @property
    def key(self) -> Key:
        words = re.findall(r"\d+|[a-z]+", self.suffix.lower())
        rest = tuple((not w.isdecimal(), int(w) if w.isdecimal() else 0, w) for w in words)
        release = self.release
        while release[-1:] == (0,):
            release = release[:-1]
        return release, not self.is_prerelease, rest, self.edition


def parse_version(text: str) -> Version | None:
    edition = _REGISTRY_EDIT.search(text)
    found = _split(upstream_version(text))
    if found is None:
        return None
    release = tuple(map(int, re.findall(r"\d+", found[2])))
    return Version(found[1], release, found[4], int(edition[1]) if edition else 0)


def upstream_version(text: str) -> str:
    return _REGISTRY_EDIT.sub("", text)


def core(text: str) -> str:
    """A version without the words of its tag and without `.bcr.N`: `1.2` for `release-1.2`."""
    text = upstream_version(text)
    found = None if re.fullmatch("[0-9a-f]{7,}", text) else _split(text)
    return text[len(found[1]) :] if found else text


def without_prefix(text: str) -> str:
    """A version without the words of its tag: `1.2.bcr.1` for `v1.2.bcr.1`."""
    return text[text.find(core(text)) :]


def same_release(first: str, second: str) -> bool:
    """Whether two spellings name one upstream release."""
    one, other = (re.sub("[-_]", ".", core(text)).removesuffix(".0") for text in (first, second))
    return one == other or core(first) == core(second)


def is_newer(candidate: str, current: str) -> bool:
    new, old = parse_version(candidate), parse_version(current)
    return new is not None and old is not None and new.key > old.key


def newer_tags(current: str, tags: Iterable[str]) -> list[str]:
    """The tags that the tag `current` may move to, newest first.

    A pre-release is offered only to another pre-release of the same release.
    """
    old = parse_version(current)
    offers = {}
    for text in tags if old else ():
        new = parse_version(text)
        if old is None or new is None or new.key <= old.key:
            continue
        if new.is_prerelease and not (old.is_prerelease and new.key[0] == old.key[0]):
            continue
        if _is_same_series(old, new):
            offers[text] = (new.key, new.prefix == old.prefix)
    return sorted(offers, key=offers.__getitem__, reverse=True)


def _is_same_series(old: Version, new: Version) -> bool:
    """A repository's tags often serve several products, and mix versions with dates."""

    def flavour(version: Version) -> str:
        return "" if version.is_prerelease else re.sub(r"[\d._-]+", "", version.suffix)

    return (
        new.prefix.removesuffix("v") == old.prefix.removesuffix("v")
        and flavour(new) in ("", flavour(old))
        and (old.release[0] >= 1990) == (new.release[0] >= 1990)
        and (len(old.release) == 1 or len(new.release) > 1 or new.release[0] < 100)
    )


def _split(text: str) -> re.Match[str] | None:
    if len(text) > _MAX_VERSION or not text.isascii():
        return None
    return _DOTTED.fullmatch(text) or _TAG.fullmatch(text)
