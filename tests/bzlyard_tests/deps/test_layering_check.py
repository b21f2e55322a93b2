"""The linter against Bazel's own `layering_check`, with clang."""

import posixpath
import re

from tests.bzlyard_tests.deps.generator import generate
from tests.bzlyard_tests.deps.linting import report
from tests.support.cli import run_cli

_BUILD = ("build", "//...", "--keep_going", "--features=layering_check", "--repo_env=CC=clang")
_VIOLATION = re.compile(r"error: module (\S+) does not depend on a module exporting '([^']+)'")


def test_the_same_verdicts_and_all_builds_after_the_fix(bazel_workspace):
    files, unused = {}, set()
    for seed in range(4):
        more, spare = generate(seed, f"w{seed}")
        files, unused = files | more, unused | spare
    workspace = bazel_workspace(files)

    log = workspace.run(*_BUILD, check=False).stderr
    theirs = {(label, posixpath.basename(header)) for label, header in _VIOLATION.findall(log)}
    findings = report(workspace.root)["findings"]
    missing = [f for f in findings if f["code"] == "missing-dep"]
    ours = {(f["label"], posixpath.basename(f["message"].split('"')[1])) for f in missing}
    assert len(theirs) > 5, log
    assert ours == theirs
    assert {(f["label"], f["dep"]) for f in findings if f not in missing} == unused

    assert run_cli("-C", workspace.root, "deps", "fix", "--no-bazel", "--unsafe").code == 0
    workspace.run(*_BUILD)
    assert report(workspace.root)["findings"] == []
    assert report(workspace.root, "--loader=bazel")["findings"] == []
