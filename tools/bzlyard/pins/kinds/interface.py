"""What a kind of pin tells `pins`, `patches` and `bump`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from bzlyard.graph.model import Repository
from bzlyard.pins.addresses import is_commit
from bzlyard.pins.attributes import PREFIX_ATTRIBUTES, URL_ATTRIBUTES
from bzlyard.pins.model import Pin, Respelling
from bzlyard.pins.sources import Sources
from bzlyard.pins.spelling import spellings
from bzlyard.pins.upstream.access import Access
from bzlyard.pins.upstream.origin import Origin


class Pinned(NamedTuple):
    """What a declaration pins. The fields are those of `Pin`."""

    version: str
    urls: tuple[str, ...] = ()
    is_branch: bool = False


class Listing(NamedTuple):
    """What an index says of a pin. `candidates` are the versions to move to, best first."""

    candidates: Sequence[str]
    homepage: str = ""
    yanked: str | None = None
    """Why the pinned version was withdrawn; None if it was not."""


class VersionIndex(Protocol):
    """A list of one pin's versions, such as a registry. Its methods raise Unavailable."""

    def listing(self) -> Listing | None:
        """None if the index does not list the pin."""

    def has(self, version: str) -> bool: ...

    def resolve(self, wanted: str) -> str:
        """The index's spelling of the version of `--to`. Raises UserError if it has none."""

    def is_newer(self, candidate: str, current: str) -> bool: ...


class Kind(NamedTuple):
    """The hooks stand in the order in which a bump calls them. Each default does nothing."""

    name: str
    """`kind` in the output of `pins list`."""

    # 1. Listing.
    read: Callable[[Repository], Pinned | None] = lambda declared: None
    """Is shown each evaluated declaration. None leaves it to the next kind."""
    find: Callable[[Sources], Iterable[Pin]] = lambda sources: ()
    """The pins that stand in files of their own, and in no declaration."""
    is_download: bool = False
    """Its `urls` give one file, so it needs a hash, which a bump computes anew."""

    # 2. Choosing a version.
    moves_only_when_named: bool = False
    why_fixed: Callable[[Pin], str] = lambda pin: ""
    """Why no bump can move this pin."""
    version_index: Callable[[Access, Pin], VersionIndex] | None = None
    """Who lists its versions. With None, they are the tags and commits of `remote`."""
    remote: Callable[[Pin], str] = lambda pin: ""
    """The git repository behind it. With "", only the settings or `--to` can give a version."""

    # 3. Editing.
    respell: Callable[[Pin, str], Respelling | None] = lambda pin, new: None
    """Which attributes hold the version. The editor finds the literals that reach them."""
    rewrite: Callable[[Pin, str, Sources], Mapping[str, bytes]] = lambda pin, new, sources: {}
    """The new contents of the files that `find` read."""
    why_invalid: Callable[[Mapping[str, Any], str], str] = lambda attrs, new: ""
    """Is shown the declaration's attributes after the edit: why Bazel would refuse them."""

    # 4. Checking patches.
    fetch: Callable[[Access, Pin], Origin] | None = None
    """The sources that Bazel would patch. Raises Unavailable."""


def respell_source(pin: Pin, new: str) -> Respelling:
    """For a pin whose version is part of its address, its folder or its git revision."""
    # Beside an override, `bazel_dep` has a version of no effect, which should stay true.
    version = () if is_commit(new) else ("version",)
    attributes = (*URL_ATTRIBUTES, *PREFIX_ATTRIBUTES, "commit", "tag", "canonical_id", *version)
    return Respelling(pin.declarations, attributes, spellings(pin.version, new))


def respell_version(pin: Pin, new: str) -> Respelling:
    """For a pin whose version is the whole value of an attribute."""
    table = dict.fromkeys({pin.version, pin.overridden} - {""}, new)
    return Respelling(pin.declarations, ("version", "versions", "python_version", "commit"), table)
