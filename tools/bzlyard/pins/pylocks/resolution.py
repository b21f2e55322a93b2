"""What else must change in a lock when a package moves.

uv is given the package and its users, with every other pin held. Only the pins that it names in
a conflict are unpinned, so nothing moves without need, and most of a lock is never looked up.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from bzlyard.base.errors import UserError
from bzlyard.pins.pylocks.checkout import RequirementsFile
from bzlyard.pins.pylocks.environments import ANY, LockTarget
from bzlyard.pins.pylocks.pins import PythonPin, ranges
from bzlyard.pins.pylocks.syntax import LockEntry
from bzlyard.pins.pylocks.uv import Unsatisfiable, resolve
from bzlyard.pins.pylocks.versions import is_available

_MAX_ROUNDS = 1000
_WORD = re.compile(r"[a-z0-9][a-z0-9-]*")
_QUALIFIERS = r"(?:\[[^\]]*\])?(?:\{[^}]*\})?"


class LockConflict(UserError):
    """A version cannot be installed with the rest of a lock."""


class LockResolution(NamedTuple):
    """How a lock must change. `added` and the values of `widened` are entries of uv's answer."""

    moved: dict[LockEntry, str]
    added: list[LockEntry]
    widened: dict[LockEntry, LockEntry]
    users: dict[str, set[str]]
    """For each package, those among the moved and added that require it."""
    notes: list[str]


def resolve_lock(
    lock: RequirementsFile, wanted: Mapping[LockEntry, str], pins: Mapping[LockEntry, PythonPin]
) -> LockResolution:
    """Fits the wanted versions into a lock, moving as little as it can. Raises LockConflict."""
    return _Search(lock, wanted, pins).run()


def user_name(user: str) -> str:
    """A package's name in a `# via` comment; a file stays as it is."""
    return user if " " in user else canonicalize_name(user.partition("[")[0])


