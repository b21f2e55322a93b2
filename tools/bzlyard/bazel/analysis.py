"""Has Bazel load and analyse a job, as `bazel test` would, without building anything."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from bzlyard.base.secrets import Masker
from bzlyard.bazel.flags import last_value, refuse_reserved
from bzlyard.bazel.invocation import PLAIN_OUTPUT, Listener, invoke
from bzlyard.bazel.labels import canonical, repaired
from bzlyard.bazel.rc import effective_flags

KEEP_ANALYSIS = (
    *PLAIN_OUTPUT,
    "--keep_going",
    "--track_incremental_state",
    "--keep_state_after_build",
    "--nodiscard_analysis_cache",
    # A results service would show each of these steps as a failed build.
    "--bes_backend=",
)
"""These come after the job's flags. None of them changes the configuration."""

# `bazel test --nobuild` always ends so. The others only sum up earlier messages.
_SUMMARY = re.compile(
    r"Couldn't start the build|No test targets were found|Build did NOT complete"
    r"|command succeeded, but|Analysis of target .* failed; build aborted"
)
_ROUTINE = re.compile(
    r"INFO: (?!Analyzed|Reading rc|Repository )|Analysis failed|WARNING: errors encountered while"
    r"|ERROR: (?:Couldn't start the build|No test targets were found)| *no actions running"
)
_FOUND = re.compile(r"INFO: Found (?:\d+ targets? and )?(\d+) test targets?")
# With --keep_going this failure is a warning, and no build event tells of it.
_NAMED_INCOMPATIBLE = re.compile(r"WARNING: (Target (.*) is incompatible and cannot be built.*)")
# How the client hands its environment and the rc files to the server.
_INTERNAL = ("client_env", "default_override")
_FAILURE_REASONS = ("ANALYSIS_FAILURE", "LOADING_FAILURE")


class TopLevel(NamedTuple):
    """A target that the job's patterns name, once test suites are expanded."""

    kind: str
    tags: tuple[str, ...]
    size: str
    configuration: str
    """Its checksum; `none` for a source file."""


class Analysis(NamedTuple):
    """Labels are `labels.canonical`. No text here is masked."""

    patterns: Sequence[str]
    targets: dict[str, TopLevel]
    """Those that were analysed."""
    incompatible: set[str]
    """Those of `targets` that cannot be built for the job's platform."""
    suites: list[str]
    """The test suites that the patterns name."""
    failed: dict[str, list[str]]
    """The targets that could not be analysed, each with the labels at fault."""
    errors: list[str]
    """Bazel's messages. Empty only if everything loaded and was analysed."""
    completed: bool
    """False if Bazel gave up as a whole, as when modules do not resolve."""
    tests_to_run: int | None
    """How many tests pass Bazel's filters, if it said."""
    options: list[str]
    """The effective flags as `--name=value`, a wrapper script's and the startup options too."""
    output_base: Path
    code: int
    signal: int


def analyze_job(
    root: Path,
    patterns: Sequence[str],
    flags: Sequence[str],
    listener: Listener,
    startup: Sequence[str] = (),
) -> Analysis:
    """Raises UserError if Bazel cannot be started."""
    refuse_reserved(flags)
    mask = Masker(effective_flags(root, flags))
    events = _Events()
    found: list[int] = []
    refusals: list[str] = []
    succeeded = False

    def on_line(line: str) -> None:
        nonlocal succeeded
        succeeded |= line.startswith("INFO: Build completed successfully")
        if count := _FOUND.match(line):
            found.append(int(count[1]))
        if refused := _NAMED_INCOMPATIBLE.match(line):
            events.failed.setdefault(canonical(refused[2]), [])
            refusals.append(refused[1])
        if not _ROUTINE.match(line):
            listener.output(mask(line))

    command = ["test", *flags, *KEEP_ANALYSIS, "--nobuild", "--show_progress_rate_limit=5"]
    ended = invoke(root, [*startup, *command], patterns, on_line, events.feed)
    errors = list(dict.fromkeys(x for x in (*ended.errors, *refusals) if not _SUMMARY.match(x)))
    accounted = events.targets.keys() | events.failed.keys()
    completed = (
        ended.code in (0, 1, 4)
        and events.finished
        and events.expanded is not None
        and events.expanded <= accounted
    )
    if not completed or events.failed or any(map(_is_failure, ended.errors)):
        errors = errors or ended.errors or ["\n".join(ended.last_lines) or "Bazel gave no reason"]
    elif succeeded:
        errors = []  # A program that a repository rule runs, such as pip, may print some.
    return Analysis(
        patterns,
        {label: target for label, target in events.targets.items() if label not in events.failed},
        events.incompatible,
        events.suites,
        events.failed,
        errors,
        completed,
        found[-1] if found else None,
        events.options,
        Path(last_value(events.options, "output_base") or ""),
        ended.code,
        ended.signal,
    )


