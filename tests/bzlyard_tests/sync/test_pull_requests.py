"""`bzlyard sync --pull-request`, with real git remotes and GitHub's API on loopback."""

import pytest
from markdown_it import MarkdownIt

from bzlyard.sync.model import IncomingCommit, SyncResult
from bzlyard.sync.summary import markdown
from tests.bzlyard_tests.sync.forks import make_forks
from tests.support.github import fake_github

BRANCH = "bzlyard-sync/main-from-openxla-main"
IMPORTED = """PR #4711: Fuse more

Imported from GitHub PR https://github.com/openxla/xla/pull/4711

COPYBARA_INTEGRATE_REVIEW=https://github.com/openxla/xla/pull/4711 from a:b 123
PiperOrigin-RevId: 812345678
"""


def pinned(commit, module, python):
    return {
        "MODULE.bazel": f'bazel_dep(name = "rules_cc", version = "{module}")\n',
        "WORKSPACE": 'load("//:llvm.bzl", "repo")\nrepo()\n',
        "BUILD": "",
        "llvm.bzl": f"""\
load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
def repo():
    http_archive(
        name = "llvm",
        sha256 = "{commit * 64}",
        urls = ["https://git.example/llvm/llvm/archive/%s.tar.gz" % ("{commit}" * 40)],
    )
""",
        "requirements.txt": f"markdown=={python}\nlit==17\n",
    }


@pytest.fixture
def hub(monkeypatch):
    with fake_github(monkeypatch, "acme/xla") as served:
        yield served


@pytest.fixture
def forks(tmp_path):
    return make_forks(tmp_path)


def labels(pull):
    return [label["name"] for label in pull["labels"]]


def test_one_pull_request_summarises_commits_and_pins(hub, tmp_path):
    forks = make_forks(tmp_path, pinned("a", "0.1.0", "3.8"))
    old = forks.configure("assignees: [ann], reviewers: [bob, acme/infra]")
    forks.upstream.commit(pinned("b", "0.2.0", "3.8.1"), IMPORTED)
    assert forks.sync("--pull-request", "--dry-run")["incoming"] == 1 and not hub.pulls
    result = forks.sync("--pull-request")
    assert [(pin["name"], pin["old"], pin["new"]) for pin in result["pins"]] == [
        ("llvm", "a" * 40, "b" * 40),
        ("markdown", "3.8", "3.8.1"),
        ("rules_cc", "0.1.0", "0.2.0"),
    ]
    newest = forks.upstream.commit({"a": "y"}, "Mend it (#12)")
    assert forks.sync("--pull-request")["status"] == "proposed"
    (pull,) = hub.pulls
    assert pull["title"] == "[pull] main from openxla:main"
    for words in (
        "812345678",
        "openxla/xla/pull/4711",
        "| `#12` |",
        "| `3.8` | `3.8.1` |",
        "| Commit |",
    ):
        assert words in pull["body"]
    assert labels(pull) == [":arrow_heading_down: pull"]
    assert (pull["assignees"], pull["requested_teams"]) == ([{"login": "ann"}], [{"slug": "infra"}])
    assert forks.origin.git("rev-parse", "main", BRANCH).split() == [old, newest]


def test_says_which_check_holds_it_up_and_merges_what_was_checked(hub, forks):
    old = forks.configure("mergeMethod: merge")
    checked = forks.upstream.commit({"a": "1"})
    assert forks.sync("--pull-request")["status"] == "proposed"
    hub.check_runs = [{"name": "gpu-tests", "status": "completed", "conclusion": "failure"}]
    assert "gpu-tests failed" in forks.sync("--pull-request", code=3)["reason"]
    assert "gpu-tests failed" in hub.pulls[0]["body"]
    hub.check_runs[0]["conclusion"] = "success"
    hub.statuses = [{"context": "cla", "state": "pending"}]
    forks.upstream.commit({"a": "2"})
    assert forks.sync("--pull-request")["reason"] == "waiting for the check cla"
    hub.statuses[0]["state"] = "success"
    assert forks.sync("--pull-request")["status"] == "synced"
    assert forks.origin.git("log", "-1", "--format=%P") == f"{old} {checked}"


