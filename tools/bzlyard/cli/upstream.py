"""The options of `bump`, `patches` and `fetch`: where sources come from, and how tests run."""

import argparse
import dataclasses
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.bump.proof import Prover
from bzlyard.bump.settings import make_access, read_settings
from bzlyard.ci.jobs import Job, choose_job
from bzlyard.cli.output import note
from bzlyard.cli.progress import live_progress
from bzlyard.pins.upstream.access import Access


def add_source_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sources").add_argument
    add("--distdir", metavar="DIR", action="append", help="look for archives here first")
    add("--registry", metavar="URL", action="append", help="in place of the registries in .bazelrc")
    add("--rewrite", metavar="FROM=TO", action="append", help="read addresses under FROM from TO")
    add("--offline", action="store_true", help="use only distdirs, the cache and file addresses")
    add(
        "--run-patch-cmds", action="store_true", help="run the checkout's patch_cmds and patch_tool"
    )


def add_upstream_options(parser: argparse.ArgumentParser) -> None:
    add_source_options(parser)
    add = parser.add_argument_group("tests").add_argument
    add("--job", metavar="NAME", help="test as this job of ci/jobs.yaml does")
    add("--bazel-flag", metavar="FLAG", action="append", help="as in --bazel-flag=--config=ci")
    add("--setup", metavar="COMMAND", default="", help="run it in the worktree before Bazel")


def access_from(args: argparse.Namespace, workspace: Workspace) -> Access:
    rewrites = {}
    for text in args.rewrite or ():
        old, _, new = text.partition("=")
        if not (old and new):
            raise UserError("write --rewrite FROM=TO, as in https://example.com/=file:///mirror/")
        rewrites[old] = new
    flags = _job(args, workspace).bazel_flags
    access = make_access(workspace, flags, rewrites=rewrites, offline=args.offline, tell=note)
    return dataclasses.replace(access, registries=tuple(args.registry or access.registries))


def prover_from(args: argparse.Namespace, workspace: Workspace) -> Prover:
    return Prover(_job(args, workspace), args.setup, live_progress, note)


def _job(args: argparse.Namespace, workspace: Workspace) -> Job:
    job = choose_job(workspace, args.job or read_settings(workspace).job or None)
    folders = [Path(args.directory, folder).absolute() for folder in args.distdir or ()]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"--distdir {folder} is not a folder")
    flags = [f"--distdir={folder}" for folder in folders]
    flags += [f"--registry={url}" for url in args.registry or ()]
    return replace(job, flags=(*job.flags, *flags, *(args.bazel_flag or ())))
