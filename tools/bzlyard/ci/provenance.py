"""Works out what a run tests: the commit, its uncommitted edits, and the flags that matter."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base.cache import digest
from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.base.secrets import MASK, fingerprint_flags, mask_flag
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.configuration import configuring_flags, deciding_flags
from bzlyard.bazel.flags import last_value
from bzlyard.bazel.rc import effective_flags
from bzlyard.ci.checks import CHECKS
from bzlyard.ci.jobs import Job
from bzlyard.graph.model import Graph
from bzlyard.report.provenance import Provenance
from bzlyard.vcs.changes import ChangedPath, changes_since
from bzlyard.vcs.git import Git

# Where a CI service checks out a commit and not a branch. A pull request's own name comes first.
_BRANCH_VARIABLES = (
    *("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "BUILDKITE_BRANCH", "CI_COMMIT_REF_NAME"),
    "BRANCH_NAME",
)
# These choose the compiler and Bazel's version with no flag to show it.
_TOOL_VARIABLES = ("CC", "CXX", "USE_BAZEL_VERSION")
# These differ between the runners of one job.
_RUNNER_VARIABLE = re.compile(
    r"(BUILDKITE|CI|GITHUB|RUNNER|SSH|XDG)(_.*)?|.*(DIR|HOME|PATH|_PROXY|_VISIBLE_DEVICES)"
    r"|DISPLAY|HOSTNAME|LOGNAME|PWD|SHELL|TERM|TMP|USER",
    re.IGNORECASE,
)
# Bazel writes these into the checkout as it runs.
BAZELS_OWN = re.compile(r"bazel-[^/]*|(.*/)?MODULE\.bazel\.lock")
_OUTPUT_SUFFIXES = (
    *(".err", ".html", ".json", ".log", ".md", ".out", ".txt", ".xml"),
    *(".db", ".sqlite", ".sqlite3", "-journal"),
)
_MAX_EDITED_FILES = 2000


def provenance_of(
    workspace: Workspace, job: Job, graph: Graph, *, partial: bool, is_shard: bool
) -> Provenance:
    """Call it before the tests run. `partial` says that tests of the job are being left out."""
    flags = effective_flags(workspace.root, job.bazel_flags)
    commit = tree = branch = ""
    with contextlib.suppress(UserError):
        if (git := Git.find(workspace.root)) and (commit := git.commit("HEAD") or ""):
            named = (os.environ.get(name, "") for name in _BRANCH_VARIABLES)
            branch = git.current_branch() or next(filter(None, named), "")
            tree = _tree(git, commit, workspace.root, graph)
    where = "remote" if last_value(flags, "remote_executor") else "local"
    return Provenance(
        id=os.urandom(16).hex(),
        commit=commit,
        tree=tree,
        sources=_files_digest(workspace.root, _sources(graph)) if is_shard and not tree else "",
        branch=branch.encode(errors="backslashreplace").decode(),
        configuration=digest(where, *_machine(flags), *configuring_flags(flags))[:12],
        scope=scope_of(workspace, job),
        filtered=bool(last_value(flags, "test_filter")),
        partial=partial,
    )


def after_the_run(run: Provenance, root: Path) -> Provenance:
    """Forgets the `tree` if the commit's files were edited, or switched, while the tests ran."""
    if run.commit and run.tree == run.commit:
        with contextlib.suppress(UserError):
            git = Git.containing(root)
            statuses = {edit.status for edit in _edits(git, run.commit, root)}
            if statuses <= {"added"} and git.commit("HEAD") == run.commit:
                return run
        return replace(run, tree="")
    return run


def scope_of(workspace: Workspace, job: Job) -> str:
    """Equal for two runs whose passes prove the same of a commit.

    It covers this machine's rc files too: a filter in somebody's own must not make a commit green
    for everybody. Neither must another workspace of the same git repository.
    """
    flags, git = effective_flags(workspace.root, job.bazel_flags), Git.find(workspace.root)
    parts = (
        os.path.relpath(workspace.root, git.top) if git else ".",
        *(workspace.profile or job.profile, *_machine(flags)),
        *("patterns", workspace.directory if job.patterns else "", *job.patterns),
        *("pools", *sorted(job.pools)),
        *("checks", *sorted(set(CHECKS if job.checks is None else job.checks) - {*job.warn})),
        *("flags", *deciding_flags(flags)),
    )
    return digest(*parts)[:12]


def _machine(flags: Sequence[str]) -> list[str]:
    """The platform, and the variables by which the legs of a CI matrix differ."""
    inherited = (found[1] for flag in flags if (found := re.fullmatch(r"--\w+_env=(\w+)", flag)))
    settings = [
        f"--test_env={name}={os.environ[name]}"
        for name in sorted({*_TOOL_VARIABLES, *inherited} & os.environ.keys())
        # A secret's value may be new in every run.
        if not _RUNNER_VARIABLE.fullmatch(name) and MASK not in mask_flag(f"{name}=x")
    ]
    bazel = os.path.basename(os.environ.get("BZLYARD_BAZEL") or "bazel")
    return [sys.platform, os.uname().machine, bazel, *fingerprint_flags(settings)]


def _edits(git: Git, commit: str, root: Path) -> list[ChangedPath]:
    """What differs from the commit, less the lock and the links that Bazel writes."""

    def is_bazels(path: str) -> bool:
        is_lock = path.endswith("MODULE.bazel.lock")
        return bool(BAZELS_OWN.fullmatch(path)) and (is_lock or (root / path).is_symlink())

    return [change for change in changes_since(git, commit, root) if not is_bazels(change.path)]


def _tree(git: Git, commit: str, root: Path, graph: Graph) -> str:
    """The commit, or a digest of it with its edits; empty if the edits cannot be read."""
    changes = _edits(git, commit, root)
    # The logs and reports that a user writes beside the sources are no edits, unless a target's.
    outputs = {c.path for c in changes if c.status == "added" and c.path.endswith(_OUTPUT_SUFFIXES)}
    outputs -= _sources(graph) if outputs else set()
    edits = [change.path for change in changes if change.path not in outputs]
    if not edits:
        return commit
    if len(edits) > _MAX_EDITED_FILES:
        return ""
    try:
        return digest(commit, *(digest(path, _contents(root / path)) for path in edits))
    except OSError:
        return ""


def _sources(graph: Graph) -> set[str]:
    """The checkout's BUILD and .bzl files, and the files that their targets name."""
    packages = [p for name, p in graph.packages.items() if graph.checkout_path(name) is not None]
    labels = {dep for target in graph.targets.values() for dep in target.deps}
    labels = (labels - graph.targets.keys()).union(*(package.loads for package in packages))
    return {*filter(None, map(graph.checkout_path, labels)), *(p.build_file for p in packages)}


def _files_digest(root: Path, paths: Iterable[str]) -> str:
    def of(path: str) -> str:
        try:
            return digest(path, _contents(root / path))
        except OSError:  # A folder, or a very large file.
            return path

    return digest(*map(of, sorted(paths)))


def _contents(path: Path) -> bytes:
    if path.is_symlink():
        return b"link " + os.fsencode(os.readlink(path))
    if not path.exists():
        return b"deleted"
    return (b"program " if os.access(path, os.X_OK) else b"file ") + read_bytes(path)
