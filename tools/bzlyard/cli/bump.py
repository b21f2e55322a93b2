"""`bzlyard bump`."""

import argparse
import posixpath
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from bzlyard.base.errors import UserError
from bzlyard.base.signals import termination_as_interrupt
from bzlyard.bump.model import BumpRequest, BumpStatus, UpdateOutcome, exit_code
from bzlyard.bump.run import bump, list_outdated
from bzlyard.cli.options import add_format, workspace_from
from bzlyard.cli.output import note, print_json, print_lines
from bzlyard.cli.tables import aligned
from bzlyard.cli.upstream import (
    access_from,
    add_upstream_options,
    prover_from,
)
from bzlyard.pins.checksums import parse_checksum


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="default: everything that is outdated")
    add("--to", metavar="VERSION", help="a version, tag, commit or branch; default: the newest")
    add("--dry-run", action="store_true", help="only list what is outdated")
    add("--no-test", action="store_true", help="do not run the affected tests")
    add("--ignore-broken", action="store_true", help="overlook tests that fail without it too")
    add("--no-commit", action="store_true", help="leave the edits in the working tree")
    add("--no-lock", action="store_true", help="leave MODULE.bazel.lock as it is")
    add("--group", metavar="NAME", default="", help="put all the bumps into one commit")
    add("--system", choices=("module", "workspace"), default="", help="move only this one's pins")
    add("--in", dest="within", metavar="DIR", action="append", help="only Python pins in DIR")
    add("--sha256", metavar="HEX", default="", help="the hash that the new archive must have")
    add("--drop-patch", metavar="PATH", action="append", help="drop this patch too; repeatable")
    add("--skip-patches", action="store_true", help="neither check nor rebase the patches")
    add("--push", action="store_true", help="push each branch")
    add("--pull-request", action="store_true", help="push, and open or update a pull request")
    add("--remote", metavar="NAME", default="origin", help="where to push; default: origin")
    add_upstream_options(parser)
    add_format(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    request, workspace = _request(args), workspace_from(args)
    access = access_from(args, workspace)
    with termination_as_interrupt():
        if args.dry_run:
            outcomes = list_outdated(workspace, request, access)
        else:
            outcomes = bump(workspace, request, access, prover_from(args, workspace))
    if args.format == "json":
        print_json({"bumps": outcomes})
    else:
        print_lines(_text(outcomes))
    for outcome in outcomes:
        if outcome.status in (
            BumpStatus.ERROR,
            BumpStatus.CONFLICT,
            BumpStatus.FAILED,
            BumpStatus.UNPROVEN,
        ):
            note(f"error: {outcome.location}: {outcome.name}: {outcome.message}")
    if not outcomes:
        note("nothing is outdated" if args.dry_run else "nothing to bump")
    return exit_code(outcomes)


def _request(args: argparse.Namespace) -> BumpRequest:
    names = tuple(dict.fromkeys(args.names))
    if args.to is not None and not (args.to.strip() and names):
        raise UserError("--to needs a version and a NAME, as in `bzlyard bump zlib --to 1.3.1`")
    if (args.sha256 or args.drop_patch) and len(names) != 1:
        raise UserError("--sha256 and --drop-patch are for one NAME")
    checksum = parse_checksum(args.sha256)
    if args.sha256 and (checksum is None or checksum.algorithm != "sha256"):
        raise UserError("--sha256 takes 64 hexadecimal digits")
    if args.no_commit and (args.push or args.pull_request):
        raise UserError("with --no-commit there is nothing to push; leave one of them out")
    return BumpRequest(
        names=names,
        to=(args.to or "").strip(),
        system=args.system,
        directories=tuple(posixpath.normpath(f"./{d}") for d in args.within or ()),
        sha256=args.sha256,
        group=args.group,
        drop_patches=tuple(args.drop_patch or ()),
        skip_patches=args.skip_patches,
        run_patch_cmds=args.run_patch_cmds,
        test=not args.no_test,
        ignore_broken=args.ignore_broken,
        lock=not args.no_lock,
        commit=not args.no_commit,
        push=args.push or args.pull_request,
        pull_request=args.pull_request,
        remote=args.remote,
        dry_run=args.dry_run,
    )


def _text(outcomes: Sequence[UpdateOutcome]) -> Iterator[str]:
    rows = [
        (o.name, o.old or "-", o.new or "-", o.status, o.pull_request or o.branch or o.location)
        for o in outcomes
    ]
    header, *lines = aligned([("NAME", "FROM", "TO", "STATUS", "WHERE"), *rows])
    yield from [header] if rows else []
    for line, outcome in zip(lines, outcomes, strict=True):
        yield line
        yield from (textwrap.indent(text, "  ") for text in _details(outcome) if text)


def _details(outcome: UpdateOutcome) -> Iterator[str]:
    yield outcome.message
    for patch in outcome.patches:
        yield from (
            f"{patch.action} {patch.patch}: {patch.message}",
            textwrap.indent(patch.hunk, "  "),
        )
    yield from outcome.notes
    if counts := Counter(status.replace("_", " ") for status in outcome.tests.values()):
        yield "tests: " + ", ".join(f"{count:,} {status}" for status, count in counts.items())
    yield textwrap.indent(outcome.log, "  ")
