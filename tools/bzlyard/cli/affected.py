"""`bzlyard affected`."""

import argparse
from collections.abc import Iterator

from bzlyard.affected.selection import Selection
from bzlyard.affected.wording import caveats
from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN
from bzlyard.bazel.flags import split_words
from bzlyard.ci.jobs import choose_job, jobs_file, read_jobs
from bzlyard.ci.selection import Selected, compare
from bzlyard.cli.options import add_format, add_patterns, workspace_from
from bzlyard.cli.output import note, note_errors, print_json, print_lines

# No valid target pattern, so `bzlyard affected | xargs bazel test` fails too.
_FAILURE_LINE = "//bzlyard-affected-failed::see-stderr"
_FIELDS = (
    *("everything", "targets", "tests", "notes", "changed", "merge_base"),
    *("guesses", "unaccounted", "blind_spots", "already_broken"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_patterns(parser)
    parser.add_argument(
        "--base", required=True, metavar="REV", help="compare with the merge base of REV and HEAD"
    )
    parser.add_argument(
        "--targets", action="store_true", help="list every affected target, not only the tests"
    )
    parser.add_argument("--why", action="store_true", help="show the chain from the change to each")
    parser.add_argument(
        "--job", metavar="NAME", help="use the patterns, configs and profile of this job"
    )
    add_format(parser)
    parser.epilog = "Flags after -- are those that Bazel will get, such as --config=asan."
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    try:
        (graph, _), selection, *_ = _compare(args)
    except BaseException as error:
        _print_failure(args.format, str(error))
        raise
    if errors := graph.errors:
        note_errors(errors)
        note("mend these packages, or leave them out with a pattern such as -//broken/...")
        _print_failure(args.format, "some packages do not load", errors=errors)
        return EXIT_CANNOT_RUN
    labels = selection.targets if args.targets else selection.tests
    if args.format == "json":
        chains = {"chains": {label: selection.chain(label) for label in labels}} if args.why else {}
        print_json({field: getattr(selection, field) for field in _FIELDS} | chains)
    else:
        print_lines(_explained(selection, labels) if args.why else labels)
    for text in (*selection.notes, *caveats(selection)):
        note(text)
    note(
        f"changed files: {len(selection.changed)}; affected targets: {len(selection.targets)}; "
        f"affected tests: {len(selection.tests)}"
    )
    return EXIT_CLEAN


def _compare(args: argparse.Namespace) -> Selected:
    workspace = workspace_from(args)
    flags, patterns = split_words(args.patterns)
    if args.job is None and flags:
        return compare(workspace, args.base, patterns, flags)
    if args.job is None:
        flags = [flag for job in read_jobs(workspace).values() for flag in job.bazel_flags]
        return compare(workspace, args.base, patterns, flags, any_config=True)
    job = choose_job(workspace, args.job)
    if all(pattern.startswith("-") for pattern in patterns):
        patterns = [*job.patterns, *patterns]
    workspace = workspace._replace(profile=workspace.profile or job.profile)
    return compare(workspace, args.base, patterns, [*job.bazel_flags, *flags], jobs_file(workspace))


def _explained(selection: Selection, labels: tuple[str, ...]) -> Iterator[str]:
    for label in labels:
        first, *rest = selection.chain(label)
        yield from (label, f"  {first}", *(f"  -> {step}" for step in rest))


def _print_failure(form: str, message: str, **more: object) -> None:
    """An empty stdout, or an empty list, would read as "no tests"."""
    if form == "json":
        print_json({"error": message.encode(errors="replace").decode(), **more})
    else:
        print_lines([_FAILURE_LINE])
