"""The versions that one Bazel pin can move to."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.bump.settings import PinSettings
from bzlyard.pins.addresses import is_commit
from bzlyard.pins.kinds import kind_of
from bzlyard.pins.kinds.interface import VersionIndex
from bzlyard.pins.model import Pin
from bzlyard.pins.upstream.access import Access, Unavailable
from bzlyard.pins.upstream.remotes import Refs, history, list_refs
from bzlyard.pins.versions import (
    core,
    newer_tags,
    parse_version,
    same_release,
    upstream_version,
)

_DAY_SECONDS = 24 * 3600


class Offer(NamedTuple):
    """`value` is written into the pin. `release` is what it is called, maybe the same."""

    release: str
    value: str
    time: int | None = None


class Offers(NamedTuple):
    """`candidates` is best first, and None where nothing lists the pin's versions."""

    current: str
    candidates: Sequence[Offer] | None
    yanked: str | None = None
    """Why the current version was withdrawn, if it was."""


class Upstream:
    """Asks on behalf of the pins of one dependency. Its methods raise Unavailable."""

    def __init__(self, access: Access, settings: PinSettings, pins: Sequence[Pin]) -> None:
        self._access, self._settings, self._pins = access, settings, pins
        self._refs: dict[str, Refs] = {}
        self.homepage = next(filter(None, map(self.remote, pins)), "")

    def remote(self, pin: Pin) -> str:
        """The git repository whose tags are the pin's versions, if it has no index."""
        kind = kind_of(pin)
        return "" if kind.version_index else self._settings.remote or kind.remote(pin)

    def index(self, pin: Pin) -> VersionIndex | None:
        make = kind_of(pin).version_index
        return make(self._access, pin) if make else None

    def offers(self, pin: Pin, hints: str) -> Offers:
        """`hints` is the text beside the pin, which may name the release that a commit is."""
        if (index := self.index(pin)) and (listing := index.listing()):
            self.homepage = self.homepage or listing.homepage
            return Offers(pin.version, [Offer(v, v) for v in listing.candidates], listing.yanked)
        if not self.remote(pin):
            return Offers(pin.version, None)
        refs = self._refs_of(pin)
        if not is_commit(pin.version):
            # A configured remote may spell its tags otherwise than the URL does.
            current = _tag_for(refs, pin.version) or pin.version
            tags = newer_tags(current, refs.tags)
            values = tags if current == pin.version else [_styled(pin.version, t) for t in tags]
            return Offers(current, list(map(Offer, tags, values)))
        if not self._settings.branch and (tag := self._release_at(pin, hints)):
            tags = newer_tags(tag, refs.tags)
            return Offers(tag, [Offer(tag, refs.tags[tag]) for tag in tags])
        return Offers(pin.version, self._commits(refs, pin.version))

    def is_old_enough(self, offer: Offer, days: int) -> bool | None:
        """None if nothing dates it: a registry does not."""
        moment = offer.time
        for refs in self._refs.values() if moment is None else ():
            if tag := _tag_for(refs, offer.release):
                moment = next((when for _, when in history(refs, refs.tags[tag], 1)), None)
        return None if moment is None else time.time() - moment >= days * _DAY_SECONDS

    def resolve(self, pin: Pin, wanted: str, hints: str) -> tuple[str, Offer | None]:
        """The pin's release, and what `--to` means for it; None if it has no counterpart."""
        if index := self.index(pin):
            return pin.version, self._indexed_version(index, wanted)
        # The remote is asked only where it has something to tell.
        if len(wanted) >= 40 and is_commit(wanted) and len(self._pins) == 1 and not hints.strip():
            return pin.version, Offer(wanted, wanted)
        is_release = parse_version(wanted) and not is_commit(wanted) and not is_commit(pin.version)
        if is_release and (new := _styled(pin.version, wanted)).endswith(upstream_version(wanted)):
            return pin.version, Offer(new, new)
        refs = self._refs_if_any(pin)
        if is_commit(wanted):
            whole = [
                c for c in (*refs.tags.values(), *refs.branches.values()) if c.startswith(wanted)
            ]
            commit = next(iter(whole), wanted)
            offer = Offer(_tag_at(refs, commit) or commit, commit)
        elif tag := _tag_for(refs, wanted):
            offer = Offer(tag, refs.tags[tag] if is_commit(pin.version) else tag)
        elif commit := refs.commit_of(wanted):
            offer = Offer(commit, commit)
        elif refs.address:
            raise UserError(f"{self.remote(pin)} has no tag or branch {wanted!r}")
        elif is_commit(pin.version) and any(map(self.index, self._pins)):
            return pin.version, None
        else:
            new = _styled(pin.version, wanted)
            offer = Offer(new, new)
        release = self._release_at(pin, hints) if refs.address and is_commit(pin.version) else ""
        return release or pin.version, offer

    def _indexed_version(self, index: VersionIndex, wanted: str) -> Offer | None:
        if is_commit(wanted):
            tags = (_tag_at(self._refs_if_any(other), wanted) for other in self._pins)
            if not (wanted := next(filter(None, tags), "")):
                return None
        version = index.resolve(wanted)
        return Offer(version, version)

    def _release_at(self, pin: Pin, hints: str) -> str:
        """A commit that happens to be tagged is a release only where the checkout treats it so."""
        tag = _tag_at(self._refs_of(pin), pin.version)
        has_releases = any(not is_commit(other.version) for other in self._pins)
        return tag if tag and (has_releases or core(tag) in hints) else ""

    def _commits(self, refs: Refs, pinned: str) -> list[Offer]:
        branch = self._settings.branch or refs.default_branch
        if branch not in refs.branches:
            raise UserError(f"the remote has no branch {branch!r}; set one under bump.pins")
        head = refs.branches[branch]
        if head.startswith(pinned[:40]):
            return []
        log = history(refs, head)
        commits = [commit[: len(pinned[:40])] for commit, _ in log]
        if pinned[:40] in commits:
            log = log[: commits.index(pinned[:40])]
        elif ours := history(refs, pinned[:40]):
            # The pin is off this branch, or far behind. Only a later commit is a step forward.
            behind = dict(ours)
            log = [(c, when) for c, when in log if when >= ours[0][1] and c not in behind]
        elif not log:
            return [Offer(head, head)]
        return [Offer(commit, commit, when) for commit, when in log]

    def _refs_of(self, pin: Pin) -> Refs:
        if (remote := self.remote(pin)) not in self._refs:
            self._refs[remote] = list_refs(self._access, remote)
        return self._refs[remote]

    def _refs_if_any(self, pin: Pin) -> Refs:
        try:
            return self._refs_of(pin) if self.remote(pin) else Refs("", {}, {}, "")
        except Unavailable:
            return Refs("", {}, {}, "")


def _styled(old: str, wanted: str) -> str:
    """The wanted version with the old tag's prefix: `v2` for `2` beside `v1`."""
    before, after = parse_version(old), parse_version(wanted)
    if before is None or after is None or is_commit(old) or is_commit(wanted):
        return wanted
    number = core(wanted)
    if "." in core(old) and "." not in number:
        number = number.replace("_", ".")
    elif "_" in core(old) and "." not in core(old):
        number = number.replace(".", "_")
    return before.prefix + number


def guess(pin: Pin, release: str) -> Offer:
    """For a pin whose releases nobody lists; the download shows whether it is right."""
    return Offer(release, _styled(pin.version, release))


def _tag_for(refs: Refs, version: str) -> str:
    if version in refs.tags:
        return version
    return min((t for t in refs.tags if same_release(t, version)), key=len, default="")


def _tag_at(refs: Refs, commit: str) -> str:
    tags = [tag for tag, at in refs.tags.items() if at.startswith(commit[:40])]
    versions = {tag: version.key for tag in tags if (version := parse_version(tag))}
    return max(versions, key=versions.__getitem__, default="")
