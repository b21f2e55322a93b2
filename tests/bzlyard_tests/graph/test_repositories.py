"""Repository names, vendored and fetched repositories, models, stand-ins and profiles."""

import pytest

from tests.bzlyard_tests.graph.loaders import load, load_clean, make
from tests.support.cli import run_cli
from tests.support.trees import write_tree

USER = 'load("@lib//:defs.bzl", "TAG")\nfilegroup(name = "a", tags = [TAG], srcs = ["@lib//p"])'
LIBRARY = {"BUILD": "", "defs.bzl": 'TAG = "real"', "p/BUILD": 'alias(name = "p", actual = "//:q")'}

VENDORING = """
    def _impl(ctx):
        ctx.symlink(ctx.path(ctx.attr._root).dirname.get_child(ctx.attr.path), ".")

    vendored = repository_rule(
        implementation = _impl,
        attrs = {"_root": attr.label(default = "//:unused"), "path": attr.string()},
    )

    def repositories():
        vendored(name = "lib", path = "third_party/lib")

    extension = module_extension(implementation = lambda ctx: repositories())
    """

DECLARATIONS = {
    "local_repository": {"WORKSPACE": 'local_repository(name = "lib", path = "third_party/lib")'},
    "rule_in_a_macro": {"WORKSPACE": 'load("//:r.bzl", "repositories")\nrepositories()'},
    "extension": {"MODULE.bazel": 'e = use_extension("//:r.bzl", "extension")\nuse_repo(e, "lib")'},
    "use_repo_rule": {
        "MODULE.bazel": """
            local = use_repo_rule(
                "@bazel_tools//tools/build_defs/repo:local.bzl",
                "local_repository",
            )
            local(name = "lib", path = "third_party/lib")
            """
    },
    "included_override": {
        "MODULE.bazel": 'include("//:deps.MODULE.bazel")',
        "deps.MODULE.bazel": """
            bazel_dep(name = "library", repo_name = "lib")
            local_path_override(module_name = "library", path = "third_party/lib")
            """,
    },
    "relpath": {
        "WORKSPACE": 'load("//:v.bzl", "v")\nv(name = "lib", relpath = "third_party/lib")',
        "v.bzl": 'v = repository_rule(lambda ctx: None, attrs = {"relpath": attr.string()})',
    },
    "config": {"bzlyard.yaml": "version: 1\ngraph:\n  repositories:\n    lib: third_party/lib\n"},
}


def assert_reads_library(root):
    graph = load_clean(root, "//app:a", closure=True)
    target = graph.targets["//app:a"]
    assert (target.tags, target.uncertain) == (("real",), ())
    assert graph.targets["@lib//p:p"].deps == ("@lib//:q",)
    return graph


@pytest.mark.parametrize("name", DECLARATIONS)
def test_vendored(tmp_path, name):
    root = make(
        tmp_path, {"BUILD": "", "r.bzl": VENDORING, "app/BUILD": USER, **DECLARATIONS[name]}
    )
    write_tree(root / "third_party/lib", LIBRARY)
    graph = assert_reads_library(root)
    assert graph.targets["@lib//p:p"].location == "third_party/lib/p/BUILD:1"
    assert graph.checkout_path("@lib//p:f.h") == "third_party/lib/p/f.h"


def test_mapped_outside_the_checkout(tmp_path):
    library = write_tree(tmp_path / "elsewhere", LIBRARY)
    config = write_tree(
        tmp_path, {"c.yaml": f"version: 1\ngraph: {{repositories: {{lib: {library}}}}}"}
    )
    root = make(tmp_path / "root", {"app/BUILD": USER})
    result = run_cli(
        "-C", root, "--config", config / "c.yaml", "targets", "@lib//...", "--format=json"
    )
    assert [row["location"] for row in result.json()["targets"]] == ["external/lib/p/BUILD:1"]


