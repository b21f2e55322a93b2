"""Where a marker holds, decided by trying it on each Python version and common platform."""

import functools
import platform
import sys
from typing import NamedTuple

from packaging.markers import Marker

RUNNING = f"{sys.version_info.major}.{sys.version_info.minor}"
HOST = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
ANY = "any"

_MINORS = range(8, max(sys.version_info.minor, 15) + 4)
_SYSTEMS = {
    "linux": ("linux", "Linux", "posix", ("x86_64", "aarch64")),
    "macos": ("darwin", "Darwin", "posix", ("arm64", "x86_64")),
    "windows": ("win32", "Windows", "nt", ("AMD64",)),
}


class Environment(NamedTuple):
    minor: int
    system: str
    machine: str


class LockTarget(NamedTuple):
    """What a lock is for. With the platform ANY, it is for later versions of Python too."""

    python: str
    platform: str

    @property
    def minor(self) -> int:
        return int(self.python.split(".")[1])

    def where(self, marker: str = "") -> frozenset[Environment]:
        """The environments of this target in which a marker holds."""
        if self.platform == ANY:
            return frozenset(place for place in _holding(marker) if place.minor >= self.minor)
        machines = _SYSTEMS[self.platform][3]
        machine = platform.machine() if platform.machine() in machines else machines[0]
        return _holding(marker) & {Environment(self.minor, self.platform, machine)}

    def narrowed(self, marker: str) -> "LockTarget":
        """The target for one entry: its marker may call for another Python or platform."""
        places = self.where(marker)
        if places and self.platform != ANY:
            return self
        minors = {place.minor for place in places or _holding(marker)} or {self.minor}
        minor = min(minors, key=lambda minor: abs(minor - self.minor))
        return LockTarget(self.python if minor == self.minor else f"3.{minor}", ANY)


@functools.cache
def _holding(marker: str) -> frozenset[Environment]:
    parsed = Marker(marker) if marker else None
    return frozenset(
        place
        for minor in _MINORS
        for system, facts in _SYSTEMS.items()
        for place in (Environment(minor, system, machine) for machine in facts[3])
        if parsed is None or _holds(parsed, place)
    )


def _holds(marker: Marker, place: Environment) -> bool:
    sys_platform, platform_system, os_name, _ = _SYSTEMS[place.system]
    values = {
        "python_version": f"3.{place.minor}",
        "python_full_version": f"3.{place.minor}.0",
        "implementation_version": f"3.{place.minor}.0",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "sys_platform": sys_platform,
        "platform_system": platform_system,
        "os_name": os_name,
        "platform_machine": place.machine,
    }
    try:
        return marker.evaluate(values)
    except (ValueError, KeyError):
        return True
