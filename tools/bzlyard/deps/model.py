"""What languages tell the linter, and what it concludes.

A key names something that a source can ask for. It is a path inside a repository: a header, a
.proto file, or a Python module without its ending. A key with a leading `/` means that very path.
Any other key may also be found through a search path.
"""

from typing import Any, Final, TypeAlias

from msgspec import Struct

from bzlyard.base.baseline import Accepted, key_of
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


class Provides(Struct, frozen=True, array_like=True, gc=False):
    """What a target gives those that depend on it directly."""

    language: str = ""
    files: tuple[str, ...] = ()
    spellings: dict[str, str] = {}
    """The other keys of its files."""
    private: tuple[str, ...] = ()
    """The keys of the files that only its own sources may import."""
    roots: tuple[str, ...] = ()
    """The search paths that it adds for all that depend on it."""
    forwards: tuple[Label, ...] = ()
    """The targets whose files it passes on, as an alias does."""
    defines: tuple[str, ...] = ()
    side_effects: tuple[str, ...] = ()
    """The data files, link options and constraints that it gives to every program above it."""
    schemas: tuple[Label, ...] = ()
    """The targets that its files are generated from."""
    keep: bool = False
    """It may be needed though no source names it."""
    acts_when_linked: bool = False
    """Being among a program's transitive dependencies is enough for it to have an effect."""
    opaque: bool = False
    """It may provide more than is known."""
    proposable: bool = True
    """It may be proposed as a new dependency."""
    has_code: bool = False
    """It compiles something, which may define what its files declare."""
    is_partial: bool = False
    """Only some platforms or interpreter versions have it."""
    is_assumed: bool = False
    """Its repository is absent, and other targets there may provide the same files."""


class Use(Struct, frozen=True, gc=False):
    """One thing that a source asks for. The first of `keys` that anything provides is meant."""

    keys: tuple[str, ...]
    text: str
    """How messages show it. A use with no text keeps dependencies and is never reported."""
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
    kept: list[Label] = []
    """The dependencies that it asks for by label."""
    is_bundle: bool = False
    """It is there to pass its dependencies on."""
    incomplete_reason: str = ""
    """Why there may be more uses than these: a key of `REASONS`."""
    reads_deps: bool = False
    """It also rests on the target's dependencies, which `Language.usage_inputs` may leave out."""


class MissingDep(Struct, array_like=True, gc=False):
    """A use that no direct dependency satisfies, with all that could."""

    text: str
    location: str
    providers: tuple[Label, ...]
    """The targets that have the file. Those that pass it on are not listed."""
    files: tuple[str, ...]
    """For each provider, the file that it would supply."""
    demand: int
    attribute: str
    branch: Branch
    wrapper: str
    """The function, such as `if_cuda_is_configured`, that the source is listed in."""
    through: tuple[Label, ...]
    """The targets of which one must be reached for the key to resolve at all."""
    opaque_deps: tuple[Label, ...]
    """The direct dependencies that may provide more than is known."""
    targets: list[Label]


class UnusedDep(Struct, array_like=True, gc=False):
    """A dependency that is written at the call and that no source uses."""

    dep: Label
    line: int
    attribute: str
    written: str
    """Its spelling; empty if it stands in a variable."""


class CallResult(Struct, array_like=True, gc=False):
    """The result of checking one call in a BUILD file, which may make many targets."""

    line: int
    targets: list[Label]
    language: str
    key: int = 0
    """A digest of the call's text and targets, but not of its place in the file."""
    not_cacheable: bool = False
    """It may rest on more than its key, its `paths` and the index: on lines, or other files."""
    name: str = ""
    """The call's `name`, where it is a literal and there is something to report."""
    paths: list[str] = []
    missing: list[MissingDep] = []
    unused: list[UnusedDep] = []
    transitive_uses: dict[Label, list[Label]] = {}
    """For each target, what it may be using without a direct dependency."""
    unchecked: dict[str, int] = {}
    withheld: list[tuple[str, str, str]] = []
    """The reason, the location and the subject of each doubt that is worth a look."""


class ProposedEdit(Struct, frozen=True):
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
    branches: tuple[Branch, ...] = ()
    """The branches of a `select` that get a new dependency; empty if every build does."""
    wrapper: str = ""
    moved_from: str = ""
    """The attribute that holds the dependency now, and must give it up."""

    @property
    def is_addition(self) -> bool:
        return self.finding.code == MISSING

    @property
    def key(self) -> Accepted:
        """Names the finding in a baseline, and from one round of edits to the next."""
        return key_of(self.finding)


class Withheld(Struct, frozen=True):
    """What might have been a finding."""

    reason: str
    label: Label
    location: str
    subject: str


class LintReport(Struct):
    """The findings of one run, and an account of what gave none."""

    proposals: list[ProposedEdit] = []
    checked: int = 0
    """How many targets were checked."""
    unchecked: dict[str, int] = {}
    withheld: list[Withheld] = []
    ignored: int = 0
    unused_rules: list[int] = []
    accepted: set[Accepted] = set()
    """The entries of the baseline that matched."""

    @property
    def findings(self) -> list[Finding]:
        return [proposal.finding for proposal in self.proposals]

    def count(self, reason: str, number: int) -> None:
        self.unchecked[reason] = self.unchecked.get(reason, 0) + number

    def withhold(self, reason: str, label: Label, location: str, subject: str) -> None:
        self.count(reason, 1)
        self.withheld.append(Withheld(reason, label, location, subject))


REASONS: Final = {
    "absent-dep": "dependencies on targets that are not on this machine",
    "unknown-import": "includes and imports that no known target provides",
    "uncertain-target": "calls that an unresolved symbol touched",
    "opted-out": "calls that opt out by a tag or a feature",
    "unread-source": "dependencies of targets with a generated or unreadable source",
    "computed-import": "dependencies of targets with a computed include or import",
    "conditional": "includes and imports that only some builds need",
    "ambiguous": "includes and imports that could mean several files",
    "opaque-dep": "includes and imports that an unknown rule may provide",
    "private": "includes of another target's private header",
    "catch-all": "includes of, or in, a target that lists other targets' headers",
    "not-visible": "missing dependencies that are not visible",
    "testonly": "missing dependencies that are testonly",
    "cycle": "missing dependencies that would form a cycle",
    "incompatible": "missing dependencies that are restricted to other platforms",
    "macro": "missing dependencies that a macro decides on",
    "link-time": "unused dependencies that may matter when linking or running",
    "leaned-on": "unused dependencies through which an undeclared one is reached",
}
