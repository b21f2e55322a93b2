"""`bzlyard ci`."""

import argparse
import signal
import time
from collections import Counter
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base.errors import EXIT_CLEAN, UserError
from bzlyard.base.wording import counted
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.flags import split_words
from bzlyard.bazel.results import Problem, Status
from bzlyard.ci.early import early_tests
from bzlyard.ci.excuses import before_review
from bzlyard.ci.from_history import last_green_commit, with_marks
from bzlyard.ci.gate import Interrupted, choose_statically, choose_with_bazel
from bzlyard.ci.jobs import Job, choose_job, read_jobs
from bzlyard.ci.plan import make_plan
from bzlyard.ci.proposal import Request, make_request
from bzlyard.ci.provenance import after_the_run, provenance_of, scope_of
from bzlyard.ci.rerun import failures_only, with_what_is_left
from bzlyard.ci.run import run_plan
from bzlyard.ci.skips import with_skip_findings
from bzlyard.cli.history_options import add_history_option, optional_history
from bzlyard.cli.job_options import add_job_options, job_with_arguments, parse_shard
from bzlyard.cli.options import workspace_from
from bzlyard.cli.output import note, print_json, print_lines
from bzlyard.cli.progress import live_progress
from bzlyard.cli.reporting import add_report_options, publish, save, tell_github
from bzlyard.graph.label import Label
from bzlyard.history.best_effort import BestEffortHistory
from bzlyard.history.runs import runs_of
from bzlyard.history.times import read_times
from bzlyard.report.model import Plan, Report
from bzlyard.report.provenance import Provenance
from bzlyard.report.reading import REPORT_FILE, read_report


