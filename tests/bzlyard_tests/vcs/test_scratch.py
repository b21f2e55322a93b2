"""The scratch worktree, against real git."""

import pytest

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import open_workspace
from bzlyard.vcs.scratch import scratch_worktree
from tests.support.repos import GitRepo, git_repo
from tests.support.trees import write_tree

LOCAL = ("-c", "protocol.file.allow=always")


@pytest.fixture
def repo(tmp_path):
    files = {"MODULE.bazel": "", "a": "1", ".gitignore": "/.venv/\n"}
    return git_repo(tmp_path / "repo", files)


def scratch_of(repo):
    return scratch_worktree(open_workspace(repo.root), "test")


def status(root):
    return GitRepo(root).git("status", "--porcelain")


def test_a_commit_is_made_and_the_repository_shows_no_trace(repo):
    repo.write({"a": "edited"})
    before = [repo.git(*words.split()) for words in ("for-each-ref", "worktree list", "status -s")]
    with scratch_of(repo) as scratch:
        scratch.check_out(repo.head)
        assert scratch.read("a") == b"1"
        commit = scratch.commit({"a": None, "d/b": b"2"}, "A <a@b.invalid>", "Subject\n")
        scratch.restore()
        assert (status(scratch.root), scratch.edits()) == ("", {})
        with pytest.raises(UserError, match="another `bzlyard test`"), scratch_of(repo):
            pass
    assert not scratch.root.exists()
    assert repo.git("diff", "--name-status", "HEAD", commit).split() == ["D", "a", "A", "d/b"]
    assert before == [repo.git(*w.split()) for w in ("for-each-ref", "worktree list", "status -s")]


def test_a_copy_has_uncommitted_edits_neighbours_and_local_files(repo, tmp_path):
    repo.write({"a": "edited", "new": "", ".venv/rc": "flags", ".venv/bin/tool": "tool"})
    write_tree(tmp_path, {"other/BUILD": "beside"})
    with scratch_of(repo) as scratch:
        scratch.copy_working_tree()
        assert scratch.read(".venv/rc") is None
        scratch.add_local_files([".venv/rc", "absent", "../other/BUILD"])
        scratch.write({"a": b"fixed"})
        assert GitRepo(scratch.root).git("show", f"{scratch.base}:a") == "edited"
        assert status(scratch.root) == " M a"
        scratch.restore()
        paths = ("a", "new", ".venv/rc", ".venv/bin/tool", "../other/BUILD")
        assert [*map(scratch.read, paths)] == [b"edited", b"", b"flags", b"tool", b"beside"]
        for outside in ("../other/BUILD", ".venv/bin/tool", ".git/config"):
            with pytest.raises(UserError, match="leads out"):
                scratch.write({outside: b""})
    assert (repo.root / ".venv/bin/tool").read_text() == "tool"


def test_an_untracked_file_is_part_of_the_change_unless_it_is_asked_for(repo):
    repo.write({".bazelrc": "new"})
    with scratch_of(repo) as scratch:
        scratch.check_out(repo.head)
        scratch.add_local_files([".bazelrc"])
        assert scratch.read(".bazelrc") is None
        scratch.add_local_files([".bazelrc"], untracked=True)
        assert scratch.read(".bazelrc") == b"new"


def test_submodules_are_at_the_recorded_commits_at_any_depth(repo, tmp_path):
    git_repo(tmp_path / "leaf", {"l": "leaf"})
    library = git_repo(tmp_path / "lib", {"v": "1"})
    library.git(*LOCAL, "submodule", "add", "--quiet", "../leaf", "leaf")
    library.commit()
    repo.git(*LOCAL, "submodule", "add", "--quiet", "../lib", "third party/lib")
    repo.git(*LOCAL, "submodule", "update", "--quiet", "--init", "--recursive")
    old = repo.commit()
    # The user's submodule has never seen this commit.
    moved = library.commit({"v": "2"})
    repo.git("update-index", "--cacheinfo", f"160000,{moved},third party/lib")
    repo.git("commit", "--quiet", "--message", "Move")
    repo.write({"third party/lib/v": "edited"})
    with scratch_of(repo) as scratch:
        for commit, version in ((repo.head, b"2"), (old, b"1")):
            scratch.check_out(commit)
            assert scratch.read("third party/lib/v") == version
            assert scratch.read("third party/lib/leaf/l") == b"leaf"
            assert status(scratch.root) == ""
        with scratch_worktree(scratch.workspace, "inner") as inner:
            inner.check_out(repo.head)
            assert inner.read("third party/lib/v") == b"2"
    assert (repo.root / "third party/lib/v").read_text() == "edited"


def test_a_new_submodule_is_fetched_on_request_by_a_protocol_that_git_allows(repo, tmp_path):
    git_repo(tmp_path / "lib", {"v": "1"})
    repo.git(*LOCAL, "submodule", "add", "--quiet", "../lib", "lib")
    added = repo.commit()
    repo.git("clone", "--quiet", ".", tmp_path / "clone")
    clone = GitRepo(tmp_path / "clone")
    clone.git("reset", "--quiet", "--hard", "HEAD~")
    with scratch_of(clone) as scratch:
        scratch.check_out(added)
        assert scratch.read("lib/v") is None
        with pytest.raises(UserError, match=r"lib: cannot fetch .* 'file' not allowed"):
            scratch.check_out(added, fetch=True)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GIT_ALLOW_PROTOCOL", "file")
            scratch.check_out(added, fetch=True)
        assert scratch.read("lib/v") == b"1"
