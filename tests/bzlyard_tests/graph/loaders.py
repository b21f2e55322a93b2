"""Loads workspaces, and describes packages so that the two loaders' results can be compared."""

import textwrap

from bzlyard.base.workspace import open_workspace
from bzlyard.graph import selects
from bzlyard.graph.loading import load_graph
from tests.support.trees import write_tree


def dedented(files):
    return {
        path: textwrap.dedent(text).removeprefix("\n") if isinstance(text, str) else text
        for path, text in files.items()
    }


def make(root, files):
    """Writes a workspace; it gets an empty MODULE.bazel unless it has that or a WORKSPACE."""
    marker = {} if "WORKSPACE" in files else {"MODULE.bazel": ""}
    return write_tree(root, dedented({**marker, **files}))


def load(root, *patterns, loader="static", profile="", **options):
    workspace = open_workspace(root, loader=loader, profile=profile)
    return load_graph(workspace, patterns, **options).graph


def load_clean(root, *patterns, **options):
    graph = load(root, *patterns, **options)
    assert not graph.errors, graph.errors
    return graph


def _describe(package):
    """Everything that both loaders must agree on."""
    facts = {
        "error": package.error,
        "build_file": package.build_file,
        "labels": sorted(target.label for target in package.targets),
    }
    for target in package.targets:
        facts |= {
            f"{target.label} kind": target.kind,
            f"{target.label} location": target.location,
            f"{target.label} tags": sorted(target.tags),
            f"{target.label} deps": target.deps,
            f"{target.label} outs": sorted(_declared_outs(target)),
        }
        for name, value in target.attrs.items():
            if value not in (None, [], {}) and not _implied(target, name, value):
                facts[f"{target.label} .{name}"] = _normal(name, value)
    return facts


def _declared_outs(target):
    """Leaves out by-products such as `.stripped`, which differ between versions of Bazel."""
    return target.outs if target.definition or target.kind == "genrule" else ()


def _implied(target, name, value):
    """Values that one loader may spell out and the other leave unsaid."""
    if name == "visibility":
        return target.kind in ("config_setting", "package_group") or value == [
            "//visibility:private"
        ]
    if name == "testonly":
        return not value or target.is_test or target.kind in ("test_suite", "package_group")
    return name[0] == "$" or (name == "deprecation" and target.kind == "package_group")


def _normal(name, value):
    """Joins the fixed neighbours in a sum, and sorts the lists that Bazel sorts."""
    if name in ("tags", "visibility", "features", "tests", "packages", "licenses"):
        return sorted(selects.flatten(value))
    if not selects.is_select(value):
        return value
    parts = []
    for part in value[selects.SELECT]:
        if _is_choice(part) and list(part[selects.BRANCHES]) == [selects.DEFAULT_CONDITION]:
            part = part[selects.BRANCHES][selects.DEFAULT_CONDITION]
        if parts and not _is_choice(part) and not _is_choice(parts[-1]):
            parts[-1] = parts[-1] | part if isinstance(part, dict) else parts[-1] + part
        elif part:
            parts.append(part)
    return parts[0] if len(parts) == 1 and not _is_choice(parts[0]) else parts


def _is_choice(part):
    return isinstance(part, dict) and selects.BRANCHES in part


def differences(static, bazel):
    ours, theirs = _describe(static), _describe(bazel)
    return [
        f"{key}: static {ours.get(key)}, Bazel {theirs.get(key)}"
        for key in ours | theirs
        if ours.get(key) != theirs.get(key)
    ]


def assert_agree(static, bazel):
    """Two graphs of a workspace without errors are alike."""
    assert not bazel.errors, bazel.errors
    assert not static.errors, static.errors
    assert not (odd := static.packages.keys() ^ bazel.packages.keys()), odd
    found = [d for n, p in bazel.packages.items() for d in differences(static.packages[n], p)]
    assert not found, "\n".join(found[:20])
