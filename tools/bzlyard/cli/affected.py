"""`bzlyard affected`."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bzlyard.affected.selection import Selection
from bzlyard.affected.wording import caveats
from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN
from bzlyard.bazel.flags import joined_words
from bzlyard.ci.jobs import choose_job, jobs_file, read_jobs
from bzlyard.ci.selection import Selected, compare
from bzlyard.cli.options import add_format, add_patterns, workspace_from
from bzlyard.cli.output import note, note_errors, print_json, print_lines

if TYPE_CHECKING:
    from bzlyard.ci.narrowing import Narrowed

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
    parser.add_argument(
        "--trace", metavar="FILE", help="drop the tests that cannot reach the change, by this trace"
    )
    add_format(parser)
    parser.epilog = "Flags after -- are those that Bazel will get, such as --config=asan."
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    try:
        selected = _compare(args)
        narrowed = None if args.trace is None else _narrow(args, selected)
    except BaseException as error:
        _print_failure(args.format, str(error))
        raise
    if errors := selected.loaded.graph.errors:
        note_errors(errors)
        note("mend these packages, or leave them out with a pattern such as -//broken/...")
        _print_failure(args.format, "some packages do not load", errors=errors)
        return EXIT_CANNOT_RUN
    selection, reasons = selected.selection, narrowed.reasons if narrowed else {}
    if narrowed:
        notes = (*selection.notes, *narrowed.use.notes())
        selection = selection._replace(tests=tuple(reasons), notes=notes)
    labels = selection.targets if args.targets else selection.tests
    if args.format == "json":
        fields = {field: getattr(selection, field) for field in _FIELDS}
        if args.why:
            fields["chains"] = {label: selection.chain(label) for label in labels}
        if narrowed:
            fields |= {"trace": narrowed.use} | ({"kept": reasons} if args.why else {})
        print_json(fields)
    else:
        print_lines(_explained(selection, labels, reasons) if args.why else labels)
    for text in (*selection.notes, *caveats(selection)):
        note(text)
    note(
        f"changed files: {len(selection.changed)}; affected targets: {len(selection.targets)}; "
        f"affected tests: {len(selection.tests)}"
    )
    return EXIT_CLEAN


def _compare(args: argparse.Namespace) -> Selected:
    workspace = workspace_from(args)
    flags, patterns = _split(args.patterns)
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


def _split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Bazel's flags and the patterns. A word with one dash, such as `-app:a`, subtracts."""
    joined = [word for word, _ in joined_words(words)]
    return [w for w in joined if w.startswith("--")], [w for w in joined if not w.startswith("--")]


def _narrow(args: argparse.Namespace, selected: Selected) -> "Narrowed":
    """The flags are those that `bzlyard trace` has with the same arguments."""
    from bzlyard.ci.narrowing import narrow

    workspace = workspace_from(args)
    job = choose_job(workspace, args.job)
    workspace = workspace._replace(profile=workspace.profile or job.profile)
    job = replace(
        job,
        patterns=tuple(pattern.text for pattern in selected.loaded.patterns),
        flags=(*job.flags, *_split(args.patterns)[0]),
    )
    path = Path(args.directory, args.trace)
    return narrow(workspace, job, path, selected.selection.tests, selected)


def _explained(
    selection: Selection, labels: tuple[str, ...], kept: Mapping[str, str]
) -> Iterator[str]:
    for label in labels:
        first, *rest = selection.chain(label)
        yield from (label, f"  {first}", *(f"  -> {step}" for step in rest))
        if label in kept:
            yield f"  kept: {kept[label]}"


def _print_failure(form: str, message: str, **more: object) -> None:
    """An empty stdout, or an empty list, would read as "no tests"."""
    if form == "json":
        print_json({"error": message.encode(errors="replace").decode(), **more})
    else:
        print_lines([_FAILURE_LINE])
