"""`patches check`, from the pin to the verdict."""

import shutil

import pytest

from tests.support.cli import run_cli
from tests.support.trees import write_tree
from tests.support.upstreams import (
    LOAD_GIT,
    LOAD_HTTP,
    TF_RULE,
    contents,
    diff,
    forge_fixture,  # noqa: F401
    numbered,
    registry_fixture,  # noqa: F401
)

BASE = numbered(60)


def change(**lines):
    return diff(BASE, numbered(60, **lines))


@pytest.fixture
def lib(forge):
    project = forge.project("lib")
    project.release("v1.0", {"data.txt": BASE})
    project.release("v2.0", {"data.txt": numbered(60, line15="b", line25="c", line45="theirs")})
    return project


def check(root, *arguments):
    done = run_cli("-C", root, "patches", "check", *arguments, "--format", "json")
    return done.code, {row["patch"]: row["status"] for row in done.json()["patches"]}


SERIES = {
    "a.patch": change(line5="a"),
    "b.patch": change(line15="b"),
    "c.patch": change(line25="c", line35="d"),
    "d.patch": change(line45="ours"),
    "prose.patch": "Generated; do not remove.\n",
}
AT_2 = dict(zip(SERIES, "applies obsolete partly-upstream conflicts applies".split(), strict=True))


def test_classes_a_series(tmp_path, lib):
    files = {
        "WORKSPACE": LOAD_HTTP + lib.http_archive("v2.0", SERIES),
        "BUILD": 'exports_files(["stray.patch"])\nsh_test(name = "t", data = ["input.patch"])\n',
        "downstream.bzl": 'def unused():\n    return ["//:for_others.patch"]\n',
        **dict.fromkeys(["stray.patch", "input.patch", "for_others.patch"], ""),
    }
    root = write_tree(tmp_path / "w", files | SERIES)
    before = contents(root)
    assert check(root) == (3, AT_2 | {"stray.patch": "unreferenced"})
    idle = run_cli("-C", root, "patches", "check", "--patch", "prose.patch").stdout
    assert "changes nothing" in idle
    text = run_cli("-C", root, "patches", "check", "--patch", "d.patch").stdout
    assert text.startswith("d.patch:4: conflicts: lib: ") and "\n    +ours\n" in text
    assert contents(root) == before


def test_to_looks_ahead(tmp_path, lib):
    root = write_tree(
        tmp_path / "w", {"WORKSPACE": LOAD_HTTP + lib.http_archive("v1.0", SERIES), **SERIES}
    )
    assert check(root) == (0, dict.fromkeys(SERIES, "applies"))
    assert check(root, "lib", "--to", "2.0") == (3, AT_2)


def test_git_pins_and_modules(tmp_path, lib, registry):
    first = {"theirs.patch": change(line5="a")}
    registry.add("mod", "1.0", lib, patches=first)
    files = {
        ".bazelrc": registry.bazelrc,
        "WORKSPACE": f'{LOAD_GIT}git_repository(name = "lib", remote = "{lib.remote}",'
        ' tag = "v2.0", patches = ["//:b.patch"], patch_args = ["-p1"])\n',
        "MODULE.bazel": 'bazel_dep(name = "mod", version = "1.0")\nsingle_version_override('
        'module_name = "mod", patches = ["//:on_top.patch", "//:gone.patch"], patch_strip = 1)\n',
        "b.patch": SERIES["b.patch"],
        "on_top.patch": diff(numbered(line5="a"), numbered(line5="aa")),
    }
    found = {"b.patch": "obsolete", "on_top.patch": "applies", "gone.patch": "conflicts"}
    assert check(write_tree(tmp_path / "w", files)) == (3, found)


def test_the_strip_level_counts(tmp_path, lib):
    call = lib.http_archive("v1.0", ["a.patch"]).replace('["-p1"]', "[]")
    root = write_tree(tmp_path / "w", {"WORKSPACE": LOAD_HTTP + call, "a.patch": SERIES["a.patch"]})
    assert check(root) == (3, {"a.patch": "conflicts"})


