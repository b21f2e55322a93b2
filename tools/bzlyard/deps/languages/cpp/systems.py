"""Turns an `#if` on the operating system into branches of a `select`."""

from collections.abc import Sequence

from bzlyard.deps.languages.cpp.conditions import Macros, evaluate
from bzlyard.deps.model import Branch
from bzlyard.deps.sources import OS_PREFIX
from bzlyard.graph.model import Externals
from bzlyard.graph.selects import DEFAULT_CONDITION

_LINUX = ("__linux__", "__linux")
_DEFINED_ON = {
    "android": (*_LINUX, "__ANDROID__"),
    "freebsd": ("__FreeBSD__",),
    "linux": _LINUX,
    "macos": ("__APPLE__",),
    "netbsd": ("__NetBSD__",),
    "openbsd": ("__OpenBSD__",),
    "windows": ("_WIN32",),
}
_UNDEFINED: dict[str, str | None] = {name: None for some in _DEFINED_ON.values() for name in some}


def can_select_on_system(externals: Externals) -> bool:
    """Whether BUILD files can name `@platforms`. A module must ask for it; WORKSPACE has it."""
    return any(r.name == "platforms" or r.system == "workspace" for r in externals.declared)


def system_branches(conditions: Sequence[str], macros: Macros) -> list[Branch]:
    """The branches in which all the conditions surely hold; empty if the system does not tell."""
    if not any(name in condition for condition in conditions for name in _UNDEFINED):
        return []

    def holds(defined: Sequence[str]) -> bool:
        known = {**macros, **_UNDEFINED, **dict.fromkeys(defined, "1")}
        return all(evaluate(condition, known) for condition in conditions)

    elsewhere = holds(())
    differing = {system for system, defined in _DEFINED_ON.items() if holds(defined) != elsewhere}
    if "linux" in differing:
        differing.discard("android")  # A project that builds for it says so in its own selects.
    labels = [OS_PREFIX + system for system in sorted(differing)]
    if elsewhere:
        return [(DEFAULT_CONDITION, *labels)] if labels else []
    return [(label, DEFAULT_CONDITION) for label in labels]
