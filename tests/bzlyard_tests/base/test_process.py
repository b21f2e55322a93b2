"""The process runner, and that nothing in the product goes around it."""

import ast
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import bzlyard
from bzlyard.base import process
from bzlyard.base.errors import UserError
from tests.support.repos import git_repo
from tests.support.trees import write_tree

_HANDLER = """
#include <pthread.h>
static int calls;
static void count(void) { ++calls; }
extern "C" int install(void) { return pthread_atfork(count, 0, 0); }
extern "C" int handler_calls(void) { return calls; }
"""

_WITH_HANDLER = """
import ctypes, os, pathlib, sys, threading
from bzlyard.base import process
library = ctypes.CDLL(sys.argv[1])
assert library.install() == 0
assert process.run(["echo", "a"]).stdout == b"a\\n"
assert process.run(["cat"], stdin=b"b", cwd=pathlib.Path("/")).stdout == b"b"
from bzlyard.vcs import commits, git
assert "git" not in sys.modules
history = commits.Commits(git.Git(pathlib.Path(sys.argv[2])))
head = history.read("HEAD")
assert head.subject == "Start" and history.contains("HEAD", head.id)
assert history.is_branch_name("a/b") and not (history.is_branch_name("a//b") or history.unmerged())
assert "git" in sys.modules
pid = process.clone()
if pid == 0:
    os._exit(7)
assert pid is None or os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
assert (pid is not None) == hasattr(ctypes.CDLL(None), "_Fork")
threading.Thread(target=threading.Event().wait, daemon=True).start()
assert process.clone() is None
print(library.handler_calls())
if os.fork() == 0:
    os._exit(0)
os.wait()
print(library.handler_calls())
"""

_MODULES = ("subprocess", "multiprocessing", "pty", "asyncio.subprocess", "webbrowser")
_CALLS = ("fork", "system", "popen", "spawn", "posix_spawn")
_NAMES = ("ProcessPoolExecutor", "create_subprocess_exec", "create_subprocess_shell")


def test_no_atfork_handler_runs_though_a_fork_would_run_it(tmp_path):
    compiler = shutil.which("c++") or shutil.which("clang++")
    if not compiler:
        pytest.skip("registering a pthread_atfork handler takes a C++ compiler")
    write_tree(tmp_path, {"handler.cc": _HANDLER})
    build = [compiler, "-shared", "-fPIC", "-pthread", "handler.cc", "-o", "handler.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    repo = git_repo(tmp_path / "repo")
    command = [sys.executable, "-c", _WITH_HANDLER, tmp_path / "handler.so", repo.root]
    assert subprocess.check_output(command, text=True).split() == ["0", "1"]


def _other_ways(source):
    """The imports and names by which code could start a child without the runner."""
    used = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            used.add(f"{ast.unparse(node.value)}.{node.attr}")
    return {
        name
        for name in used
        if f"{name}.".startswith(tuple(f"{module}." for module in _MODULES))
        or name.startswith(tuple(f"os.{call}" for call in _CALLS))
        or name.endswith(_NAMES)
    }


@pytest.mark.parametrize(
    "source",
    [
        "import subprocess as s",
        "def f():\n from multiprocessing.pool import Pool",
        "from os import popen",
        "os.fork()",
        "concurrent.futures.ProcessPoolExecutor()",
    ],
)
def test_the_scan_sees_other_ways(source):
    assert _other_ways(source)


def test_no_product_module_starts_a_child_another_way():
    root = Path(bzlyard.__file__).parent
    found = {
        path.relative_to(root).as_posix(): _other_ways(path.read_text(encoding="utf-8"))
        for path in root.rglob("*.py")
    }
    assert "bazel/execute.py" in found
    assert {name: ways for name, ways in found.items() if ways} == {
        "base/process.py": {"os.posix_spawn"}
    }
    importing = [
        p for p in root.rglob("*.py") if re.search(r"(?m)^ *(from|import) git\b", p.read_text())
    ]
    assert importing == [root / "vcs/commits.py"]


def test_output_and_exit_code():
    assert process.run(["sh", "-c", "echo out; echo err >&2; exit 7"]) == (7, b"out\n", b"err\n")
    assert process.run(["sh", "-c", "kill -TERM $$"]).code == -signal.SIGTERM


def test_a_given_program_sees_the_name_that_it_was_called_by():
    with process.Process(["alias", "-c", "echo $0"], program="/bin/sh") as child:
        assert child.communicate().stdout == b"alias\n"


def test_large_input_and_output_do_not_deadlock():
    data = bytes(range(256)) * 2**14
    assert process.run(["cat"], stdin=data, timeout=60).stdout == data
    assert process.run(["true"], stdin=data, timeout=60).code == 0


def test_a_folder_and_arguments_are_never_read_as_shell(tmp_path):
    folder = write_tree(tmp_path / "-a $(b) 'c'", {})
    done = process.run(["sh", "-c", 'pwd -P; echo "$0"', "$HOME; *"], cwd=folder)
    assert done.stdout.decode().splitlines() == [str(folder.resolve()), "$HOME; *"]


def test_a_timeout_ends_the_whole_process_group():
    reader, writer = os.pipe()
    with (
        pytest.raises(UserError, match=r"did not finish within 0\.2 s"),
        process.Process(["sh", "-c", "sleep 600 & wait"], stderr=writer) as child,
    ):
        child.communicate(timeout=0.2)
    os.close(writer)
    # The pipe ends only once the grandchild, which holds it too, is gone.
    assert os.read(reader, 1) == b""
    os.close(reader)


def test_a_child_gets_no_stray_descriptor_and_leaves_none():
    before = len(os.listdir("/dev/fd"))
    with process.Process(["cat"], stdin=process.PIPE) as first, process.Process(["sleep", "600"]):
        assert first.communicate(b"x", timeout=60).stdout == b"x"
    assert len(os.listdir("/dev/fd")) == before


def test_relative_path_entries_are_not_searched(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, {"tool": "#!/bin/sh\n"}))
    with pytest.raises(UserError, match="cannot find the program 'tool'"):
        process.run(["tool"], env={"PATH": ".:"})
    assert process.run(["tool"], env={"PATH": str(tmp_path)}).code == 0


def test_what_cannot_start_is_a_user_error(tmp_path):
    with pytest.raises(UserError, match="is not a folder"):
        process.run(["true"], cwd=tmp_path / "absent")
    with pytest.raises(UserError, match="cannot run true"):
        process.run(["true", "a\0b"])


def test_a_child_loses_githubs_tokens_unless_they_are_kept(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "one")
    command = ["sh", "-c", "echo $GITHUB_TOKEN$GH_TOKEN"]
    assert process.run(command).stdout == b"\n"
    assert process.run(command, env={**os.environ, "GH_TOKEN": "two"}).stdout == b"\n"
    assert process.run(command, keep_tokens=True).stdout == b"one\n"
    monkeypatch.setenv("BZLYARD_KEEP_TOKENS", "1")
    assert process.run(command).stdout == b"one\n"


def test_the_historys_password_passes_only_if_it_is_named(monkeypatch):
    given = {"PGPASSWORD": "one", "GH_TOKEN": "two", "PGHOST": "three"}
    assert process.child_environment(given).keys() == {"PGHOST"}
    monkeypatch.setenv("BZLYARD_KEEP_TOKENS", "PGPASSWORD")
    assert process.child_environment(given).keys() == {"PGHOST", "PGPASSWORD"}
