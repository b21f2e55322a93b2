"""`bzlyard sync` with real git remotes."""

import pytest

from tests.bzlyard_tests.sync.forks import make_forks
from tests.support.cli import run_cli


@pytest.fixture
def forks(tmp_path):
    return make_forks(tmp_path)


def test_fast_forwards_and_pushes_only_on_request(forks):
    old, new = forks.clone.head, forks.upstream.commit({"new.txt": "new"})
    forks.clone.write({"shared.txt": "unsaved"})
    assert forks.sync("--dry-run", "--push")["status"] == "planned"
    assert (forks.clone.head, forks.origin.head) == (old, old)
    assert forks.sync()["method"] == "fast-forward"
    assert (forks.clone.head, forks.origin.head) == (new, old)
    assert forks.clone.git("status", "--porcelain") == " M shared.txt"
    assert forks.sync()["status"] == "up-to-date"
    assert forks.sync("--push")["status"] == "synced"
    assert forks.origin.head == new
    assert len(forks.clone.git("worktree", "list").splitlines()) == 1


def test_the_default_keeps_the_forks_commits(forks, monkeypatch):
    ours, theirs = forks.commit({"ours.txt": "x"}), forks.upstream.commit({"new.txt": "y"})
    assert "fast-forward" in forks.sync("--method=fast-forward", code=3)["reason"]
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{name}")
    forks.sync("--push")
    assert forks.origin.git("log", "-1", "--format=%P %an") == f"{ours} {theirs} bzlyard"
    assert forks.clone.head == forks.origin.head


def test_a_hard_reset_leaves_a_recovery_ref_on_both_sides(forks):
    ours = forks.configure("mergeMethod: hardreset")
    theirs = forks.upstream.commit({"new.txt": "y"})
    ref = forks.sync("--push")["recovery_ref"]
    assert forks.origin.head == forks.clone.head == theirs
    assert forks.origin.git("rev-parse", ref) == forks.clone.git("rev-parse", ref) == ours


def test_a_rebase_puts_the_forks_commits_on_top(forks):
    ours = forks.commit({"ours.txt": "x"})
    forks.clone.git("branch", "topic")
    forks.clone.git("config", "rebase.updateRefs", "true")
    theirs = forks.upstream.commit({"new.txt": "y"})
    ref = forks.sync("--method=rebase", "--push")["recovery_ref"]
    assert forks.origin.git("log", "-1", "--format=%s %P") == f"Ours {theirs}"
    assert forks.origin.git("rev-parse", ref) == forks.clone.git("rev-parse", "topic") == ours


def test_a_rebase_that_would_lose_an_edit_in_a_merge_becomes_a_merge(forks):
    forks.commit({"ours.txt": "x"})
    forks.upstream.commit({"first.txt": "y"})
    forks.sync()
    forks.clone.write({"ours.txt": "mended in the merge"})
    forks.clone.git("commit", "--quiet", "--all", "--amend", "--no-edit")
    forks.upstream.commit({"second.txt": "y"})
    result = forks.sync("--method=rebase")
    assert result["method"] == "merge" and "would lose" in result["notes"][0]
    assert forks.clone.git("show", "HEAD:ours.txt") == "mended in the merge"


def test_squashes_again_and_again_without_meeting_its_own_changes(forks):
    forks.commit({"ours.txt": "x"})
    for text in ("first", "second", "third"):
        old = forks.clone.head
        forks.upstream.commit({"shared.txt": text}, text)
        result = forks.sync("--method=squash")
        assert [commit["subject"] for commit in result["commits"]] == [text]
        assert forks.clone.git("log", "-1", "--format=%P") == old
    assert forks.sync("--method=squash")["status"] == "up-to-date"
    assert forks.clone.git("show", "HEAD:shared.txt", "HEAD:ours.txt") == "thirdx"


@pytest.mark.parametrize("method", ["merge", "rebase", "squash"])
def test_a_conflict_changes_nothing_and_says_who_changed_what(forks, method):
    ours = forks.commit({"shared.txt": "ours\n", ".gitignore": None}, "Tune it")
    forks.upstream.commit({"shared.txt": "theirs\n", ".gitignore": "x"}, "Rewrite it")
    result = run_cli("-C", forks.clone.root, "sync", "--push", "--method", method)
    assert result.code == 3
    for words in ("shared.txt: changed on both", "deleted in the fork", "Tune it", "Rewrite it"):
        assert words in result.stdout
    assert forks.clone.head == forks.origin.head == ours
    assert forks.clone.git("status", "--porcelain") == ""


@pytest.mark.parametrize("path", ["shared.txt", "untracked.txt", "ignored.log"])
def test_local_work_is_never_overwritten(forks, path):
    old = forks.clone.head
    forks.upstream.commit({path: "theirs", ".gitignore": ""})
    forks.clone.write({path: "unsaved"})
    assert path in forks.sync("--method=hardreset", code=3)["reason"]
    assert (forks.clone.head, (forks.clone.root / path).read_text()) == (old, "unsaved")


