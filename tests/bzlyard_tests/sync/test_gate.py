"""`bzlyard sync --test`."""

from tests.bzlyard_tests.sync.forks import make_forks
from tests.support.bazel import MODULE_BAZEL
from tests.support.cli import run_cli
from tests.support.repos import git_repo
from tests.support.trees import write_tree

BUILD = """\
sh_test(name = "fork_test", srcs = ["fork_test.sh"], data = glob(["lib/*.txt"], allow_empty = True))
sh_test(name = "unaffected_test", srcs = ["fails.sh"])
"""
TEST = '#!/bin/sh\necho "value is $(cat lib/value.txt)"; grep -q "$WANTED" lib/value.txt\n'


def test_only_a_result_whose_affected_tests_pass_is_synced(bazel_workspace, tmp_path, monkeypatch):
    """The test reads a file of a submodule, which the fork's clone has never initialised."""
    bazel_workspace({})
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    library = git_repo(tmp_path / "library", {"value.txt": "good"})
    files = {"MODULE.bazel": MODULE_BAZEL, ".gitignore": "user.bazelrc\n"}
    forks = make_forks(tmp_path, files | {".bazelrc": "import %workspace%/user.bazelrc\n"})
    forks.upstream.git("submodule", "add", "--quiet", library.root, "lib")
    forks.upstream.commit()
    forks.sync()

    def upstream_moves_to(value):
        library.commit({"value.txt": value})
        forks.upstream.git("submodule", "update", "--quiet", "--remote")
        forks.upstream.commit()

    old = forks.commit({"BUILD": BUILD, "fork_test.sh": TEST, "fails.sh": "#!/bin/sh\nexit 1\n"})
    forks.clone.write({"user.bazelrc": "test --test_env=WANTED=good\n"})
    upstream_moves_to("bad")
    result = forks.sync("--test", "--push", "--method=rebase", code=1)
    assert "//:fork_test failed" in result["reason"] and "value is bad" in result["tests"][0]["log"]
    assert forks.origin.head == forks.clone.head == old
    upstream_moves_to("good again")
    result = forks.sync("--test", "--push", "--method=rebase")
    assert [(test["label"], test["status"]) for test in result["tests"]] == [
        ("//:fork_test", "passed")
    ]
    assert forks.origin.git("rev-parse", "main:lib") == library.head


def seen_by_bazel(tmp_path, monkeypatch, files, ignored, *options):
    """What a stand-in for Bazel finds in GITHUB_TOKEN and in user.bazelrc, a line for each call."""
    script = '#!/bin/sh\necho "$GITHUB_TOKEN:$(cat user.bazelrc)" >> "$0.log"\n'
    script += 'echo "$1" > "$0.last"\nexit 2\n'
    monkeypatch.setenv("BZLYARD_BAZEL", str(write_tree(tmp_path, {"bazel": script}) / "bazel"))
    monkeypatch.setenv("GITHUB_TOKEN", "dummy")
    tracked = {"MODULE.bazel": "", "BUILD": BUILD, ".gitignore": "user.bazelrc\n"}
    forks = make_forks(tmp_path, tracked | files)
    forks.clone.write(ignored)
    forks.upstream.commit({"value.txt": "new"})
    run_cli("-C", forks.clone.root, *options, "sync", "--test")
    return set((tmp_path / "bazel.log").read_text().splitlines())


def test_the_bazel_loader_gets_no_token_and_is_stopped(tmp_path, monkeypatch):
    assert seen_by_bazel(tmp_path, monkeypatch, {}, {}, "--loader=bazel") == {":"}
    assert (tmp_path / "bazel.last").read_text() == "shutdown\n"


def test_an_ignored_rc_file_comes_along_through_another(tmp_path, monkeypatch):
    files = {
        ".bazelrc": "import %workspace%/ci.bazelrc\n",
        "ci.bazelrc": "  try-import %workspace%/user.bazelrc\n",
    }
    assert seen_by_bazel(tmp_path, monkeypatch, files, {"user.bazelrc": "# mine"}) == {":# mine"}
