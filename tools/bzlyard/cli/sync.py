"""`bzlyard sync`."""

import argparse
import os
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.base.signals import termination_as_interrupt
from bzlyard.base.workspace import Workspace, find_root
from bzlyard.cli.options import add_format, workspace_from
from bzlyard.cli.output import note, print_json, print_lines
from bzlyard.cli.progress import live_progress
from bzlyard.github.markdown import code
from bzlyard.github.repository import connect
from bzlyard.sync import refs, summary
from bzlyard.sync.flow import Fork, sync_branch
from bzlyard.sync.gate import GateOptions
from bzlyard.sync.model import SyncResult, SyncStatus, Tag, exit_code
from bzlyard.sync.rules import Method, Overrides, SyncRule, choose_rules
from bzlyard.vcs.commits import Commits
from bzlyard.vcs.git import Git


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The rules come from .github/pull.yml. With none, the current branch is merged with its "
        "namesake on the remote `upstream`. Nothing is pushed without --push or --pull-request."
    )
    add = parser.add_argument
    add("bases", nargs="*", metavar="BASE", help="the branches to sync; default: every rule's")
    add("--base", action="append", default=[], metavar="BASE", help="the same; repeatable")
    add("--upstream", metavar="WHERE[:BRANCH]", default="", help="a remote, owner or address")
    add("--method", choices=[str(m) for m in Method], help="default: the rule's, or else merge")
    add("--remote", metavar="NAME", default="origin", help="the fork's remote; default: origin")
    add("--push", action="store_true", help="sync the remote's branch directly")
    add("--pull-request", action="store_true", help="sync it through a GitHub pull request")
    add("--merge-unstable", action="store_true", help="do not wait for the pull request's checks")
    add("--test", action="store_true", help="sync only if the affected tests pass")
    add("--job", metavar="NAME", help="test with this job of ci/jobs.yaml; implies --test")
    add("--bazel-flag", action="append", default=[], metavar="FLAG", help="for --test; repeatable")
    add("--tags", action="store_true", help="also copy the upstream's new tags")
    add("--force-tags", action="store_true", help="--tags, and follow tags that were moved")
    add("--dry-run", action="store_true", help="fetch and report, and change nothing")
    add_format(parser, ("markdown",))
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    git = Git.containing(Path(args.directory).absolute())
    commits, upstream = Commits(git), args.upstream
    if upstream.startswith("."):
        upstream = os.path.abspath(os.path.join(args.directory, upstream))
    method = Method(args.method) if args.method else None
    rules = choose_rules(
        git, commits, Overrides([*args.bases, *args.base], upstream, method, args.merge_unstable)
    )
    gate = GateOptions(args.job, args.bazel_flag, live_progress) if args.test or args.job else None
    workspace = _workspace(args, git)
    if gate and workspace is None:
        raise UserError("--test needs a Bazel workspace; run inside one, or pass -C DIR")
    repo = connect(git, args.remote) if args.pull_request else None
    fork = Fork(git, commits, workspace, args.remote, args.push, repo, gate, args.dry_run, note)
    with termination_as_interrupt():
        branches = [sync_branch(fork, rule) for rule in rules]
    tags: list[Tag] = []
    try:
        if args.tags or args.force_tags:
            reached = [r for r, sync in zip(rules, branches, strict=True) if sync.upstream_commit]
            tags = _sync_tags(fork, reached, args.force_tags)
    finally:
        _print(branches, tags, args.format)
    return exit_code(branches, tags)


def _workspace(args: argparse.Namespace, git: Git) -> Workspace | None:
    """A fork need not be a Bazel workspace."""
    root = find_root(Path(args.directory).resolve())
    return workspace_from(args) if root and root.is_relative_to(git.top) else None


def _sync_tags(fork: Fork, rules: list[SyncRule], force: bool) -> list[Tag]:
    sources = (refs.locate(fork.git, r.source, fork.remote, fork.repo) for r in rules if r.source)
    target = fork.remote if fork.is_remote else None
    return [
        tag
        for source in dict.fromkeys(sources)
        for tag in refs.sync_tags(fork.git, source, target, force, fork.dry_run)
    ]


def _print(branches: list[SyncResult], tags: list[Tag], form: str) -> None:
    if form == "json":
        print_json({"branches": branches, "tags": tags})
    elif form == "markdown":
        print_lines(summary.markdown(sync) for sync in branches)
        print_lines(f"- {code(summary.tag_line(tag))}" for tag in tags)
    else:
        shown = [sync for sync in branches if sync.status is not SyncStatus.ERROR]
        print_lines(line for sync in shown for line in summary.text_lines(sync))
        print_lines(map(summary.tag_line, tags))
    for sync in branches:
        if sync.status is SyncStatus.ERROR:
            note(f"error: {sync.base} from {sync.upstream}: {sync.reason}")
