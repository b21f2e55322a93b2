"""What each use of a target means, by the index."""

from collections.abc import Mapping
from typing import NamedTuple

from bzlyard.deps.analysis.index import Index, Match
from bzlyard.deps.model import Usage, Use
from bzlyard.graph.label import Label

_SYSTEM_FOLDERS = ("sys/", "linux/", "net/", "netinet/", "arpa/", "asm/", "bits/", "mach/")
_SYSTEM_HEADERS = frozenset(
    """
    aio alloca assert byteswap complex cpuid ctype cxxabi direct dirent dlfcn elf endian err errno
    error execinfo fcntl features fenv float fnmatch ftw getopt glob grp iconv ifaddrs immintrin
    intrin inttypes io iso646 langinfo libgen limits link locale malloc math memory netdb omp paths
    poll process pthread pwd regex sched search semaphore setjmp signal spawn stdalign stdarg
    stdatomic stdbool stddef stdint stdio stdlib string strings syscall syslog termios tgmath
    threads time uchar ucontext unistd unwind utime wchar wctype windows winsock2
    """.split()
)


class Resolved(NamedTuple):
    """A usage, looked up. Each open use comes with who would satisfy it, and with its match."""

    usage: Usage
    open: list[tuple[Use, Mapping[Label, str], Match]]
    unknown: dict[str, Use]
    used: set[Label]


def look_up(usage: Usage, table: Mapping[str, Match | None], asked: set[str]) -> Resolved:
    """Adds every key that it looks up to `asked`."""
    resolved = Resolved(usage, [], {}, set())
    own, used = usage.own, resolved.used
    for use in usage.uses:
        meant, is_own = None, False
        asked.update(use.keys)
        for key in use.keys:
            if meant is None and key in own:
                is_own = True
            if (match := table[key]) is not None:
                used |= match.holders
                meant = meant or match
        satisfiers = meant.providers if meant else {}
        if use.package and (installed := _installed(use.package, table)):
            used |= installed.holders
            satisfiers = {**satisfiers, **installed.providers}
            meant = meant or installed
        if is_own:
            continue
        if meant:
            resolved.open.append((use, satisfiers, meant))
        elif use.text:
            resolved.unknown.setdefault(use.text, use)
    # A dependency that shares a file with the target declares what it defines, or the reverse.
    asked |= own
    for key in own:
        if key[:1] == "/" and (match := table[key]):
            used |= match.holders
    return resolved


def _installed(key: str, table: Mapping[str, Match | None]) -> Match | None:
    key = f"@{key.lower()}"
    while key and not table[key]:
        key = key.rpartition("/")[0]
    return table[key] if key else None


def may_be_elsewhere(use: Use, match: Match, absent: frozenset[Label], index: Index) -> bool:
    """Whether the toolchain, or one of a target's `absent` dependencies, may be meant instead."""
    name = use.keys[-1]
    if not match.is_searched:
        return use.system  # A path from the top of a repository is found only between quotes.
    if use.system and (name.startswith(_SYSTEM_FOLDERS) or name[:-2] in _SYSTEM_HEADERS):
        return True
    return bool(absent) and ("/" not in name or not absent.isdisjoint(index.guess_absent(name)))
