"""The configured graph that an analysis left in Bazel's server, read through `cquery`."""

import contextlib
import re
import signal
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import msgspec

from bzlyard.base.process import Process
from bzlyard.bazel.analysis import KEEP_ANALYSIS, Analysis
from bzlyard.bazel.flags import is_on, last_value
from bzlyard.bazel.labels import canonical, repaired
from bzlyard.bazel.program import find_bazel
from bzlyard.bazel.rc import effective_flags

SOURCE_FILE = "source file"

_SKIP_INCOMPATIBLE = "--skip_incompatible_explicit_targets"
_EVERY_EDGE = ("--implicit_deps", "--tool_deps", "--include_aspects", "--consistent_labels")
_AS_LIST = ("--output=label_kind", "--transitions=none")
_AS_GRAPH = ("--output=graph", "--nograph:factored", "--graph:node_limit=-1", "--transitions=none")
_ONLY_OWNERS = ("--output=jsonproto", "--noinclude_commandline", "--noinclude_artifacts")
# `bazel test` adds these for --test_output=streamed, and they are part of the configuration.
_STREAMED = ("--test_sharding_strategy=disabled", "--test_strategy=exclusive")
_NO_CONFIGURATION = ("", "none", "system")
_LISTED = re.compile(r"([^@/]+) ([@/].*)")
_ALL = "<all>"
_NO_MANUAL = "--nobuild_manual_tests"
_PLAIN_PATTERN = re.compile(r"[\w@/:.*+~-]+", re.ASCII)
_STABLE_STATUS_FILES = "stable-status.txt|non_volatile_file.*|build-info-nonvolatile.*"
_TRANSLATORS = "bazel_tools//tools/build_defs/build_info:"
_MAX_MATCHED_LABELS = 300
_SHORT_CHECKSUM = 7
_STOP_SECONDS = 20


class QueryFailed(Exception):
    """Bazel gave no answer, or only a part of one. The message is Bazel's, and not masked."""


class ConfiguredTargets:
    """A node is a label in one configuration: `LABEL (CHECKSUM)`, or `LABEL (null)` for a file."""

    def __init__(self, listing: str = "") -> None:
        self.nodes: dict[str, list[str]] = defaultdict(list)
        """Those of each canonical label."""
        self.kinds: dict[str, str] = {}
        """Such as `cc_library rule`, `generated file` or `package group`."""
        for line in listing.split("\n"):
            if found := _LISTED.match(line):
                self.nodes[label := label_of(found[2])].append(repaired(found[2]))
                self.kinds[label] = found[1]

    def has(self, label: str, configuration: str) -> bool:
        """Whether the graph shows a target as the analysis configured it."""
        known = configuration in _NO_CONFIGURATION
        return label in self.nodes and (known or configuration[:_SHORT_CHECKSUM] in self._checksums)

    @cached_property
    def _checksums(self) -> set[str]:
        return {node.rpartition("(")[2][:-1] for nodes in self.nodes.values() for node in nodes}


def label_of(node: str) -> str:
    return canonical(node.rpartition(" (")[0])


@contextlib.contextmanager
def listing_targets(
    root: Path, flags: Sequence[str], analysis: Analysis
) -> Iterator[Callable[[], ConfiguredTargets]]:
    """Starts the query, and gives the function that waits for it and may raise QueryFailed."""
    with _query(root, ["cquery", *flags], _AS_LIST, _ALL, analysis) as answer:
        yield lambda: ConfiguredTargets(answer().decode(errors="replace"))


def reverse_edges(
    root: Path, flags: Sequence[str], analysis: Analysis, labels: Collection[str]
) -> dict[str, list[str]]:
    """The users of each node, for at least all that depend on `labels`. May raise QueryFailed.

    Printing edges is slow, so only those that matter are asked for.
    """
    if not labels:
        return {}
    # `rdeps` can crash Bazel where it meets a target that failed, in this run or an earlier one.
    if len(labels) <= _MAX_MATCHED_LABELS and not analysis.errors:
        # A label in the expression would be analysed as a top-level target, so they are matched.
        paths = (label.partition("//")[2] for label in labels)
        pattern = "|".join(re.sub(r"[^\w/:-]", ".+", path, flags=re.ASCII) for path in paths)
        users = f'let u = {_ALL} in rdeps($u, filter("//(?:{pattern})$", $u))'
        with contextlib.suppress(QueryFailed):
            return _reversed(root, flags, analysis, users)
    return _reversed(root, flags, analysis, _ALL)


