"""The phrases that the history's text and its page share."""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from bzlyard.base.wording import counted
from bzlyard.history.model import (
    FlakyTest,
    LabelRecord,
    Overview,
    PastResult,
    PoolUse,
    QuarantineProposal,
)

_EVIDENCE = {
    "retry": "passed on a retry",
    "rerun": "passed on the same files",
    "pattern": "suspected: keeps failing and mending",
}


def moment(seconds: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


def period(overview: Overview) -> str:
    if not overview.runs:
        return "No run is recorded; `bzlyard ci` records its own."
    days, until = counted(overview.days, "day"), moment(overview.until)
    return f"{counted(overview.runs, 'run')} in the {days} up to {until} UTC."


def evidence(test: FlakyTest) -> str:
    return _EVIDENCE[test.evidence]


def flake_rate(test: FlakyTest) -> str:
    return f"{test.flakes:,} of {test.runs:,} ({test.flakes / test.runs:.0%})"


def cache_hit_rate(pool: PoolUse) -> str:
    return f"{pool.cache_hits / max(1, pool.runs + pool.cache_hits):.0%}"


def verdict(record: LabelRecord) -> str:
    if record.flaky is None:
        return "Nothing shows it to be flaky."
    return f"Flakes in its runs: {flake_rate(record.flaky)}; {evidence(record.flaky)}."


def commit(result: PastResult) -> str:
    return f"{result.commit[:10] or '-'}{' edited' * result.edited}"


def remarks(result: PastResult) -> str:
    attempts = f"{result.attempts} attempts" * (result.attempts > 1)
    words = ("cached" * result.cached, "every case skipped" * result.all_skipped, attempts)
    return ", ".join(filter(None, words))


def new_entries(proposals: Iterable[QuarantineProposal]) -> Iterator[str]:
    """The proposed entries, as lines to paste under `tests:` in the quarantine file."""
    for proposal in proposals:
        if proposal.action == "add":
            yield f"  - label: {json.dumps(proposal.label, ensure_ascii=False)}"
            yield f"    reason: {proposal.reason}"
            yield f"    expires: {proposal.expires}"
