"""The results of phases 1 and 2 for a whole workspace, which the later phases work on."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from bzlyard.deps.analysis.index import ProviderIndex
from bzlyard.deps.analysis.reach import Links
from bzlyard.deps.languages.interface import LanguageContext
from bzlyard.deps.model import CallResult
from bzlyard.graph.model import Graph


class CheckedWorkspace(Struct, frozen=True):
    """Every call of the checkout is checked, since a removal anywhere may break any of them."""

    graph: Graph
    index: ProviderIndex
    results: Mapping[str, Sequence[CallResult]]
    """By package."""
    context: LanguageContext
    links: Links
