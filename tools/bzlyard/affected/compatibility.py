"""Targets that no platform can build. A wildcard skips them, and naming one fails the command."""

from collections.abc import Callable

from bzlyard.graph import selects
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.walks import reachable

_NEEDED = ("actual", "data", "deps", "hdrs", "srcs")
# These have the attribute, but use it to match a platform, or do not inherit from their deps.
_EXEMPT_KINDS = ("toolchain", "test_suite")


def incompatible(
    graph: Graph, users: Callable[[Label], list[str]], is_fixed: Callable[[Target], bool]
) -> set[Label]:
    """The targets that need `@platforms//:incompatible` in every configuration.

    Only those count for which `is_fixed` holds: they are the same under every profile.
    """
    never = f"@{graph.externals.names.get('platforms', 'platforms')}//:incompatible"

    def needing(label: Label) -> list[Label]:
        keys = ("target_compatible_with",) if label == never else _NEEDED
        return [
            target.label
            for target in filter(None, map(graph.targets.get, users(label)))
            if not target.uncertain and target.kind not in _EXEMPT_KINDS and is_fixed(target)
            for attrs in [target.attrs]
            if any(label in selects.always(attrs.get(key)) for key in keys)
        ]

    return set(reachable([never], needing)) - {never}