def configure(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add = parser.add_argument
    narrow = parser.add_mutually_exclusive_group().add_argument
    narrow("--base", metavar="REV", help="run only what the change since REV affects")
    narrow("--since-green", action="store_true", help="take the last green commit as the base")
    narrow("--rerun-failed", metavar="REPORT", help="run only what failed in a report.json")
    merged = "the change is merged, so its quarantine entries count; --since-green implies it"
    add("--post-submit", action="store_true", help=merged)
    add(
        "--shard",
        metavar="I/N",
        type=parse_shard,
        help="run the I-th of N parts; see `shards merge`",
    )
    add("--dry-run", action="store_true", help="check and print the plan; needs no Bazel")
    add("--list-jobs", action="store_true", help="list the jobs and stop")
    add(
        "--require-all",
        action="store_true",
        help="exit 2 if a test lacks its hardware; default in CI",
    )
    add(
        "--build-all",
        action="store_true",
        help="build the affected targets that no test needs, whatever the job or .bazelrc says",
    )
    add("--trace", metavar="FILE", help="run no test that cannot reach the change, by this trace")
    add("--audit-trace", action="store_true", help="run those too, and report any that fails")
    add("--no-checks", action="store_true", help="only run the tests")
    add("--times", metavar="FILE", help="`history times` or a report.json, to balance the shards")
    add_history_option(parser)
    add_report_options(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if args.list_jobs:
        return _list_jobs(args)
    start = time.time()
    plan = Plan(job=args.job or "", shard=args.shard)
    unplanned = Report(plan, dry_run=args.dry_run, start=start)
    rerun, earlier = args.rerun_failed, None

    def leave(unfinished: Report) -> None:
        """The folder must not keep an earlier verdict, but for the failures being run again."""
        if not (earlier and earlier.exit_code and _reruns_in_place(args)):
            save(unfinished, args)

    try:
        try:  # These two may lie in the folder that is about to be written.
            earlier = None if rerun is None else read_report(Path(args.directory, rerun))
            times = read_times(Path(args.directory, args.times)) if args.times else {}
        finally:
            leave(replace(unplanned, errors=(Problem("", "the run did not finish"),)))
        workspace = _open_workspace(args)
        history = optional_history(args, workspace.root)
        request = _request(args, workspace, history, earlier)
        report = _plan_and_run(args, request, history, times, start) if request else None
    except UserError as error:
        # With the base, the shards of a plan that failed meet the same error.
        asked = replace(plan, base=(args.base or "").encode(errors="replace").decode())
        failure = replace(unplanned, plan=asked, errors=(Problem(error.location, error.message),))
        leave(failure)
        if args.github:
            tell_github(failure, Path(args.directory).resolve())
        raise
    except Interrupted as stop:
        return publish(replace(unplanned, signal=stop.signal), args, workspace.root)
    except KeyboardInterrupt:
        leave(replace(unplanned, signal=int(signal.SIGINT)))
        raise
    if report is None:
        nothing = replace(plan, notes=(f"no test failed in {args.rerun_failed}",))
        return publish(replace(unplanned, plan=nothing), args, workspace.root)
    if earlier:
        report = with_what_is_left(report, earlier, rerun)
    try:
        return publish(report, args, workspace.root)
    finally:
        (history.record_later if report.signal else history.record)(runs_of(report))


def _reruns_in_place(args: argparse.Namespace) -> bool:
    if args.report is None:
        return False
    folder = Path(args.directory, args.report).resolve()
    return Path(args.directory, args.rerun_failed).resolve() in (folder, folder / REPORT_FILE)


def _open_workspace(args: argparse.Namespace) -> Workspace:
    try:
        return workspace_from(args)
    except UserError:
        if args.config and not {".", "/"} & set(args.config):
            note(f"for a config of Bazel's, write: bzlyard ci -- --config={args.config}")
        raise


def _request(
    args: argparse.Namespace,
    workspace: Workspace,
    history: BestEffortHistory,
    earlier: Report | None,
) -> Request | None:
    """None if there is no failure to run again."""
    name, base = args.job or (earlier and earlier.plan.job) or None, args.base
    job = _with_arguments(workspace, choose_job(workspace, name), args)
    if args.since_green:
        if args.shard:
            raise UserError(
                "the last green commit could change between shards; "
                "take it from a dry run with `bzlyard shards plan`, "
                "and give each shard --base and --post-submit"
            )
        base = last_green_commit(history, workspace.root, scope_of(workspace, job))
        note(f"the last green commit is {base}" if base else "no green commit is known; all runs")
    if earlier:
        if split_words(args.bazel_words)[1]:
            raise UserError("--rerun-failed takes no patterns")
        if not (narrowed := failures_only(job, earlier, args.rerun_failed)):
            return None
        job = narrowed
    request = make_request(workspace, job, base, name or "", remote=args.remote is not None)
    if args.post_submit or args.since_green:
        return request._replace(post_submit=True)
    return before_review(request)


def _plan_and_run(
    args: argparse.Namespace,
    request: Request,
    history: BestEffortHistory,
    times: Mapping[Label, float],
    start: float,
) -> Report:
    workspace, job = request.workspace, request.job
    if args.dry_run:
        proposal, choice = choose_statically(request)
    else:
        history.prepare()
        proposal, choice = choose_with_bazel(request, live_progress)
    if args.shard:
        from bzlyard.ci.shards import take_shard

        choice = take_shard(choice, args.shard, times)
    planned, graph = make_plan(request, proposal, choice), proposal.loaded.graph
    source = Provenance()
    if args.shard or not args.dry_run:
        is_partial = args.rerun_failed is not None or bool(planned.traced)
        source = provenance_of(workspace, job, graph, partial=is_partial, is_shard=bool(args.shard))
    all_times = cache(lambda: {**choice.traced_seconds, **history.times(), **times})
    saved_times = all_times() if planned.unaffected or planned.rerouted or planned.traced else {}
    run = partial(run_plan, workspace.root, job, planned, start=start, times=saved_times)
    if args.dry_run or not (planned.tests or planned.builds):
        return replace(run(dry_run=args.dry_run), run=source)
    if request.remote:
        from bzlyard.rbe.remote import require_workers

        require_workers(workspace, args.remote, planned.tests)
    pools = Counter(test.pool for test in planned.tests if test.status is Status.PLANNED)
    note(
        f"{counted(len(planned.findings), 'finding')}; "
        f"running {counted(pools.total(), 'test')}"
        + "".join(f", {number:,} on {pool}" for pool, number in pools.items())
    )
    first = early_tests(request, planned.tests, history, all_times)
    with live_progress(planned.tests) as listener:
        report = run(listener=listener, first=first)
    report = replace(report, run=after_the_run(source, workspace.root))
    report = with_skip_findings(request, graph, choice, report)
    return report if report.signal else with_marks(history, workspace.root, report)


def _with_arguments(workspace: Workspace, job: Job, args: argparse.Namespace) -> Job:
    trace = job.trace if args.trace is None else str(Path(args.directory, args.trace).absolute())
    if args.trace is not None and not Path(trace).is_file():
        raise UserError("there is no such file; `bzlyard trace` records one", args.trace)
    if args.audit_trace and not trace:
        raise UserError("--audit-trace needs --trace FILE, or a job with the key `trace`")
    return replace(
        job_with_arguments(workspace, job, args),
        checks=() if args.no_checks else job.checks,
        require_all=args.require_all or job.require_all,
        build_all=args.build_all or job.build_all,
        trace=trace,
        audit_trace=args.audit_trace or job.audit_trace,
    )


def _list_jobs(args: argparse.Namespace) -> int:
    jobs = read_jobs(workspace_from(args))
    if args.format == "json":
        print_json({"jobs": [{"name": n, "description": j.description} for n, j in jobs.items()]})
    else:
        width = max(map(len, jobs), default=0)
        print_lines(f"{name:<{width}}  {job.description}".rstrip() for name, job in jobs.items())
    return EXIT_CLEAN
