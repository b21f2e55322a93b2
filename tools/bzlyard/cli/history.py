"""`bzlyard history`."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base.errors import EXIT_CLEAN, UserError
from bzlyard.base.files import write_atomic
from bzlyard.base.wording import counted
from bzlyard.base.workspace import find_root
from bzlyard.cli.history_options import add_history_option, history_from
from bzlyard.cli.options import add_format, add_subcommand, whole_number, workspace_from
from bzlyard.cli.output import note, print_json, print_lines, table
from bzlyard.graph.label import Label
from bzlyard.graph.patterns import parse_pattern
from bzlyard.history import durations, lookups, recording, wording
from bzlyard.history.best_effort import within_deadline
from bzlyard.history.model import DEFAULT_WINDOW_DAYS, LabelRecord, Overview
from bzlyard.history.overview import label_record, overview
from bzlyard.history.quarantine import QUARANTINE_FILE, read_quarantine
from bzlyard.history.runs import runs_of
from bzlyard.history.store import Store
from bzlyard.history.times import render_times
from bzlyard.history.window import latest_days
from bzlyard.pools.spelling import suggestion
from bzlyard.report.reading import find_reports, read_report
from bzlyard.report.wording import duration
from bzlyard.vcs.git import Git

_SECTIONS = {
    "flaky": "list the tests that fail by chance",
    "quarantine": f"propose entries and removals for {QUARANTINE_FILE}",
    "newly_slow": "list the tests that have become slower",
    "slow": "list the slowest tests",
    "pools": "show how much each pool is used",
}
_LISTED_TESTS, _LISTED_RESULTS = 20, 100
_MAX_DAYS = 36_500
_EXPIRED_AT_ONCE = 50


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no COMMAND, it shows all of the first five."
    _add_question(parser)
    defaults = {"history": None, "days": DEFAULT_WINDOW_DAYS, "job": None, "limit": None}
    parser.set_defaults(run=_overview, sections=tuple(_SECTIONS), format="text", **defaults)
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND")
    for name, summary in _SECTIONS.items():
        command = add_subcommand(commands, name.replace("_", "-"), summary, _overview)
        command.set_defaults(sections=(name,))
        _add_question(command)

    command = add_subcommand(commands, "test", "show one test's latest results", _test)
    command.add_argument("label", metavar="LABEL")
    _add_question(command)

    command = add_subcommand(commands, "times", "export test times, for `ci --times`", _times)
    command.add_argument("--output", metavar="FILE", help="default: stdout")
    _add_window(command)

    command = add_subcommand(commands, "import", "record the runs of report.json files", _import)
    reports = "a report.json, or a folder with such files in or below it"
    command.add_argument("reports", nargs="+", metavar="REPORT", help=reports)
    command.add_argument("--commit", metavar="REV", help="the commit of reports that name none")
    add_history_option(command, argparse.SUPPRESS)
    add_format(command)

    command = add_subcommand(commands, "expire", "delete the runs that are too old", _expire)
    days = whole_number(1, _MAX_DAYS)
    command.add_argument("--keep-days", metavar="N", type=days, help="change the store's rule")
    add_history_option(command, argparse.SUPPRESS)


def _add_window(parser: argparse.ArgumentParser) -> None:
    """The options have no default here, so that they may stand before or after a subcommand."""
    add_history_option(parser, argparse.SUPPRESS)
    add = parser.add_argument_group("runs", argument_default=argparse.SUPPRESS).add_argument
    days = f"look N days back from the newest run; default: {DEFAULT_WINDOW_DAYS}"
    add("--days", metavar="N", type=whole_number(0, _MAX_DAYS), help=days)
    add("--job", metavar="NAME", help="only the runs of this job")


def _add_question(parser: argparse.ArgumentParser) -> None:
    _add_window(parser)
    add = parser.add_argument_group("output", argument_default=argparse.SUPPRESS).add_argument
    add("--format", choices=("text", "json", "html"), help="default: text")
    limit = f"the most rows of a list; default: {_LISTED_TESTS} tests or {_LISTED_RESULTS} results"
    add("--limit", metavar="N", type=whole_number(1, 1_000_000), help=f"{limit}, and all in JSON")


def _store(args: argparse.Namespace, *, must_exist: bool = True) -> Store:
    start = Path(args.directory).resolve()
    address = history_from(args, lambda: find_root(start) or workspace_from(args).root)
    if address is None:
        raise UserError("the history is off; name a store with --history")
    if must_exist and args.history and address.is_absent:
        raise UserError("there is no such file", str(address))
    return Store(address)


def _overview(args: argparse.Namespace) -> int:
    has_workspace = find_root(Path(args.directory).resolve())
    wanted = "quarantine" in args.sections and has_workspace
    quarantine = read_quarantine(workspace_from(args)) if wanted else {}
    limit, store = args.limit or _LISTED_TESTS, _store(args)
    with store.reading() as connection:
        found = overview(connection, args.days, args.job, quarantine, args.sections)
        if args.format == "html":
            from bzlyard.history.page import CHART_RESULTS, render_overview

            listed = (found.flaky, found.newly_slow, found.slow)
            charted = {
                label: lookups.past_results(connection, label, CHART_RESULTS, args.job, ran=True)
                for label in {test.label for tests in listed for test in tests[:limit]}
            }
    if args.format == "html":
        sys.stdout.write(render_overview(found, charted, limit))
    elif args.format == "json":
        lists = {name: getattr(found, name)[: args.limit] for name in args.sections}
        print_json({"days": found.days, "until": found.until, "runs": found.runs, **lists})
    else:
        print_lines([*_describe(found, args.sections, limit), wording.period(found)])
        note(f"history: {store.address}")
    return EXIT_CLEAN


def _describe(found: Overview, sections: Sequence[str], limit: int) -> Iterator[str]:
    for name in sections if found.runs or found.quarantine else ():
        title, describe = _DESCRIPTIONS[name]
        total = len(rows := getattr(found, name))
        yield f"{title}: none" if not total else f"{title}:"
        if total:
            yield from describe(replace(found, **{name: rows[:limit]}))
        if total > limit:
            yield f"  ... and {total - limit:,} more; --limit shows them"
        yield ""


def _flaky(found: Overview) -> Iterator[str]:
    rows = [(t.label, wording.flake_rate(t), wording.evidence(t)) for t in found.flaky]
    return table(("test", "flakes", "evidence"), rows)


def _proposals(found: Overview) -> Iterator[str]:
    yield from wording.new_entries(found.quarantine)
    removals = (proposal for proposal in found.quarantine if proposal.action == "remove")
    yield from (f"  # Remove {proposal.label}: {proposal.reason}." for proposal in removals)


def _newly_slow(found: Overview) -> Iterator[str]:
    rows = [
        (test.label, duration(test.seconds_before), duration(test.seconds), test.commit[:10])
        for test in found.newly_slow
    ]
    return table(("test", "before", "now", "since"), rows)


def _slow(found: Overview) -> Iterator[str]:
    rows = [
        (test.label, duration(test.seconds), f"{test.runs:,}", duration(test.total_seconds))
        for test in found.slow
    ]
    return table(("test", "a pass", "runs", "in all"), rows)


def _pools(found: Overview) -> Iterator[str]:
    rows = [
        (
            *(pool.name, f"{pool.runs:,}", f"{pool.failures:,}", wording.cache_hit_rate(pool)),
            *(duration(pool.seconds), duration(pool.queue_seconds) if pool.queue_seconds else "-"),
        )
        for pool in found.pools
    ]
    return table(("pool", "runs", "failed", "cache hits", "test time", "mean wait"), rows)


_DESCRIPTIONS: dict[str, tuple[str, Callable[[Overview], Iterator[str]]]] = {
    "flaky": ("Flaky tests", _flaky),
    "quarantine": (f"Proposed for {QUARANTINE_FILE}", _proposals),
    "newly_slow": ("Newly slow tests", _newly_slow),
    "slow": ("Slowest tests", _slow),
    "pools": ("Use by pool", _pools),
}


def _test(args: argparse.Namespace) -> int:
    is_absolute = args.label.startswith(("//", "@"))
    pattern = parse_pattern(args.label, "" if is_absolute else workspace_from(args).directory)
    if not pattern.name:
        raise UserError(f"{args.label} is not one test; write its label, such as //a:b_test")
    label = f"{pattern.package}:{pattern.name}"
    with _store(args).reading() as connection:
        record = label_record(connection, label, args.days, args.job, args.limit or _LISTED_RESULTS)
        others = set() if record.results else set(lookups.known_labels(connection)) - {label}
    if not record.results:
        raise UserError(f"no result of {label} is recorded{suggestion(label, others)}")
    if args.format == "html":
        from bzlyard.history.page import render_record

        sys.stdout.write(render_record(record))
    elif args.format == "json":
        print_json(record)
    else:
        print_lines([label, *_results(record), wording.verdict(record)])
    return EXIT_CLEAN


def _results(record: LabelRecord) -> Iterator[str]:
    rows = [
        (
            *(wording.moment(result.start), wording.commit(result), result.job or "-"),
            *(result.pool or "-", result.status.words, duration(result.seconds)),
            wording.remarks(result),
        )
        for result in record.results
    ]
    return table(("when (UTC)", "commit", "job", "pool", "status", "time", ""), rows)


def _times(args: argparse.Namespace) -> int:
    store = _store(args)

    def read() -> dict[Label, float]:
        with store.reading() as connection:
            return durations.usual_times(connection, latest_days(connection, args.days, args.job))

    # The job that plans shards waits for this, and must go on if the server is frozen.
    times = within_deadline(0, read)
    if args.output:
        write_atomic(Path(args.directory, args.output), render_times(times))
        note(f"wrote the times of {counted(len(times), 'test')} to {args.output}")
    else:
        sys.stdout.write(render_times(times).decode())
    return EXIT_CLEAN


def _import(args: argparse.Namespace) -> int:
    commit = args.commit and Git.containing(Path(args.directory)).commit(args.commit)
    if args.commit and not commit:
        raise UserError(f"git knows no commit {args.commit!r}")
    store, counts = (
        _store(args, must_exist=False),
        dict.fromkeys(("recorded", "known", "expired"), 0),
    )
    for path in find_reports(Path(args.directory, given) for given in args.reports):
        report = read_report(path)
        if commit and not report.run.commit:
            report = replace(report, run=replace(report.run, commit=commit, tree=commit))
        if not (runs := runs_of(report)):
            note(f"{path}: left out, as a dry run or a merge that failed")
        with store.writing() as connection:
            for run in runs:
                counts[recording.record_run(connection, run)] += 1
    if args.format == "json":
        print_json(counts)
    else:
        left = f"{counts['known']:,} were known, and {counts['expired']:,} too old to keep"
        print_lines([f"Recorded {counted(counts['recorded'], 'run')}; {left}."])
    return EXIT_CLEAN


def _expire(args: argparse.Namespace) -> int:
    store, total, deleted = _store(args), 0, _EXPIRED_AT_ONCE
    # Short transactions let the runs that end meanwhile be recorded.
    while deleted == _EXPIRED_AT_ONCE:
        with store.writing() as connection:
            kept = recording.keep_days(connection, args.keep_days)
            total += (deleted := recording.expire(connection, _EXPIRED_AT_ONCE))
    print_lines([f"Deleted {counted(total, 'run')}. The store keeps {counted(kept, 'day')}."])
    return EXIT_CLEAN
