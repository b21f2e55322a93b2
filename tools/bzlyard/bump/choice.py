"""Joins the Bazel pins of one dependency, and chooses the version that they move to."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from bzlyard.base.errors import UserError
from bzlyard.bump.dependabot import Rules
from bzlyard.bump.model import Move, Update
from bzlyard.bump.offers import Offer, Offers, Upstream, guess
from bzlyard.pins.addresses import by_trust, is_commit, read_address
from bzlyard.pins.model import Pin
from bzlyard.pins.versions import core, is_newer, same_release

_SAFE_VERSION = re.compile(r"\w[\w.+/@~-]*", re.ASCII)

Dependency = tuple[Pin, ...]


class NoSource(UserError):
    """There is nobody to ask for newer versions."""


def dependencies(pins: Sequence[Pin]) -> list[Dependency]:
    """Pins belong together if they share a name, or a source at one version. Modules are first."""
    groups: list[tuple[set[object], list[Pin]]] = []
    for pin in pins:
        keys: set[object] = {*pin.names} if pin.repository else set()
        if pin.urls and pin.kind != "module":
            origin = by_trust(pin.urls)[0]
            remote = origin if pin.kind == "git" else read_address(origin).remote
            keys.add((remote.removesuffix(".git") or origin, pin.version))
        joined = [group for group in groups if group[0] & keys]
        groups = [group for group in groups if not group[0] & keys]
        members = [member for _, some in joined for member in some]
        groups.append((keys.union(*(known for known, _ in joined)), [*members, pin]))
    return [_moving_together(members) for _, members in groups]


def _moving_together(pins: Sequence[Pin]) -> Dependency:
    """A shadowed pin follows only where it says the same as one that counts."""
    live = [pin for pin in pins if not pin.shadowed] or list(pins)
    versions = {pin.version for pin in live}
    members = [pin for pin in pins if pin in live or pin.version in versions]
    return tuple(sorted(members, key=lambda pin: (pin.kind != "module", pin.shadowed)))


def hold_reason(pins: Dependency) -> str:
    """Why a run with no names leaves a dependency where it is."""
    overrides = {"single_version_override", "multiple_version_override"} & {p.rule for p in pins}
    return f"{overrides.pop()} holds it; name it to move it" if overrides else ""


def choose_newest(
    pins: Dependency, upstream: Upstream, rules: Rules, hints: str, tell: Callable[[str], None]
) -> Update | None:
    """The newest version that the rules allow and that every pin can have."""
    pins = tuple(pin for pin in pins if pin.kind != "local" and pin.version and not pin.is_branch)
    offers = {pin: upstream.offers(pin, hints) for pin in pins}
    if all(each.newer is None for each in offers.values()):
        raise NoSource("nothing lists its versions")
    names = sorted({name for pin in pins for name in pin.names})

    def is_allowed(current: str, offer: Offer) -> bool:
        old, new = core(current), offer.release[offer.release.find(core(offer.release)) :]
        if any(rules.ignores(name, old, new) for name in names):
            return False
        days = min(rules.cooldown_days(name, old, new) for name in names)
        is_old = upstream.is_old_enough(offer, days) if days else True
        if is_old is None:
            tell(f"{pins[0].name} {offer.release} has no date, so no cooldown applies")
        return is_old is not False

    chosen = _common(offers, is_allowed)
    if not chosen:
        # Pins that disagree today, and cannot meet, each go their own way.
        left = dict(offers)
        while left:
            current = next(iter(left.values())).current
            alike = {p: left.pop(p) for p in list(left) if same_release(left[p].current, current)}
            chosen |= _common(alike, is_allowed) if len(alike) < len(offers) else {}
    if not chosen and (ahead := [p for p in pins if offers[p].newer]) and len(ahead) < len(pins):
        newest = (offers[ahead[0]].newer or ())[0].release
        tell(f"{pins[0].name} {newest} is not there for all its pins; --system moves one alone")
    return _update(pins, {p: (offers[p].current, offer) for p, offer in chosen.items()}, upstream)


def _common(
    offers: Mapping[Pin, Offers], is_allowed: Callable[[str, Offer], bool]
) -> dict[Pin, Offer]:
    leader = next((each for each in offers.values() if each.newer is not None), None)
    if leader is None:
        return {}
    for candidate in (*(leader.newer or ()), Offer(leader.current, "")):
        chosen: dict[Pin, Offer] = {}
        for pin, (current, newer) in offers.items():
            matches = [o for o in newer or () if same_release(o.release, candidate.release)]
            if candidate in matches:
                chosen[pin] = candidate
            elif same_release(current, candidate.release):
                continue
            elif matches:
                chosen[pin] = matches[0]
            elif newer is None and pin.kind != "module" and same_release(current, leader.current):
                chosen[pin] = guess(pin, candidate.release)
            else:
                break
        else:
            if all(is_allowed(offers[pin].current, offer) for pin, offer in chosen.items()):
                return chosen
    return {}


def choose_given(
    pins: Dependency, upstream: Upstream, wanted: str, hints: str, tell: Callable[[str], None]
) -> Update | None:
    """Moves every pin to the version of `--to`, even backwards."""
    chosen = {}
    for pin in pins:
        if why := _immovable(pin):
            if len(pins) == 1:
                raise UserError(why, pin.location)
            tell(f"{pin.location}: {pin.name} stays: {why}")
            continue
        try:
            current, offer = upstream.resolve(pin, wanted, hints)
        except UserError as error:
            hint = "; --system moves one of its pins alone" if len(pins) > 1 else ""
            raise UserError(error.message + hint, pin.location) from None
        if offer is None and len(pins) == 1:
            raise UserError(f"a registry has versions, and {wanted} is a commit", pin.location)
        if offer is None:
            tell(f"{pin.location}: {pin.name} stays: nothing tells what {wanted} is for it")
        elif {pin.version, pin.overridden} - {offer.value, ""}:
            chosen[pin] = current, offer
    update = _update(pins, chosen, upstream)
    if (
        update
        and is_newer(update.old, update.new)
        and not any(map(is_commit, (update.old, update.new)))
    ):
        tell(f"{update.name} goes back from {update.old} to {update.new}")
    first = next(iter(chosen), None)
    if update and first and wanted != update.new == core(wanted) and not is_commit(first.version):
        return replace(update, old=first.version, new=chosen[first][1].value)
    return update


def _immovable(pin: Pin) -> str:
    if pin.kind == "local":
        return "it is a local folder"
    if not pin.version:
        return "it names no version, so there is nothing to move"
    if pin.kind == "git" and pin.is_branch:
        return "it follows a branch; write `commit =` in place of `branch =`"
    if pin.kind == "tag" and pin.checksum:
        return "it has a hash, but no URL to compute a new one from"
    return ""


def _update(
    pins: Dependency, chosen: Mapping[Pin, tuple[str, Offer]], upstream: Upstream
) -> Update | None:
    if not chosen:
        return None
    for _, offer in chosen.values():
        # A remote's tag, or an argument, is about to stand inside a string literal.
        if not _SAFE_VERSION.fullmatch(offer.value) or ".." in offer.value:
            raise UserError(f"{offer.value!r} cannot be a version")
    first, (current, offer) = next(iter(chosen.items()))
    if is_commit(current) and not is_commit(offer.release) and is_commit(offer.value):
        offer = offer._replace(release=offer.value)
    if not is_commit(first.version):
        was = first.overridden if first.version == offer.value else first.version
        current, offer = was, offer._replace(release=offer.value)
    old, new = (v if first.kind == "module" else core(v) for v in (current, offer.release))
    return Update(
        pins[0].name,
        "bazel",
        old,
        new,
        location=first.location,
        moves=tuple(Move(pin, offer.value) for pin, (_, offer) in chosen.items()),
        key=pins[0].name,
        homepage=upstream.homepage,
        releases={was: now.release for was, now in chosen.values() if not is_commit(was)},
    )
