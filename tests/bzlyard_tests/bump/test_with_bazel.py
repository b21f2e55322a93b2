"""Real Bazel fetches what `bump` wrote, and its tests decide what is kept."""

import json

from tests.support.bazel import MODULE_BAZEL
from tests.support.cli import run_cli
from tests.support.github import fake_github
from tests.support.repos import git_repo
from tests.support.trees import write_tree
from tests.support.upstreams import (
    LOAD_HTTP,
    contents,
    diff,
    forge_fixture,  # noqa: F401
    integrity,
    numbered,
    registry_fixture,  # noqa: F401
)

EXPORTS = 'exports_files(["data.txt"])\n'
BASE = numbered()
NO_TEST = (
    'genrule(name = "made", srcs = ["@tool//:data.txt"], outs = ["o"], cmd = "grep api $< >$@")'
)


def sh_test(name, repository, wanted):
    """A test that passes if the repository's data.txt has a line."""
    data = f"@{repository}//:data.txt"
    return (
        f'sh_test(name = "{name}", srcs = ["has.sh"], data = ["{data}"],'
        f' args = ["{wanted}", "$(rootpath {data})"])\n'
    )


def checkout(workspace, files):
    workspace.write(
        {"has.sh": '#!/bin/sh\ngrep -qx "$1" "$2" || { echo "no $1 here"; exit 1; }\n', **files}
    )
    for script in workspace.root.glob("*.sh"):
        script.chmod(0o755)
    return git_repo(workspace.root)


def test_a_group_is_bisected_and_the_good_bumps_are_proposed(
    tmp_path, bazel_workspace, forge, monkeypatch
):
    good, bad, sick, tool = map(forge.project, ("good", "bad", "sick", "tool"))
    for project in (good, bad, sick, tool):
        project.release("v1.0", {"BUILD": EXPORTS, "data.txt": numbered(line30="api")})
    good.release("v1.1", {"data.txt": numbered(line5="merged", line12="drift", line30="api")})
    bad.release("v1.1", {"data.txt": BASE})
    sick.release("v1.1")
    tool.release("v1.1", {"data.txt": BASE})
    patches = {
        "merged.patch": diff(BASE, numbered(line5="merged")),
        "ours.patch": diff(BASE, numbered(line15="ours")),
    }
    calls = (
        bad.http_archive("v1.0") + good.http_archive("v1.0", patches) + sick.http_archive("v1.0")
    )
    tests = (
        sh_test("good", "good", "ours")
        + sh_test("bad", "bad", "api")
        + sh_test("sick", "sick", "never")
    )
    files = {
        "WORKSPACE": LOAD_HTTP + calls + tool.http_archive("v1.0"),
        "BUILD": tests + 'sh_test(name = "unaffected", srcs = ["has.sh"])\n' + NO_TEST,
        ".bazelrc": "try-import %workspace%/user.bazelrc\ntest --config=mine\n",
        ".gitignore": "user.bazelrc\n",
        "user.bazelrc": "test:mine --test_timeout=99\n",
    }
    repo = checkout(bazel_workspace({}, bzlmod=False), files | patches)
    repo.git("clone", "--quiet", "--bare", ".", tmp_path / "origin.git")
    repo.git("remote", "add", "origin", tmp_path / "origin.git")
    before = contents(repo.root)
    with fake_github(monkeypatch) as hub:
        done = run_cli(
            "-C", repo.root, "bump", "--group", "all", "--pull-request", "--format", "json"
        )
    rows = {row["name"]: row for row in done.json()["bumps"]}
    statuses = {name: row["status"] for name, row in rows.items()}
    assert statuses == {"good": "bumped", "bad": "failed", "sick": "unproven", "tool": "failed"}
    assert rows["tool"]["message"] == "it breaks //:made"
    assert (done.code, contents(repo.root)) == (1, before)
    assert rows["good"]["tests"] == {"//:good": "passed"}
    assert rows["bad"]["message"] == "it breaks //:bad" and "no api here" in rows["bad"]["log"]
    changed = repo.git("diff", "--name-status", "main", rows["good"]["branch"]).split()
    assert changed == "M WORKSPACE D merged.patch M ours.patch".split()
    assert bad.url("v1.0") in repo.git("show", f"{rows['good']['branch']}:WORKSPACE")
    assert (
        "- `//:good` passed" in hub.pulls[0]["body"] and "Left out: `bad`" in hub.pulls[0]["body"]
    )


EXTENSIONS = """
def _impl(ctx):
    ctx.file("BUILD", 'exports_files(["data.txt"])')
    ctx.file("data.txt", ctx.attr.text + "\\n")

_text = repository_rule(_impl, attrs = {"text": attr.string()})

def _by_env(ctx):
    _text(name = "flavour", text = ctx.getenv("FLAVOUR", "unset"))

by_env = module_extension(_by_env)
unused = module_extension(lambda ctx: _text(name = "made", text = str(ctx.path(Label("//:BUILD")))))
other_machine = module_extension(lambda _: fail("no SDK on this machine"))
"""


