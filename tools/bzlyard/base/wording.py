"""Counts and short lists in sentences."""

from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    """`1 test`, or `1,200 tests`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 3) -> str:
    """`a, b, c and 4 more`."""
    every = list(names)
    shown = ", ".join(every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"
