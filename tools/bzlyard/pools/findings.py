"""The findings of `pools check` that carry more than a message."""

from collections import defaultdict
from collections.abc import Iterable

from bzlyard.base.findings import Finding

_FOLD_AFTER = 10


class TagFinding(Finding, frozen=True):
    """A finding that an edit of the target's `tags` settles. `pools fix` makes that edit."""

    add_tags: tuple[str, ...] = ()
    remove_tags: tuple[str, ...] = ()


class RepeatedFinding(Finding, frozen=True):
    """A finding that one fact about the workspace, its `cause`, can give hundreds of tests."""

    cause: str = ""


def with_cause(finding: Finding, cause: str) -> RepeatedFinding:
    return RepeatedFinding(
        finding.code, finding.label, finding.location, finding.message, cause=cause
    )


def fold_repeats(findings: Iterable[Finding]) -> list[Finding]:
    """Replaces more than ten findings of one cause with the first, which then counts the rest."""
    findings = list(findings)
    groups: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        if isinstance(finding, RepeatedFinding):
            groups[finding.cause].append(finding)
    folded = []
    for finding in findings:
        if isinstance(finding, RepeatedFinding):
            group, message = groups[finding.cause], finding.message
            if len(group) > _FOLD_AFTER:
                if finding is not group[0]:
                    continue
                message += f" (and {len(group) - 1} more tests alike)"
            finding = Finding(finding.code, finding.label, finding.location, message)
        folded.append(finding)
    return folded
