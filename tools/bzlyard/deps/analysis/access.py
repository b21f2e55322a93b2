"""Whether Bazel lets one target depend on another."""

from functools import lru_cache

import msgspec

from bzlyard.deps.model import Attrs
from bzlyard.deps.sources import strings
from bzlyard.graph.label import Label, name_of, package_of, path_of, repo_of
from bzlyard.graph.model import Graph, Target

_RESTRICTIONS = "visibility testonly target_compatible_with restricted_to compatible_with".split()


def is_visible(graph: Graph, target: Target, package: str) -> bool:
    """A group that cannot be read grants nothing."""
    if target.package == package:
        return True
    stack, seen = strings(_restrictions(target.encoded_attrs).get("visibility"))[:], set()
    while stack:
        entry = stack.pop()
        name, home = name_of(entry), package_of(entry)
        if entry == "//visibility:public" or (name == "__pkg__" and home == package):
            return True
        if name == "__subpackages__" and _is_within(package, home):
            return True
        if entry not in seen and (group := graph.targets.get(entry)):
            seen.add(entry)
            attrs = group.attrs
            if _lists(graph, strings(attrs.get("packages")), repo_of(entry), package):
                return True
            stack += [_absolute(text, entry) for text in strings(attrs.get("includes"))]
            stack += strings(attrs.get("actual"))
    return False


def is_testonly(target: Target) -> bool:
    return bool(_restrictions(target.encoded_attrs).get("testonly", target.is_test))


def is_compatible(user: Target, dep: Target) -> bool:
    """False if the dependency would restrict the platforms or environments of its user."""
    ours, theirs = _restrictions(user.encoded_attrs), _restrictions(dep.encoded_attrs)
    constraints = theirs.get("target_compatible_with")
    if constraints and constraints != ours.get("target_compatible_with"):
        own = ours.get("target_compatible_with")
        if not isinstance(own, list) or not set(strings(constraints)) <= set(own):
            return False
    if theirs.get("restricted_to", ours.get("restricted_to")) != ours.get("restricted_to"):
        return False
    return set(strings(ours.get("compatible_with"))) <= set(strings(theirs.get("compatible_with")))


@lru_cache(maxsize=1024)
def _restrictions(encoded_attrs: bytes) -> Attrs:
    """The attributes that limit a target's edges. One with long lists is asked many times."""
    attrs = msgspec.json.decode(encoded_attrs)
    return {name: attrs[name] for name in _RESTRICTIONS if name in attrs}


def _absolute(text: str, beside: Label) -> Label:
    return package_of(beside) + text if text.startswith(":") else text


def _is_within(package: str, top: str) -> bool:
    return f"{package}/".startswith(top if top.endswith("//") else f"{top}/")


def _lists(graph: Graph, specifications: list[str], repo: str, package: str) -> bool:
    """Whether the `packages` of a group take a package in. An exclusion wins in any position."""
    found = False
    for text in specifications:
        body = text.removeprefix("-")
        named, _, folder = body.partition("//")
        home = graph.externals.names.get(named.lstrip("@"), named.lstrip("@")) if named else repo
        if folder == "..." or folder.endswith("/..."):
            is_listed = f"{path_of(package)}/".startswith(folder[:-3])
        else:
            is_listed = path_of(package) == folder
        if body == "public" or (is_listed and "//" in body and home == repo_of(package)):
            if text != body:
                return False
            found = True
    return found
