"""Which versions of a package the user's index has."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from packaging.version import Version

from bzlyard.base.errors import UserError
from bzlyard.pins.pylocks.pins import PythonPin
from bzlyard.pins.pylocks.uv import Unsatisfiable, find_one

_MAX_VERSIONS = 500


def newer_versions(pin: PythonPin, at_most: str = "") -> Iterator[str]:
    """The versions that the pin could move to, newest first. Each step asks uv once.

    Pre-releases are offered only to a pre-release of the same release.
    """
    current = Version(pin.version)
    flag = "--prerelease=allow" if current.is_prerelease else "--prerelease=disallow"
    bounds = [f"<={Version(at_most).public}"] if at_most else []
    for _ in range(_MAX_VERSIONS):
        clauses = filter(None, [f">={current.public}", pin.allowed, *bounds])
        try:
            found = find_one(pin.name + ",".join(clauses), pin.target, flag).entries[0].version
        except Unsatisfiable as error:
            if f"{pin.name} was not found in" in error.message:
                message = f"your package index does not have {pin.name}: {error.message}"
                raise UserError(message, pin.location) from None
            return
        version = Version(found)
        if version <= current:
            return
        candidate = not version.is_prerelease or version.release == current.release
        if candidate and version.local == current.local:
            yield found
        bounds = [f"<={version.public}", *(b for b in bounds if "+" in b), f"!={found}"]


def is_old_enough(pin: PythonPin, version: str, days: int) -> bool | None:
    """Whether the version was uploaded `days` ago or more. None if the index gives no dates."""
    if days <= 0:
        return True
    for age, answer in ((days, True), (-1, False)):
        moment = datetime.now(UTC) - timedelta(days=age)
        if is_available(pin, version, f"--exclude-newer={moment:%Y-%m-%dT%H:%M:%SZ}"):
            return answer
    return None


def is_available(pin: PythonPin, version: str, *flags: str) -> bool:
    try:
        return bool(find_one(f"{pin.name}=={version}", pin.target, *flags))
    except Unsatisfiable:
        return False
