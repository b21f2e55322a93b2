"""What a language tells the lint, phase by phase. The index, checks and edits serve them all."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bzlyard.deps.model import Attrs, Provides, Usage
from bzlyard.deps.settings import DepsSettings
from bzlyard.deps.sources import Expander, Reader, Scanner
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph, Target


class RcValues(NamedTuple):
    """The values that .bazelrc gives to one of `Language.rc_flags`, joined by spaces."""

    always: str = ""
    possible: str = ""
    """Those, and the values under any config."""


class LanguageContext(NamedTuple):
    """A language's view of the workspace. Whatever it reads through here, the cache tracks."""

    expander: Expander
    reader: Reader
    provides: Mapping[Label, Provides]
    rc: Mapping[str, RcValues]
    memo: dict[object, Any]
    """For what a language would otherwise work out many times in phases 3 and 4."""


class CallFacts(NamedTuple):
    """A target's call, for `Language.allows_indirect`."""

    attrs: Attrs
    package_defaults: Attrs
    is_false: Callable[[str], bool]
    """Whether the call writes an argument as False. A macro may drop it from `attrs`."""


class Remaining(NamedTuple):
    """What a target still links after a removal."""

    below: Sequence[Label]
    """The direct dependencies of the lost library that remain."""
    beside: Callable[[], Iterable[Label]]
    """The target's other direct dependencies."""
    everything: Callable[[], Iterable[Label]]


class Footprint(NamedTuple):
    """The ways in which a program could rely on a library that it does not declare."""

    names: Collection[tuple[str, ...]] = ()
    """A target that has all the words of one of these may refer to the library."""
    doubt: str = ""
    """Why it may matter though nothing names it, such as `has a source that is generated`."""
    serves_absent: bool = False
    """Code that cannot be read, in an absent repository, may refer to it."""


class References(NamedTuple):
    """The words by which a target's files may refer to a library."""

    words: Collection[str] = ()
    doubt: str = ""
    """Why it may refer to anything at all, such as `imports by a computed name`."""
    pastes: bool = False
    """It can join two words into a name."""
    stems: tuple[str, ...] = ()
    """It can make any name that starts with one of these."""
    is_weak: bool = False
    """It may still link where a name that it uses is not defined."""


class DepFunction(NamedTuple):
    """A Starlark function that makes a label from a name, as `requirement("numpy")` does."""

    name: str
    normalize: Callable[[str], str]
    argument_for: Callable[[Label], str]
    """The normalised name that may stand for a label; empty if none does."""
    makes: Callable[[Label], bool]
    """Whether the function returns exactly this label."""


class Language(NamedTuple):
    """One language. The fields are grouped by the phase that uses them."""

    name: str
    verb: str
    """What its sources do, for messages: `includes` or `imports`."""
    checked: frozenset[str]
    """The kinds of rule whose dependencies are checked."""
    attributes: tuple[str, ...]
    """The attributes that hold those dependencies, `deps` first."""
    endings: tuple[str, ...]
    """Those of its source files."""

    provides: Mapping[str, Callable[[Target, Attrs, Expander], Provides]]
    """Phase 1, by kind of rule, for every loaded target. It reads no source."""
    usage: Callable[[Target, Attrs, LanguageContext], Usage]
    """Phase 2, for every checked target: what its sources ask for."""
    usage_inputs: tuple[str, ...]
    """The attributes that `usage` reads. Targets of a call that agree on them share a result."""

    scanner: Scanner | None = None
    """What `usage` reads files with. If given, a cold run starts on them while the graph loads."""
    programs: frozenset[str] = frozenset()
    """The checked kinds that link their transitive dependencies into something that runs."""
    link_attributes: tuple[str, ...] = ("deps",)
    """The attributes along which code is linked or imported."""
    private_attributes: tuple[str, ...] = ()
    """Those of them that give a target's users nothing to import."""
    rc_flags: tuple[str, ...] = ()
    """The flags of Bazel whose values it finds in `LanguageContext.rc`."""
    dep_function: DepFunction | None = None

    provides_of_unknown_rule: Callable[[Target], Provides | None] = lambda target: None
    """Phase 1: a guess for a kind that no language knows. None: it has nothing for this one."""
    provides_of_absent: Callable[
        [Graph, Collection[Label], DepsSettings], Mapping[Label, Provides]
    ] = lambda graph, labels, settings: {}
    """Phase 1, once, given the external labels in use: what is known with nothing fetched."""

    key_name: Callable[[str], str] = lambda file_name: file_name
    """Phase 2: the last part of the key of a file with this base name."""
    is_toolchain_key: Callable[[str], bool] = lambda key: False
    """Phase 2: whether the toolchain is known to have a key, which a target may shadow."""
    allows_indirect: Callable[[CallFacts], bool] = lambda call: False
    """Phase 2, before a missing dependency is reported: whether the target opts out of that."""
    opaque_provides_anything: bool = False
    """Phase 2: an unknown rule may provide what it has no edge to, as an unpacked wheel does."""
    is_needed_unnamed: Callable[[Label, Sequence[str], LanguageContext], bool] = (
        lambda dep, paths, context: False
    )
    """Phase 2, before an unused dependency is reported: whether the target's sources, given by
    path, show a need for it that is no import."""

    is_needed_by: Callable[[Label, Remaining, LanguageContext], bool] = (
        lambda lost, remaining, context: False
    )
    """Phase 3, for each library that a removal would unlink: whether text shows a need for it.
    False means only that there is no evidence."""

    footprint: Callable[[Label, LanguageContext], Footprint] = lambda label, context: Footprint(
        doubt="is in a language whose links are not analysed"
    )
    """Phase 4, for the same libraries. An empty answer promises that none can be missed."""
    references: Callable[[Target, LanguageContext], References] = lambda target, context: (
        References(doubt="is in a language whose links are not analysed")
    )
    """Phase 4, for every target that is linked together with one of them."""
    link_shows_names: bool = False
    """Phase 4: a name that nothing defines fails the build, so no test has to run to show it."""
