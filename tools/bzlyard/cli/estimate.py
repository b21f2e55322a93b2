"""`bzlyard pools estimate`."""

import argparse
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from bzlyard.base.config import read_document
from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, UserError
from bzlyard.base.wording import counted
from bzlyard.base.workspace import Workspace
from bzlyard.cli.history_options import add_history_option, optional_history
from bzlyard.cli.options import add_format, add_patterns, duration_value, workspace_from
from bzlyard.cli.output import note, note_errors, print_json, print_lines, table
from bzlyard.graph.loading import load_graph
from bzlyard.graph.suites import tests_matching
from bzlyard.history.times import read_times
from bzlyard.pools.devices import stays_local
from bzlyard.pools.estimate import Estimate, estimate, fill_times
from bzlyard.pools.policy import BUILTIN, Policy, parse_policy, read_policy
from bzlyard.report.wording import duration

_DECLARED, _BUILTIN = "declared", "builtin"


def configure(command: argparse.ArgumentParser) -> None:
    add_patterns(command)
    add_format(command)
    command.add_argument(
        "--policy",
        metavar="FILE",
        action="append",
        default=[],
        help=f"a policy, `{_BUILTIN}`, or `{_DECLARED}` for today's exec_properties; "
        "give one to compare it with the workspace's, or two",
    )
    command.add_argument(
        "--times",
        metavar="FILE",
        action="append",
        default=[],
        help="times that replace the history's: a report.json or an export; repeatable",
    )
    add_history_option(command)
    command.add_argument(
        "--job", metavar="NAME", help="take only this job's times from the history"
    )
    command.add_argument(
        "--wall-time",
        metavar="TIME",
        type=duration_value,
        help="say how many workers each pool needs to end within TIME, such as 90s, 15m or 1h",
    )
    command.add_argument(
        "--default-seconds",
        metavar="N",
        type=_seconds,
        help="the time of a test that has none recorded; default: the median",
    )


def _seconds(text: str) -> float:
    try:
        if math.isfinite(value := float(text)) and 0 <= value <= 1e9:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds, not {text!r}")


def run(args: argparse.Namespace) -> int:
    workspace = workspace_from(args)
    if len(args.policy) > 2:
        raise UserError("give --policy once or twice")
    names = ["", *args.policy][-2:] if args.policy else [_DECLARED, ""]
    policies = [_policy(workspace, name, Path(args.directory)) for name in names]
    recorded = optional_history(args, workspace.root).times(args.job)
    for name in args.times:
        recorded |= read_times(Path(args.directory, name))
    loaded = load_graph(workspace, args.patterns, closure=True)
    tests = [test for test in tests_matching(*loaded) if not stays_local(test)]
    note_errors(loaded.graph.errors)
    if not tests:
        raise UserError("no test that may run remotely matches the patterns")
    timed = sum(test.label in recorded for test in tests)
    if not timed and args.default_seconds is None:
        raise UserError(
            "none of these tests has a recorded time; run `bzlyard ci`, "
            "or pass --times report.json or --default-seconds N"
        )
    times = fill_times(tests, recorded, args.default_seconds)
    estimates = [
        estimate(
            name or policy.source or _BUILTIN,
            policy,
            tests,
            times,
            declared=name == _DECLARED,
            wanted_seconds=args.wall_time,
        )
        for name, policy in zip(names, policies, strict=True)
    ]
    guess = next((times[test.label] for test in tests if test.label not in recorded), None)
    if args.format == "json":
        counts = {"tests": len(tests), "timed": timed, "default_seconds": guess}
        print_json({**counts, "estimates": estimates, "errors": loaded.graph.errors})
    else:
        rest = "" if guess is None else f"; each other one is taken as {duration(guess)}"
        scope = f"{timed:,} of {counted(len(tests), 'test')} have a recorded time{rest}."
        print_lines([*_describe(estimates), *_sizes(estimates[-1], args.wall_time), scope])
    for each in estimates:
        if each.unplaced:
            note(
                f"error: under {each.policy}, no pool can run "
                f"{counted(len(each.unplaced), 'test')}, such as {each.unplaced[0]}"
            )
    incomplete = loaded.graph.errors or any(each.unplaced for each in estimates)
    return EXIT_CANNOT_RUN if incomplete else EXIT_CLEAN


def _policy(workspace: Workspace, name: str, start: Path) -> Policy:
    if name in ("", _DECLARED):
        return read_policy(workspace)
    return BUILTIN if name == _BUILTIN else parse_policy(read_document(start / name, start))


def _describe(estimates: Sequence[Estimate]) -> Iterator[str]:
    head = ("pool", "tests", "workers", "GPU minutes", "wall time", "cost")
    for each in estimates:
        rows = [
            (p.name, f"{p.tests:,}", p.workers, *_figures(p.gpu_minutes, p.wall_minutes, p.cost))
            for p in each.pools
        ]
        total = ("(all)", "", "", *_figures(each.gpu_minutes, each.wall_minutes, each.cost))
        yield from (each.policy, *table(head, [*rows, total]), "")
    old, new = estimates
    yield (
        f"From {old.policy} to {new.policy}: "
        f"GPU minutes {_change(old.gpu_minutes, new.gpu_minutes)}, "
        f"wall time {_change(old.wall_minutes, new.wall_minutes)}, "
        f"cost {_change(old.cost, new.cost)}."
    )


def _sizes(estimate: Estimate, wanted: float | None) -> Iterator[str]:
    if wanted is None:
        return
    yield f"To end within {duration(wanted)} under {estimate.policy}:"
    for pool in estimate.pools:
        needs = f"{counted(pool.workers_needed or 0, 'worker')} (it has {pool.workers:,})"
        if round(wanted / 60, 4) < pool.longest_minutes:
            longest = duration(pool.longest_minutes * 60)
            needs += f", and still takes {longest}: give its longest test a higher shard_count"
        yield f"  {pool.name} needs {needs}"


def _figures(gpu_minutes: float, wall_minutes: float, cost: float) -> tuple[str, str, str]:
    return f"{gpu_minutes:,.1f}", duration(wall_minutes * 60), f"{cost:,.2f}"


def _change(old: float, new: float) -> str:
    if old == new:
        return "unchanged"
    return f"{new / old - 1:+.1%}" if old else "up from 0"
