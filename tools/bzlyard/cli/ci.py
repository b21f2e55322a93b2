"""`bzlyard ci`."""

import argparse
import difflib
import re
import signal
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base.errors import EXIT_CLEAN, UserError
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.flags import split_words, takes_value
from bzlyard.bazel.results import Problem, Status
from bzlyard.ci.early import early_tests
from bzlyard.ci.excuses import with_released_tests
from bzlyard.ci.from_history import last_green_commit, with_marks
from bzlyard.ci.gate import Interrupted, choose_statically, choose_with_bazel
from bzlyard.ci.jobs import Job, choose_job, read_jobs
from bzlyard.ci.plan import make_plan
from bzlyard.ci.proposal import Request, make_request
from bzlyard.ci.provenance import provenance_of, scope_of
from bzlyard.ci.rerun import failures_only
from bzlyard.ci.run import run_plan
from bzlyard.ci.shards import take_shard
from bzlyard.ci.skips import with_skip_findings
from bzlyard.cli.history_options import add_history_option, optional_history
from bzlyard.cli.options import workspace_from
from bzlyard.cli.output import note, print_json, print_lines
from bzlyard.cli.progress import live_progress
from bzlyard.cli.reporting import add_report_options, publish, save, tell_github
from bzlyard.graph.label import Label
from bzlyard.history.best_effort import BestEffortHistory
from bzlyard.history.runs import runs_of
from bzlyard.history.times import read_times
from bzlyard.report import wording
from bzlyard.report.model import Plan, Report
from bzlyard.report.provenance import MAX_SHARDS, Provenance, Shard
from bzlyard.report.reading import read_report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION...] [PATTERN...] [BAZEL_FLAG...] [-- BAZEL_FLAG...]"
    parser.epilog = (
        "Patterns default to the job's, or //...; a leading - subtracts. Any other flag, such as "
        "--test_filter=X, goes to Bazel. Put Bazel's own --config and --profile after --."
    )
    add = parser.add_argument
    narrow = parser.add_mutually_exclusive_group().add_argument
    narrow("--base", metavar="REV", help="run only what the change since REV affects")
    narrow("--since-green", action="store_true", help="take the last green commit as the base")
    narrow("--rerun-failed", metavar="REPORT", help="run only what failed in a report.json")
    add("--shard", metavar="I/N", type=_shard, help="run the I-th of N parts; see `shards merge`")
    add("--dry-run", action="store_true", help="check and print the plan; needs no Bazel")
    add("--job", metavar="NAME", help="a job of ci/jobs.yaml; default: the one named default")
    add("--list-jobs", action="store_true", help="list the jobs and stop")
    add("--pool", metavar="NAME", action="append", help="only this pool's tests; repeatable")
    add(
        "--remote",
        metavar="ADDRESS",
        help="run on a Remote Execution service, or `local` for the cluster of `bzlyard rbe up`; "
        "Bazel's --remote_header, --tls_certificate and the like apply",
    )
    add("--gpus", metavar="N", type=_count, help="assume N GPUs here; default: look for them")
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
    add("--no-checks", action="store_true", help="only run the tests")
    add("--times", metavar="FILE", help="`history times` or a report.json, to balance the shards")
    add_history_option(parser)
    add_report_options(parser)
    parser.set_defaults(run=_run)
    # argparse would take the value in `--test_filter X` for a pattern, and lose the words' order.
    sort_words = partial(_parse, parser, parser.parse_known_args)
    parser.parse_known_args = sort_words  # type: ignore[method-assign,assignment]


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number, 0 or more, not {text!r}")
    return int(text)


def _shard(text: str) -> Shard:
    found = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        expected = f"I/N with 1 <= I <= N <= {MAX_SHARDS}, such as 1/4"
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
    return Shard(int(found[1]), int(found[2]))


def _parse(
    parser: argparse.ArgumentParser,
    parse: Callable[..., tuple[argparse.Namespace, list[str]]],
    words: Sequence[str],
    namespace: argparse.Namespace | None = None,
) -> tuple[argparse.Namespace, list[str]]:
    """Gives argparse the command's own options, and keeps the other words in `bazel_words`."""
    options = parser._option_string_actions
    ours: list[str] = []
    theirs: list[str] = []
    pending = list(reversed(words))
    while pending and (word := pending.pop()) != "--":
        name = word[:2] if word.startswith("-C") else word.partition("=")[0]
        if name in options:
            group, has_value = ours, word == name and options[name].nargs != 0
        else:
            group, has_value = theirs, takes_value(word)
            if name.startswith("--") and not takes_value(name):
                _refuse_if_ours(parser, name)
        group += [word, pending.pop()] if has_value and pending else [word]
    args, unknown = parse(ours, namespace)
    args.bazel_words = [*theirs, *reversed(pending)]
    return args, unknown


def _refuse_if_ours(parser: argparse.ArgumentParser, name: str) -> None:
    """Bazel's flags have no `-` in their names, and none is close to an option of this command."""
    options = parser._option_string_actions
    has_dash = bool(re.fullmatch(r"--\w+(-\w+)+", name))
    close = difflib.get_close_matches(name, options, 1, cutoff=0.6 if has_dash else 0.82)
    if close or has_dash:
        hint = f"did you mean {close[0]}?" if close else "put it after -- if it is Bazel's"
        parser.error(f"unknown option {name}; {hint}")


