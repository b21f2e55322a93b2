"""Branches, commits and pull requests, and what is left after a run that is killed."""

import signal
import subprocess
import sys
import threading

import pytest
import yaml

from tests.support.cli import run_cli
from tests.support.github import fake_github
from tests.support.package_index import package_index
from tests.support.repos import GitRepo, git_repo
from tests.support.upstreams import (
    LOAD_HTTP,
    contents,
    diff,
    forge_fixture,  # noqa: F401
    numbered,
    registry_fixture,  # noqa: F401
)

BRANCH = "bzlyard/bazel/a"


def bump(repo, *arguments, code=0):
    done = run_cli("-C", repo.root, "bump", *arguments, "--no-test", "--format", "json")
    assert done.code == code, done.stdout + done.stderr
    return {row["name"]: row["status"] for row in done.json()["bumps"]}


def branches(repo):
    return repo.git("for-each-ref", "--format=%(refname:short)", "refs/heads").split()


def state(repo):
    listings = (
        repo.git(*words.split()) for words in ("for-each-ref", "worktree list", "status -s")
    )
    return contents(repo.root), *listings


def trailer(repo, branch):
    message = repo.git("log", "-1", "--format=%B", branch)
    return yaml.safe_load(message[message.index("\n---\n") : message.index("\n...\n")])


@pytest.fixture
def repo(tmp_path, registry):
    for name in "abc":
        registry.add(name, "1.9")
        registry.add(name, "1.10")
    module = "".join(f'bazel_dep(name = "{name}", version = "1.9")\n' for name in "abc")
    return git_repo(tmp_path / "w", {".bazelrc": registry.bazelrc, "MODULE.bazel": module})


def test_one_branch_a_bump_and_no_duplicate(repo, registry):
    repo.write({"MODULE.bazel": "# Being edited.\n", "untracked": "x"})
    files = contents(repo.root)
    assert bump(repo, "a", "b") == {"a": "bumped", "b": "bumped"}
    assert (contents(repo.root), branches(repo)) == (files, [BRANCH, "bzlyard/bazel/b", "main"])
    assert (
        repo.git("log", "--format=%s|%an|%cn", f"main..{BRANCH}")
        == "Bump a from 1.9 to 1.10|bzlyard[bot]|bzlyard[bot]"
    )
    assert repo.git("diff", "--numstat", "main", BRANCH) == "1\t1\tMODULE.bazel"
    entry = {
        "dependency-name": "a",
        "dependency-version": "1.10",
        "dependency-type": "direct:production",
        "update-type": "version-update:semver-minor",
    }
    assert trailer(repo, BRANCH) == {"updated-dependencies": [entry]}
    before = state(repo)
    assert (bump(repo, "a", "b"), state(repo)) == ({"a": "exists", "b": "exists"}, before)

    registry.add("a", "2.0")
    assert bump(repo, "a") == {"a": "bumped"}
    assert repo.git("log", "--format=%s", f"main..{BRANCH}") == "Bump a from 1.9 to 2.0"


def test_a_branch_that_somebody_works_on_is_left_alone(repo, registry):
    bump(repo, "a")
    repo.git("switch", "--quiet", BRANCH)
    registry.add("a", "2.0")
    assert bump(repo, "a") == {"a": "postponed"}
    theirs = repo.commit({"fix": "x"})
    repo.git("switch", "--quiet", "main")
    assert (bump(repo, "a"), repo.git("rev-parse", BRANCH)) == ({"a": "postponed"}, theirs)


def test_groups_prefix_and_limit(repo):
    config = """\
version: 2
updates:
  - package-ecosystem: bazel
    directory: /
    open-pull-requests-limit: 1
    commit-message: {prefix: deps}
    groups: {pair: {patterns: [a, b]}}
"""
    repo.commit({".github/dependabot.yml": config})
    assert bump(repo) == {"a": "bumped", "b": "bumped", "c": "postponed"}
    assert bump(repo) == {"a": "exists", "b": "exists", "c": "postponed"}
    group, _ = branches(repo)
    assert (
        repo.git("log", "--format=%s", f"main..{group}")
        == "deps: Bump the pair group with 2 updates"
    )
    assert [e["dependency-group"] for e in trailer(repo, group)["updated-dependencies"]] == [
        "pair"
    ] * 2


