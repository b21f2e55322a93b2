import subprocess
import time

import pytest

from tests.bzlyard_tests.deps.linting import cc, edits, includes, report, write
from tests.support.cli import run_cli
from tests.support.repos import git_repo
from tests.support.trees import write_tree

LIBS = cc("a", hdrs=["a.h"]) + cc("b", hdrs=["b.h"])
FILES = {
    "MODULE.bazel": "",
    "BUILD": LIBS + cc("u", srcs=["u.cc"], deps=[":b"]) + cc("v", srcs=["v.cc"], deps=[":a"]),
    "a.h": "",
    "b.h": "",
    "u.cc": includes("a.h"),
    "v.cc": includes("a.h"),
}


def check(root, *args):
    return run_cli("-C", root, "deps", "check", *args)


def test_text_buildozer_sarif_and_github(tmp_path):
    root = git_repo(tmp_path, {f"sub/{k}": v for k, v in FILES.items()}).root / "sub"
    assert check(root).stdout.startswith('u.cc:1: missing-dep: //:u: includes "a.h"; add //:a')
    assert check(root, "--format=buildozer").stdout == (
        "buildozer 'add deps :a' //:u\nbuildozer 'remove deps :b' //:u\n"
    )
    (run,) = check(root, "--format=sarif").json()["runs"]
    assert run["results"][0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "sub/u.cc"},
        "region": {"startLine": 1},
    }
    github = check(root, "--format=github")
    assert github.code == 3
    assert github.stdout.startswith("::error title=missing-dep,file=sub/u.cc,line=1:://:u: ")


def test_buildozer_lines_are_safe_to_source(tmp_path):
    odd = "x'$(touch${IFS}ran);"
    build = cc(odd, hdrs=["a.h"]) + cc(f"u{odd}", srcs=["u.cc"])
    lines = check(write(tmp_path, {**FILES, "BUILD": build}), "--format=buildozer").stdout
    script = f"buildozer() {{ printf '%s\\n' \"$@\"; }}\n{lines}"
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"add deps :{odd}", f"//:u{odd}"]
    assert not (tmp_path / "ran").exists()


def test_patterns(tmp_path):
    assert edits(tmp_path, FILES, "//:v") == edits(tmp_path, {}, "--", "-//:u") == []
    assert check(tmp_path, "//:nothing").code == check(tmp_path, "//nowhere/...").code == 2


def test_a_broken_package_fails_only_a_check_that_covers_it(tmp_path):
    result = check(write(tmp_path, {**FILES, "bad/BUILD": "cc_library("}))
    assert (result.code, result.stdout.count("\n")) == (2, 2)
    assert "bad/BUILD:1" in result.stderr
    assert check(tmp_path, "//:all").code == 3
    (invocation,) = check(tmp_path, "--format=sarif").json()["runs"][0]["invocations"]
    assert not invocation["executionSuccessful"]
    assert "bad/BUILD:1" in invocation["toolExecutionNotifications"][0]["message"]["text"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"a.h": "// more"}, []),
        ({"BUILD": "# more\n" + FILES["BUILD"] + cc("new")}, []),
        ({"v.cc": includes("a.h", "b.h")}, ["v +b"]),
        ({"BUILD": FILES["BUILD"].replace("[':a']", "[]")}, ["v +a"]),
        (
            {"BUILD": FILES["BUILD"].replace("['a.h']", "['b.h']") + cc("c", hdrs=["a.h"])},
            ["v +c", "v -a"],
        ),
        ({"u.cc": "// more\n" + FILES["u.cc"]}, []),
        ({"BUILD": FILES["BUILD"].replace("['u.cc']", "['u.cc'], tags = ['x']")}, []),
        ({"BUILD": FILES["BUILD"].replace("[':a']", "[':a', ':b']")}, ["v -b"]),
        (
            {"u.cc": includes("a.h", "c.h"), "BUILD": FILES["BUILD"] + cc("c", hdrs=["c.h"])},
            ["u +c"],
        ),
        ({"v.cc": ""}, ["v -a"]),
    ],
)
def test_base_reports_only_what_the_change_brings(tmp_path, change, expected):
    repo = git_repo(tmp_path, FILES)
    assert edits(repo.root, change, "--base", "HEAD") == expected


def test_base_sees_a_keep_comment_go(tmp_path):
    repo = git_repo(
        tmp_path, {**FILES, "BUILD": FILES["BUILD"].replace("':b'],", "':b'],  # keep")}
    )
    assert "u -b" in edits(repo.root, FILES, "--base", "HEAD")


def test_a_baseline_accepts_old_findings_only(tmp_path):
    assert check(write(tmp_path, FILES), "--update-baseline").code == 0
    assert edits(tmp_path, {"u.cc": "\n\n" + FILES["u.cc"]}) == []
    assert edits(tmp_path, {"v.cc": includes("a.h", "b.h")}) == ["v +b"]
    assert len(edits(tmp_path, {}, "--no-baseline")) == 3
    check(tmp_path, "--update-baseline", "//:v")
    assert report(tmp_path)["baselined"] == 3
    assert "1 entries of the baseline no longer apply" in check(write(tmp_path, FILES)).stderr


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 1, "findings": [1]}'])
def test_a_bad_baseline_is_refused(tmp_path, text):
    result = check(write(tmp_path, {**FILES, "old.json": text}), "--baseline", "old.json")
    assert result.code == 2
    assert "old.json:1: " in result.stderr


def test_ignore_rules(tmp_path):
    rules = "    - {dep: //:b, reason: soon}\n    - {target: //x/..., reason: stale}\n"
    assert edits(tmp_path, {**FILES, "bzlyard.yaml": f"version: 1\ndeps:\n  ignore:\n{rules}"}) == [
        "u +a"
    ]
    assert "bzlyard.yaml:5: unused rule: stale" in check(tmp_path).stderr


def test_ci_runs_the_check(tmp_path):
    repo = git_repo(tmp_path, FILES)

    def codes(*args):
        data = run_cli("-C", repo.root, "ci", "--dry-run", "--format=json", *args).json()
        return [finding["code"] for finding in data["findings"]]

    assert codes() == ["missing-dep", "unused-dep"]
    repo.write({"a.h": "// more"})
    assert codes("--base=HEAD") == []


def test_a_used_runner_gives_the_verdict_of_a_fresh_one(tmp_path):
    files = {
        "MODULE.bazel": 'bazel_dep(name = "lib", version = "1")\n',
        "BUILD": cc("u", srcs=["u.cc"], deps=["@lib//:idle"]),
        "u.cc": "",
        ".gitignore": "bazel-out\n",
    }
    root = git_repo(tmp_path / "ws", files).root
    write(root, {"u.cc": includes("used.h")})
    time.sleep(0.02)  # A copy counts if it is younger than its pin.
    libraries = (
        cc(n, hdrs=[f"{n}.h"], visibility=["//visibility:public"]) for n in ("idle", "used")
    )
    copy = {"BUILD": "".join(libraries), "MODULE.bazel": "", "idle.h": "", "used.h": ""}
    outputs = {f"external/lib+/{path}": text for path, text in copy.items()}
    write_tree(
        tmp_path / "out", {**outputs, "external/@lib+.marker": "", "DO_NOT_BUILD_HERE": str(root)}
    )
    (root / "bazel-out").symlink_to(tmp_path / "out/execroot/_main/bazel-out")
    assert len(edits(root)) == 2
    assert edits(root, {}, "--base=HEAD") == []
    for more in ([], ["--base=HEAD"]):
        assert (
            run_cli("-C", root, "ci", "--dry-run", "--format=json", *more).json()["findings"] == []
        )
