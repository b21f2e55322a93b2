"""The closures and the check for cycles, against networkx."""

import random
from pathlib import Path

import msgspec
import networkx
import pytest

from bzlyard.deps.analysis.additions import CycleGuard
from bzlyard.deps.analysis.reach import Links
from bzlyard.graph.model import Graph, Package, Target
from tests.bzlyard_tests.deps.linting import cc, edits, includes, report, rule, write


def random_graph(draw, size, edges):
    """Each edge is in every build, or in one branch of a `select`; only those may form cycles."""
    labels = [f"//:t{number}" for number in range(size)]
    oracle = networkx.DiGraph()
    oracle.add_nodes_from(labels)
    for _ in range(edges):
        one, other = draw.sample(range(size), 2)
        oracle.add_edge(labels[one], labels[other], always=one < other and draw.random() < 0.7)
    targets = []
    for label, out in oracle.adjacency():
        always, sometimes = ([k for k in out if out[k]["always"] == each] for each in (True, False))
        deps = {"@select": [always, {"@branches": {"//:on": sometimes, "//:off": []}}]}
        encoded = msgspec.json.encode({"deps": deps})
        targets.append(
            Target(label, "cc_library", "BUILD:1", deps=tuple(out), encoded_attrs=encoded)
        )
    return Links(Graph(Path(), [Package("//", "BUILD", tuple(targets))])), oracle


def test_closures_in_any_order_of_questions():
    for seed in range(200):
        draw = random.Random(seed)
        links, oracle = random_graph(draw, 12, draw.randrange(30))
        for label in draw.sample(list(oracle), len(oracle)):
            for reach in (links.in_some_build, links.by_any_edge):
                expected = {label, *networkx.descendants(oracle, label)}
                assert set(links.bits.labels(reach[label])) == expected, seed


def test_an_edge_is_refused_exactly_if_it_closes_a_cycle():
    for seed in range(200):
        draw = random.Random(seed)
        links, oracle = random_graph(draw, 12, draw.randrange(20))
        always = oracle.edge_subgraph(edge for edge in oracle.edges if oracle.edges[edge]["always"])
        implied = networkx.transitive_closure(always.copy())
        guard = CycleGuard(links)
        for _ in range(12):
            user, dep = draw.sample(list(oracle), 2)
            is_harmless = implied.has_edge(user, dep) or not networkx.has_path(oracle, dep, user)
            assert guard.admit([user], dep) == is_harmless, seed
            if is_harmless:
                oracle.add_edge(user, dep)


def test_a_cycle_of_two_branches_does_not_hide_a_third_target(tmp_path):
    def only(condition, dep):
        return f"select({{':{condition}': [':{dep}'], '//conditions:default': []}})"

    build = "".join(rule("config_setting", n, values={"define": f"on={n}"}) for n in "xy")
    build += cc("asks", srcs=["asks.cc"]) + cc(
        "a", hdrs=["a.h"], deps=f"=[':c'] + {only('x', 'b')}"
    )
    build += cc("b", hdrs=["b.h"], deps=f"={only('y', 'a')}") + cc("c", hdrs=["c.h"], srcs=["c.cc"])
    files = {"BUILD": build, "asks.cc": includes("a.h"), "c.cc": includes("b.h"), "c.h": ""}
    files |= {"a.h": f"#ifdef X\n{includes('b.h', 'c.h')}#endif\n"}
    files |= {"b.h": f"#ifdef Y\n{includes('a.h')}#endif\n"}
    assert edits(tmp_path, files) == ["asks +a"]


@pytest.mark.parametrize("kind", ["alias", "py_library"])
def test_a_long_chain_passes_its_end_on(tmp_path, kind):
    attribute = {"alias": "actual = ':l%d' % n", "py_library": "deps = [':l%d' % n]"}[kind]
    build = f"[{kind}(name = 'l%d' % (n + 1), {attribute}) for n in range(3000)]\n"
    build += rule("py_library", "l0", srcs=["end.py"])
    build += rule("py_library", "has", srcs=["u.py"], deps=[":l3000"])
    build += rule("py_library", "lacks", srcs=["u.py"])
    findings = report(write(tmp_path, {"BUILD": build, "end.py": "", "u.py": "import end"}))[
        "findings"
    ]
    assert [(each["label"], each["dep"]) for each in findings] == [("//:lacks", "//:l0")]
