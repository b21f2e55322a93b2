"""`bzlyard ci`."""

import argparse
import difflib
import os
import re
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base.errors import EXIT_CLEAN, UserError
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.flags import split_words, takes_value
from bzlyard.bazel.results import Problem, Status
from bzlyard.ci.gate import Interrupted, choose_statically, choose_with_bazel
from bzlyard.ci.jobs import Job, choose_job, read_jobs
from bzlyard.ci.plan import make_plan
from bzlyard.ci.proposal import make_request
from bzlyard.ci.run import run_plan
from bzlyard.ci.timings import read_times
from bzlyard.cli.options import add_format, workspace_from
from bzlyard.cli.output import note, print_json, print_lines
from bzlyard.cli.progress import live_progress
from bzlyard.report import wording
from bzlyard.report.annotations import render_annotations
from bzlyard.report.markdown import render_markdown
from bzlyard.report.model import Plan, Report
from bzlyard.report.record import record
from bzlyard.report.text import render_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION...] [PATTERN...] [BAZEL_FLAG...] [-- BAZEL_FLAG...]"
    parser.epilog = (
        "Patterns default to the job's, or //...; a leading - subtracts. Any other flag, such as "
        "--test_filter=X, goes to Bazel. Put Bazel's own --config and --profile after --."
    )
    add = parser.add_argument
    add("--base", metavar="REV", help="run only what the change since REV affects")
    add("--dry-run", action="store_true", help="check and print the plan; needs no Bazel")
    add("--report", metavar="DIR", help="write JSON, JUnit XML, Markdown and HTML into DIR")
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
    add("--times", metavar="FILE", help="an earlier report.json, to time the tests left out")
    add("--github", action="store_true", help="write GitHub annotations and the step summary")
    add_format(parser, ("markdown", "junit"))
    parser.set_defaults(run=_run)
    # argparse would take the value in `--test_filter X` for a pattern, and lose the words' order.
    sort_words = partial(_parse, parser, parser.parse_known_args)
    parser.parse_known_args = sort_words  # type: ignore[method-assign,assignment]


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number, 0 or more, not {text!r}")
    return int(text)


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
    folder = None if args.report is None else Path(args.directory, args.report)
    unplanned = Report(Plan(job=args.job or ""), dry_run=args.dry_run, start=start)
    # Whatever ends this run, the folder must not be left with an earlier run's verdict.
    _save(replace(unplanned, errors=(Problem("", "the run did not finish"),)), folder)
    try:
        workspace = _open_workspace(args)
        report = _plan_and_run(args, workspace, start)
    except UserError as error:
        failure = replace(unplanned, errors=(Problem(error.location, error.message),))
        _save(failure, folder)
        if args.github:
            _tell_github(failure, Path(args.directory).resolve())
        raise
    except KeyboardInterrupt:
        _save(replace(unplanned, signal=int(signal.SIGINT)), folder)
        raise
    try:
        _save(report, folder)
        if args.github:
            _tell_github(report, workspace.root)
    finally:
        _print(report, args.format)
    if folder:
        note(f"report: {folder / 'report.html'}")
    return report.exit_code


def _open_workspace(args: argparse.Namespace) -> Workspace:
    try:
        return workspace_from(args)
    except UserError:
        if args.config and not {".", "/"} & set(args.config):
            note(f"for a config of Bazel's, write: bzlyard ci -- --config={args.config}")
        raise


def _plan_and_run(args: argparse.Namespace, workspace: Workspace, start: float) -> Report:
    job = _with_arguments(workspace, choose_job(workspace, args.job), args)
    times = read_times(Path(args.directory, args.times)) if args.times else {}
    is_remote = args.remote is not None
    request = make_request(workspace, job, args.base, args.job or "", remote=is_remote)
    choose = (
        choose_statically if args.dry_run else partial(choose_with_bazel, progress=live_progress)
    )
    try:
        planned = make_plan(request, *choose(request))
    except Interrupted as stop:
        return Report(Plan(job=request.name), signal=stop.signal, start=start)
    run = partial(run_plan, workspace.root, job, planned, start=start, times=times)
    if args.dry_run or not (planned.tests or planned.builds):
        return run(dry_run=args.dry_run)
    if is_remote:
        from bzlyard.rbe.remote import require_workers

        require_workers(workspace, args.remote, planned.tests)
    pools = Counter(test.pool for test in planned.tests if test.status is Status.PLANNED)
    note(
        f"{wording.counted(len(planned.findings), 'finding')}; "
        f"running {wording.counted(pools.total(), 'test')}"
        + "".join(f", {number:,} on {pool}" for pool, number in pools.items())
    )
    with live_progress(planned.tests) as listener:
        return run(listener=listener)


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


def _print(report: Report, form: str) -> None:
    if form == "text":
        print_lines(render_text(report))
        return
    if form == "json":
        print_json(record(report))
    elif form == "markdown":
        print_lines([render_markdown(report).rstrip()])
    else:
        from bzlyard.report.junit import render_junit

        print_lines([render_junit(report).rstrip()])
    for error in report.errors:
        note(f"error: {error}")


def _save(report: Report, folder: Path | None) -> None:
    if folder is not None:
        from bzlyard.report.folder import write_reports  # Jinja2 is slow to import.

        write_reports(report, folder)


def _tell_github(report: Report, root: Path) -> None:
    top = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
    prefix = f"{root.relative_to(top).as_posix()}/" if top in root.parents else ""
    for line in render_annotations(report, prefix):
        print(line, file=sys.stderr)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8", errors="replace") as file:
            file.write(render_markdown(report))
