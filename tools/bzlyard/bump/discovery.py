"""Finds what is outdated."""

import contextlib
import posixpath
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import structs
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.findings import split_location
from bzlyard.base.wording import listed
from bzlyard.bump import choice
from bzlyard.bump.dependabot import UpdateRules, read_dependabot
from bzlyard.bump.model import BumpRequest, BumpStatus, Update, UpdateOutcome
from bzlyard.bump.offers import Offers, Upstream
from bzlyard.bump.settings import BumpSettings
from bzlyard.bump.version_edits import moved_pins, with_versions
from bzlyard.pins.addresses import is_commit
from bzlyard.pins.editing import Draft
from bzlyard.pins.kinds import kind_of
from bzlyard.pins.listing import pins_named, unknown_name
from bzlyard.pins.model import Pin
from bzlyard.pins.pylocks.move import newest_fitting
from bzlyard.pins.pylocks.pins import PythonPin, find_pins
from bzlyard.pins.pylocks.versions import is_old_enough, newer_versions
from bzlyard.pins.upstream.access import Access, Unavailable
from bzlyard.pins.versions import same_release

_LOOKUPS_AT_ONCE = 8


class _Lookup(NamedTuple):
    name: str
    ecosystem: str
    location: str
    run: Callable[[], Update | None]