def test_a_squash_closes_its_pull_request(hub, forks):
    forks.configure("mergeMethod: squash, mergeUnstable: true")
    forks.upstream.commit({"a": "1"})
    forks.sync("--pull-request")
    assert hub.pulls[0]["state"] == "closed"
    assert hub.comments == [(1, f"Squashed as {forks.origin.head}.")]


def test_a_fast_forward_needs_no_pull_request(hub, forks):
    theirs = forks.upstream.commit({"a": "1"})
    forks.sync("--push", "--pull-request", "--merge-unstable")
    assert (forks.origin.head, hub.pulls) == (theirs, [])


@pytest.mark.parametrize("flags", [(), ("--push",)])
def test_no_check_at_all_is_no_reason_to_merge(hub, forks, flags):
    old = forks.origin.head
    for number, runs in enumerate([[], [], [{"name": "tests", "conclusion": "skipped"}]]):
        hub.check_runs, newest = runs, forks.upstream.commit({"a": str(number)})
        result = forks.sync("--pull-request", *flags)
        assert (result["status"], forks.origin.head) == ("proposed", old)
        assert forks.origin.git("rev-parse", BRANCH.replace("openxla", "upstream")) == newest
    assert "no check has passed" in result["reason"]
    hub.check_runs.append({"name": "build", "conclusion": "success"})
    assert (forks.sync("--pull-request", *flags)["status"], forks.origin.head) == ("synced", newest)


def test_a_licence_check_does_not_stand_for_a_workflow_that_awaits_approval(hub, forks):
    forks.upstream.commit({"a": "1"})
    forks.sync("--pull-request")
    hub.statuses = [{"context": "cla", "state": "success"}]
    workflow = {"app": {"slug": "github-actions"}, "conclusion": "action_required"}
    hub.check_suites = [{"app": {"slug": "idle-app"}, "conclusion": None}, workflow]
    assert "a workflow has not run" in forks.sync("--pull-request")["reason"]
    workflow["conclusion"] = "success"
    assert forks.sync("--pull-request")["status"] == "synced"


def test_a_push_that_github_refuses_names_the_setting(hub, forks):
    refusal = "refusing to allow a GitHub App to create or update workflow `a.yml`"
    forks.origin.write({"hooks/pre-receive": f"#!/bin/sh\necho '{refusal}' >&2; exit 1\n"})
    forks.upstream.commit({".github/workflows/a.yml": ""})
    assert "access to Contents and Workflows" in forks.sync("--pull-request", code=2)["reason"]


def test_a_conflict_is_labelled_until_it_is_gone(hub, forks):
    forks.configure("conflictReviewers: [cy]", "label: sync\nconflictLabel: stuck")
    forks.commit({"shared.txt": "ours"})
    forks.upstream.commit({"shared.txt": "theirs"})
    for _ in range(2):
        forks.sync("--pull-request", code=3)
    (pull,) = hub.pulls
    assert (labels(pull), pull["requested_reviewers"]) == (["sync", "stuck"], [{"login": "cy"}])
    assert "| `shared.txt` | changed on both sides |" in pull["body"]
    forks.commit({"shared.txt": "theirs"})
    forks.sync("--pull-request")
    assert labels(pull) == ["sync"]


def test_someones_commits_on_the_branch_are_kept(hub, forks):
    forks.configure()
    forks.upstream.commit({"a": "1"})
    forks.sync("--pull-request")
    forks.clone.git("switch", "--quiet", BRANCH)
    resolution = forks.commit({"a": "mended"})
    forks.clone.git("switch", "--quiet", "main")
    forks.upstream.commit({"a": "2"})
    assert "commits that the upstream lacks" in forks.sync("--pull-request", code=3)["reason"]
    assert forks.origin.git("rev-parse", BRANCH) == resolution


def test_the_body_holds_any_subject_as_text_and_fits():
    subject = "` | <img src=x> @everyone [a](https://a.example) ``"
    commits = [IncomingCommit("0" * 40, subject, "<b>")] * 1000
    body = markdown(SyncResult("main", "a:main", "merge", incoming=5000, commits=commits))
    page = MarkdownIt("commonmark").enable("table").render(body)
    assert len(body) < 65_536 and "more." in body
    assert "<img" not in page and "<a " not in page and "<b>" not in page
