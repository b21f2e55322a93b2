"""`bzlyard fetch`."""

import argparse
from collections import Counter

from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, UserError
from bzlyard.base.signals import termination_as_interrupt
from bzlyard.cli.options import add_format, workspace_from
from bzlyard.cli.output import note, print_json, print_lines
from bzlyard.cli.upstream import access_from, add_source_options
from bzlyard.pins.fetch.run import DEFAULT_MIB, Fetcher, FetchStatus


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="default: the repositories that the checkout uses")
    add(
        "--max-mib",
        type=int,
        default=DEFAULT_MIB,
        metavar="N",
        help=f"with no names, skip downloads larger than this (default: {DEFAULT_MIB})",
    )
    add("--job", metavar="NAME", help="take registries and distdirs from this job's flags")
    add_source_options(parser)
    add_format(parser)
    parser.set_defaults(run=_run, bazel_flag=None)


def _run(args: argparse.Namespace) -> int:
    if args.max_mib < 1:
        raise UserError("--max-mib must be at least 1")
    workspace = workspace_from(args)
    fetcher = Fetcher(workspace, access_from(args, workspace), run_commands=args.run_patch_cmds)
    with termination_as_interrupt():
        outcomes = (
            fetcher.fetch_named(args.names) if args.names else fetcher.fetch_used(args.max_mib)
        )
    if args.format == "json":
        print_json({"repositories": outcomes})
    else:
        print_lines(
            f"{o.status:<8}@{o.name} {o.version}".rstrip() + (f": {o.message}" * bool(o.message))
            for o in outcomes
        )
    for outcome in outcomes:
        if outcome.status is FetchStatus.FAILED and args.format == "json":
            note(f"error: @{outcome.name}: {outcome.message}")
    counts = Counter(outcome.status for outcome in outcomes)
    note(", ".join(f"{counts[s]} {s}" for s in FetchStatus if counts[s]) or "nothing to fetch")
    return EXIT_CANNOT_RUN if counts[FetchStatus.FAILED] else EXIT_CLEAN