def test_unpushed_commits_are_neither_pushed_nor_dropped(forks):
    private, theirs = forks.clone.commit({"draft.txt": "x"}), forks.upstream.commit({"a": "y"})
    assert "left as it is" in forks.sync("--push", "--method=hardreset")["notes"][0]
    assert (forks.clone.head, forks.origin.head) == (private, theirs)


def test_a_refused_push_says_why(forks):
    old = forks.origin.head
    forks.origin.write({"hooks/pre-receive": "#!/bin/sh\necho main is protected; exit 1\n"})
    forks.upstream.commit({"a": "y"})
    assert "main is protected" in forks.sync("--push", code=3)["reason"]
    assert forks.origin.head == forks.clone.head == old


def test_rules_run_in_order_and_one_error_stops_no_other(forks):
    forks.clone.git("remote", "remove", "upstream")
    forks.clone.git("branch", "release/1")
    rules = [("main", "openxla:gone"), ("main", "openxla:main"), ("release/1", "main")]
    text = "".join(f"- {{base: {b}, upstream: '{u}', mergeMethod: merge}}\r\n" for b, u in rules)
    forks.commit({".github/pull.yml": f"\ufeffversion: 1\r\nrules:\r\n{text}"})
    forks.upstream.commit({"new.txt": "y"})
    results = forks.run(code=2)["branches"]
    assert [result["status"] for result in results] == ["error", "synced", "synced"]
    assert "has no branch gone" in results[0]["reason"]
    assert forks.clone.git("show", "release/1:new.txt") == "y"


def test_a_rule_with_no_method_only_reports(forks):
    old = forks.configure("assignees: ", "label:")
    forks.upstream.commit({"new.txt": "y"})
    assert (forks.sync("--push")["status"], forks.origin.head) == ("behind", old)


@pytest.mark.parametrize("form", ["upstream/next", "upstream:next", "../openxla/xla:next"])
def test_the_upstream_may_be_named_in_flags(forks, form):
    forks.upstream.git("switch", "--quiet", "--create", "next")
    theirs = forks.upstream.commit({"new.txt": "y"})
    forks.sync("--upstream", form)
    assert forks.clone.head == theirs


def test_unrelated_history_is_an_error_even_for_a_hard_reset(forks):
    forks.upstream.git("switch", "--quiet", "--orphan", "other")
    forks.upstream.commit({"a": "y"})
    result = forks.sync("--upstream=upstream:other", "--method=hardreset", code=2)
    assert "share no history" in result["reason"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("base: --force\n  upstream: a:b", "pull.yml:3: '--force' is no valid name"),
        ("base: main\n  upstream: ext::true", "pull.yml:4: write `upstream` as"),
        ("base: main\n  upstream: ../other:main", "pull.yml:4: write `upstream` as"),
        ("base: main\n  upstream: a:b\n  mergeMethod: reset", "pull.yml:5: invalid enum value"),
        ("base: main\n  upstream: a:b\n  mergemethod: merge", "pull.yml:5: object contains unk"),
        ("base: main", "pull.yml:3: object missing required field `upstream`"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(forks, rule, message):
    forks.clone.write({".github/pull.yml": f'version: "1"\nrules:\n- {rule}\n'})
    result = run_cli("-C", forks.clone.root, "sync")
    assert result.code == 2 and message in result.stderr


@pytest.mark.parametrize("push", [[], ["--push"]])
def test_tags_are_copied_on_request_and_moved_only_by_force(forks, push):
    fork = forks.origin if push else forks.clone
    fork.git("tag", "ours")
    first = forks.upstream.commit({"a": "1"})
    forks.upstream.git("tag", "--annotate", "--message=One", "v1")
    forks.sync(*push)
    assert fork.git("tag") == "ours"
    assert [tag["status"] for tag in forks.run("--tags", *push)["tags"]] == ["new"]
    second = forks.upstream.commit({"a": "2"})
    forks.upstream.git("tag", "--force", "v1")
    assert forks.run("--tags", *push, code=3)["tags"][0]["status"] == "differs"
    assert fork.git("rev-parse", "v1^{}") == first
    ref = forks.run("--force-tags", *push)["tags"][0]["recovery_ref"]
    assert fork.git("rev-parse", "v1", f"{ref}^{{}}").split() == [second, first]
    assert fork.git("tag").split() == ["ours", "v1"]


def test_git_settings_neither_drop_the_upstream_nor_pass_for_a_conflict(forks):
    ours = forks.commit({"ours": "1"})
    forks.upstream.commit({"theirs": "2"})
    for setting in ("pull.twohead ours", "commit.gpgSign true", "gpg.program false"):
        forks.clone.git("config", *setting.split())
    assert "failed to sign" in forks.sync("--method", "rebase", code=2)["reason"]
    assert forks.clone.head == ours
    forks.sync()
    assert (forks.clone.root / "theirs").read_text() == "2"


def test_a_repository_with_sha_256_ids_is_synced_from_inside_a_hook(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    forks = make_forks(tmp_path)
    forks.commit({"ours": ""})
    theirs = forks.upstream.commit({"theirs": ""})
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(forks.upstream.root / ".git"))
        assert [commit["id"] for commit in forks.sync()["commits"]] == [theirs]
    assert len(theirs) == 64 and forks.clone.git("rev-parse", "HEAD^2") == theirs