def test_patch_cmds_run_only_on_request_and_in_the_rules_order(tmp_path, lib):
    marker = tmp_path / "ran"
    commands = f'patch_cmds = ["touch {marker}", "echo made > made.txt"],\n'
    call = lib.http_archive("v1.0", more=commands + 'patch_file = ["//:a.patch"],\n')
    files = {
        "repo.bzl": TF_RULE,
        "WORKSPACE": 'load(":repo.bzl", http_archive = "my_archive")\n' + call,
        "a.patch": diff("made\n", "patched\n", "made.txt"),
    }
    root = write_tree(tmp_path / "w", files)
    assert (check(root), marker.exists()) == ((2, {"a.patch": "unchecked"}), False)
    assert (check(root, "--run-patch-cmds"), marker.exists()) == ((0, {"a.patch": "applies"}), True)

    after = 'patch_cmds = ["grep -qx a data.txt && test -f VERSION"],\n'
    call = lib.http_archive("v1.0", ["a.patch"], more=after)
    write_tree(root, {"WORKSPACE": LOAD_HTTP + call, "a.patch": SERIES["a.patch"]})
    assert check(root, "--run-patch-cmds") == (0, {"a.patch": "applies"})
    write_tree(root, {"a.patch": SERIES["b.patch"]})
    assert check(root, "--run-patch-cmds") == (2, {"a.patch": "unchecked"})


@pytest.mark.skipif(not shutil.which("patch"), reason="GNU patch is not installed")
def test_fuzz_counts_only_where_bazel_runs_gnu_patch(tmp_path, lib):
    root = write_tree(
        tmp_path / "w", {"a.patch": SERIES["a.patch"].replace(" line 2\n", " drift\n")}
    )
    for more, expected in (
        ("", (3, "conflicts")),
        ('patch_tool = "patch",', (0, "applies")),
        ('patch_tool = "./mine",', (2, "unchecked")),
    ):
        write_tree(
            root, {"WORKSPACE": LOAD_HTTP + lib.http_archive("v1.0", ["a.patch"], more=more)}
        )
        assert check(root) == (expected[0], {"a.patch": expected[1]})


def test_a_wrong_download_proves_nothing(tmp_path, forge, lib):
    call = lib.http_archive("v1.0", ["b.patch"])
    root = write_tree(tmp_path / "w", {"WORKSPACE": LOAD_HTTP + call, "b.patch": SERIES["b.patch"]})
    forge.files["/acme/lib/archive/v1.0.tar.gz"] = lib.archive("v2.0")
    assert check(root) == (2, {"b.patch": "unchecked"})


_GNU = 'patch_tool = "patch", patch_args = ["-p1"]'
_COPY = "diff --git a/VERSION b/copy\nsimilarity index 100%\ncopy from VERSION\ncopy to copy\n"
_DELETE_EMPTY = (
    "diff --git a/sub/BUILD b/sub/BUILD\ndeleted file mode 100644\nindex e69de29..0000000\n"
)
_CONTEXT = "*** a/sub/x\n--- b/sub/x\n***************\n*** 1 ****\n! x\n--- 1 ----\n! y\n"


@pytest.mark.skipif(not shutil.which("patch"), reason="GNU patch is not installed")
@pytest.mark.parametrize(
    ("attributes", "patch", "status"),
    [
        ('patch_args = ["-p1", "-R"]', diff("y\n", "x\n", "sub/x"), "applies"),
        ('patch_args = ["-p1", "-d", "sub"]', diff("x\n", "y\n", "x"), "applies"),
        ('patch_tool = "patch"', "--- sub/x\n+++ sub/x\n@@ -1 +1 @@\n-x\n+y\n", "applies"),
        ('patch_tool = "git", patch_args = ["apply"]', diff("x\n", "y\n", "sub/x"), "applies"),
        ('patch_tool = "git", patch_args = ["apply"]', diff("w\n", "x\n", "sub/x"), "obsolete"),
        (_GNU, _CONTEXT, "applies"),
        (_GNU, diff("x\r\n", "y\r\n", "dos"), "applies"),
        (_GNU, _DELETE_EMPTY, "applies"),
        (_GNU, diff("w\n", "x\n", "sub/x") + _DELETE_EMPTY, "conflicts"),
        (_GNU, diff("w\n", "x\n", "sub/x") + _COPY, "conflicts"),
    ],
)
def test_a_tool_that_does_more_than_the_hunks_say_has_the_last_word(
    tmp_path, forge, attributes, patch, status
):
    lib = forge.project("lib")
    lib.release("v1.0", {"sub/x": "x\n", "sub/BUILD": "", "dos": b"x\r\n"})
    call = lib.http_archive("v1.0", more=f'patches = ["//:a.patch"], {attributes},')
    root = write_tree(tmp_path / "w", {"WORKSPACE": LOAD_HTTP + call, "a.patch": patch.encode()})
    assert check(root, "--run-patch-cmds")[1] == {"a.patch": status}
