"""Reading changes from real git repositories."""

import os
import shutil

import pytest

from bzlyard.base.errors import UserError
from bzlyard.vcs.changes import OldContents, changes_since, start_changes_since
from bzlyard.vcs.git import Git
from tests.support.repos import git_repo


@pytest.fixture
def repo(tmp_path):
    files = {name: name for name in ("a", "b", "c", "dir/d", 'odd "name"\\é')}
    return git_repo(tmp_path / "repo", {**files, ".gitignore": "ignored"})


def changes(repo, base="HEAD", root=None):
    git = Git.containing(repo.root)
    return changes_since(git, git.merge_base(base), root or git.top)


def statuses(repo, **options):
    return {change.path: change.status for change in changes(repo, **options)}


def test_a_search_that_is_never_finished_leaves_nothing_behind(repo, monkeypatch):
    started, spawn = [], os.posix_spawn
    monkeypatch.setattr(
        os, "posix_spawn", lambda *a, **k: started.append(spawn(*a, **k)) or started[-1]
    )
    descriptors = os.listdir("/dev/fd")
    start_changes_since(Git(repo.root), repo.head, repo.root)
    assert os.listdir("/dev/fd") == descriptors
    assert len(started) >= 3
    for pid in started:
        with pytest.raises(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def test_a_search_that_fails_says_so_each_time_it_is_asked(repo):
    finish = start_changes_since(Git(repo.root), "0" * 40, repo.root)
    for _ in range(2):
        with pytest.raises(UserError, match="git diff-index failed"):
            finish()


def test_staged_unstaged_and_untracked(repo):
    repo.git("mv", "a", "moved")
    repo.write({"b": "new", "dir/d": None, "new\nline": "", "ignored": "", 'odd "name"\\é': ""})
    (repo.root / "c").chmod(0o755)
    assert statuses(repo) == {
        **dict.fromkeys(["a", "dir/d"], "deleted"),
        **dict.fromkeys(["b", "c", 'odd "name"\\é'], "changed"),
        **dict.fromkeys(["moved", "new\nline"], "added"),
    }
    old = OldContents(changes(repo)).read(["a", "b", "moved"])
    assert old == {"a": b"a", "b": b"b", "moved": None}


def test_only_the_working_tree_counts_and_nothing_is_written(repo):
    repo.write({"a": "staged"})
    repo.git("add", "a")
    repo.write({"a": "a"})
    repo.git("rm", "-q", "--cached", "b")
    os.utime(repo.root / "c", (1, 1))
    before = {path: path.lstat().st_mtime_ns for path in repo.root.rglob("*")}
    assert statuses(repo) == {}
    assert {path: path.lstat().st_mtime_ns for path in repo.root.rglob("*")} == before


def test_files_that_git_is_told_to_skip(repo):
    repo.git("update-index", "--assume-unchanged", "a", "c")
    repo.git("update-index", "--skip-worktree", "b")
    repo.write({"a": "new", "b": "new"})
    assert statuses(repo) == {"a": "changed", "b": "changed"}


def test_sparse_checkout_that_hides_a_package(repo):
    repo.commit({"dir/BUILD": ""}, "Package")
    repo.git("sparse-checkout", "set", "elsewhere")
    with pytest.raises(UserError, match="sparse checkout"):
        changes(repo)


def test_file_becomes_a_folder(repo):
    repo.write({"a": None})
    repo.write({"a/inner": ""})
    assert statuses(repo) == {"a": "deleted", "a/inner": "added"}


def test_links(repo):
    for link, target in {"to_dir": "dir", "one": "two", "two": "a", "dir/loop": "."}.items():
        (repo.root / link).symlink_to(target)
    repo.commit({}, "Links")
    repo.write({"a": "new", "dir/e": ""})
    assert set(statuses(repo)) == {"a", "one", "two", "dir/e", "to_dir/e"}
    assert OldContents(changes(repo)).get("one") == b"a"
    (repo.root / "to_dir").unlink()
    assert statuses(repo)["to_dir"] == "unknown"


def test_paths_start_at_the_given_root(repo):
    repo.write({"a": "", "dir/d": ""})
    assert set(statuses(repo, root=repo.root / "dir")) == {"../a", "d"}


def test_submodule(repo, tmp_path):
    library = git_repo(tmp_path / "library", {"x": "1", "y": "1"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.root), "sub")
    assert statuses(repo) == dict.fromkeys([".gitmodules", "sub/x", "sub/y"], "added")
    repo.commit({}, "Add the submodule")
    assert statuses(repo) == {}
    repo.write({"sub/x": "2"})
    repo.git("-C", "sub", "commit", "-qam", "Move on")
    repo.commit({}, "Bump")
    repo.write({"sub/y": None})
    assert statuses(repo, base="HEAD~") == {"sub/x": "changed", "sub/y": "deleted"}
    assert OldContents(changes(repo, "HEAD~")).get("sub/x") == b"1"
    shutil.rmtree(repo.root / "sub")
    (repo.root / "sub").mkdir()
    assert statuses(repo) == {}
    assert statuses(repo, base="HEAD~") == {"sub": "unknown"}


def test_variables_of_a_git_hook_are_ignored(repo, monkeypatch):
    monkeypatch.setenv("GIT_DIR", ".git")
    assert Git.containing(repo.root / "dir").top == repo.root


@pytest.mark.parametrize("base", ["HEAD~1", "origin/other"])
def test_shallow_clone_is_explained(repo, tmp_path, base):
    repo.git("checkout", "-qb", "other")
    repo.commit({"a": "other"}, "Other")
    repo.git("checkout", "-q", "main")
    repo.commit({"b": "main"}, "Main")
    clone = tmp_path / "clone"
    repo.git("clone", "-q", "--depth=1", "--no-single-branch", repo.root.as_uri(), str(clone))
    with pytest.raises(UserError, match=r"shallow clone.*--unshallow"):
        Git(clone).merge_base(base)


def test_unrelated_histories(repo):
    repo.git("checkout", "-q", "--orphan", "fresh")
    repo.git("commit", "-qm", "Start again")
    with pytest.raises(UserError, match="share no history"):
        changes(repo, "main")


def test_submodule_that_git_is_told_to_ignore(repo, tmp_path):
    library = git_repo(tmp_path / "library", {"x": "1"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.root), "sub")
    repo.git("config", "-f", ".gitmodules", "submodule.sub.ignore", "all")
    repo.commit({}, "Add the submodule")
    repo.write({"sub/x": "2"})
    assert statuses(repo) == {"sub/x": "changed"}
    repo.git("-C", "sub", "commit", "-qam", "Move on")
    repo.commit({"a": "new"}, "Bump")
    assert statuses(repo, base="HEAD~") == {"a": "changed", "sub/x": "changed"}


@pytest.mark.parametrize(
    ("before", "after", "converted"),
    [
        ({}, {".gitattributes": "[ab] eol=crlf"}, "a b"),
        ({}, {".gitattributes": "* text=auto eol=lf\n* linguist-generated -ident"}, ""),
        ({}, {"dir/.gitattributes": "* ident"}, "dir/d"),
        ({".gitattributes": "a text eol=crlf"}, {".gitattributes": None}, "a"),
        ({".gitattributes": "a filter=x"}, {".gitattributes": "a filter=x\r\nc filter=x\r\n"}, "c"),
        ({".gitattributes": "[ad] eol=crlf"}, {"dir/.gitattributes": "* -text"}, "dir/d"),
    ],
)
def test_attributes_that_alter_the_bytes_of_a_checkout(repo, before, after, converted):
    repo.commit({"new": "", **before}, "Before")
    repo.commit(after, "After")
    assert set(statuses(repo, base="HEAD~")) == {*after, *converted.split()}


def test_committed_crlf_that_hashing_would_undo(repo):
    repo.commit({"a": "1\n"}, "LF")
    repo.commit({"a": "1\r\n"}, "CRLF")
    repo.git("config", "core.autocrlf", "input")
    assert statuses(repo, base="HEAD~") == {"a": "changed"}


@pytest.mark.parametrize(
    ("branch", "base"),
    [("heads/trunk", "trunk"), ("remotes/origin/trunk", "trunk"), ("remotes/up/x", "up/x")],
)
def test_tag_named_like_the_base_branch(repo, branch, base):
    repo.git("update-ref", f"refs/{branch}", "HEAD")
    repo.git("tag", "-am", "The same commit", base)
    assert statuses(repo, base=base) == {}
    repo.commit({"a": "new"}, "Change")
    repo.git("tag", "-f", base)
    with pytest.raises(UserError, match=f"write refs/{branch}~0 or refs/tags/{base}~0"):
        changes(repo, f"{base}~0")
    assert statuses(repo, base=f"refs/{branch}") == {"a": "changed"}
