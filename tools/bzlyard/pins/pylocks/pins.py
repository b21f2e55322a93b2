"""The pins in a checkout's requirement files."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from bzlyard.pins.pylocks.checkout import RequirementsFile, read_requirements
from bzlyard.pins.pylocks.environments import HOST, RUNNING, LockTarget
from bzlyard.pins.pylocks.syntax import LockEntry


class PythonPin(NamedTuple):
    """One `==` entry. `python` and `platform` are what a new version must support."""

    name: str
    version: str
    path: str = ""
    line: int = 0
    directory: str = ""
    python: str = RUNNING
    direct: bool = True
    hashed: bool = False
    allowed: str = ""
    """The ranges that the hand-written files give the package."""
    platform: str = HOST

    @property
    def location(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def target(self) -> LockTarget:
        return LockTarget(self.python, self.platform)


def find_pins(root: Path) -> list[PythonPin]:
    return list(pins_by_entry(read_requirements(root)).values())


def pins_by_entry(requirements_files: Sequence[RequirementsFile]) -> dict[LockEntry, PythonPin]:
    pins = {
        entry: _pin(requirements_file, entry)
        for requirements_file in requirements_files
        for entry in requirements_file.file.entries
        if _is_version(entry.version)
    }
    # Locks that share a pin in a source move as one, so the oldest Python decides for all.
    for stated, locked in ties(requirements_files).items():
        if stated in pins and (tied := [entry for entry in locked if entry in pins]):
            oldest = min((pins[entry].target for entry in tied), key=lambda target: target.minor)
            pins[stated] = pins[stated]._replace(python=oldest.python, platform=oldest.platform)
            pins.update({entry: pins[entry]._replace(python=oldest.python) for entry in tied})
    return pins


def ties(requirements_files: Sequence[RequirementsFile]) -> dict[LockEntry, list[LockEntry]]:
    """For each pin in a source, the entries of locks that follow from it."""
    tied: dict[LockEntry, list[LockEntry]] = {}
    for requirements_file in requirements_files:
        for entry in requirements_file.file.entries:
            for stated in requirements_file.stated(entry):
                if stated.version:
                    tied.setdefault(stated, []).append(entry)
    return tied


def ranges(requirements_file: RequirementsFile, entry: LockEntry) -> list[LockEntry]:
    """The ranges on an entry. One that its version is outside of did not go into the lock."""
    return [
        other
        for other in (entry, *requirements_file.stated(entry))
        if other.specifier and SpecifierSet(other.specifier).contains(entry.version, True)
    ]


def _pin(requirements_file: RequirementsFile, entry: LockEntry) -> PythonPin:
    if entry.via:
        direct = any(user.startswith("-r") or "(" in user for user in entry.via)
    else:
        direct = not requirements_file.sources
    stated = [other for other in requirements_file.stated(entry) if "constraints" not in other.path]
    target = requirements_file.target.narrowed(entry.marker)
    return PythonPin(
        entry.name,
        entry.version,
        entry.path,
        entry.line,
        posixpath.dirname(entry.path),
        target.python,
        direct or bool(stated),
        bool(entry.hashes),
        ",".join(dict.fromkeys(other.specifier for other in ranges(requirements_file, entry))),
        target.platform,
    )


def _is_version(text: str) -> bool:
    try:
        return bool(Version(text))
    except InvalidVersion:
        return False
