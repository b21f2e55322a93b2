"""Findings for other programs: buildozer and code scanning."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from bzlyard import __version__
from bzlyard.base.cache import digest
from bzlyard.base.findings import Finding, split_location
from bzlyard.deps.model import MISSING, UNUSED, ProposedEdit
from bzlyard.graph.model import Graph, LoadError

_MAX_RESULTS = 25_000  # GitHub refuses a run with more.
_SUMMARIES = {
    MISSING: "A source uses something that no direct dependency provides",
    UNUSED: "No source uses anything that a direct dependency provides",
}


def buildozer_lines(graph: Graph, proposals: Sequence[ProposedEdit]) -> Iterator[str]:
    """An edit that buildozer cannot make becomes a shell comment."""
    for proposal in proposals:
        # buildozer finds a call by the folder of its file and its name, or else by its line.
        folder = graph.checkout_path(proposal.package)
        target = f"//{folder}:{proposal.name or f'%{proposal.line}'}"
        if proposal.branches or proposal.wrapper or not proposal.written:
            text = f"# by hand: {target}: {proposal.finding.message}"
            yield "".join(c if c.isprintable() else " " for c in text)
            continue
        verb = "add" if proposal.is_addition else "remove"
        dep = proposal.written.replace(" ", "\\ ")
        if proposal.moved_from:
            yield _line(f"remove {proposal.moved_from} {dep}", target)
        yield _line(f"{verb} {proposal.attribute} {dep}", target)


def _line(command: str, target: str) -> str:
    return f"buildozer {shlex.quote(command)} {shlex.quote(target)}"


def sarif(findings: Sequence[Finding], errors: Sequence[LoadError], prefix: str) -> dict[str, Any]:
    """A SARIF 2.1.0 log. `prefix` is the workspace's folder in the repository."""
    rules = [{"id": code, "shortDescription": {"text": text}} for code, text in _SUMMARIES.items()]
    driver = {"name": "bzlyard", "version": __version__, "rules": rules}
    # With no word of a failure, a reader would take the absent results for settled.
    notes = [{"level": "error", "message": _message(f"{e.location}: {e.message}")} for e in errors]
    if findings[_MAX_RESULTS:]:
        text = f"only the first {_MAX_RESULTS:,} of {len(findings):,} findings are listed"
        notes.append({"level": "warning", "message": _message(text)})
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": not errors, "toolExecutionNotifications": notes}],
        "results": [_result(finding, prefix) for finding in findings[:_MAX_RESULTS]],
    }
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }


def _message(text: str) -> dict[str, str]:
    # In a SARIF message, brackets make a link and braces a placeholder.
    escapes = {"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"}
    return {"text": text.translate(str.maketrans(escapes))}


def _result(finding: Finding, prefix: str) -> dict[str, Any]:
    path, line = split_location(finding.location)
    place = {"artifactLocation": {"uri": quote(prefix + path)}, "region": {"startLine": line}}
    edit = digest(finding.code, finding.label, finding.dep or "")
    return {
        "ruleId": finding.code,
        "level": "error",
        "message": _message(f"{finding.label}: {finding.message}"),
        "locations": [{"physicalLocation": place}],
        # GitHub reads only the second, and would merge two findings on one line without it.
        "partialFingerprints": {"edit/v1": edit, "primaryLocationLineHash": f"{edit[:16]}:1"},
    }
