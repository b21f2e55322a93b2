"""Which calls a change can have given a finding."""

from collections.abc import Callable, Collection

from bzlyard.base.files import decode, read_bytes
from bzlyard.deps.analysis.check import InScope
from bzlyard.deps.model import Site
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph, Target

# What a direct user sees of a dependency.
_INTERFACE = (
    *("hdrs", "textual_hdrs", "srcs", "includes", "strip_include_prefix", "include_prefix"),
    *("imports", "strip_import_prefix", "import_prefix", "exports", "actual", "alwayslink"),
)


def touched(
    head: Graph, base: Graph, paths: Collection[str], old: Callable[[str], bytes | None]
) -> InScope:
    """A call is touched if its targets, their sources or a comment on a reported line changed, or
    if a direct dependency no longer offers what it did. `old` reads a file at the base."""
    altered: set[Label] = set()
    reshaped: set[Label] = set()
    for name, package in head.packages.items() if base is not head else ():
        before = base.packages.get(name)
        if before is not None and package.fingerprint and before.fingerprint == package.fingerprint:
            continue
        for target in package.targets:
            earlier = base.targets.get(target.label)
            if earlier is None or (earlier.kind, earlier.encoded_attrs) != (
                target.kind,
                target.encoded_attrs,
            ):
                altered.add(target.label)
                if earlier is not None and _has_lost_something(earlier, target):
                    reshaped.add(target.label)
    stand_for = (
        [t for t in head.targets.values() if t.kind in ("alias", "filegroup", "cc_proto_library")]
        if reshaped
        else []
    )
    while more := {t.label for t in stand_for if not reshaped.isdisjoint(t.deps)} - reshaped:
        reshaped |= more

    def has(package: str, site: Site) -> bool:
        if not altered.isdisjoint(site.targets) or any(path in paths for path in site.paths):
            return True
        if reshaped and any(not reshaped.isdisjoint(head.targets[k].deps) for k in site.targets):
            return True
        build_file = head.packages[package].build_file
        if not site.spares or build_file not in paths:
            return False
        before = decode(old(build_file) or b"")
        lines = decode(read_bytes(head.root / build_file)).split("\n")
        last = max(spare.line for spare in site.spares)
        return "".join(f"{line}\n" for line in lines[site.line - 1 : last]) not in before + "\n"

    return has


def _has_lost_something(before: Target, after: Target) -> bool:
    """A library that only gains a file gives its users no new finding."""
    old, new = before.attrs, after.attrs
    for name in _INTERFACE:
        was, now = old.get(name), new.get(name)
        has_grown = (
            isinstance(was or [], list) and isinstance(now, list) and set(was or ()) <= set(now)
        )
        if was != now and not has_grown and not (name == "srcs" and after.kind == "cc_library"):
            return True
    return before.kind != after.kind or ("keep_dep" in before.tags) > ("keep_dep" in after.tags)
