"""What a language must say. The index, the verdicts and the edits are the same for all."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from bzlyard.deps.analysis.sources import Expander, Reader
from bzlyard.deps.model import Attrs, Offer, Usage
from bzlyard.graph.label import Label
from bzlyard.graph.model import Target


class Context(NamedTuple):
    expander: Expander
    reader: Reader
    offers: Mapping[Label, Offer]


class Language(NamedTuple):
    name: str
    verb: str
    """What its sources do: `includes` or `imports`."""
    offers: Mapping[str, Callable[[Target, Attrs, Expander], Offer]]
    """By kind of rule, what a target provides."""
    checked: frozenset[str]
    """The kinds of rule whose dependencies are checked."""
    attributes: tuple[str, ...]
    """The attributes that hold those dependencies."""
    inputs: tuple[str, ...]
    """The attributes that `usage` reads. Targets of a call that agree on them share a result."""
    endings: tuple[str, ...]
    usage: Callable[[Target, Attrs, Context], Usage]
    is_needed_unnamed: Callable[[Label, Sequence[str], Context], bool]
    """Whether sources, given by path, may need a dependency that none of their imports names."""
    opaque_offers_anything: bool = False
    """An unknown rule may offer even what it has no edge to, as an unpacked wheel does."""
