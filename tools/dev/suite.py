"""`./dev test`: runs the tests with Bazel and counts their cases."""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

from dev.layout import BIN, ROOT, VENV, call, environment


def _cases(report: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    try:
        cases = list(ElementTree.parse(report).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        return counts
    for case in cases:
        children = {child.tag for child in case}
        if children & {"error", "failure"}:
            counts["failed"] += 1
        else:
            counts["skipped" if "skipped" in children else "passed"] += 1
    return counts


def count_cases(events: Iterable[str]) -> Counter[str]:
    """Counts passed, failed and skipped cases from the lines of a build event file."""
    counts: Counter[str] = Counter()
    # A retried test reports once an attempt: only the last one counts.
    runs: dict[tuple[str, int, int], Counter[str]] = {}
    for event in map(json.loads, events):
        if "completed" in event and not event["completed"].get("success"):
            counts["failed"] += 1
        if result := event.get("testResult"):
            cases: Counter[str] = Counter()
            for output in result.get("testActionOutput", []):
                if output["name"] == "test.xml" and output.get("uri", "").startswith("file:"):
                    cases = _cases(Path(unquote(urlparse(output["uri"]).path)))
            if result.get("status") != "PASSED" and not cases["failed"]:
                cases["failed"] = 1
            run = event["id"]["testResult"]
            runs[run["label"], run.get("run", 1), run.get("shard", 1)] = cases
    return sum(runs.values(), counts)


def _files_without_target() -> list[str]:
    """Test files that Bazel would silently never run."""
    query = [str(BIN / "bazel"), "query", "--noshow_progress", "labels(srcs, tests(//...))"]
    answer = subprocess.run(query, cwd=ROOT, env=environment(), capture_output=True, text=True)
    if answer.returncode:
        return []  # `bazel test` has already said what is wrong.
    covered = {label.lstrip("/").replace(":", "/") for label in answer.stdout.splitlines()}
    files = {path.relative_to(ROOT).as_posix() for path in (ROOT / "tests").rglob("test_*.py")}
    return sorted(files - covered)


def _as_pattern(argument: str) -> str:
    """Lets a test file or directory stand for its targets."""
    path = Path(argument)
    if path.parts[:1] != ("tests",) or not (ROOT / path).exists():
        return argument
    return f"//{path}/..." if (ROOT / path).is_dir() else f"//{path.parent}:{path.stem}"


def run_tests(arguments: list[str]) -> int:
    """Runs `bazel test`, on everything unless the arguments name targets."""
    arguments = [_as_pattern(argument) for argument in arguments]
    everything = not any(re.match(r"//|@|[\w/]*(:|\.\.\.)", argument) for argument in arguments)
    with tempfile.TemporaryDirectory() as scratch:
        events = Path(scratch, "events.json")
        events.touch()
        code = call(
            *("bazel", "test", "--keep_going", f"--build_event_json_file={events}"),
            *arguments,
            *(["//..."] if everything else []),
        )
        counts = count_cases(events.read_text().splitlines())
    for name in _files_without_target() if everything else []:
        print(f"{name}: no target runs this file; add a pytest_test for it", file=sys.stderr)
        counts["failed"] += 1
    if code and not counts["failed"]:
        print(f"Bazel failed with exit code {code}, outside any test", file=sys.stderr)
        counts["failed"] = 1
    return _summarize(counts)


def run_cluster_tests(arguments: list[str]) -> int:
    """Runs tests/cluster. They start Bazel on this checkout, so Bazel cannot be what runs them."""
    variables = {
        "BZLYARD_TEST_CLUSTER": "all" if "--all" in arguments else "part",
        # The installed programs are kept, and a cluster of the developer's own is left alone.
        "BZLYARD_TEST_CLUSTER_CACHE": str(VENV / "cluster-cache"),
    }
    arguments = [argument for argument in arguments if argument != "--all"]
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        # The history's store is tested here too, since these tests install PostgreSQL.
        files = ("tests/cluster", "tests/bzlyard_tests/history/test_store.py")
        code = call("pytest", *files, f"--junitxml={report}", *arguments, env=variables)
        counts = _cases(report)
    if code and not counts["failed"]:
        counts["failed"] = 1
    return _summarize(counts)


def _summarize(counts: Counter[str]) -> int:
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0