@pytest.mark.parametrize(
    "files",
    [
        {"WORKSPACE": 'workspace(name = "top")'},
        {"MODULE.bazel": 'module(name = "top")'},
        {"MODULE.bazel": 'module(name = "other", repo_name = "top")'},
    ],
)
def test_the_root_has_a_name(tmp_path, files):
    build = 'load("@top//:d.bzl", "X")\nfilegroup(name = "a", srcs = [X, "@@//:c"])'
    graph = load_clean(
        make(tmp_path, {**files, "BUILD": build, "d.bzl": 'X = "@top//:b"'}), "@top//:a"
    )
    assert (graph.targets["//:a"].deps, graph.targets["//:a"].uncertain) == (("//:b", "//:c"), ())


ABSENT = {
    "BUILD": "",
    "defs.bzl": """
        load("@absent//:defs.bzl", "ENABLED", "EXTRA")

        def branching(name):
            native.filegroup(name = name, tags = ["on"] if ENABLED else [])

        def honest(name):
            native.filegroup(name = name)

        DERIVED = EXTRA + [":x"]
        """,
    "call/BUILD": """
        load("@absent//:defs.bzl", "odd_test")
        odd_test(name = "t", tags = ["gpu"], deps = ["//clean:a"])
        """,
    "value/BUILD": 'load("@absent//:defs.bzl", "f")\ncc_library(name = "t", deps = [":a"] + f())',
    "derived/BUILD": 'load("//:defs.bzl", "DERIVED")\ncc_library(name = "t", deps = DERIVED)',
    "branch/BUILD": 'load("//:defs.bzl", "branching")\nbranching(name = "t")',
    "field/BUILD": 'load("@absent//:defs.bzl", "s")\ncc_library(name = "t", copts = [s.a.b()])',
    "loop/BUILD": 'load("@absent//:defs.bzl", "L")\n[filegroup(name = "x%s" % x) for x in L]',
    "tag/BUILD": 'load("@absent//:defs.bzl", "TAG")\nfilegroup(name = "t", tags = [TAG])',
    "item/BUILD": 'load("@absent//:defs.bzl", "DEP")\ncc_library(name = "t", deps = [":a", DEP])',
    "key/BUILD": 'load("@absent//:defs.bzl", "C")\ncc_library(name = "t", deps = select({C: []}))',
    "index/BUILD": 'load("@absent//:defs.bzl", "T")\ncc_library(name = "t", copts = T["linux"])',
    "function/BUILD": 'load("@absent//:defs.bzl", "pip")\npy_test(name = "t", deps = [pip("six")])',
    "unused/BUILD": 'load("//:defs.bzl", "honest")\nhonest(name = "a")',
    "clean/BUILD": 'filegroup(name = "a", srcs = ["@absent//:file"])',
}


@pytest.fixture(scope="module")
def absent(tmp_path_factory):
    return load(make(tmp_path_factory.mktemp("absent"), ABSENT))


@pytest.mark.parametrize(
    "name",
    ["call", "value", "derived", "branch", "field", "tag", "item", "key", "index", "function"],
)
def test_what_a_stand_in_touched_is_uncertain(absent, name):
    package = absent.packages[f"//{name}"]
    assert package.error is None
    assert absent.targets[f"//{name}:t"].uncertain[0].startswith("@absent//:defs.bzl%")
    assert package.uncertain
    assert package.absent_loads == ("@absent//:defs.bzl",)


def test_a_stand_in_rule_keeps_what_was_written(absent):
    target = absent.targets["//call:t"]
    assert (target.kind, target.tags, target.deps) == ("odd_test", ("gpu",), ("//clean:a",))


def test_a_package_that_may_lack_targets_is_uncertain(absent):
    assert absent.packages["//loop"].uncertain


@pytest.mark.parametrize("label", ["//clean:a", "//unused:a"])
def test_the_rest_is_certain(absent, label):
    assert absent.targets[label].uncertain == ()