def _run(args: argparse.Namespace) -> int:
    if args.list_jobs:
        return _list_jobs(args)
    start = time.time()
    plan = Plan(job=args.job or "", shard=args.shard)
    unplanned = Report(plan, dry_run=args.dry_run, start=start)
    try:
        try:  # These two may lie in the folder that is about to be written.
            rerun = args.rerun_failed
            earlier = None if rerun is None else read_report(Path(args.directory, rerun))
            times = read_times(Path(args.directory, args.times)) if args.times else {}
        finally:
            # Whatever ends this run, the folder must not be left with an earlier run's verdict.
            save(replace(unplanned, errors=(Problem("", "the run did not finish"),)), args)
        workspace = _open_workspace(args)
        history = optional_history(args, workspace.root)
        request = _request(args, workspace, history, earlier)
        report = _plan_and_run(args, request, history, times, start) if request else None
    except UserError as error:
        failure = replace(unplanned, errors=(Problem(error.location, error.message),))
        save(failure, args)
        if args.github:
            tell_github(failure, Path(args.directory).resolve())
        raise
    except Interrupted as stop:
        return publish(replace(unplanned, signal=stop.signal), args, workspace.root)
    except KeyboardInterrupt:
        save(replace(unplanned, signal=int(signal.SIGINT)), args)
        raise
    if report is None:
        nothing = replace(plan, notes=(f"no test failed in {args.rerun_failed}",))
        return publish(replace(unplanned, plan=nothing), args, workspace.root)
    try:
        return publish(report, args, workspace.root)
    finally:
        # A cancelled job is about to be killed, and has no time to wait for a store.
        if not report.signal:
            history.record(runs_of(report))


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
                "take it from a dry run with `bzlyard shards plan`, and give each shard --base"
            )
        base = last_green_commit(history, workspace.root, scope_of(workspace, job))
        note(f"the last green commit is {base}" if base else "no green commit is known; all runs")
    if earlier:
        if split_words(args.bazel_words)[1]:
            raise UserError("--rerun-failed takes no patterns")
        if not (narrowed := failures_only(job, earlier, args.rerun_failed)):
            return None
        job = narrowed
    return make_request(workspace, job, base, name or "", remote=args.remote is not None)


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
    choice = with_released_tests(request, choice)
    if args.shard:
        choice = take_shard(choice, args.shard, times)
    planned, graph = make_plan(request, proposal, choice), proposal.loaded.graph
    source = Provenance()
    if args.shard or not args.dry_run:
        source = provenance_of(workspace, job, graph, partial=args.rerun_failed is not None)
    all_times = cache(lambda: {**history.times(), **times})
    saved_times = all_times() if planned.unaffected or planned.rerouted else {}
    run = partial(run_plan, workspace.root, job, planned, start=start, times=saved_times)
    if args.dry_run or not (planned.tests or planned.builds):
        return replace(run(dry_run=args.dry_run), run=source)
    if request.remote:
        from bzlyard.rbe.remote import require_workers

        require_workers(workspace, args.remote, planned.tests)
    pools = Counter(test.pool for test in planned.tests if test.status is Status.PLANNED)
    note(
        f"{wording.counted(len(planned.findings), 'finding')}; "
        f"running {wording.counted(pools.total(), 'test')}"
        + "".join(f", {number:,} on {pool}" for pool, number in pools.items())
    )
    first = early_tests(request, planned.tests, history, all_times)
    with live_progress(planned.tests) as listener:
        report = replace(run(listener=listener, first=first), run=source)
    report = with_skip_findings(request, graph, choice, report)
    return report if report.signal else with_marks(history, workspace.root, report)


def _with_arguments(workspace: Workspace, job: Job, args: argparse.Namespace) -> Job:
    """The job as the command line refines it."""
    flags, patterns = split_words(args.bazel_words)
    if all(pattern.startswith("-") for pattern in patterns):
        patterns = [*job.patterns, *patterns]
    if args.remote is not None:
        from bzlyard.rbe.remote import remote_flags

        flags = [*remote_flags(workspace, args.remote, [*job.bazel_flags, *flags]), *flags]
    return replace(
        job,
        patterns=tuple(patterns),
        flags=(*job.flags, *flags),
        pools=tuple(args.pool or job.pools),
        gpus=job.gpus if args.gpus is None else args.gpus,
        checks=() if args.no_checks else job.checks,
        require_all=args.require_all or job.require_all,
        build_all=args.build_all or job.build_all,
    )


def _list_jobs(args: argparse.Namespace) -> int:
    jobs = read_jobs(workspace_from(args))
    if args.format == "json":
        print_json({"jobs": [{"name": n, "description": j.description} for n, j in jobs.items()]})
    else:
        width = max(map(len, jobs), default=0)
        print_lines(f"{name:<{width}}  {job.description}".rstrip() for name, job in jobs.items())
    return EXIT_CLEAN
