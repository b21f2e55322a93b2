"""Moves one package in all the requirement files that hold it."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from bzlyard.base.errors import UserError
from bzlyard.graph.edit.source import Edit
from bzlyard.pins.pylocks import edits
from bzlyard.pins.pylocks.checkout import RequirementsFile, read_requirements
from bzlyard.pins.pylocks.pins import PythonPin, pins_by_entry, ranges, ties
from bzlyard.pins.pylocks.resolution import LockConflict, LockResolution, resolve_lock, user_name
from bzlyard.pins.pylocks.syntax import LockEntry, RequirementsText
from bzlyard.pins.pylocks.uv import Unsatisfiable, find_one, hashes_of
from bzlyard.pins.pylocks.versions import newer_versions

Accept = Callable[[PythonPin, str], bool]

_MAX_RETREATS = 10
_INDEX_OPTION = re.compile(r"-[if]\b|--((extra-)?index-url|find-links|no-index|trusted-host)")


class EntryChange(NamedTuple):
    """One entry. `old` is "" for a package that was added."""

    name: str
    old: str
    new: str
    path: str


class LockEdits(NamedTuple):
    """`files` holds the new contents by path."""

    files: dict[str, bytes]
    changes: tuple[EntryChange, ...]
    notes: tuple[str, ...]


def move(
    root: Path,
    name: str,
    version: str,
    directories: Collection[str] | None = None,
    accept: Accept | None = None,
) -> LockEdits:
    """Works out the edits, and writes nothing.

    An entry whose Python or range rules the version out stays, or with `accept` takes its newest
    accepted version below. Raises UserError if the version conflicts with a lock.
    """
    name = canonicalize_name(name)
    try:
        version = str(Version(version))
    except InvalidVersion:
        raise UserError(f"{version!r} is no Python version; write it as 1.2.3") from None
    requirements_files = read_requirements(root)
    pins, tied = pins_by_entry(requirements_files), ties(requirements_files)
    owner = {
        entry: requirements_file
        for requirements_file in requirements_files
        for entry in requirements_file.file.entries
    }
    chosen = _entries_of(name, pins, tied, directories)
    older = [entry for entry in chosen if Version(entry.version) < Version(version)]
    newer = [entry for entry in chosen if Version(entry.version) > Version(version)]

    notes: list[str] = []
    moved: dict[LockEntry, str] = {}
    for entry in older or ([] if accept else newer):
        if entry in tied and any(other in pins for other in tied[entry]):
            continue
        obstacle = _obstacle(owner[entry], entry, pins[entry], version)
        if not obstacle and (accept is None or accept(pins[entry], version)):
            moved[entry] = version
        elif accept and (lower := _best_below(pins[entry], version, accept)):
            moved[entry] = lower
        elif obstacle:
            notes.append(f"{pins[entry].location}: {entry.name} stays: {obstacle}")
    if notes and not moved:
        raise UserError("\n".join(notes))

    results: dict[RequirementsFile, LockResolution] = {}
    for lock in dict.fromkeys(owner[entry] for entry in moved if owner[entry].is_lock):
        wanted = {entry: new for entry, new in moved.items() if owner[entry] is lock}
        results[lock] = resolve_lock(lock, wanted, pins)
        notes += results[lock].notes
        if any(_INDEX_OPTION.match(o) for f in (lock.file, *lock.sources) for o in f.options):
            notes.append(f"{lock.file.path}: its own index lines were kept, but not used")
    for result in results.values():
        moved |= result.moved
    moved |= _follow(tied, moved)
    return _edit(moved, results, owner, pins)._replace(notes=tuple(notes))


def newest_fitting(root: Path, pin: PythonPin, version: str, accept: Accept) -> str:
    """`version`, or if that conflicts with a lock, the newest accepted one below that does not.

    With none to be found it is still `version`, so that `move` can say what is wrong.
    """
    lower = (v for v in newer_versions(pin, version) if v != version and accept(pin, v))
    for candidate in itertools.chain([version], itertools.islice(lower, _MAX_RETREATS)):
        with contextlib.suppress(LockConflict):
            move(root, pin.name, candidate, [pin.directory], accept)
            return candidate
    return version


def _entries_of(
    name: str,
    pins: Mapping[LockEntry, PythonPin],
    tied: Mapping[LockEntry, list[LockEntry]],
    directories: Collection[str] | None,
) -> list[LockEntry]:
    """The package's entries in the directories, and those that share a source's pin with them."""
    folders = None if directories is None else {folder.strip("/") for folder in directories}
    own = [entry for entry in pins if entry.name == name]
    chosen = {entry for entry in own if folders is None or pins[entry].directory in folders}
    if not chosen:
        raise UserError(f"no requirement file pins {name}; `bzlyard pins list` shows the pins")
    groups = [{stated, *locked} for stated, locked in tied.items() if stated.name == name]
    for _ in groups:
        chosen = chosen.union(*(group for group in groups if group & chosen))
    return [entry for entry in own if entry in chosen]


def _obstacle(
    requirements_file: RequirementsFile, entry: LockEntry, pin: PythonPin, version: str
) -> str:
    for stated in ranges(requirements_file, entry):
        if not SpecifierSet(stated.specifier).contains(version, True):
            return f"{stated.path}:{stated.line} asks for {stated.specifier}; widen that first"
    try:
        find_one(f"{pin.name}=={version}", pin.target)
    except Unsatisfiable as error:
        why = error.message.partition(", we can conclude")[0].removeprefix("Because ")
        return f"your index has no {version} for Python {pin.python}: {why[:300]}"
    return ""


def _best_below(pin: PythonPin, version: str, accept: Accept) -> str:
    return next((found for found in newer_versions(pin, version) if accept(pin, found)), "")


def _follow(
    tied: Mapping[LockEntry, list[LockEntry]], moved: Mapping[LockEntry, str]
) -> dict[LockEntry, str]:
    """The pins in sources, which go where their locks went."""
    followers = {}
    for stated, locked in tied.items():
        if any(entry in moved for entry in locked):
            versions = {entry.path: moved.get(entry, entry.version) for entry in locked}
            if len(set(map(Version, versions.values()))) > 1:
                listed = ", ".join(f"{version} in {path}" for path, version in versions.items())
                raise UserError(
                    f"this pins one version of {stated.name}, but the locks would have {listed}; "
                    f"bump {stated.name} first, or give each version a marker",
                    f"{stated.path}:{stated.line}",
                )
            followers[stated] = versions[locked[0].path]
    return {entry: new for entry, new in followers.items() if entry.version != new}


def _edit(
    moved: Mapping[LockEntry, str],
    results: Mapping[RequirementsFile, LockResolution],
    owner: Mapping[LockEntry, RequirementsFile],
    pins: Mapping[LockEntry, PythonPin],
) -> LockEdits:
    hashes = functools.cache(hashes_of)
    planned: dict[RequirementsText, list[Edit]] = {}
    changes = []
    for entry, version in moved.items():
        file = owner[entry].file
        values = hashes(entry.name, version, pins[entry].python) if entry.hashes else ()
        planned.setdefault(file, []).extend(edits.set_version(file, entry, version, values))
        changes.append(EntryChange(entry.name, entry.version, version, entry.path))
    for lock, result in results.items():
        file, hashed = lock.file, any(entry.hashes for entry in lock.file.entries)
        planned[file] += _annotate(file, result)
        for new in result.added:
            python = lock.target.narrowed(new.marker).python
            values = hashes(new.name, new.version, python) if hashed else ()
            users = [user for user in new.via if " " not in user]
            planned[file].append(edits.add_entry(file, new, values, users))
            changes.append(EntryChange(new.name, "", new.version, file.path))
    files = {file.path: file.source.apply(splices).data for file, splices in planned.items()}
    return LockEdits(files, tuple(changes), ())


def _annotate(file: RequirementsText, result: LockResolution) -> Iterator[Edit]:
    for entry in file.entries:
        if entry in result.widened:
            yield edits.widen_marker(entry, result.widened[entry].marker)
        users = result.users.get(entry.name, set()).difference(map(user_name, entry.via))
        yield from edits.add_users(file, entry, users)
