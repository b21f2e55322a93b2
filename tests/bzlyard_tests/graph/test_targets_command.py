"""`bzlyard targets`: patterns, output, and files as editors save them."""

import dataclasses

import pytest

from tests.bzlyard_tests.graph.generator import generate
from tests.bzlyard_tests.graph.loaders import load_clean, make
from tests.support.cli import run_cli

FILES = {
    "BUILD": 'filegroup(name = "top")',
    "a/BUILD": """
        cc_library(name = "a", tags = ["manual"])
        genrule(name = "gen", outs = ["made.h"], cmd = "")
        package_group(name = "friends")
        alias(name = "link", actual = select({":x": ":a", ":y": "//ab:loop"}))
        """,
    "a/b/BUILD": 'filegroup(name = "b")',
    "ab/BUILD": 'alias(name = "loop", actual = "//a:link")',
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return make(tmp_path_factory.mktemp("targets"), FILES)


@pytest.mark.parametrize(
    ("directory", "patterns"),
    [
        ("", ["//..."]),
        ("", ["//a"]),
        ("", ["//a:all"]),
        ("", ["//a/..."]),
        ("", ["//a/...:all", "-//a/b/..."]),
        ("", ["//...", "-//a:all", "//a:gen"]),
        ("", ["a/b", ":top"]),
        ("", ["@//a/b:b"]),
        ("a", ["..."]),
        ("a", [":all", "-:gen"]),
        ("a", ["b:all"]),
        ("a", ["gen"]),
    ],
)
def test_patterns_match_as_in_bazel(bazel_workspace, directory, patterns):
    workspace = bazel_workspace({})
    make(workspace.root, FILES)
    terms = [f"- {p[1:]}" if p[0] == "-" else f"+ {p}" for p in patterns]
    inside = dataclasses.replace(workspace, root=workspace.root / directory)
    expected = inside.query(" ".join(["set()", *terms]))
    result = run_cli("-C", inside.root, "targets", "--", *patterns)
    assert (result.code, result.stderr) == (0, "")
    assert [line.split()[1] for line in result.stdout.splitlines()] == expected


def test_json(root):
    row = {"label": "//a:a", "kind": "cc_library", "tags": ["manual"], "location": "a/BUILD:1"}
    assert run_cli("-C", root, "targets", "//a", "--format", "json").json() == {
        "targets": [row | {"uncertain": False}],
        "errors": [],
    }


def test_groups_and_generated_files(root):
    assert "package_group //a:friends\n" in run_cli("-C", root, "targets", "//a:*").stdout
    assert run_cli("-C", root, "targets", "//a:made.h").stdout == "genrule //a:gen\n"


def test_aliases_are_followed_through_selects_and_cycles(root):
    assert load_clean(root).actuals("//ab:loop") == ["//a:a"]


def test_only_the_named_packages_load(root):
    assert sorted(load_clean(root, "//a/...").packages) == ["//a", "//a/b"]


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        ("//a:gem", "did you mean //a:gen?"),
        ("//a/.../b", "no target pattern"),
        ("//a/...:gen", "no target pattern"),
        ("//../x:all", "no target pattern"),
        ("//a:b:c", "no target pattern"),
    ],
)
def test_bad_patterns(root, pattern, said):
    result = run_cli("-C", root, "targets", pattern)
    assert (result.code, result.stdout) == (2, "")
    assert said in result.stderr


def test_outside_a_workspace(tmp_path):
    result = run_cli("-C", tmp_path, "targets")
    assert result.code == 2
    assert "no MODULE.bazel or WORKSPACE" in result.stderr


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "trailing_spaces": lambda text: text.replace("\n", " \t\n").encode(),
    "no_final_newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_files_as_editors_save_them(tmp_path, name):
    files = generate(3, bzlmod=name != "crlf", packages=2)
    saved = {path: SAVED_AS[name](text) for path, text in files.items()}
    expected = load_clean(make(tmp_path / "clean", files)).targets
    assert load_clean(make(tmp_path / "saved", saved)).targets == expected
