"""What Bazel 8 and 9 added and took away."""

import pytest

from tests.bzlyard_tests.graph.loaders import dedented, load, load_clean, make

MACROS = """
    def _library(name, visibility, srcs, dep, suffix, _tool):
        native.cc_library(
            name = name + suffix,
            srcs = srcs + ["extra.cc"],
            deps = [_tool] + ([dep] if dep else []),
            visibility = visibility,
        )

    library = macro(
        implementation = _library,
        attrs = {
            "srcs": attr.label_list(),
            "dep": attr.label(configurable = False),
            "suffix": attr.string(default = "_lib", configurable = False),
            "_tool": attr.label(default = "//tools:tool", configurable = False),
        },
    )

    def _test(name, tags, **kwargs):
        native.cc_test(name = name, tags = (tags or []) + ["wrapped"], **kwargs)

    wrapped_test = macro(implementation = _test, inherit_attrs = native.cc_test)

    def _outer(name, visibility):
        library(name = name + "_inner")

    outer = macro(_outer)

    def _all(name, visibility):
        native.filegroup(name = name, srcs = sorted(native.existing_rules()))

    everything = macro(_all, finalizer = True)
    """


def workspace(root, calls):
    header = 'load("//:m.bzl", "everything", "library", "outer", "wrapped_test")\n'
    return make(root, {"BUILD": "", "m.bzl": MACROS, "p/BUILD": header + calls})


def test_symbolic_macro(tmp_path):
    calls = 'library(name = "a", srcs = select({":c": ["a.cc"]}), dep = ":d")\nouter(name = "b")'
    targets = load_clean(workspace(tmp_path, calls)).targets
    assert {t.label: (t.kind, t.location, t.macro, t.deps) for t in targets.values()} == {
        "//p:a_lib": (
            "cc_library",
            "p/BUILD:2",
            "library",
            ("//p:a.cc", "//p:c", "//p:d", "//p:extra.cc", "//tools:tool"),
        ),
        "//p:b_inner_lib": ("cc_library", "p/BUILD:3", "outer", ("//p:extra.cc", "//tools:tool")),
    }


def test_inherited_attributes(tmp_path):
    calls = 'wrapped_test(name = "a", deps = [":d"], tags = ["gpu"])\nwrapped_test(name = "b")'
    targets = load_clean(workspace(tmp_path, calls)).targets.values()
    assert [(sorted(t.tags), t.deps) for t in targets] == [
        (["gpu", "wrapped"], ("//p:d",)),
        (["wrapped"], ()),
    ]


def test_a_finalizer_runs_last(tmp_path):
    calls = 'filegroup(name = "a")\neverything(name = "all_of")\nfilegroup(name = "b")'
    assert load_clean(workspace(tmp_path, calls)).targets["//p:all_of"].deps == ("//p:a", "//p:b")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('list(set(["b", "a", "b"]))', ["b", "a"]),
        ('[x for x in set(["a"]) | set(["b"])]', ["a", "b"]),
        ('sorted(set(["a", "b"]) & set(["b", "c"]))', ["b"]),
        ('sorted(set(["a", "b"]) - set(["b"]))', ["a"]),
        ('sorted(set(["a", "b"]) ^ set(["b", "c"]))', ["a", "c"]),
        ('sorted(set(["a"]).union(["b"]).difference(["a"]))', ["b"]),
        (
            '[str(len(set("aab".elems()))), str("a" in set(["a"])), type(set([1]))]',
            ["2", "True", "set"],
        ),
        ("[str(bool(set())), str(set([1, 2]) == set([2, 1]))]", ["False", "True"]),
        ("changed()", ["b", "c"]),
    ],
)
def test_sets(tmp_path, expression, expected):
    defs = f"""
        def changed():
            s = set(["a"])
            s.add("b")
            s.update(["c"])
            s.discard("a")
            return list(s)

        VALUE = {expression}
        """
    build = 'load(":d.bzl", "VALUE")\ncc_library(name = "a", copts = VALUE)'
    graph = load(make(tmp_path, {"d.bzl": defs, "BUILD": build}))
    assert graph.errors == []
    assert graph.targets["//:a"].attrs["copts"] == expected


NEWER = {
    ".bazelversion": "9.0.0",
    "sets/BUILD": """
        load(":s.bzl", "A", "B", "without")
        [filegroup(name = "d_" + x) for x in A - B]
        [filegroup(name = "m_" + x) for x in A.intersection(B)]
        [filegroup(name = "w_" + x) for x in without(A, B)]
        """,
    "sets/s.bzl": """
        load(":plain.bzl", "remove")
        A = set(["a", "b"])
        B = set(["b"])
        def without(some, others):
            return remove(set(some), others)
        """,
    "sets/plain.bzl": "def remove(some, others):\n    some -= others\n    return some\n",
    "macros/BUILD": """
        load(":m.bzl", "inheriting", "legacy", "own")
        package(default_visibility = ["//sets:__pkg__"])
        own(name = "a", many = ["x"], text = "t", fixed = "f")
        inheriting(name = "b", tags = ["t"], features = ["f"], srcs = ["x"])
        legacy(name = "c")
        """,
    "macros/m.bzl": """
        def _types(name, visibility, **kwargs):
            for key in ("many", "text", "fixed", "unset", "flag", "tags", "features", "srcs"):
                if key in kwargs:
                    native.filegroup(name = "_".join([name, key, type(kwargs[key])]))

        own = macro(implementation = _types, attrs = {
            "many": attr.label_list(),
            "text": attr.string(),
            "fixed": attr.string(configurable = False),
            "unset": attr.label(),
            "flag": attr.bool(),
        })
        inheriting = macro(implementation = _types, inherit_attrs = native.filegroup)

        def legacy(name):
            for label in native.package_default_visibility():
                native.filegroup(name = "_".join([name, label.package, label.name]))
        """,
    "no_load/BUILD": 'cc_test(name = "t")',
    "no_load_in_macro/BUILD": 'load(":m.bzl", "m")\nm()',
    "no_load_in_macro/m.bzl": 'def m():\n    native.sh_test(name = "t", srcs = ["t.sh"])',
    "loaded/BUILD": """
        load("@rules_shell//shell:sh_test.bzl", "sh_test")
        sh_test(name = "t", srcs = ["t.sh"] + glob(["*.no"], allow_empty = True))
        """,
    "empty_glob/BUILD": 'filegroup(name = "a", srcs = glob(["*.no"]))',
}


def test_against_bazel_9(bazel_workspace):
    workspace = bazel_workspace(dedented(NEWER), major=9)
    done = workspace.run("query", "--keep_going", "//...", check=False)
    packages = load_clean(workspace.root).packages.values()
    assert sorted(t.label for p in packages if not p.refusal for t in p.targets) == sorted(
        done.stdout.split()
    )
    refused = {p.name: p.refusal.message for p in packages if p.refusal}
    assert sorted(refused) == ["//empty_glob", "//no_load", "//no_load_in_macro"]
    assert 'load("@rules_cc//cc:cc_test.bzl", "cc_test")' in refused["//no_load"]