class Discovery:
    """`top` is the git repository's top folder, and `branch` the one that is checked out."""

    def __init__(
        self,
        draft: Draft,
        request: BumpRequest,
        settings: BumpSettings,
        access: Access,
        top: Path,
        branch: str,
    ) -> None:
        self._draft, self._request, self._settings, self._access = draft, request, settings, access
        self._folder = "/".join(draft.workspace.root.relative_to(top).parts)
        self._branch = branch
        self._dependabot = read_dependabot(top)
        self._passed_over: dict[str, list[str]] = {}
        self._matched: set[str] = set()
        self._evaluating = threading.Lock()

    def run(self) -> tuple[list[Update], list[UpdateOutcome]]:
        """The updates, and the lookups that failed."""
        for line in self._dependabot.unused if self._dependabot else ():
            self._access.tell(line)
        for error in self._draft.pins.errors:
            self._access.tell(f"{error.location}: {error.message}; some pins may be missed")
        pins, python = self._draft.pins.pins, find_pins(self._draft.workspace.root)
        lookups = [*self._bazel_lookups(), *self._python_lookups(python)]
        for name in set(self._request.names) - self._matched:
            known = [*(n for pin in pins for n in pin.names), *(pin.name for pin in python)]
            raise unknown_name(name, known)
        places = [lookup.location for lookup in lookups if lookup.ecosystem == "bazel"]
        if self._request.to and len(places) > len(self._request.names):
            raise UserError(f"several pins have that name ({', '.join(places)}); edit one by hand")
        pool = ThreadPoolExecutor(_LOOKUPS_AT_ONCE)
        try:
            answers = list(pool.map(self._answer, lookups))
        finally:
            pool.shutdown(cancel_futures=True)
        for why, names in self._passed_over.items():
            self._access.tell(f"{why}: {listed(sorted(names), 8)}")
        updates = [answer for answer in answers if isinstance(answer, Update)]
        return updates, [answer for answer in answers if isinstance(answer, UpdateOutcome)]

    def _answer(self, lookup: _Lookup) -> Update | UpdateOutcome | None:
        name, ecosystem, location, run = lookup
        try:
            update = run()
        except UserError as error:
            if isinstance(error, choice.NoSource):
                advice = "give --to, or a `remote` under bump.pins in bzlyard.yaml"
                if not self._request.names:
                    self._pass_over(f"not looked up, since {error.message} ({advice})", name)
                    return None
                error = UserError(f"{error.message}; {advice}")
            return UpdateOutcome(
                name=name,
                status=BumpStatus.ERROR,
                message=error.message,
                ecosystem=ecosystem,
                location=error.location or location,
            )
        if update is None and self._request.names:
            self._pass_over("nothing to move", name)
        return update

    def _pass_over(self, why: str, name: str) -> None:
        if name not in (names := self._passed_over.setdefault(why, [])):
            names.append(name)

    def _rules(
        self, ecosystem: str, names: Sequence[str], path: str, *, is_direct: bool, is_dev: bool
    ) -> UpdateRules | None:
        """None for a dependency that this run passes over."""
        path = posixpath.join(self._folder, path)
        directory = posixpath.dirname(path) if ecosystem == "pip" else self._folder
        rules: UpdateRules | None = UpdateRules()
        kinds = {"pip", "uv"} if ecosystem == "pip" else {ecosystem}
        if self._dependabot and kinds & {r.package_ecosystem for r in self._dependabot.updates}:
            rules = self._dependabot.rules_for(ecosystem, directory, self._branch)
        if rules is None:
            why = "in a directory that dependabot.yml does not list"
        elif rules.target_branch not in ("", self._branch):
            why = f"dependabot.yml updates them on the branch {rules.target_branch}"
        elif rules.excludes(path) or not rules.limit:
            why = "dependabot.yml excludes them"
        else:
            anyone = structs.replace(rules, allow=())
            is_ignored = not all(anyone.allows(name) for name in names)
            if not is_ignored and any(rules.allows(name, is_direct, is_dev) for name in names):
                return rules
            why = "dependabot.yml does not allow them" if is_direct else "indirect, so not moved"
        if self._request.names:
            return structs.replace(rules or UpdateRules(), allow=(), ignore=())
        self._pass_over(why, names[0])
        return None

    def _bazel_lookups(self) -> Iterator[_Lookup]:
        request, everything = self._request, self._draft.pins.pins
        asked = {pin: name for name in request.names for pin in pins_named(everything, name)}
        self._matched.update(() if request.directories else asked.values())
        for pins in choice.dependencies(everything):
            given = next((asked[pin] for pin in pins if pin in asked), "").removeprefix("@")
            names = list(dict.fromkeys(n for pin in pins for n in (pin.name, *sorted(pin.names))))
            name = given if given in names else names[0]
            pins = tuple(p for p in pins if not request.system or request.system in p.systems)
            if not pins or request.directories or (request.names and not given):
                continue
            settings = self._settings.for_pin(names)
            is_tool = kind_of(pins[0]).moves_only_when_named
            if not request.names and (is_tool if settings.hold is None else settings.hold):
                self._pass_over("moved only when named", name)
                continue
            declared = self._draft.pins.externals.declared
            is_dev = any(declared[i].attrs.get("dev_dependency") for i in pins[0].declarations)
            path = split_location(pins[0].location)[0]
            rules = self._rules("bazel", names, path, is_direct=True, is_dev=is_dev)
            if rules is not None:
                hold = "" if request.names or settings.hold is False else choice.hold_reason(pins)
                upstream = Upstream(self._access, settings, pins)
                run = partial(self._bazel_update, pins, upstream, rules, name, hold, is_dev)
                yield _Lookup(name, "bazel", pins[0].location, run)

    def _bazel_update(
        self,
        pins: choice.Dependency,
        upstream: Upstream,
        rules: UpdateRules,
        name: str,
        hold: str,
        is_dev: bool,
    ) -> Update | None:
        hints, tell = self._comments(pins), self._access.tell
        if self._request.to:
            update = choice.choose_given(pins, upstream, self._request.to, hints, tell)
        else:
            update = choice.choose_newest(pins, upstream, rules, hints, tell, self._followers)
        return update and replace(
            update, name=name, rules=rules, directory=self._folder, hold=hold, is_development=is_dev
        )

    def _followers(self, update: Update) -> dict[Pin, Offers]:
        """The other pins that an update's edits would move, and the versions of each."""
        own = [move.pin for move in update.moves]
        others = [pin for pin in self._draft.pins.pins if pin not in own]
        # Only pins at one version can share it, which spares most updates a trial edit.
        if not any(same_release(other.version, pin.version) for other in others for pin in own):
            return {}
        try:
            with self._evaluating:
                moved = moved_pins(self._draft, with_versions(self._draft, update))
        except UserError:
            return {}  # The real edit will report it.
        found = {}
        for pin in (old for old, _ in moved if old in others):
            upstream = Upstream(self._access, self._settings.for_pin(sorted(pin.names)), [pin])
            with contextlib.suppress(Unavailable):
                found[pin] = upstream.offers(pin, "")
        return {pin: offers for pin, offers in found.items() if offers.candidates is not None}

    def _comments(self, pins: choice.Dependency) -> str:
        """The comments on the lines that hold the pins' commits."""
        commits = [pin.version[:40] for pin in pins if is_commit(pin.version)]
        paths = self._draft.pins.externals.files if commits else ()
        texts = (decode(self._draft.sources.read(path) or b"") for path in paths)
        lines = (x for text in texts if any(c in text for c in commits) for x in text.split("\n"))
        return " ".join(x.partition("#")[2] for x in lines if any(c in x for c in commits))

    def _python_lookups(self, pins: Sequence[PythonPin]) -> Iterator[_Lookup]:
        asked = {canonicalize_name(name): name for name in self._request.names}
        # With `--to`, a name that Bazel's pins have too cannot mean both.
        asked = {k: n for k, n in asked.items() if not (self._request.to and n in self._matched)}
        groups: dict[tuple[str, str], list[PythonPin]] = {}
        for pin in pins if not self._request.system else ():
            if not self._request.names or pin.name in asked:
                groups.setdefault((pin.name, pin.directory), []).append(pin)
                self._matched.add(asked.get(canonicalize_name(pin.name), ""))
        for name, directory in self._in_directories(list(groups)):
            some = groups[name, directory]
            is_direct = any(pin.direct for pin in some)
            found = (
                self._rules("pip", [name], p.path, is_direct=is_direct, is_dev=False) for p in some
            )
            if (rules := next(filter(None, found), None)) is not None:
                everywhere = [pin for pin in pins if pin.name == name]
                run = partial(self._python_update, some, everywhere, rules)
                yield _Lookup(name, "pip", some[0].location, run)

    def _in_directories(self, places: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """A named package moves where dependabot.yml says, if it is in any such directory."""
        if self._request.directories:
            return [place for place in places if (place[1] or ".") in self._request.directories]
        listed = [
            (name, directory)
            for name, directory in (places if self._request.names else ())
            if self._dependabot and self._dependabot.rules_for("pip", f"{self._folder}/{directory}")
        ]
        return [place for place in places if place in listed or place[0] not in dict(listed)]

    def _python_update(
        self, pins: Sequence[PythonPin], everywhere: Sequence[PythonPin], rules: UpdateRules
    ) -> Update | None:
        if self._request.to:
            try:
                target = Version(self._request.to)
            except InvalidVersion:
                raise UserError(f"{self._request.to!r} is no Python version") from None
            # It goes back only where nothing goes forward.
            is_forward = any(Version(pin.version) < target for pin in everywhere)
            moving = [p for p in pins if Version(p.version) != target]
            steps = {p: str(target) for p in moving if (Version(p.version) < target) == is_forward}
        else:
            kinds = {pin._replace(path="", line=0, hashed=False): pin for pin in pins}.values()
            offered = ((p, (v for v in newer_versions(p) if accepts(rules, p, v))) for p in kinds)
            steps = {pin: new for pin, versions in offered if (new := next(versions, ""))}
        if not steps:
            return None
        oldest = min(steps, key=lambda pin: Version(pin.version))
        new = max(steps.values(), key=Version)
        if not (self._request.to or self._request.dry_run):
            new = newest_fitting(self._draft.workspace.root, oldest, new, partial(accepts, rules))
        return Update(
            oldest.name,
            "pip",
            oldest.version,
            new,
            oldest.location,
            posixpath.join(self._folder, oldest.directory).rstrip("/"),
            key=oldest.name,
            rules=rules,
            is_direct=any(pin.direct for pin in pins),
        )


def accepts(rules: UpdateRules, pin: PythonPin, version: str) -> bool:
    if rules.ignores(pin.name, pin.version, version):
        return False
    days = rules.cooldown_days(pin.name, pin.version, version)
    return is_old_enough(pin, version, days) is not False
