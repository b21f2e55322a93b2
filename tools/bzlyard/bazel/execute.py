"""Builds and tests targets through Bazel, and returns their results."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.secrets import Masker
from bzlyard.bazel.events import BuildEvents
from bzlyard.bazel.flags import refuse_reserved
from bzlyard.bazel.invocation import Ended, Listener, exit_meaning, fits_pattern_file, invoke
from bzlyard.bazel.rc import effective_flags
from bzlyard.bazel.results import (
    BROKEN,
    EXCUSABLE,
    STOPPED_EARLY,
    WHOLE_BUILD,
    Problem,
    Result,
    Status,
)

# The caller's flags come after these, and so win.
_DEFAULT_FLAGS = (
    "--keep_going",
    "--skip_incompatible_explicit_targets",
    "--color=no",
    "--curses=no",
    "--show_progress_rate_limit=5",
    "--show_result=0",
    "--test_summary=none",
    # Otherwise logs are uploaded to the remote cache, and the events give no local path.
    "--nobuild_event_json_file_path_conversion",
)
BUILD_ONLY = ("--nobuild_tests_only", "--build_tag_filters=", "--test_lang_filters=bzlyard_none")
"""With these, `bazel test` runs nothing. `bazel build` would lack the rc's `test` options, and so
build in another configuration."""

_SUCCESS, _BUILD_FAILED, _TESTS_FAILED, _NO_TESTS = 0, 1, 3, 4
_FAILED_ACTION = re.compile(" failed: (?!Test failed)")
_MAX_ARGUMENT_BYTES = 100_000


class Outcome(NamedTuple):
    """With `errors` or a `signal`, the results are incomplete and prove nothing."""

    results: list[Result]
    errors: list[Problem]
    signal: int = 0
    folders: Mapping[str, Sequence[Path]] = {}
    """Where in `bazel-testlogs` each shard and run of a test left its outputs."""

    @property
    def passed(self) -> bool:
        bad = BROKEN | {Status.NOT_RUN}
        return not (self.errors or self.signal or any(r.status in bad for r in self.results))


def run_tests(
    root: Path,
    labels: Sequence[str],
    flags: Sequence[str] = (),
    *,
    builds: Sequence[str] = (),
    spellings: Mapping[str, str] | None = None,
    excused: Container[str] = (),
    listener: Listener | None = None,
) -> Outcome:
    """Runs `bazel test` in `root`. Each of `labels` gets a result, whatever goes wrong.

    One of `builds` gets a result only if it fails, or turns out to be a test. `flags` are single
    words, such as `--test_filter=X`. `spellings` has the canonical form of labels in other
    repositories. SIGINT, SIGTERM and SIGHUP stop Bazel and set the outcome's `signal`.
    The failure of an `excused` test will not count, so it explains no other trouble.
    Raises UserError if Bazel cannot be started.
    """
    refuse_reserved(flags)
    mask = Masker(effective_flags(root, flags))
    tests, spelled = set(labels), spellings or {}
    results: list[Result] = []
    errors: list[Problem] = []
    folders: dict[str, list[Path]] = {}
    signal = 0
    for batch in _batches([*labels, *builds]):
        patterns = {spelled.get(label, label): label for label in batch}
        events = BuildEvents(filter(tests.__contains__, batch), mask, patterns)
        if not signal:
            ended = _run_batch(root, flags, list(patterns), events, mask, listener or Listener())
            signal = ended.signal
        if signal:
            results += events.results(Status.NOT_RUN, "the run was interrupted")
        else:
            outcome = _judge(events, ended, mask, excused)
            results += outcome.results
            errors += outcome.errors
            folders |= events.folders
    return Outcome(results, errors, signal, folders)


def _batches(labels: Sequence[str]) -> Iterator[list[str]]:
    """All the labels that a file can hold; then the others, as many as fit a command line."""
    if plain := list(filter(fits_pattern_file, labels)):
        yield plain
    batch: list[str] = []
    size = 0
    for label in labels:
        if not fits_pattern_file(label):
            batch.append(label)
            if (size := size + len(label)) > _MAX_ARGUMENT_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _run_batch(
    root: Path,
    flags: Sequence[str],
    patterns: Sequence[str],
    events: BuildEvents,
    mask: Masker,
    listener: Listener,
) -> Ended:
    announced: set[str] = set()

    def on_event(line: bytes) -> None:
        if (result := events.feed(line)) and result.label not in announced:
            announced.add(result.label)
            listener.finished(result)

    def on_line(line: str) -> None:
        if events.expects_tests or "No test targets were found" not in line:
            listener.output(mask(line))

    return invoke(root, ["test", *_DEFAULT_FLAGS, *flags], patterns, on_line, on_event)


def _judge(events: BuildEvents, ended: Ended, mask: Masker, excused: Container[str]) -> Outcome:
    """Sets Bazel's exit code against its events: each must explain the other."""
    code = ended.code
    results = events.results(Status.NOT_RUN, STOPPED_EARLY)
    forgiven = {r.label for r in results if r.label in excused and r.status in EXCUSABLE}
    statuses = {result.status for result in results if result.label not in forgiven}
    labels = {result.label for result in results}
    errors = [
        Problem("", f"Bazel could not load {pattern}: {why}")
        for pattern, why in events.bad_patterns.items()
        if pattern not in labels
    ]
    said = [mask(text)[:1000] for text in ended.errors[:5] or ended.last_lines]
    explained = bool(
        statuses & BROKEN or events.bad_patterns or (forgiven and code == _TESTS_FAILED)
    )
    failed_action = next(filter(_FAILED_ACTION.search, said), "")
    meaning = ""
    if code not in (_SUCCESS, _BUILD_FAILED, _TESTS_FAILED, _NO_TESTS):
        meaning = exit_meaning(code)
    elif code == _BUILD_FAILED and failed_action and not (explained or events.blames_the_machine):
        # The workspace status command, for one, belongs to no target.
        results.append(Result(WHOLE_BUILD, Status.BUILD_FAILED, reason=failed_action))
    elif not events.exit_name or (Status.NOT_RUN in statuses and not statuses & BROKEN):
        meaning = "it gave no verdict on some tests"
    elif code in (_BUILD_FAILED, _TESTS_FAILED) and not explained:
        meaning = "no test accounts for that"
    if events.unreadable:
        errors.append(Problem("", f"{events.unreadable} of Bazel's build events were unreadable"))
    if meaning:
        details = [events.failure] if events.failure else said
        errors.append(Problem("", "\n".join([f"Bazel exited with {code}: {meaning}", *details])))
    return Outcome(results, errors)