def _reversed(
    root: Path, flags: Sequence[str], analysis: Analysis, expression: str
) -> dict[str, list[str]]:
    users: dict[str, list[str]] = defaultdict(list)
    with _query(root, ["cquery", *flags], _AS_GRAPH, expression, analysis) as answer:
        for line in answer().decode(errors="replace").split("\n"):
            user, arrow, used = line[3:-1].partition('" -> "')
            if arrow:
                users[repaired(used)].append(repaired(user))
    return users


class _Owner(msgspec.Struct):
    label: str


class _Actions(msgspec.Struct):
    targets: list[_Owner] = []


def stamped_targets(root: Path, flags: Sequence[str], analysis: Analysis) -> list[str]:
    """The targets with an action that reads the stable workspace status. May raise QueryFailed."""
    readers = f'inputs(".*/({_STABLE_STATUS_FILES})", {_ALL})'
    with _query(
        root, ["aquery", *_as_for_tests(root, flags)], _ONLY_OWNERS, readers, analysis
    ) as answer:
        try:
            owners = msgspec.json.decode(answer().strip() or b"{}", type=_Actions).targets
        except msgspec.DecodeError as error:
            raise QueryFailed(str(error)) from None
    # Every C++ and Java target depends on the rule that translates the status, stamped or not.
    return [canonical(owner.label) for owner in owners if _TRANSLATORS not in owner.label]


def _as_for_tests(root: Path, flags: Sequence[str]) -> list[str]:
    """Unlike `cquery`, `aquery` does not inherit the `test` lines of the rc files."""
    own = effective_flags(root, flags, "aquery")
    left = Counter(own)
    inherited = []
    for flag in effective_flags(root, flags):
        left[flag] -= 1
        inherited += [flag] * (left[flag] < 0)
    # A config that stays unexpanded is defined for `test` alone.
    return [*inherited, *(x for x in flags if not (x.startswith("--config=") and x in own))]


@contextlib.contextmanager
def _query(
    root: Path, command: Sequence[str], output: Sequence[str], expression: str, analysis: Analysis
) -> Iterator[Callable[[], bytes]]:
    """Runs a query on all that the analysed targets depend on, which `expression` has as `_ALL`."""
    top_level, scope = _universe(analysis)
    if not top_level:
        yield lambda: b""
        return
    streamed = last_value(analysis.options, "test_output") == "streamed"
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as name:
        query, answer, log = (Path(name, file) for file in ("query", "answer", "log"))
        query.write_text(expression.replace(_ALL, f"deps({top_level})"), encoding="utf-8")
        argv = [find_bazel(), *command, *_STREAMED * streamed, *KEEP_ANALYSIS, *_EVERY_EDGE]
        argv += [*output, *scope, _SKIP_INCOMPATIBLE, f"--query_file={query}"]
        with (
            answer.open("wb") as stdout,
            log.open("wb") as stderr,
            Process(argv, cwd=root, stdout=stdout.fileno(), stderr=stderr.fileno()) as bazel,
        ):

            def wait() -> bytes:
                if code := bazel.wait():
                    said = re.search(r"^ERROR: (.*)", log.read_text(errors="replace"), re.MULTILINE)
                    raise QueryFailed(said[1] if said else f"{command[0]} exited with {code}")
                return answer.read_bytes()

            try:
                yield wait
            finally:
                bazel.send_signal(signal.SIGINT)
                bazel.wait(_STOP_SECONDS)


def _universe(analysis: Analysis) -> tuple[str, list[str]]:
    """An expression for the analysed targets, and the flags that keep a query to those."""
    patterns, options = analysis.patterns, analysis.options
    is_filtered = is_on(options, "build_tests_only") or last_value(options, "build_tag_filters")
    if analysis.errors or is_filtered or not all(map(_PLAIN_PATTERN.fullmatch, patterns)):
        labels = " ".join(_quoted(analysis.targets.keys() - analysis.incompatible))
        return labels and f"set({labels})", ["--build_tag_filters=", "--nobuild_tests_only"]
    # The job's own patterns are quicker, but a query takes `manual` targets unless told not to.
    terms = (f'- "{text[1:]}"' if text[0] == "-" else f'+ "{text}"' for text in patterns)
    manual = "--build_manual_tests" if is_on(options, "build_manual_tests") else _NO_MANUAL
    return f"set() {' '.join(terms)}", [f"--universe_scope={','.join(patterns)}", manual]


def _quoted(labels: Iterable[str]) -> Iterator[str]:
    """Leaves out what the query language cannot spell on every version of Bazel."""
    for label in sorted(labels):
        quote = "'" if '"' in label else '"'
        if quote not in label and label.isascii():
            yield f"{quote}{label}{quote}"
