"""The configured graph that an analysis left in Bazel's server, read through `cquery`."""

import contextlib
import re
import signal
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import msgspec

from bzlyard.base.process import Process
from bzlyard.bazel.analysis import KEEP_ANALYSIS, Analysis
from bzlyard.bazel.flags import last_value
from bzlyard.bazel.labels import canonical
from bzlyard.bazel.program import find_bazel

_EVERY_EDGE = ("--implicit_deps", "--tool_deps", "--include_aspects", "--consistent_labels")
_AS_GRAPH = ("--output=graph", "--nograph:factored", "--graph:node_limit=-1", "--transitions=none")
_ONLY_OWNERS = ("--output=jsonproto", "--noinclude_commandline", "--noinclude_artifacts")
# `bazel test` adds these for --test_output=streamed, and they are part of the configuration.
_STREAMED = ("--test_sharding_strategy=disabled", "--test_strategy=exclusive")
_NO_CONFIGURATION = ("", "none", "system")
_SHORT_CHECKSUM = 7
_STOP_SECONDS = 20


class QueryFailed(Exception):
    """Bazel gave no answer, or only a part of one. The message is Bazel's, and not masked."""


class ConfiguredGraph:
    """A node is a label in one configuration: `LABEL (CHECKSUM)`, or `LABEL (null)` for a file."""

    def __init__(self, dot: str = "") -> None:
        self.users: dict[str, list[str]] = defaultdict(list)
        self.nodes: dict[str, list[str]] = defaultdict(list)
        """Those of each canonical label."""
        for line in dot.split("\n"):
            user, arrow, used = line[3:-1].partition('" -> "')
            if arrow:
                self.users[used].append(user)
            elif line.startswith('  "'):
                self.nodes[label_of(user)].append(user)

    @cached_property
    def files(self) -> list[str]:
        """The labels of the source files, and of the package groups, which look alike here."""
        return [label for label, nodes in self.nodes.items() if nodes[0].endswith("(null)")]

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
def reading_graph(
    root: Path, flags: Sequence[str], analysis: Analysis
) -> Iterator[Callable[[], ConfiguredGraph]]:
    """Starts the query, and gives the function that waits for it and may raise QueryFailed."""
    with _query(root, ["cquery", *flags], _AS_GRAPH, "{}", analysis) as answer:
        yield lambda: ConfiguredGraph(answer().decode(errors="replace"))


class _Owner(msgspec.Struct):
    label: str


class _Actions(msgspec.Struct):
    targets: list[_Owner] = []


def stamped_targets(root: Path, flags: Sequence[str], analysis: Analysis) -> list[str]:
    """The targets with an action that reads the stable workspace status. May raise QueryFailed."""
    readers = 'inputs(".*/stable-status.txt", {})'
    with _query(root, ["aquery", *flags], _ONLY_OWNERS, readers, analysis) as answer:
        try:
            owners = msgspec.json.decode(answer().strip() or b"{}", type=_Actions).targets
        except msgspec.DecodeError as error:
            raise QueryFailed(str(error)) from None
    return [canonical(owner.label) for owner in owners]


@contextlib.contextmanager
def _query(
    root: Path, command: Sequence[str], output: Sequence[str], around: str, analysis: Analysis
) -> Iterator[Callable[[], bytes]]:
    """Runs a query on all that the analysed targets depend on, which `around` has as `{}`."""
    # A wildcard would take `manual` targets too, and leave test suites unexpanded.
    labels = " ".join(_quoted(analysis.targets.keys() - analysis.incompatible))
    if not labels:
        yield lambda: b""
        return
    streamed = last_value(analysis.options, "test_output") == "streamed"
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as name:
        query, answer, log = (Path(name, file) for file in ("query", "answer", "log"))
        query.write_text(around.format(f"deps(set({labels}))"), encoding="utf-8")
        argv = [find_bazel(), *command, *_STREAMED * streamed, *KEEP_ANALYSIS, *_EVERY_EDGE]
        argv += [*output, "--build_tag_filters=", "--nobuild_tests_only", f"--query_file={query}"]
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


def _quoted(labels: Iterable[str]) -> Iterator[str]:
    """Leaves out what the query language cannot spell on every version of Bazel."""
    for label in sorted(labels):
        quote = "'" if '"' in label else '"'
        if quote not in label and label.isascii():
            yield f"{quote}{label}{quote}"
