"""The working-tree transaction, cut short at each of its steps."""

import os
import subprocess
import sys

import pytest

from bzlyard.base.errors import UserError
from bzlyard.vcs import transaction
from bzlyard.vcs.git import Git
from tests.support.cli import run_cli
from tests.support.repos import git_repo
from tests.support.trees import write_tree

OLD = {"one": b"1", "two": b"2", "new/three": None}
NEW = {"one": b"x", "two": None, "new/three": b"3"}

_SIGNAL_AT_STEP = """
import os, pathlib, sys
from bzlyard.vcs import transaction
root, number, left = pathlib.Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove") and (left := left - 1) == 0:
        os.kill(os.getpid(), number)
sys.addaudithook(count)
transaction.write_files(root, %r, %r)
"""
_SWITCH = """
import pathlib, sys
from bzlyard.vcs import git, transaction
transaction.switch_branch(git.Git(pathlib.Path(sys.argv[1])), "main", *sys.argv[2:])
"""


def files_of(root):
    return {
        str(path.relative_to(root)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in root.rglob("*")
        if ".git" not in path.relative_to(root).parts
    }


@pytest.fixture
def repo(tmp_path):
    return git_repo(tmp_path / "repo", {"MODULE.bazel": "", "one": "1", "two": "#!/bin/sh\n"})


@pytest.mark.parametrize(("number", "step"), [(2, 2), (15, 3), (9, 3), (9, 5)])
def test_a_signal_leaves_the_files_all_new_and_a_kill_is_undone(repo, number, step):
    (repo.root / "two").write_text("2")
    repo.commit()
    before = files_of(repo.root)
    script = _SIGNAL_AT_STEP % (OLD, NEW)
    command = [sys.executable, "-c", script, repo.root, str(number), str(step)]
    assert subprocess.run(command, capture_output=True).returncode == -number
    assert files_of(repo.root) != before
    if number == 9:
        assert "killed while it wrote" in run_cli("-C", repo.root, "pools", "list").stderr
        assert files_of(repo.root) == before
    else:
        assert repo.git("status", "-s").split() == ["M", "one", "D", "two", "??", "new/"]
    assert transaction.repair(repo.root) == ""


def test_nothing_is_written_over_a_file_that_changed_meanwhile(repo):
    with pytest.raises(UserError, match="two: the file changed meanwhile"):
        transaction.write_files(repo.root, OLD, NEW)
    assert repo.git("status", "-s") == ""


@pytest.mark.parametrize("in_git", [True, False])
def test_uncommitted_contents_are_kept_in_a_backup(repo, tmp_path, in_git):
    root = write_tree(repo.root if in_git else tmp_path / "plain", {"one": "1", "two": "2"})
    backup = transaction.write_files(root, OLD, NEW)
    assert backup.paths == (("two",) if in_git else ("one", "two"))
    assert (backup.folder / "two").read_text() == "2" and not (root / "two").exists()


def test_a_link_is_written_through_but_not_out_of_the_checkout(repo, tmp_path):
    (repo.root / "inside").symlink_to("one")
    (repo.root / "outside").symlink_to(write_tree(tmp_path, {"other": "1"}) / "other")
    transaction.write_files(repo.root, {"inside": b"1"}, {"inside": b"x"})
    assert (repo.root / "inside").is_symlink() and (repo.root / "one").read_text() == "x"
    with pytest.raises(UserError, match="leads out of the checkout"):
        transaction.write_files(repo.root, {"outside": b"1"}, {"outside": b"x"})


def two_commits(repo):
    """The second changes files, a mode and a link, and turns a folder into a file and back."""
    (repo.root / "link").symlink_to("one")
    files = {"dir/a": "a", "file": "f", "z.stop": "old", "mine": "same"}
    old = repo.commit(files | {".gitattributes": "*.stop filter=stop\n"})
    repo.git("rm", "-rq", "dir", "file", "link")
    (repo.root / "link").symlink_to("two")
    (repo.root / "one").chmod(0o755)
    new = repo.commit({"dir": "d", "file/b": "b", 'q"\n': "", "two": "2", "z.stop": "new"})
    repo.git("reset", "--quiet", "--hard", old)
    repo.write({"mine": "edited", "untracked": ""})
    return old, new


def test_a_branch_moves_with_its_files_and_keeps_other_edits(repo):
    old, new = two_commits(repo)
    repo.write({"two": "in the way"})
    before = files_of(repo.root)
    with pytest.raises(UserError, match=r"cannot move main: .* two"):
        transaction.switch_branch(Git(repo.root), "main", old, new)
    assert (repo.head, files_of(repo.root)) == (old, before)
    repo.git("checkout", "two")
    transaction.switch_branch(Git(repo.root), "main", old, new)
    assert (repo.head, repo.git("status", "-s").split()) == (new, ["M", "mine", "??", "untracked"])


@pytest.mark.parametrize("git_dies_too", [True, False])
def test_a_move_that_is_killed_between_two_files_is_settled(repo, git_dies_too):
    old, new = two_commits(repo)
    before = files_of(repo.root)
    # Git runs this for the last file. Its parent is git, whose parent is the command.
    victims = "$(cut -d' ' -f4 /proc/$PPID/stat)" + " $PPID" * git_dies_too
    repo.git("config", "filter.stop.smudge", f"kill -9 {victims}; sleep 0.2; cat")
    assert subprocess.run([sys.executable, "-c", _SWITCH, repo.root, old, new]).returncode == -9
    repo.git("config", "--unset", "filter.stop.smudge")
    if git_dies_too:
        repo.write({"two": "typed after the crash"})
    report = transaction.repair(repo.root)
    assert repo.git("status", "-s").split() == ["M", "mine", "??", "untracked"]
    assert not [*repo.root.glob(".git/**/*.lock")]
    if git_dies_too:
        assert (repo.head, files_of(repo.root)) == (old, before)
        with open(os.path.join(report.rpartition(" is in ")[2], "two")) as saved:
            assert saved.read() == "typed after the crash"
    else:
        assert repo.head == new


def test_edits_stay_where_the_user_has_taken_the_lock_away(repo):
    old, new = two_commits(repo)
    repo.git("config", "filter.stop.smudge", "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat) $PPID")
    assert subprocess.run([sys.executable, "-c", _SWITCH, repo.root, old, new]).returncode == -9
    repo.git("config", "--unset", "filter.stop.smudge")
    repo.write({".git/index.lock": None, "two": "typed after the crash"})
    transaction.repair(repo.root)
    assert repo.git("status", "-s").split() == ["M", "mine", "M", "two", "??", "untracked"]
