"""Joins the Bazel pins of one dependency, and chooses the version that they move to."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from bzlyard.base.errors import UserError
from bzlyard.bump.dependabot import UpdateRules
from bzlyard.bump.model import PinMove, Update
from bzlyard.bump.offers import Offer, Offers, Upstream, guess
from bzlyard.pins.addresses import by_trust, is_commit
from bzlyard.pins.kinds import kind_of
from bzlyard.pins.model import Pin
from bzlyard.pins.versions import core, is_newer, same_release, without_prefix

_SAFE_VERSION = re.compile(r"\w[\w.+/@~-]*", re.ASCII)

Dependency = tuple[Pin, ...]


class NoSource(UserError):
    """Nothing lists the versions of a dependency."""


def dependencies(pins: Sequence[Pin]) -> list[Dependency]:
    """Pins belong together if they share a name, or a source at one version. Modules are first."""
    groups: list[tuple[set[object], list[Pin]]] = []
    for pin in pins:
        keys: set[object] = {*pin.names} if pin.repository else set()
        if pin.urls and not (kind := kind_of(pin)).version_index:
            source = kind.remote(pin).removesuffix(".git") or by_trust(pin.urls)[0]
            keys.add((source, pin.version))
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
    return tuple(sorted(members, key=lambda pin: (not kind_of(pin).version_index, pin.shadowed)))


def hold_reason(pins: Dependency) -> str:
    """Why a run with no names leaves a dependency where it is."""
    overrides = {"single_version_override", "multiple_version_override"} & {p.rule for p in pins}
    return f"{overrides.pop()} holds it; name it to move it" if overrides else ""


def choose_newest(
    pins: Dependency,
    upstream: Upstream,
    rules: UpdateRules,
    hints: str,
    tell: Callable[[str], None],
    followers: Callable[[Update], Mapping[Pin, Offers]],
) -> Update | None:
    """The newest version that the rules allow and that every pin can have.

    `followers` gives the other dependencies' pins that an update would move along, because they
    share a variable with it. They must be able to have the version too.
    """
    pins = tuple(pin for pin in pins if pin.version and not pin.is_branch)
    offers = {pin: upstream.offers(pin, hints) for pin in pins}
    if all(each.candidates is None for each in offers.values()):
        raise NoSource("nothing lists its versions")
    names = sorted({name for pin in pins for name in pin.names})

    @functools.cache
    def is_allowed(current: str, offer: Offer) -> bool:
        old, new = core(current), without_prefix(offer.release)
        if any(rules.ignores(name, old, new) for name in names):
            return False
        days = min(rules.cooldown_days(name, old, new) for name in names)
        is_old = upstream.is_old_enough(offer, days) if days else True
        if is_old is None and rules.cooldown:
            tell(f"{pins[0].name} {offer.release} has no date, so no cooldown applies")
        elif is_old is False and not is_commit(new):
            tell(f"{pins[0].name} {offer.release} waits out its cooldown of {days} days")
        return is_old is not False

    def update_to(chosen: Mapping[Pin, Offer]) -> Update | None:
        own = {pin: (offers[pin].current, offer) for pin, offer in chosen.items() if pin in offers}
        return _update(pins, own, upstream)

    update = update_to(_common(offers, is_allowed) or _each_apart(offers, is_allowed))
    ahead = [each.candidates[0] for each in offers.values() if each.candidates]
    if update is None and 0 < len(ahead) < len(pins):
        advice = "--system moves one alone"
        tell(f"{pins[0].name} {ahead[0].release} is not there for all its pins; {advice}")
    if update and (tied := followers(update)):
        newest, update = update.new, update_to(_common({**offers, **tied}, is_allowed))
        if update is None or update.new != newest:
            others = ", ".join(sorted({pin.name for pin in tied}))
            tell(f"{pins[0].name} shares its version with {others}, so it cannot have {newest}")
    return _with_yank_noted(update, offers)


def _with_yank_noted(update: Update | None, offers: Mapping[Pin, Offers]) -> Update | None:
    for pin, each in offers.items():
        if each.yanked is not None:
            why = f"{pin.version} is yanked ({each.yanked or 'no reason given'})"
            if update is None or pin not in (move.pin for move in update.moves):
                advice = "choose one with --to, or give Bazel --allow_yanked_versions"
                raise UserError(f"{why}, and no version can take its place; {advice}", pin.location)
            update = replace(update, reason=why)
    return update


def _each_apart(
    offers: Mapping[Pin, Offers], is_allowed: Callable[[str, Offer], bool]
) -> dict[Pin, Offer]:
    """Pins that disagree today, and cannot meet, each go their own way."""
    left, chosen = dict(offers), {}
    while left:
        current = next(iter(left.values())).current
        alike = {p: left.pop(p) for p in list(left) if same_release(left[p].current, current)}
        chosen.update(_common(alike, is_allowed) if len(alike) < len(offers) else {})
    return chosen


def _common(
    offers: Mapping[Pin, Offers], is_allowed: Callable[[str, Offer], bool]
) -> dict[Pin, Offer]:
    """The best release that all the pins can have, as each of those that must move spells it."""
    leader = next((each for each in offers.values() if each.candidates is not None), None)
    if leader is None:
        return {}
    for candidate in (*(leader.candidates or ()), Offer(leader.current, "")):
        chosen: dict[Pin, Offer] = {}
        for pin, (current, listed, _) in offers.items():
            matches = [o for o in listed or () if same_release(o.release, candidate.release)]
            if candidate in matches:
                chosen[pin] = candidate
            elif same_release(current, candidate.release):
                continue
            elif matches:
                chosen[pin] = matches[0]
            elif (
                listed is None
                and not kind_of(pin).version_index
                and same_release(current, leader.current)
            ):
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
        if why := _why_fixed(pin):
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
    first = next(iter(chosen), None)
    if update and first and not any(map(is_commit, (update.old, update.new))):
        index = upstream.index(first)
        if (index.is_newer if index else is_newer)(update.old, update.new):
            tell(f"{update.name} goes back from {update.old} to {update.new}")
    if update and first and wanted != update.new == core(wanted) and not is_commit(first.version):
        return replace(update, old=first.version, new=chosen[first][1].value)
    return update


def _why_fixed(pin: Pin) -> str:
    no_version = "" if pin.version else "it names no version, so there is nothing to move"
    return kind_of(pin).why_fixed(pin) or no_version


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
    old, new = (v if kind_of(first).version_index else core(v) for v in (current, offer.release))
    return Update(
        pins[0].name,
        "bazel",
        old,
        new,
        location=first.location,
        moves=tuple(PinMove(pin, offer.value) for pin, (_, offer) in chosen.items()),
        key=pins[0].name,
        homepage=upstream.homepage,
        releases={was: now.release for was, now in chosen.values() if not is_commit(was)},
    )
