"""What every check reports."""

import msgspec


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    """One problem. `location` is `path:line`, relative to the root."""

    code: str
    label: str
    location: str
    message: str
    dep: str | None = None


def split_location(location: str) -> tuple[str, int]:
    """Returns the path and the line of a location; the line is 1 where it has none."""
    path, _, line = location.rpartition(":")
    return (path, int(line)) if path and line.isdecimal() else (location, 1)
