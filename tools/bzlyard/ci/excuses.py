"""What the quarantine file does to a run."""

from collections.abc import Iterable, Iterator

from bzlyard.base.config import Document
from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.ci.choice import Choice
from bzlyard.ci.proposal import Request
from bzlyard.graph.label import Label
from bzlyard.history.quarantine import QUARANTINE_FILE, Quarantine, parse_quarantine, today


def excuses(quarantine: Quarantine) -> dict[Label, str]:
    """What a report says of each test whose entry holds today."""
    now = today()
    return {k: f"until {e.expires}: {e.reason}" for k, e in quarantine.items() if e.holds_on(now)}


def expiry_notes(quarantine: Quarantine, tests: Iterable[Label]) -> Iterator[str]:
    now = today()
    for label in tests:
        if (entry := quarantine.get(label)) and not entry.holds_on(now):
            yield f"{entry.location}: the quarantine of {label} ended on {entry.expires}"


def with_released_tests(request: Request, choice: Choice) -> Choice:
    """Adds the tests that the change takes out of quarantine: from now on they must pass."""
    change = request.change
    if not change or QUARANTINE_FILE not in (change.statuses.keys() | change.ignored.keys()):
        return choice
    try:
        old = Document(QUARANTINE_FILE, decode(change.old.get(QUARANTINE_FILE) or b""))
        before = parse_quarantine(old)
    except UserError:  # Such a file excused nothing.
        return choice
    released = (before.keys() - excuses(request.quarantine).keys()) & choice.candidates.keys()
    return choice._replace(
        tests=sorted({*choice.tests, *released}),
        # A trace may have found that building such a test is enough.
        builds={k: where for k, where in choice.builds.items() if k not in released},
        traced_seconds={k: s for k, s in choice.traced_seconds.items() if k not in released},
    )
