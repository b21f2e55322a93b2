"""What languages tell the linter, and what it concludes.

A key names something that a source can ask for. It is a path inside a repository: a header, a
.proto file, or a Python module without its ending. A key with a leading `/` means that very path.
Any other key may also be found through a search path.
"""

from typing import Any, Final, TypeAlias

from msgspec import Struct

from bzlyard.base.findings import Finding
from bzlyard.graph.label import Label

MISSING: Final = "missing-dep"
UNUSED: Final = "unused-dep"

# How much a use demands. Every use keeps a dependency that is there.
OPTIONAL: Final = 0
IF_REACHED: Final = 1
"""Probably compiled: asks only for a provider that the target already reaches indirectly."""
IF_UNREACHED: Final = 2
"""Compiled only as part of another target: asks for a provider that is not reached at all."""
REQUIRED: Final = 3

Attrs: TypeAlias = dict[str, Any]
Branch: TypeAlias = tuple[Label, ...]
"""A branch of a `select`: its condition, then the other conditions. Empty for none."""


class Import(Struct, frozen=True, array_like=True, gc=False):
    """One include or import as a scanner found it. Its language gives `form` a meaning."""

    name: str
    line: int
    form: int = 0
    conditions: tuple[str, ...] = ()


class Offer(Struct, frozen=True, array_like=True, gc=False):
    """What a target gives those that depend on it directly."""

    language: str = ""
    files: tuple[str, ...] = ()
    spellings: dict[str, str] = {}
    """The other keys of its files."""
    private: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()
    """The search paths that it adds for all that depend on it."""
    forwards: tuple[Label, ...] = ()
    """The targets whose offers it passes on."""
    defines: tuple[str, ...] = ()
    keep: bool = False
    """It may be needed though no source names it."""
    acts: bool = False
    """Being among a program's transitive dependencies is enough for it to have an effect."""
    opaque: bool = False
    """It may offer more than is known."""
    proposable: bool = True
    has_code: bool = False
    """It compiles something, which may define what its files declare."""
    is_partial: bool = False
    """Only some platforms or Python versions have it."""


class Use(Struct, frozen=True, gc=False):
    """One thing that a source asks for. The first of `keys` that anything offers is meant."""

    keys: tuple[str, ...]
    text: str
    path: str
    line: int
    demand: int = REQUIRED
    attributes: tuple[str, ...] = ("deps",)
    """The attributes that can satisfy it; a new dependency goes into the first."""
    branch: Branch = ()
    system: bool = False
    """The toolchain may have it, so it is no surprise if no target does."""
    package: str = ""
    """The key of an installed package that would satisfy it just as well."""


class Usage(Struct):
    """All that a target's sources ask for."""

    uses: list[Use] = []
    own: set[str] = set()
    """The keys that the target satisfies itself."""
    paths: list[str] = []
    """The files that were read."""
    is_bundle: bool = False
    """It is there to pass its dependencies on."""
    blind: str = ""
    """Why there may be more uses than these: a key of `REASONS`."""
    reads_deps: bool = False
    """It also rests on the target's dependencies, which need not be among `Language.inputs`."""


class Need(Struct, array_like=True, gc=False):
    """A use that no direct dependency satisfies, with all that could."""

    text: str
    location: str
    providers: tuple[Label, ...]
    files: tuple[str, ...]
    """For each provider, the file that it would supply."""
    demand: int
    attribute: str
    branch: Branch
    wrapper: str
    """The function, such as `if_cuda_is_configured`, that the source is listed in."""
    through: tuple[Label, ...]
    """The targets of which one must be reached for the key to resolve at all."""
    shields: tuple[Label, ...]
    """The direct dependencies whose offers are not fully known."""
    targets: list[Label]


class Spare(Struct, array_like=True, gc=False):
    """A dependency that is written at the call and that no source uses."""

    dep: Label
    line: int
    attribute: str
    written: str
    """Its spelling; empty if it stands in a variable."""


class Site(Struct, array_like=True, gc=False):
    """The verdict on one call in a BUILD file, which may make many targets."""

    line: int
    targets: list[Label]
    language: str
    key: int = 0
    is_entangled: bool = False
    """It may depend on more than its key, its `paths` and the offers: on lines, or other files."""
    name: str = ""
    """The call's `name`, where it is a literal and there is something to report."""
    paths: list[str] = []
    needs: list[Need] = []
    spares: list[Spare] = []
    leans: dict[Label, list[Label]] = {}
    """For each target, what it may be using through its transitive dependencies."""
    unchecked: dict[str, int] = {}
    withheld: list[tuple[str, str, str]] = []
    """The reason, the location and the subject of each doubt that is worth a look."""


class Proposal(Struct, frozen=True):
    """A finding with the edit that settles it."""

    finding: Finding
    dep: Label
    package: str
    line: int
    name: str
    """The `name` of the call on `line`; empty if it is computed."""
    targets: tuple[Label, ...]
    attribute: str
    written: str
    branch: Branch = ()
    wrapper: str = ""
    moved_from: str = ""
    """The attribute that holds the dependency now, and must give it up."""


REASONS: Final = {
    "absent-dep": "dependencies on targets that are not on this machine",
    "unknown-import": "includes and imports that no known target provides",
    "uncertain-target": "calls that a stand-in touched",
    "opted-out": "calls that opt out by a tag or a feature",
    "unread-source": "dependencies of targets with a generated or unreadable source",
    "computed-import": "dependencies of targets with a computed include or import",
    "conditional": "includes and imports that only some builds need",
    "ambiguous": "includes and imports that could mean several files",
    "opaque-dep": "includes and imports that an unknown rule may provide",
    "private": "includes of another target's private header",
    "not-visible": "missing dependencies that are not visible",
    "testonly": "missing dependencies that are testonly",
    "cycle": "missing dependencies that would form a cycle",
    "incompatible": "missing dependencies that are restricted to other platforms",
    "macro": "missing dependencies that a macro decides on",
    "link-time": "unused dependencies that may matter when linking or running",
    "leaned-on": "unused dependencies through which an undeclared one is reached",
}