def _is_failure(summary: str) -> bool:
    return summary.startswith(("Build did NOT", "command succeeded, but"))


class _Id(msgspec.Struct, gc=False):
    id: str = ""


class _Label(msgspec.Struct, gc=False):
    label: str = ""
    aspect: str = ""
    configuration: _Id | None = None


class _EventId(msgspec.Struct, rename="camel", gc=False):
    target_configured: _Label | None = None
    target_completed: _Label | None = None
    configured_label: _Label | None = None
    unconfigured_label: _Label | None = None


class _Configured(msgspec.Struct, rename="camel", gc=False):
    target_kind: str = ""
    test_size: str = ""
    tag: tuple[str, ...] = ()


class _Aborted(msgspec.Struct, gc=False):
    reason: str = ""


class _Option(msgspec.Struct, rename="camel"):
    option_name: str = ""
    option_value: str = ""


class _Options(msgspec.Struct):
    option: tuple[_Option, ...] = ()


class _Section(msgspec.Struct, rename="camel"):
    option_list: _Options | None = None


class _CommandLine(msgspec.Struct, rename="camel"):
    command_line_label: str = ""
    sections: tuple[_Section, ...] = ()


class _Suite(msgspec.Struct, rename="camel"):
    suite_label: str


class _Expansion(msgspec.Struct, rename="camel"):
    test_suite_expansions: tuple[_Suite, ...] = ()


class _Present(msgspec.Struct):
    pass


class _Event(msgspec.Struct, rename="camel", gc=False):
    id: _EventId
    children: tuple[_EventId, ...] = ()
    configured: _Configured | None = None
    aborted: _Aborted | None = None
    structured_command_line: _CommandLine | None = None
    expanded: _Expansion | None = None
    finished: _Present | None = None


class _Events:
    """Collects what the build events say of the analysis."""

    def __init__(self) -> None:
        self.targets: dict[str, TopLevel] = {}
        self.incompatible: set[str] = set()
        self.suites: list[str] = []
        self.failed: dict[str, list[str]] = {}
        self.expanded: set[str] | None = None
        self.options: list[str] = []
        self.finished = False
        self._decode = msgspec.json.Decoder(_Event).decode

    def feed(self, line: bytes) -> None:
        try:
            event = self._decode(line)
        except (msgspec.DecodeError, UnicodeError):
            return  # A target that this leaves out makes the analysis incomplete.
        if target := event.id.target_configured or event.id.target_completed:
            self._take_target(target, event)
        elif (command := event.structured_command_line) is not None:
            if command.command_line_label == "canonical":
                lists = filter(None, (section.option_list for section in command.sections))
                options = (
                    o for each in lists for o in each.option if o.option_name not in _INTERNAL
                )
                self.options = [f"--{o.option_name}={o.option_value}" for o in options]
        elif event.expanded is not None:
            named = (child.target_configured for child in event.children)
            self.expanded = {canonical(child.label) for child in named if child}
            self.suites = [canonical(s.suite_label) for s in event.expanded.test_suite_expansions]
        elif event.finished is not None:
            self.finished = True

    def _take_target(self, target: _Label, event: _Event) -> None:
        reason = event.aborted.reason if event.aborted else ""
        if reason in _FAILURE_REASONS:
            causes = (c.configured_label or c.unconfigured_label for c in event.children)
            at_fault = [canonical(cause.label) for cause in causes if cause]
            self.failed.setdefault(canonical(target.label), []).extend(at_fault)
        elif target.aspect:
            return
        elif reason == "SKIPPED":
            self.incompatible.add(canonical(target.label))
        elif found := event.configured:
            completions = (child.target_completed for child in event.children)
            checksum = next((c.configuration.id for c in completions if c and c.configuration), "")
            self.targets[canonical(target.label)] = TopLevel(
                found.target_kind.removesuffix(" rule"),
                tuple(map(repaired, found.tag)),
                found.test_size.lower(),
                checksum,
            )
