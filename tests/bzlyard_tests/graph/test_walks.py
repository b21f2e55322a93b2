"""The hand-written walks, with networkx as the oracle."""

import networkx
from hypothesis import given
from hypothesis import strategies as st

from bzlyard.graph.walks import predecessors, reachable, strong_components

NODES = st.integers(0, 11)
CASES = given(st.lists(st.tuples(NODES, NODES), max_size=30), st.lists(NODES, max_size=3))
ROOT = -1


def rooted(edges, starts):
    """The graph, with one more node that leads to each start."""
    graph = networkx.DiGraph([*edges, *((ROOT, start) for start in starts)])
    graph.add_node(ROOT)
    return graph


@CASES
def test_reachable_is_a_depth_first_preorder(edges, starts):
    graph = rooted(edges, starts)
    expected = list(networkx.dfs_preorder_nodes(graph, ROOT))[1:]
    assert list(reachable(starts, graph.successors)) == expected


@CASES
def test_predecessors_are_those_of_a_breadth_first_search(edges, starts):
    graph = rooted(edges, starts)
    expected = [(n, None if p == ROOT else p) for n, p in networkx.bfs_predecessors(graph, ROOT)]
    assert list(predecessors(starts, graph.successors).items()) == expected


@CASES
def test_each_component_comes_after_those_that_it_reaches(edges, starts):
    graph = rooted(edges, starts)
    part = graph.subgraph(networkx.descendants(graph, ROOT))
    found = list(strong_components(starts, graph.successors))
    expected = networkx.strongly_connected_components(part)
    assert sorted(map(sorted, found)) == sorted(map(sorted, expected))
    place = {node: index for index, component in enumerate(found) for node in component}
    assert all(place[head] <= place[tail] for tail, head in part.edges)


def test_a_long_chain_needs_no_recursion():
    def following(node):
        return [node + 1] if node < 5000 else []

    assert len(list(reachable([0], following))) == 5001
    assert len(list(strong_components([0], following))) == 5001


def test_a_walk_that_stops_early_asks_for_no_more_edges():
    asked = []
    assert 2 in reachable([0], lambda node: asked.append(node) or [node + 1])
    assert asked == [0, 1]
