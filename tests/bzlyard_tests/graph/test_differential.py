"""The static loader against real `bazel query`."""

import pytest

from tests.bzlyard_tests.graph import cases
from tests.bzlyard_tests.graph.generator import generate
from tests.bzlyard_tests.graph.loaders import assert_agree, differences, load


@pytest.mark.parametrize("bzlmod", [True, False], ids=["module", "workspace"])
@pytest.mark.parametrize("seed", range(3))
def test_generated_workspaces(bazel_workspace, seed, bzlmod):
    root = bazel_workspace(generate(seed * 2 + bzlmod, bzlmod), bzlmod=bzlmod).root
    bazel = load(root, "//...", "@lib//...", loader="bazel")
    static = load(root, "//...", "@lib//...")
    assert len(bazel.targets) > 50
    assert_agree(static, bazel)
    assert not any(package.refusal for package in static.packages.values())
    for name, package in bazel.packages.items():
        assert sorted(static.packages[name].loads) == sorted(package.loads)
    assert {t.label: (t.macro, t.definition, t.uncertain) for t in static.targets.values()} == {
        t.label: (t.macro, t.definition, ()) for t in bazel.targets.values()
    }


@pytest.fixture(scope="module")
def graphs(_workspace_pool):
    """All the cases by both loaders. The server goes back to the pool at once."""
    files = cases.all_files()
    with _workspace_pool.borrow(files, True) as workspace, pytest.MonkeyPatch.context() as patch:
        patch.setenv("BZLYARD_BAZEL", str(workspace.executable))
        return load(workspace.root).packages, load(workspace.root, loader="bazel").packages


@pytest.mark.parametrize(
    "package",
    [f"//language/{name}" for name in cases.EXPRESSIONS] + [f"//api/{n}" for n in cases.PACKAGES],
)
def test_case(graphs, package):
    static, bazel = (packages[package] for packages in graphs)
    assert bazel.error is None
    assert static.error is None
    assert not (found := differences(static, bazel)), "\n".join(found)
    assert static.uncertain == ()


@pytest.mark.parametrize("name", cases.BROKEN)
def test_both_refuse(graphs, name):
    for packages in graphs:
        package = packages[f"//broken/{name}"]
        assert package.targets == ()
        assert package.error.location == f"broken/{name}/{cases.BROKEN[name][0]}"


@pytest.mark.parametrize("name", cases.REFUSED)
def test_what_only_bazel_refuses_is_told(graphs, name):
    static, bazel = (packages[f"//refused/{name}"] for packages in graphs)
    place, words, _ = cases.REFUSED[name]
    assert bazel.error
    assert static.error is None
    assert static.refusal.location == f"refused/{name}/{place}"
    assert words in static.refusal.message


def test_nothing_that_bazel_loads_is_refused(graphs):
    static, bazel = graphs
    assert [p.refusal for name, p in static.items() if p.refusal and not bazel[name].error] == []


def test_same_packages(graphs):
    assert sorted(graphs[0]) == sorted(graphs[1])


def test_exported_files_and_package_defaults(graphs):
    static, bazel = (packages["//api/package_defaults"] for packages in graphs)
    assert len(bazel.exports) == 2
    assert static.exports == bazel.exports
    for key in ("default_testonly", "default_deprecation", "features"):
        assert static.defaults[key] == bazel.defaults[key]
    assert sorted(static.defaults["default_visibility"]) == sorted(
        bazel.defaults["default_visibility"]
    )