def test_a_module_is_fetched_and_its_lock_is_the_builds_own(bazel_workspace, forge, registry):
    lib, raw = forge.project("lib"), forge.project("raw")
    for version in ("1.0", "1.1"):
        files = {"BUILD": EXPORTS, "data.txt": f"v{version}\n"}
        lib.release(
            f"v{version}", files | {"MODULE.bazel": f'module(name = "lib", version = "{version}")'}
        )
        raw.release(f"v{version}", files | {"MODULE.bazel": 'module(name = "raw")'})
        registry.add("lib", version, lib)
    module = f"""{MODULE_BAZEL}bazel_dep(name = "lib", version = "1.0")
bazel_dep(name = "raw")
archive_override(
    module_name = "raw",
    integrity = "{integrity(raw.archive("v1.0"))}",
    strip_prefix = "raw-1.0",
    urls = ["{raw.url("v1.0")}"],
)
use_repo(use_extension("//:extensions.bzl", "by_env"), "flavour")
use_repo(use_extension("//:extensions.bzl", "unused"), "made")
"""
    tests = (("lib", "lib", "v1.1"), ("raw", "raw", "v1.1"), ("env", "flavour", "the..1"))
    files = {
        "MODULE.bazel": module,
        "MODULE.bazel.lock": "{}\n",
        "extensions.bzl": EXTENSIONS,
        ".bazelrc": registry.bazelrc + "build:ci --repo_env='FLAVOUR=the #1' --copt=-O1\n",
        "BUILD": "".join(sh_test(*test) for test in tests),
    }
    repo = checkout(bazel_workspace({}), files)
    lock = repo.root / "MODULE.bazel.lock"
    command = ("-C", repo.root, "bump", "lib", "raw", "--no-commit", "--bazel-flag=--config=ci")
    assert run_cli(*command, "--no-test").code == 0
    assert "//:extensions.bzl%unused" in json.loads(lock.read_text())["moduleExtensions"]
    assert '"text": "the #1"' in lock.read_text()
    assert f'"text": "{repo.root}/BUILD"' in lock.read_text()

    repo.commit(files)
    done = run_cli(*command, "--bazel-flag=--repo_env=FLAVOUR=https://me:hunter22@x.invalid")
    assert (done.code, repo.git("status", "-s")) == (2, "")
    assert "the secret in FLAVOUR" in done.stdout and "hunter22" not in done.stdout + done.stderr

    failing = 'use_repo(use_extension("//:extensions.bzl", "other_machine"), "sdk")\n'
    repo.commit(files | {"MODULE.bazel": module + failing})
    flags = ("--setup", "touch made-by-setup", "--bazel-flag=--lockfile_mode=error")
    done = run_cli(*command, *flags)
    assert done.code == 0, done.stdout + done.stderr
    assert "is sure only for what the job uses" in done.stdout and " passed" in done.stdout
    assert repo.git("status", "-s").split() == "M MODULE.bazel M MODULE.bazel.lock".split()
    assert '"text": "the #1"' in lock.read_text()


def test_a_patch_is_needless_if_the_tests_pass_without_it(bazel_workspace, forge):
    lib, idle = forge.project("lib"), forge.project("idle")
    for project in (lib, idle):
        project.release("v1.0", {"BUILD": EXPORTS, "data.txt": BASE})
    patches = {
        "needed.patch": diff(BASE, numbered(line5="ours")),
        "spare.patch": diff(BASE, numbered(line25="spare")),
        "prose.patch": "Generated.\n",
    }
    calls = lib.http_archive("v1.0", patches) + idle.http_archive("v1.0", ["untested.patch"])
    files = {"WORKSPACE": LOAD_HTTP + calls, "BUILD": sh_test("t", "lib", "ours")}
    repo = checkout(
        bazel_workspace({}, bzlmod=False),
        files | patches | {"untested.patch": patches["spare.patch"]},
    )
    done = run_cli("-C", repo.root, "patches", "check", "--needless", "--format", "json")
    found = {row["patch"]: row["needless"] for row in done.json()["patches"]}
    assert found == {
        "needed.patch": False,
        "spare.patch": True,
        "prose.patch": None,
        "untested.patch": None,
    }
    assert (done.code, repo.git("status", "-s")) == (3, "")


def test_a_test_uses_what_its_run_under_wrapper_uses(bazel_workspace, forge):
    lib = forge.project("lib")
    lib.release("v1.0", {"BUILD": EXPORTS, "data.txt": BASE})
    patches = {"spare.patch": diff(BASE, numbered(line25="spare"))}
    files = {
        "WORKSPACE": LOAD_HTTP + lib.http_archive("v1.0", patches),
        "BUILD": 'sh_test(name = "t", srcs = ["has.sh"], data = ["x"], args = ["x", "x"])\n'
        'sh_binary(name = "wrap", srcs = ["wrap.sh"], data = ["@lib//:data.txt"])\n',
        "wrap.sh": '#!/bin/sh\nexec "$@"\n',
        "x": "x\n",
    }
    repo = checkout(bazel_workspace({}, bzlmod=False), files | patches)
    flags = ("--bazel-flag=--run_under=//:wrap", "--format=json")
    done = run_cli("-C", repo.root, "patches", "check", "--needless", *flags)
    assert [row["needless"] for row in done.json()["patches"]] == [True], done.stdout


def test_the_server_is_stopped_when_bazel_cannot_run_the_job(tmp_path, forge, monkeypatch):
    lib = forge.project("lib")
    for version in ("v1.0", "v1.1"):
        lib.release(version, {"BUILD": EXPORTS, "data.txt": version})
    bazel = write_tree(tmp_path, {"bazel": '#!/bin/sh\necho "$1" >> "$0.log"\nexit 2\n'}) / "bazel"
    monkeypatch.setenv("BZLYARD_BAZEL", str(bazel))
    files = {"WORKSPACE": LOAD_HTTP + lib.http_archive("v1.0"), "BUILD": ""}
    run_cli("-C", git_repo(write_tree(tmp_path / "ws", files)).root, "--loader=bazel", "bump")
    calls = (tmp_path / "bazel.log").read_text().split()
    assert calls[-1] == "shutdown"
