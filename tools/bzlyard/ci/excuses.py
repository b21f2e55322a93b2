"""What the quarantine file does to a run."""

from collections.abc import Iterable, Iterator

from bzlyard.base.config import Document
from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.change.paths import Change
from bzlyard.ci.choice import Choice
from bzlyard.ci.proposal import Request
from bzlyard.graph.label import Label
from bzlyard.history.quarantine import QUARANTINE_FILE, Quarantine, parse_quarantine, today


def excuses(quarantine: Quarantine) -> dict[Label, str]:
    """What a report says of each test whose entry holds today."""
    now = today()
    return {
        label: f"until {entry.expires}: {entry.reason}"
        for label, entry in quarantine.items()
        if entry.holds_on(now) and entry.is_merged
    }


def expiry_notes(quarantine: Quarantine, tests: Iterable[Label]) -> Iterator[str]:
    """Says of each test why its entry does not excuse it."""
    now = today()
    for label in tests:
        if (entry := quarantine.get(label)) and not entry.holds_on(now):
            yield f"{entry.location}: the quarantine of {label} ended on {entry.expires}"
        elif entry and not entry.is_merged:
            yield (
                f"{entry.location}: the quarantine of {label} is part of this change, and counts "
                "once it is merged; submit it alone, or after the merge pass --post-submit"
            )


def before_review(request: Request) -> Request:
    """Suspends the entries that the change adds or renews: it must not excuse its own failures.

    A change of the quarantine file alone breaks nothing, so its entries count at once.
    """
    before, now = _at_the_base(request.change) if request.quarantine else None, today()
    if before is None or not request.change or request.change.statuses.keys() <= {QUARANTINE_FILE}:
        return request
    quarantine = {
        label: entry._replace(is_merged=label in before and before[label].holds_on(now))
        for label, entry in request.quarantine.items()
    }
    return request._replace(quarantine=quarantine)


def with_released_tests(request: Request, choice: Choice) -> Choice:
    """Adds the tests that the change takes out of quarantine: from now on they must pass.

    A post-submit run adds all whose entries have expired, since its base may have passed only
    by their excuses.
    """
    before, now = _at_the_base(request.change) or {}, today()
    expired = {label for label, entry in request.quarantine.items() if not entry.holds_on(now)}
    released = before.keys() - request.quarantine.keys()
    held = {label for label, entry in before.items() if entry.holds_on(now)}
    released |= expired if request.post_submit else expired & held
    if not (released := released & choice.candidates.keys()):
        return choice
    return choice._replace(
        tests=sorted({*choice.tests, *released}),
        # A trace may have found that building such a test is enough.
        builds={k: where for k, where in choice.builds.items() if k not in released},
        traced_seconds={k: s for k, s in choice.traced_seconds.items() if k not in released},
    )


def _at_the_base(change: Change | None) -> Quarantine | None:
    """The entries of the merge base; None unless the change edits the file."""
    if not change or not (QUARANTINE_FILE in change.statuses or QUARANTINE_FILE in change.ignored):
        return None
    try:
        old = decode(change.old.get(QUARANTINE_FILE) or b"")
        return parse_quarantine(Document(QUARANTINE_FILE, old))
    except UserError:  # Such a file excused nothing.
        return {}
