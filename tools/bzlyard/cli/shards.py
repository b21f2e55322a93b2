"""`bzlyard shards`."""

import argparse
import json
import math
from pathlib import Path
from statistics import median

from bzlyard.base.errors import EXIT_CLEAN, UserError
from bzlyard.base.workspace import find_root
from bzlyard.bazel.results import Problem
from bzlyard.cli.history_options import add_history_option, optional_history
from bzlyard.cli.options import add_format, add_subcommand, duration_value, whole_number
from bzlyard.cli.output import print_json, print_lines
from bzlyard.cli.reporting import add_report_options, publish
from bzlyard.history.runs import runs_of
from bzlyard.history.times import read_times
from bzlyard.report.merge import merge_reports
from bzlyard.report.provenance import MAX_SHARDS
from bzlyard.report.reading import REPORT_FILE, find_reports, read_report

_UNTIMED_SECONDS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)

    command = add_subcommand(commands, "merge", "merge shards' reports into one verdict", _merge)
    reports = f"a {REPORT_FILE}, or a folder with such files in or below it"
    command.add_argument("reports", nargs="+", metavar="REPORT", help=reports)
    add_report_options(command)
    add_history_option(command)

    command = add_subcommand(commands, "plan", "say how many shards a dry run calls for", _plan)
    add = command.add_argument
    add("plan", metavar="REPORT", help="the report of `bzlyard ci --dry-run`")
    add("--times", metavar="FILE", help="what `bzlyard history times` wrote, or a report")
    work = "the sum of test times that a shard should get; default: 30m"
    add("--work", metavar="TIME", type=duration_value, default="30m", help=work)
    add("--max", metavar="N", type=whole_number(1, MAX_SHARDS), default=16, help="default: 16")
    add_format(command)


def _merge(args: argparse.Namespace) -> int:
    start = Path(args.directory)
    own = None if args.report is None else (start / args.report / REPORT_FILE).resolve()
    reports, errors = [], []
    for path in find_reports([start / given for given in args.reports]):
        try:
            report = read_report(path, verify=True)
        except UserError as error:
            errors.append(Problem(error.location, error.message))
            continue
        if path.resolve() != own:  # Else it is what an earlier merge wrote.
            reports.append((str(path), report))
        elif report.plan.shard:
            raise UserError("--report would overwrite this shard's report", str(path))
    merged = merge_reports(reports, errors)
    root = find_root(start.resolve())
    code = publish(merged, args, root or start.resolve())
    if merged.shards:
        optional_history(args, root).record(runs_of(merged))
    return code


def _plan(args: argparse.Namespace) -> int:
    plan = read_report(Path(args.directory, args.plan)).plan
    times = read_times(Path(args.directory, args.times)) if args.times else {}
    labels = [label for pool in plan.pools for label in pool.tests]
    timed = [times[label] for label in labels if label in times]
    guess = median(timed) if timed else _UNTIMED_SECONDS
    seconds = sum(timed) + guess * (len(labels) - len(timed))
    count = max(1, min(math.ceil(seconds / args.work), args.max, len(labels)))
    shards = [f"{index}/{count}" for index in range(1, count + 1)]
    base = plan.merge_base or plan.base
    if not base.isprintable():
        raise UserError(f"{base!r} is no revision", args.plan)
    if args.format == "json":
        print_json({"count": count, "shards": shards, "base": base, "seconds": round(seconds, 3)})
    else:
        listed = json.dumps(shards, separators=(",", ":"))
        print_lines([f"count={count}", f"shards={listed}", f"base={base}"])
    return EXIT_CLEAN
