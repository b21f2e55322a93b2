"""Hand-made targets, graphs and policies."""

from pathlib import Path
from textwrap import dedent

import msgspec

from bzlyard.base.config import Document
from bzlyard.graph import selects
from bzlyard.graph.model import Graph, Package, Target
from bzlyard.pools.policy import parse_policy


def target(label="//p:t", tags=(), kind="cc_test", **attrs):
    edges = {d for name in ("deps", "data", "actual") for d in selects.flatten(attrs.get(name))}
    return Target(
        label,
        kind,
        "p/BUILD:1",
        tuple(tags),
        tuple(sorted(edges)),
        encoded_attrs=msgspec.json.encode(attrs),
    )


def library(label, tags=(), **attrs):
    return target(label, tags, "cc_library", **attrs)


def select(chosen, otherwise):
    return {"@select": [{"@branches": {"//c:on": chosen, "//conditions:default": otherwise}}]}


def graph(*targets):
    names = {each.package for each in targets}
    packages = [Package(n, "BUILD", tuple(t for t in targets if t.package == n)) for n in names]
    return Graph(Path(), packages)


def policy(text):
    return parse_policy(Document("rbe/pools.yaml", "version: 1\n" + dedent(text).lstrip("\n")))
