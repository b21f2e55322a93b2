"""What a change reaches in Bazel's graph by a way that the static graph lacks.

A trace's answer rests on what each rule does with a source, which only the static graph tells.
"""

from collections.abc import Sequence

from bzlyard.bazel.configured import SOURCE_FILE, label_of
from bzlyard.ci.impact.spread import Impact
from bzlyard.graph.label import Label
from bzlyard.graph.walks import predecessors, reachable


def unforeseen_targets(impact: Impact) -> dict[Label, str]:
    """Each such target, by the static graph's label, with the reason."""
    analysis, static = impact.analysis, impact.selected.loaded.graph
    name_of = impact.finder.names.label
    everything, _, graph, seeds, edges = impact.spread
    if everything:
        return dict.fromkeys(map(name_of, analysis.targets), everything)

    def users(node: str) -> Sequence[str]:
        return edges.get(node, ())

    starts = {node: why for label, why in seeds.items() for node in graph.nodes.get(label, ())}
    reasons = {
        node: why for node, why in starts.items() if graph.kinds[label_of(node)] != SOURCE_FILE
    }
    for node in reachable(starts, users):
        used = name_of(label_of(node))
        for user in users(node):
            name = name_of(label_of(user))
            known = static.targets.get(name)
            if not (used in known.deps if known else static.generated.get(name) == used):
                reasons.setdefault(user, f"only Bazel knows that {name} uses {used}")
    for node, before in predecessors(list(reasons), users).items():
        reasons[node] = reasons[before or node]
    unshown = (k for k, each in analysis.targets.items() if not graph.has(k, each.configuration))
    found = {name_of(label_of(node)): why for node, why in reasons.items()}
    return found | dict.fromkeys(map(name_of, unshown), "Bazel's query does not show it")