@pytest.mark.parametrize("mode", [(), ("--no-commit",)])
def test_named_bumps_are_made_all_or_not_at_all(repo, forge, mode):
    lib = forge.project("lib")
    lib.release("v1.0")
    lib.release("v1.1")
    forge.files["/acme/lib/archive/v1.1.tar.gz"] = b"no archive"
    repo.commit({"WORKSPACE": LOAD_HTTP + lib.http_archive("v1.0")})
    before = state(repo)
    assert bump(repo, "a", "lib", *mode, code=2) == {"a": "postponed", "lib": "error"}
    assert state(repo) == before
    assert bump(repo, *mode, code=2) == dict.fromkeys("abc", "bumped") | {"lib": "error"}


def test_no_commit_builds_on_the_working_tree(repo):
    text = (repo.root / "MODULE.bazel").read_text() + "# Mine.\n"
    repo.write({"MODULE.bazel": text})
    assert bump(repo, "--no-commit") == dict.fromkeys("abc", "bumped")
    assert (repo.root / "MODULE.bazel").read_text() == text.replace("1.9", "1.10")
    assert (repo.git("status", "-s"), branches(repo)) == (" M MODULE.bazel", ["main"])


def test_a_workspace_below_the_top_of_a_linked_worktree(tmp_path, repo):
    repo.git("rm", "--quiet", "--cached", ".bazelrc", "MODULE.bazel")
    files = contents(repo.root)
    repo.commit(dict.fromkeys(files) | {f"sub/{path}": data for path, data in files.items()})
    repo.git("worktree", "add", "--quiet", "--detach", tmp_path / "linked")
    assert run_cli("-C", tmp_path / "linked/sub", "bump", "a", "--no-test").code == 0
    shown = repo.git("show", "--name-only", "--format=%s", f"{BRANCH}-in-sub")
    assert shown == "Bump a from 1.9 to 1.10 in /sub\n\nsub/MODULE.bazel"


def test_a_workspace_that_is_a_submodule_is_not_written_to(tmp_path, repo):
    outer = git_repo(tmp_path / "outer")
    outer.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", repo.root, "inner")
    inner = GitRepo(outer.root / "inner")
    inner.write({"MODULE.bazel": "# Being edited.\n"})
    before = contents(inner.root), inner.git("status", "-s")
    assert bump(inner, "a") == {"a": "bumped"}
    assert (contents(inner.root), inner.git("status", "-s")) == before


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_leaves_nothing(repo, forge, number):
    lib = forge.project("lib")
    lib.release("v1.0")
    lib.release("v1.1")
    repo.commit({"WORKSPACE": LOAD_HTTP + lib.http_archive("v1.0")})
    before, reached, released = state(repo), threading.Event(), threading.Event()
    forge.faults["/acme/lib/archive/v1.1.tar.gz"] = [lambda _: reached.set() or released.wait(60)]
    with subprocess.Popen(
        [sys.executable, "-m", "bzlyard", "-C", repo.root, "bump", "--no-test"]
    ) as run:
        assert reached.wait(60)
        assert "another `bzlyard bump`" in run_cli("-C", repo.root, "bump", "--no-test").stderr
        run.send_signal(number)
    released.set()
    assert (bool(run.returncode), state(repo)) == (True, before)
    assert bump(repo, "lib") == {"lib": "bumped"}


