"""`bzlyard trace`."""

import argparse
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, EXIT_TESTS_FAILED, UserError
from bzlyard.base.wording import counted
from bzlyard.bazel.execute import Outcome
from bzlyard.bazel.results import FAILURES, Status
from bzlyard.ci.gate import Interrupted, choose_statically, choose_with_bazel
from bzlyard.ci.jobs import choose_job
from bzlyard.ci.plan import make_plan
from bzlyard.ci.proposal import make_request
from bzlyard.ci.recording import Recorded, Recording
from bzlyard.ci.shards import take_shard
from bzlyard.cli.job_options import add_job_options, job_with_arguments, parse_shard
from bzlyard.cli.options import add_format, workspace_from
from bzlyard.cli.output import note, print_json, print_lines
from bzlyard.cli.progress import live_progress
from bzlyard.trace.combine import merge
from bzlyard.trace.model import Summary
from bzlyard.trace.store import Trace


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", metavar="FILE", required=True, help="the trace; one that exists is refreshed")
    add("--fresh", action="store_true", help="keep nothing of the trace that FILE holds")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--lcov", metavar="DIR", help="run nothing; read what `bazel coverage` left in DIR")
    source("--merge", metavar="FILE", action="append", help="run nothing; join traces; repeatable")
    add("--shard", metavar="I/N", type=parse_shard, help="trace the I-th of N parts; see --merge")
    add_job_options(parser)
    add_format(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    output = Path(args.directory, args.output)
    if output.is_dir():
        raise UserError("--output takes a file, and this is a folder", str(output))
    if args.merge:
        # A shell's wildcard leaves all but the first file among the other words.
        paths = [Path(args.directory, name) for name in (*args.merge, *args.bazel_words)]
        recorded = Recorded(merge(paths, output), Outcome([], []))
    else:
        try:
            recorded = _record(args, output)
        except Interrupted as stop:
            recorded = Recorded(None, Outcome([], [], stop.signal))
    for error in recorded.outcome.errors:
        note(f"error: {error}")
    if recorded.summary is None:
        note(f"{output} is as it was, since the run did not finish")
        return 128 + recorded.outcome.signal if recorded.outcome.signal else EXIT_CANNOT_RUN
    _print(recorded.summary, recorded.reused, args)
    statuses = {result.status for result in recorded.outcome.results}
    if Status.ERROR in statuses:
        return EXIT_CANNOT_RUN
    return EXIT_TESTS_FAILED if statuses & FAILURES else EXIT_CLEAN


def _record(args: argparse.Namespace, output: Path) -> Recorded:
    workspace = workspace_from(args)
    job = job_with_arguments(workspace, choose_job(workspace, args.job), args)
    job = replace(job, checks=(), trace="")
    request = make_request(workspace, job, None, remote=args.remote is not None)
    is_refresh = output.exists() and output.stat().st_size and not args.fresh
    if is_refresh:
        try:
            Trace(output)
        except UserError as error:
            raise UserError(f"{error.message}; --fresh replaces it", error.location) from None
    recording = Recording(request)
    choose = choose_statically if args.lcov else partial(choose_with_bazel, progress=live_progress)
    proposal, choice = recording.choose(choose, output if is_refresh else None)
    if recording.why_not_reused:
        note(f"nothing of {output} is kept: {recording.why_not_reused}")
    if args.shard:
        choice = take_shard(choice, args.shard, {})
        recording.keep_only(choice.tests)
    if choice.errors:
        return Recorded(None, Outcome([], list(choice.errors)))
    if args.lcov is not None:
        return recording.read_coverage(choice.tests, Path(args.directory, args.lcov), output)
    planned = make_plan(request, proposal, choice)
    tests = [test for test in planned.tests if recording.lacks(test.label)]
    if request.remote:
        from bzlyard.rbe.remote import require_workers

        require_workers(workspace, args.remote, tests)
    running = sum(test.status is Status.PLANNED for test in tests)
    note(f"tracing {running:,} of {counted(len(planned.tests), 'test')}")
    with live_progress(tests) as listener:
        return recording.run(planned._replace(tests=tests), output, listener)


def _print(summary: Summary, reused: int, args: argparse.Namespace) -> None:
    functions = sum(file.functions for file in summary.files)
    if args.format == "json":
        fields = {"commit": summary.commit, "configuration": summary.configuration}
        counts = {"files": len(summary.files), "functions": functions, "reused": reused}
        tests = {"tests": sorted(t.label for t in summary.tests), "untraced": summary.untraced}
        print_json(fields | counts | tests)
        return
    kept = f", {reused:,} of them kept from before" if reused else ""
    lines = [f"{label} has no trace: {why}" for label, why in sorted(summary.untraced.items())]
    print_lines(
        [
            *lines,
            f"{args.output}: {counted(len(summary.tests), 'test')}{kept}; "
            f"{counted(functions, 'function')} of commit {summary.commit[:12]}",
        ]
    )
