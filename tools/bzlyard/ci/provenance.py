"""Works out what a run tests: the commit, its uncommitted edits, and the flags that matter."""

import contextlib
import os
import re
import sys
from pathlib import Path

from bzlyard.base.cache import digest
from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.configuration import configuring_flags, deciding_flags
from bzlyard.bazel.flags import last_value
from bzlyard.bazel.rc import effective_flags
from bzlyard.ci.jobs import Job
from bzlyard.graph.model import Graph
from bzlyard.report.provenance import Provenance
from bzlyard.vcs.changes import changes_since
from bzlyard.vcs.git import Git

# Where a CI service checks out a commit and not a branch. A pull request's own name comes first.
_BRANCH_VARIABLES = (
    *("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "BUILDKITE_BRANCH", "CI_COMMIT_REF_NAME"),
    "BRANCH_NAME",
)
# Bazel writes these into the checkout as it runs.
BAZELS_OWN = re.compile(r"bazel-[^/]*|(.*/)?MODULE\.bazel\.lock")
_OUTPUT_SUFFIXES = (".err", ".html", ".json", ".log", ".md", ".out", ".txt", ".xml")
_MAX_EDITED_FILES = 2000


def provenance_of(workspace: Workspace, job: Job, graph: Graph, *, partial: bool) -> Provenance:
    """Call it before the tests run. `partial` says that tests of the job are being left out."""
    flags = effective_flags(workspace.root, job.bazel_flags)
    commit = tree = branch = ""
    with contextlib.suppress(UserError):
        if (git := Git.find(workspace.root)) and (commit := git.commit("HEAD") or ""):
            named = (os.environ.get(name, "") for name in _BRANCH_VARIABLES)
            branch = git.current_branch() or next(filter(None, named), "")
            tree = _tree(git, commit, workspace.root, graph)
    return Provenance(
        id=os.urandom(16).hex(),
        commit=commit,
        tree=tree,
        branch=branch.encode(errors="backslashreplace").decode(),
        configuration=digest(*configuring_flags(flags))[:12],
        scope=scope_of(workspace, job),
        filtered=bool(last_value(flags, "test_filter")),
        partial=partial,
    )


def scope_of(workspace: Workspace, job: Job) -> str:
    """Equal for two runs whose passes prove the same of a commit.

    It covers this machine's rc files too: a filter in somebody's own must not make a commit green
    for everybody.
    """
    parts = (
        *(sys.platform, os.uname().machine, workspace.profile or job.profile),
        *("patterns", workspace.directory if job.patterns else "", *job.patterns),
        *("pools", *sorted(job.pools)),
        *("flags", *deciding_flags(effective_flags(workspace.root, job.bazel_flags))),
    )
    return digest(*parts)[:12]


def _tree(git: Git, commit: str, root: Path, graph: Graph) -> str:
    """The commit, or a digest of it with its edits; empty if the edits cannot be read."""
    changes = [c for c in changes_since(git, commit, root) if not BAZELS_OWN.fullmatch(c.path)]
    # The logs and reports that a user writes beside the sources are no edits, unless a target's.
    outputs = {c.path for c in changes if c.status == "added" and c.path.endswith(_OUTPUT_SUFFIXES)}
    if outputs:
        used = {dep for target in graph.targets.values() for dep in target.deps}
        outputs -= {graph.checkout_path(dep) for dep in used if dep.endswith(_OUTPUT_SUFFIXES)}
    edits = [change.path for change in changes if change.path not in outputs]
    if not edits:
        return commit
    if len(edits) > _MAX_EDITED_FILES:
        return ""
    try:
        return digest(commit, *(digest(path, _contents(root / path)) for path in edits))
    except OSError:
        return ""


def _contents(path: Path) -> bytes:
    if path.is_symlink():
        return b"link " + os.fsencode(os.readlink(path))
    if not path.exists():
        return b"deleted"
    return (b"program " if os.access(path, os.X_OK) else b"file ") + read_bytes(path)
