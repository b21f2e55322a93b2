"""Graph walks.

A graph is given as a function from a node to its successors, so that edges are computed only for
the nodes that a walk visits. The walks are written by hand because importing networkx and copying
a graph into it take longer than a warm command may. None recurses, and all accept cycles.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(
    starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]
) -> Iterator[Node]:
    """Yields the starts and all that they reach, each once, depth first and in the edges' order.

    A node is yielded before its successors are asked for, so a caller that stops early pays for
    nothing more.
    """
    seen: set[Node] = set()
    stack = [iter(starts)]
    while stack:
        for node in stack[-1]:
            if node not in seen:
                seen.add(node)
                yield node
                stack.append(iter(successors(node)))
                break
        else:
            stack.pop()


def predecessors(
    starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]
) -> dict[Node, Node | None]:
    """Maps each reachable node to the one before it on a shortest path; a start maps to None.

    The keys are in breadth-first order.
    """
    before: dict[Node, Node | None] = dict.fromkeys(starts)
    queue = deque(before)
    while queue:
        node = queue.popleft()
        for successor in successors(node):
            if successor not in before:
                before[successor] = node
                queue.append(successor)
    return before


def strong_components(
    starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]
) -> Iterator[list[Node]]:
    """Yields the reachable strongly connected components, each after all that it reaches (Tarjan).

    In that order, a closure can be memoised correctly in a graph with cycles.
    """
    finished = 1 << 62
    lowest: dict[Node, int] = {}
    pending: list[Node] = []
    path: list[tuple[Node, int, Iterator[Node]]] = []

    def enter(node: Node) -> None:
        lowest[node] = len(pending)
        path.append((node, len(pending), iter(successors(node))))
        pending.append(node)

    for start in starts:
        if start not in lowest:
            enter(start)
        while path:
            node, place, edges = path[-1]
            for successor in edges:
                if successor not in lowest:
                    enter(successor)
                    break
                lowest[node] = min(lowest[node], lowest[successor])
            else:
                path.pop()
                if lowest[node] < place:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[node])
                    continue
                component = pending[place:]
                del pending[place:]
                lowest.update(dict.fromkeys(component, finished))
                yield component
