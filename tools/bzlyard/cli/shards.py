"""`bzlyard shards`."""

import argparse
import json
import math
from collections.abc import Sequence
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
from bzlyard.report.model import Report
from bzlyard.report.provenance import MAX_SHARDS
from bzlyard.report.reading import REPORT_FILE, find_reports, read_report
from bzlyard.vcs.git import Git

_UNTIMED_SECONDS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)

    command = add_subcommand(commands, "merge", "merge shards' reports into one verdict", _merge)
    reports = f"a {REPORT_FILE}, or a folder with such files in or below it"
    command.add_argument("reports", nargs="+", metavar="REPORT", help=reports)
    commit = "the commit that the shards must be of; default: HEAD, in a clone that has theirs"
    command.add_argument("--commit", metavar="REV", help=commit)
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
    merged = merge_reports(reports, errors, _commit(args, [report for _, report in reports]))
    root = find_root(start.resolve())
    code = publish(merged, args, root or start.resolve())
    # Shards that do not belong together are still true runs, each of its own commit.
    finished = [merged] if merged.run.id else [report for _, report in reports if report.run.id]
    optional_history(args, root).record([run for report in finished for run in runs_of(report)])
    return code


def _commit(args: argparse.Namespace, reports: Sequence[Report]) -> str:
    """The commit to be judged. A folder may still hold a whole set of an earlier one's reports."""
    git = Git.find(Path(args.directory))
    if args.commit:
        return str((git and git.commit(args.commit)) or args.commit)
    is_their_clone = git and reports and git.commit(reports[0].run.commit)
    return (git and is_their_clone and git.commit("HEAD")) or ""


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