def test_the_command_shows_uncertainty(absent):
    assert run_cli("-C", absent.root, "targets", "//call:t", "//clean:a").stdout == (
        "odd_test //call:t (uncertain)\nfilegroup //clean:a\n"
    )


def test_skylib_is_modelled(tmp_path):
    build = """
        load("@bazel_skylib//lib:dicts.bzl", "dicts")
        load("@bazel_skylib//lib:paths.bzl", "paths")
        load("@bazel_skylib//lib:selects.bzl", "selects")
        load("@bazel_skylib//lib:sets.bzl", "sets")
        load("@bazel_skylib//rules:build_test.bzl", "build_test")

        cc_library(
            name = "a",
            copts = [paths.join("a", "b"), paths.basename("a/b.c"), paths.dirname("a/b/c")] +
                    [paths.normalize("a/./b/../c"), paths.replace_extension("a.cc", ".h")] +
                    sets.to_list(sets.difference(sets.make(["x", "y"]), sets.make(["y"]))) +
                    dicts.add({"k": "1"}, {"k": "2"}).values(),
            deps = selects.with_or({(":c", ":d"): [":e"], "//conditions:default": []}),
        )
        selects.config_setting_group(name = "group", match_any = [":c", ":d"])
        build_test(name = "builds", targets = [":a"])
        """
    targets = load_clean(make(tmp_path, {"BUILD": build})).targets
    assert targets["//:a"].attrs["copts"] == ["a/b", "b.c", "a/b", "a/c", "a.h", "x", "2"]
    assert targets["//:a"].deps == ("//:c", "//:d", "//:e")
    assert "//:group" in targets
    assert targets["//:builds"].is_test
    assert not any(target.uncertain for target in targets.values())


GPU_BUILD = """
    load("@local_config_cuda//cuda:build_defs.bzl", "if_cuda_is_configured")
    load("@local_config_rocm//rocm:build_defs.bzl", "if_rocm_is_configured")
    filegroup(name = "a", tags = if_cuda_is_configured(["cuda"]) + if_rocm_is_configured(["rocm"]))
    """


def tags_under(root, *flags):
    [row] = run_cli("-C", root, *flags, "targets", "--format=json").json()["targets"]
    assert not row["uncertain"]
    return row["tags"]


def test_profiles(tmp_path):
    root = make(tmp_path, {"BUILD": GPU_BUILD})
    assert tags_under(root) == ["cuda"]
    assert [tags_under(root, "--profile", name) for name in ("cpu", "cuda", "rocm")] == [
        [],
        ["cuda"],
        ["rocm"],
    ]
    write_tree(root, {"bzlyard.yaml": "version: 1\ngraph:\n  profile: rocm\n"})
    assert tags_under(root) == ["rocm"]
    assert tags_under(root, "--profile", "cpu") == []


def test_an_unknown_profile_names_the_known_ones(tmp_path):
    result = run_cli("-C", make(tmp_path, {"BUILD": ""}), "--profile", "tpu", "targets")
    assert result.code == 2
    assert all(word in result.stderr for word in ("tpu", "cpu", "cuda", "rocm"))


def test_users_extend_profiles(tmp_path):
    config = """
        version: 1
        graph:
          profiles:
            both:
              extends: rocm
              settings: {cuda: true}
              symbols:
                "@board//:config.bzl": {NAME: tpu}
        """
    build = GPU_BUILD.replace(
        "    filegroup", '    load("@board//:config.bzl", "NAME")\n    filegroup'
    )
    files = {"BUILD": build.replace("tags = ", "tags = [NAME] + "), "bzlyard.yaml": config}
    assert sorted(tags_under(make(tmp_path, files), "--profile", "both")) == ["cuda", "rocm", "tpu"]


