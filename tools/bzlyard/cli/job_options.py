"""The arguments with which `ci` and `trace` choose a job and pass words on to Bazel."""

import argparse
import re
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from bzlyard.base.workspace import Workspace
from bzlyard.bazel.flags import is_known, split_words, takes_value
from bzlyard.ci.jobs import Job
from bzlyard.report.provenance import MAX_SHARDS, Shard

_JOB_COUNT = re.compile(r"\d|auto|HOST_")


def add_job_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION...] [PATTERN...] [BAZEL_FLAG...] [-- BAZEL_FLAG...]"
    parser.epilog = (
        "Patterns default to the job's, or //...; a leading - subtracts. Any other flag, such as "
        "--test_filter=X, goes to Bazel. Put Bazel's own --config and --profile after --."
    )
    add = parser.add_argument
    add("--job", metavar="NAME", help="a job of ci/jobs.yaml; default: the one named default")
    add("--pool", metavar="NAME", action="append", help="only this pool's tests; repeatable")
    add(
        "--remote",
        metavar="ADDRESS",
        help="run on a Remote Execution service, or `local` for the cluster of `bzlyard rbe up`; "
        "Bazel's --remote_header, --tls_certificate and the like apply",
    )
    add("--gpus", metavar="N", type=_count, help="assume N GPUs here; default: look for them")
    # argparse would take the value in `--test_filter X` for a pattern, and lose the words' order.
    sort_words = partial(_parse, parser, parser.parse_known_args)
    parser.parse_known_args = sort_words  # type: ignore[method-assign,assignment]


def job_with_arguments(workspace: Workspace, job: Job, args: argparse.Namespace) -> Job:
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
    )


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number, 0 or more, not {text!r}")
    return int(text)


def parse_shard(text: str) -> Shard:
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
            if not is_known(name):
                _refuse_if_ours(parser, name)
        group += [word, pending.pop()] if has_value and pending else [word]
        if name == "--jobs" and not _JOB_COUNT.match(value := group[-1].removeprefix("--jobs=")):
            parser.error(f"Bazel's --jobs takes a number; did you mean --job {value}?")
    args, unknown = parse(ours, namespace)
    args.bazel_words = [*theirs, *reversed(pending)]
    return args, unknown


def _refuse_if_ours(parser: argparse.ArgumentParser, name: str) -> None:
    """A long flag of Bazel has two dashes, none in its name, and is far from our options."""
    if not re.fullmatch(r"--?[^\W\d][\w-]*\w", name):
        return  # A pattern, a flag of one letter, or a Starlark flag.
    import difflib

    options, bare = parser._option_string_actions, name.lstrip("-")
    meant = f"--{bare.lower().replace('_', '-')}"
    is_malformed = "-" in bare or not name.startswith("--")
    close = [o for o in options if o.startswith(meant) or sorted(o) == sorted(meant)]
    close = close or difflib.get_close_matches(meant, options, 1, 0.6 if is_malformed else 0.8)
    if close or is_malformed:
        hint = f"did you mean {close[0]}?" if close else "put it after -- if it is Bazel's"
        parser.error(f"unknown option {name}; {hint}")