def test_pull_requests(tmp_path, repo, forge, monkeypatch):
    lib, fixed = forge.project("lib"), numbered(line5="fixed")
    lib.release("v1.0", {"data.txt": numbered()})
    lib.release("v1.1", {"data.txt": fixed})
    call = lib.http_archive("v1.0", ["fix.patch"])
    repo.commit({"WORKSPACE": LOAD_HTTP + call, "fix.patch": diff(numbered(), fixed)})
    origin, branch = tmp_path / "origin.git", "bzlyard/bazel/lib"
    repo.git("clone", "--quiet", "--bare", ".", origin)
    repo.git("remote", "add", "origin", origin)

    def pushed():
        return repo.git("ls-remote", "origin", branch).split()[0]

    with fake_github(monkeypatch) as hub:
        assert bump(repo, "lib", "--pull-request") == {"lib": "bumped"}
        (pull,) = hub.pulls
        assert (pull["title"], pull["head"]["ref"]) == ("Bump lib from 1.0 to 1.1", branch)
        assert "### Patches dropped\n\n- `fix.patch`" in pull["body"]
        first, body = pushed(), pull["body"]
        repo.git("branch", "--delete", "--force", branch)  # As in CI's next clone.
        assert bump(repo, "lib", "--pull-request") == {"lib": "exists"}
        assert (pushed(), [p["body"] for p in hub.pulls]) == (first, [body])

        lib.release("v1.2")
        assert bump(repo, "lib", "--pull-request") == {"lib": "bumped"}
        assert [p["title"] for p in hub.pulls] == ["Bump lib from 1.0 to 1.2"]
        assert pushed() == repo.git("rev-parse", branch) != first

        pull["state"] = "closed"
        assert (bump(repo, "lib", "--pull-request"), len(hub.pulls)) == ({"lib": "postponed"}, 1)


def test_python_packages_move_per_directory(tmp_path, monkeypatch):
    with package_index(monkeypatch, tmp_path / "uv") as index:
        for version in ("3.8", "3.8.1"):
            index.add("markdown", version)

        def files(version):
            lock = index.entry("markdown", version, "-r requirements.in")
            texts = {"requirements.in": f"markdown=={version}\n", "requirements_lock.txt": lock}
            return texts | {f"docs/{name}": text for name, text in texts.items()}

        repo = git_repo(tmp_path / "w", {"WORKSPACE": "", **files("3.8")})
        assert bump(repo) == {"markdown": "bumped"}
        subjects = sorted(repo.git("log", "--format=%s", "--branches", "^main").split("\n"))
        assert subjects == [
            f"Bump markdown from 3.8 to 3.8.1{place}" for place in ("", " in /docs")
        ]
        bump(repo, "markdown", "--in", "/docs", "--no-commit")
        assert repo.git("diff", "--name-only").count("docs/") == 2
        assert (repo.root / "requirements.in").read_text() == "markdown==3.8\n"
        assert bump(repo, "Markdown", "--to", "3.8.1", "--no-commit") == {"markdown": "bumped"}
        assert {path: (repo.root / path).read_text() for path in files("3.8")} == files("3.8.1")


def test_another_jobs_commit_under_the_bots_name_is_kept(repo, registry):
    repo.commit({"bzlyard.yaml": "version: 1\nbump: {author: {name: CI, email: ci@x.invalid}}\n"})
    bump(repo, "a")
    with pytest.MonkeyPatch.context() as patch:
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_EMAIL", "ci@x.invalid")
        commit = repo.git("commit-tree", f"{BRANCH}^{{tree}}", "-p", BRANCH, "-m", "Reformat")
    repo.git("branch", "--force", BRANCH, commit)
    assert (bump(repo, "a"), repo.git("rev-parse", BRANCH)) == ({"a": "postponed"}, commit)


def test_a_bump_for_one_base_leaves_that_for_another(tmp_path, repo, monkeypatch):
    repo.git("clone", "--quiet", "--bare", ".", tmp_path / "origin.git")
    repo.git("remote", "add", "origin", tmp_path / "origin.git")
    entry = "  - {package-ecosystem: bazel, directory: /, %s}\n"
    entries = entry % "" + entry % "target-branch: release/1"
    with fake_github(monkeypatch) as hub:
        bump(repo, "a", "--pull-request")
        first = repo.git("ls-remote", "origin", BRANCH)
        repo.git("switch", "--quiet", "--create", "release/1")
        repo.commit({"only-here": ""})
        assert bump(repo, "a", "--pull-request") == {"a": "postponed"}
        repo.commit({".github/dependabot.yml": f"version: 2\nupdates:\n{entries}"})
        assert bump(repo, "a", "--pull-request") == {"a": "bumped"}
        assert [(pull["head"]["ref"], pull["base"]["ref"]) for pull in hub.pulls] == [
            (BRANCH, "main"),
            ("bzlyard/on-release-1/bazel/a", "release/1"),
        ]
    assert repo.git("ls-remote", "origin", BRANCH) == first
