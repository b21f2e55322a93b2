"""What a trace holds. docs/trace.md describes the file."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from bzlyard.graph.label import Label

VERSION = 1


class ObjectFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What the compiler made of a source."""

    starts_up: bool | None
    """Whether it has static initializers. None if it does not tell."""
    needs: tuple[int, ...] = ()
    """The files that alone define a symbol that it lacks."""


class TracedFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A tracked source at the trace's commit."""

    path: str
    functions: int = 0
    includes: tuple[int, ...] = ()
    """The files that its `#include` lines may name, by their place in the list."""
    escapes: str = ""
    """Why it can affect a test that executes none of it, such as a static initializer."""
    may_initialize: bool = False
    """Including it may add code that runs at start-up."""
    includes_anything: bool = False
    """A macro names one of its includes."""
    links: tuple[int, ...] = ()
    """The compiled files that may define what it declares."""
    may_start_up: bool = False
    """It or an include may have a static initializer. Its `ObjectFile` knows better."""
    replaces: bool = False
    """Linking it may replace a weak or libc function."""

    def acts(self, built: ObjectFile | None) -> bool:
        """Whether linking it may change a program that calls none of it."""
        is_known = built and built.starts_up is not None
        return self.replaces or bool(built and built.starts_up if is_known else self.may_start_up)


def includers_of(files: Sequence[TracedFile]) -> dict[int | None, list[int]]:
    found: dict[int | None, list[int]] = defaultdict(list)
    for place, file in enumerate(files):
        for included in file.includes:
            found[included].append(place)
    return found


class SpecialNames(msgspec.Struct, frozen=True):
    """The C++ names whose mention means more than it seems to."""

    line_macros: frozenset[str] = frozenset()
    """Macros and functions that get the number of the line that mentions them."""
    initializing: frozenset[str] = frozenset()
    """Templates and macros that add start-up code wherever they are used, and what uses them."""
    externs: frozenset[str] = frozenset()
    """Variables that some file declares `extern`."""
    weak: frozenset[str] = frozenset()
    """Functions that another definition may replace."""
    uninstrumented: frozenset[str] = frozenset()
    """Functions that a declaration may keep from recording their calls."""
    known_macros: frozenset[str] = frozenset()
    """The checkout's macros and names in capitals, less the macros that use an unknown one."""
    numbered: frozenset[str] = frozenset()
    """The names of the files that some text quotes with a line number, as an expected log does."""
    definitions: dict[str, tuple[int, ...]] = {}
    """For a function or variable, the files that define it."""
    linking: frozenset[str] = frozenset()
    """The names whose use may link a file that acts at start-up."""


class Test(msgspec.Struct, frozen=True, array_like=True, gc=False):
    label: Label
    seconds: float = 0.0
    links_whole_libraries: bool = False
    """Its own program loads shared libraries only, so no reference decides what it holds."""


class Summary(msgspec.Struct, frozen=True):
    """All of a trace but who executed what."""

    commit: str
    configuration: tuple[str, ...]
    files: tuple[TracedFile, ...]
    names: SpecialNames
    tests: tuple[Test, ...] = ()
    """Those with a complete trace."""
    untraced: dict[Label, str] = {}
    """Why the other tests that ran have none."""
    objects: dict[int, ObjectFile] = {}
    """By the place of the source, where its object file was there to be read."""
    version: int = VERSION


class Executed(NamedTuple):
    """One test's trace. `flags` has a 0 or 1 for each file, followed by one for each function."""

    test: Test
    flags: bytes | bytearray


class TraceUse(msgspec.Struct, frozen=True):
    """What a trace made of one selection. The field names are those of the JSON output."""

    commit: str
    commits_behind: int | None
    days_behind: float | None
    """From the trace's commit to HEAD. Both are None if the clone lacks that commit."""
    selected: int
    """How many tests there were before the trace dropped any."""
    dropped: tuple[Label, ...]
    widened: tuple[str, ...]
    """The edits since the trace's commit that reach beyond functions, with the reasons."""
    unusable: str
    """Why the trace could drop nothing."""
    audited: bool = False
    """The `dropped` tests are run all the same."""

    def notes(self) -> list[str]:
        trace = f"the trace of {self.commit[:12]}"
        if self.unusable:
            return [f"{trace} was not used: {self.unusable}"]
        age = f"commits behind: {self.commits_behind}, days: {self.days_behind:g}"
        verb = "would drop" if self.audited else "drops"
        more = f" (and {len(self.widened) - 1} more)" if self.widened[1:] else ""
        return [
            f"{trace} ({age}) {verb} {len(self.dropped):,} of {self.selected:,} tests",
            *(f"widened beyond functions: {why}{more}" for why in self.widened[:1]),
        ]