class _Search:
    def __init__(
        self,
        lock: RequirementsFile,
        wanted: Mapping[LockEntry, str],
        pins: Mapping[LockEntry, PythonPin],
    ) -> None:
        self._lock, self._wanted, self._pins = lock, wanted, pins
        self._target = lock.target
        if not all(lock.target.where(entry.marker) for entry in wanted):
            oldest = min(lock.target.minor, *(pins[entry].target.minor for entry in wanted))
            self._target = LockTarget(f"3.{oldest}", ANY)
        entries = [entry for file in (lock.file, *lock.included) for entry in file.entries]
        self._entries = [e for e in entries if e in pins and self._target.where(e.marker)]
        self._moved = dict(wanted)
        self._unpinned: dict[str, bool] = {}
        """The packages that were unpinned, and whether they may only move up."""
        self._has_no_wheel: dict[LockEntry, bool] = {}
        self._excluded: set[LockEntry] = set()

    def run(self) -> LockResolution:
        for _ in range(_MAX_ROUNDS):
            try:
                found = self._resolve()
            except Unsatisfiable as error:
                remedies = (self._assume_no_requirements, self._exclude_old_conflict, self._unpin)
                if not any(remedy(error.message) for remedy in remedies):
                    raise self._refusal(error.message) from None
                continue
            moved = self._differences(found)
            # A package that moves has users of its own, which must be asked in turn.
            if moved.keys() <= self._moved.keys():
                self._moved = {**moved, **self._wanted}
                return self._resolution(found)
            self._moved |= moved
        raise self._refusal(f"the search did not end within {_MAX_ROUNDS} rounds")

    def _refusal(self, reason: str) -> LockConflict:
        entry, version = next(iter(self._wanted.items()))
        message = f"{entry.name} {version} does not fit this lock: {reason[:1500]}"
        return LockConflict(message, self._pins[entry].location)

    def _resolve(self) -> tuple[LockEntry, ...]:
        unexplained = any(not entry.via for entry in self._moved)
        users = {user_name(user) for entry in self._moved for user in entry.via}
        requirements, constraints = [], []
        for entry in self._entries:
            stated = self._lock.stated(entry)
            extras = ",".join(sorted(entry.extras.union(*(other.extras for other in stated))))
            marker = f" ; {entry.marker}" if entry.marker else ""
            constraints.append(f"{entry.name}{self._bounds(entry)}{marker}")
            if (unexplained or entry in self._moved or entry.name in users) and (
                entry not in self._excluded
            ):
                requirements.append(f"{entry.name}[{extras}]{self._bounds(entry)}{marker}")
        locked = {entry.name for entry in self._entries}
        constraints += [
            other.name
            + ",".join(filter(None, [other.version and f"=={other.version}", other.specifier]))
            + (f" ; {other.marker}" if other.marker else "")
            for source in self._lock.sources
            for other in source.entries
            if other.name not in locked
        ]
        without_wheel = [
            (e.name, self._version(e)) for e, unread in self._has_no_wheel.items() if unread
        ]
        preferences = [f"{e.name}=={e.version}" for e in self._entries if e.name in self._unpinned]
        return resolve(requirements, self._target, constraints, preferences, without_wheel).entries

    def _version(self, entry: LockEntry) -> str:
        return self._wanted.get(entry, entry.version)

    def _bounds(self, entry: LockEntry) -> str:
        if entry in self._wanted or entry.name not in self._unpinned:
            return f"=={self._version(entry)}"
        floor = [f">={Version(entry.version).public}"] if self._unpinned[entry.name] else []
        return ",".join([*floor, *(other.specifier for other in ranges(self._lock, entry))])

    def _assume_no_requirements(self, conflict: str) -> bool:
        """Finds pins whose requirements uv cannot read: they have no wheel on this index."""
        words = set(_WORD.findall(conflict))
        fresh = {
            entry: not is_available(self._pins[entry], self._version(entry), "--no-build")
            for entry in self._entries
            if entry.name in words and entry not in self._has_no_wheel
        }
        self._has_no_wheel |= fresh
        return any(fresh.values())

    def _exclude_old_conflict(self, conflict: str) -> bool:
        """A conflict that the package has no part in was there before, and must move nothing."""
        words = set(_WORD.findall(conflict))
        if any(entry.name in words for entry in self._wanted):
            return False
        fresh = {e for e in self._entries if e.name in words and e not in self._moved}
        fresh -= self._excluded
        self._excluded |= fresh
        return bool(fresh)

    def _unpin(self, conflict: str) -> bool:
        """Lets the pins in a conflict move up; after that, down if the package itself asks."""
        before = dict(self._unpinned)
        name, version = next((entry.name, version) for entry, version in self._wanted.items())
        for entry in self._entries:
            if entry.name == name or entry.path != self._lock.file.path:
                continue
            mention = rf"(?<![\w-]){entry.name}{_QUALIFIERS}[=<>!]"
            asker = rf"{name}{_QUALIFIERS}(?:[=>]={re.escape(version)})? depends on "
            if entry.name in before and re.search(asker + mention, conflict):
                self._unpinned[entry.name] = False
            elif entry.name not in before and re.search(mention, conflict):
                # A user of the package that someone pinned by hand stays.
                by_hand = any(other.version for other in self._lock.stated(entry))
                if not by_hand or re.search(f"depends on {mention}", conflict):
                    self._unpinned[entry.name] = True
        return self._unpinned != before

    def _overlapping(self, entry: LockEntry, others: Sequence[LockEntry]) -> list[LockEntry]:
        places = self._target.where(entry.marker)
        return [o for o in others if o.name == entry.name and places & self._target.where(o.marker)]

    def _differences(self, found: tuple[LockEntry, ...]) -> dict[LockEntry, str]:
        moved = {}
        for entry in self._entries:
            versions = {Version(other.version) for other in self._overlapping(entry, found)}
            if entry.name in self._unpinned and len(versions) > 1:
                raise self._refusal(f"it needs several versions of {entry.name}; compile it anew")
            if entry.name in self._unpinned and versions - {Version(entry.version)}:
                moved[entry] = self._overlapping(entry, found)[0].version
        return moved

    def _resolution(self, found: tuple[LockEntry, ...]) -> LockResolution:
        result = LockResolution(self._moved, [], {}, {}, [])
        reached = {entry.name for entry in self._moved}
        changed = set(reached)
        while more := {e.name for e in found if reached.intersection(e.via)} - reached:
            reached |= more
        files = (self._lock.file, *self._lock.included)
        # pip-compile leaves packages such as setuptools out, and names them in a comment.
        text = self._lock.file.text
        elsewhere = re.findall(r"(?m)^# ([\w.-]+)\s*$", text.partition("to be unsafe")[2])
        elsewhere += re.findall(r"(?m)^([\w.-]+)(?:\[.*\])?\s*@", text)
        elsewhere += [e.name for file in files for e in file.entries if e not in self._pins]
        reached.difference_update(map(canonicalize_name, elsewhere))
        for entry in found:
            if entry.name not in reached:
                continue
            own = [other for other in self._entries if other.name == entry.name]
            covered = [self._target.where(other.marker) for other in own]
            if not self._target.where(entry.marker).difference(*covered):
                continue
            changed.add(entry.name)
            own = [other for other in self._lock.file.entries if other.name == entry.name]
            same = [o for o in own if self._moved.get(o, o.version) == entry.version]
            if same:
                result.widened[same[0]] = entry
            elif self._overlapping(entry, own):
                raise self._refusal(f"it needs several versions of {entry.name}; compile it anew")
            else:
                result.added.append(entry)
        for entry in found:
            result.users.setdefault(entry.name, set()).update(changed.intersection(entry.via))
        if unread := [e for e, without_wheel in self._has_no_wheel.items() if without_wheel]:
            names = ", ".join(f"{entry.name} {self._version(entry)}" for entry in unread)
            result.notes.append(
                f"{self._lock.file.path}: the requirements of {names} were not checked: "
                "your index has no wheel to read them from"
            )
        if self._excluded:
            names = ", ".join(sorted({entry.name for entry in self._excluded}))
            result.notes.append(
                f"{self._lock.file.path}: the requirements of {names} were not checked: "
                "they do not resolve on your index even without this change"
            )
        return result