def test_what_bazel_has_fetched_is_read_while_it_matches(bazel_workspace, tmp_path, monkeypatch):
    rule = f"""
        def _impl(ctx):
            for path, text in {LIBRARY!r}.items():
                ctx.file(path, text)

        made = repository_rule(_impl)
        """
    workspace = bazel_workspace({}, bzlmod=False)
    declaration = 'load("//:r.bzl", "made")\nmade(name = "lib")'
    root = make(
        workspace.root, {"WORKSPACE": declaration, "BUILD": "", "r.bzl": rule, "app/BUILD": USER}
    )
    assert load(root).packages["//app"].absent_loads
    workspace.run("query", "//app:a")
    # The link that a build leaves, which the test workspaces have turned off.
    outputs = workspace.run("info", "output_base").stdout.strip()
    (root / "bazel-out").symlink_to(f"{outputs}/execroot/__main__/bazel-out")
    assert "lib" in assert_reads_library(root).externals.from_bazel
    # An edit that leaves the pin alone keeps the copy, and one that changes the pin does not.
    write_tree(root, {"WORKSPACE": f"# A comment.\n{declaration}"})
    assert_reads_library(root)
    write_tree(root, {"WORKSPACE": declaration.replace('"lib"', '"lib", version = "2"')})
    assert load(root).packages["//app"].absent_loads
    # Nor does a first look after the edit take the old copy for the new pin's.
    monkeypatch.setenv("BZLYARD_CACHE_DIR", str(tmp_path))
    assert load(root).packages["//app"].absent_loads


LOCAL = (
    'n = use_repo_rule("@bazel_tools//tools/build_defs/repo:local.bzl", "new_local_repository")\n'
)
GLOBBING = 'filegroup(name = "all_of", srcs = glob(["**/*.txt"]))'
MODULE = {"m/lib/MODULE.bazel": "", "m/lib/BUILD": GLOBBING, ".bazelignore": "m"}
DEP = 'bazel_dep(name = "library", version = "1", repo_name = "lib")\n'
IN_THE_CHECKOUT = {
    "build_file": {
        "MODULE.bazel": LOCAL + 'n(name = "lib", path = "m/lib", build_file = "//:lib.BUILD")',
        "lib.BUILD": GLOBBING,
    },
    "build_file_content": {
        "MODULE.bazel": LOCAL
        + f'n(name = "lib", path = "m/lib", build_file_content = {GLOBBING!r})'
    },
    "ignored_module": {
        "MODULE.bazel": DEP + 'local_path_override(module_name = "library", path = "m/lib")',
        **MODULE,
    },
    "override_module": {
        "MODULE.bazel": DEP,
        ".bazelrc": "common --override_module=library=%workspace%/m/lib",
        **MODULE,
    },
    "override_repository": {
        "MODULE.bazel": DEP,
        ".bazelrc": "build --override_repository library+=m/lib",
        **MODULE,
    },
    "registry": {
        "MODULE.bazel": DEP,
        ".bazelrc": "common --registry=file://%workspace%/r",
        "r/bazel_registry.json": '{"module_base_path": "../m"}',
        "r/modules/library/1/source.json": '{"type": "local_path", "path": "lib"}',
        **MODULE,
    },
}


@pytest.mark.parametrize("name", IN_THE_CHECKOUT)
def test_a_repository_whose_files_are_in_the_checkout(tmp_path, name):
    files = {"BUILD": 'alias(name = "a", actual = "@lib//:all_of")', "m/lib/d/x.txt": ""}
    graph = load_clean(make(tmp_path, files | IN_THE_CHECKOUT[name]), "//:a", closure=True)
    assert graph.targets["@lib//:all_of"].deps == ("@lib//:d/x.txt",)
    assert graph.checkout_path("@lib//:d/x.txt") == "m/lib/d/x.txt"


def test_an_edit_of_a_given_build_file_is_seen(tmp_path):
    root = make(tmp_path, {"BUILD": "", "m/lib/x.txt": "", **IN_THE_CHECKOUT["build_file"]})
    assert load(root, "@lib//...").targets["@lib//:all_of"].location == "lib.BUILD:1"
    write_tree(root, {"lib.BUILD": 'filegroup(name = "new")'})
    assert list(load(root, "@lib//...").targets) == ["@lib//:new"]


def test_canonical_names_and_a_vendored_modules_toolchains(tmp_path):
    labels = ["@@library+//:a", "@@library~1.0//:b", "@@+_repo_rules+x//:c", "@@m++pip+pypi//:d"]
    files = IN_THE_CHECKOUT["ignored_module"] | {
        "BUILD": f'filegroup(name = "a", srcs = {labels})',
        "m/lib/MODULE.bazel": """
            register_toolchains("//tc:all")
            register_toolchains("//dev:all", dev_dependency = True)
            """,
    }
    graph = load_clean(make(tmp_path, files))
    assert graph.targets["//:a"].deps == ("@lib//:a", "@lib//:b", "@pypi//:d", "@x//:c")
    assert graph.externals.registered == ("@lib//tc:all",)


def test_a_glob_reaches_into_a_deleted_package_and_through_links(tmp_path):
    files = {
        "p/BUILD": GLOBBING,
        "p/data/BUILD": "",
        "p/data/x.txt": "",
        "a/keep": "",
        "b/y.txt": "",
    }
    root = make(tmp_path, files | {".bazelrc": "common --deleted_packages=p/data"})
    for link, folder in (("p/a", "../a"), ("a/b", "../b"), ("b/loop", "../a")):
        (root / link).symlink_to(folder)
    assert load_clean(root).targets["//p:all_of"].deps == ("//p:a/b/y.txt", "//p:data/x.txt")


def test_computed_defaults_are_edges_in_every_configuration(tmp_path):
    rule = """
        def _make():
            def nested(mode):
                return Label("//n:" + mode)
            return nested

        r = rule(lambda ctx: [], attrs = {
            "mode": attr.string(),
            "_a": attr.label(default = lambda mode: Label("//a:" + mode)),
            "_b": attr.label_list(default = lambda name, tags: [Label("//b:" + name)]),
            "_n": attr.label(default = _make()),
        })
        """
    build = 'load(":r.bzl", "r")\nr(name = "t", mode = select({":c": "x", ":d": "y"}))'
    target = load_clean(make(tmp_path, {"r.bzl": rule, "BUILD": build})).targets["//:t"]
    assert target.deps == ("//:c", "//:d", "//a:x", "//a:y", "//b:t", "//n:x", "//n:y")
    assert not target.uncertain


@pytest.mark.parametrize("is_dev", [False, True])
def test_an_extension_learns_of_a_dev_dependency(tmp_path, is_dev):
    extension = """
        def _run(ctx):
            tag = ctx.modules[0].tags.t[0]
            seen = ctx.is_dev_dependency(tag), ctx.root_module_has_non_dev_dependency, dir(tag)
            _rule(name = "r", seen = str(seen))
        _rule = repository_rule(len, attrs = {"seen": attr.string()})
        e = module_extension(_run, tag_classes = {"t": tag_class({"a": attr.int()})})
        """
    module = f'use_extension("//:e.bzl", "e", dev_dependency = {is_dev}).t(a = 1)'
    graph = load(make(tmp_path, {"MODULE.bazel": module, "BUILD": "", "e.bzl": extension}))
    assert graph.externals.declared[-1].attrs["seen"] == f'({is_dev}, {not is_dev}, ["a"])'


@pytest.mark.parametrize(("pinned", "seen"), [("7.1.0\n", "7.1.0"), ("9.x\n", "9.0.0")])
def test_a_workspace_macro_sees_the_pinned_version_of_bazel(tmp_path, pinned, seen):
    files = {
        ".bazelversion": pinned,
        "WORKSPACE": 'load("//:d.bzl", "VERSION")\nbind(name = VERSION)',
        "d.bzl": "VERSION = native.bazel_version",
    }
    assert [r.name for r in load(make(tmp_path, files)).externals.declared] == [seen]
