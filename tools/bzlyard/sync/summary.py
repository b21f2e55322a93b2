"""A sync in words: for the terminal, and for its pull request."""

import re
from collections.abc import Iterator

from bzlyard.base.wording import counted
from bzlyard.bazel.results import BROKEN, Result, count_statuses
from bzlyard.github.markdown import cell, code, fence
from bzlyard.report.text import result_line
from bzlyard.report.wording import tally
from bzlyard.sync.model import IncomingCommit, SyncResult, SyncStatus, Tag

_TEXT_ROWS = 20
_SECTION_CHARACTERS = 8_000
_COMMIT_CHARACTERS = 35_000
_TAG_WORDS = {
    "new": "new",
    "forced": "moved to the upstream's",
    "differs": "differs from the upstream's and was left; pass --force-tags to move it",
}


def title(sync: SyncResult) -> str:
    return f"[pull] {sync.base} from {sync.upstream}"


def text_lines(sync: SyncResult) -> Iterator[str]:
    yield f"{sync.base} from {sync.upstream}: {sync.status}" + (
        f": {sync.reason}" * bool(sync.reason)
    )
    if sync.incoming:
        yield f"  {_counts(sync)}"
    for commit in sync.commits[:_TEXT_ROWS]:
        piper = [f"PiperOrigin-RevId: {commit.piper_rev_id}"] if commit.piper_rev_id else []
        origins = ", ".join([*piper, *commit.imported_prs])
        yield f"    {commit.id[:10]} {commit.subject[:200]}" + (f"  ({origins})" * bool(origins))
    if sync.incoming > _TEXT_ROWS:
        yield f"    ... and {sync.incoming - _TEXT_ROWS:,} more"
    for pin in sync.pins:
        yield f"  pin {pin.name}: {_short(pin.old)} -> {_short(pin.new)}  ({pin.location})"
    for conflict in sync.conflicts:
        yield f"  conflict in {conflict.path}: {conflict.kind}"
        yield from (f"    fork:     {commit}" for commit in conflict.fork_commits)
        yield from (f"    upstream: {commit}" for commit in conflict.upstream_commits)
    if sync.tests is not None:
        yield f"  tests: {_tests(sync.tests)}"
    for test in _broken(sync)[:_TEXT_ROWS]:
        yield f"    {result_line(test)}"
        yield from (f"      | {line}" for line in test.log.splitlines()[-_TEXT_ROWS:])
    if sync.conflicts:
        yield f"  to resolve: git switch {sync.base} && git merge {sync.upstream_commit[:12]}"
    if sync.recovery_ref:
        yield f"  the old {sync.base} is kept at {sync.recovery_ref}"
    if sync.pull_request:
        yield f"  pull request: {sync.pull_request}"
    yield from (f"  note: {note}" for note in sync.notes)


def tag_line(tag: Tag) -> str:
    kept = f"; the old one is kept at {tag.recovery_ref}" if tag.recovery_ref else ""
    return f"tag {tag.name}: {_TAG_WORDS[tag.status]}{kept}"


def markdown(sync: SyncResult) -> str:
    """The body of the pull request. The upstream's text stands only in code."""
    blocks = [f"{code(sync.base)} from {code(sync.upstream)}: {_counts(sync)}."]
    if sync.status is not SyncStatus.PLANNED:
        reason = f": {code(sync.reason)}" if sync.reason else ""
        blocks.append(f"**{sync.status.capitalize().replace('-', ' ')}**{reason}")
    if sync.recovery_ref:
        blocks.append(f"The old {code(sync.base)} is kept at {code(sync.recovery_ref)}.")
    blocks += [f"Note: {code(note)}" for note in sync.notes[:5]]
    conflicts = [
        [cell(c.path), c.kind, *("<br>".join(map(cell, side)) for side in sides)]
        for c in sync.conflicts
        for sides in [(c.fork_commits, c.upstream_commits)]
    ]
    blocks += _table("Conflicts", ["File", "Conflict", "Fork", "Upstream"], conflicts)
    if sync.tests is not None:
        blocks += ["### Affected tests", f"{_tests(sync.tests).capitalize()}."]
    for test in _broken(sync)[:5]:
        blocks += [f"**{test.status.words}** {code(test.label)}", fence(test.log[-1000:].strip())]
    pins = [[*map(cell, (p.name, _short(p.old), _short(p.new), p.location))] for p in sync.pins]
    blocks += _table("Pins that moved", ["Pin", "From", "To", "Where"], pins)
    heads = ["Commit", "Subject", "Author", "PiperOrigin-RevId", "Imported PR"]
    rows = [_commit_row(commit) for commit in sync.commits]
    blocks += _table("Incoming commits", heads, rows, sync.incoming, _COMMIT_CHARACTERS)
    return "\n\n".join(blocks) + "\n"


def _counts(sync: SyncResult) -> str:
    incoming = counted(sync.incoming, "incoming commit")
    return f"{incoming}; the fork has {counted(sync.fork_commits, 'commit')} of its own"


def _tests(tests: list[Result]) -> str:
    return tally(count_statuses(tests)) if tests else "none is affected"


def _broken(sync: SyncResult) -> list[Result]:
    return [test for test in sync.tests or () if test.status in BROKEN]


def _short(version: str) -> str:
    return version[:12] if re.fullmatch("[0-9a-f]{40}", version) else version or "none"


def _commit_row(commit: IncomingCommit) -> list[str]:
    links = " ".join(map(_link, commit.imported_prs[:3]))
    texts = [cell(commit.subject[:120]), cell(commit.author[:40])]
    return [commit.id[:12], *texts, commit.piper_rev_id, links]


def _link(reference: str) -> str:
    """Through GitHub's redirector, so that no upstream pull request is told of every fork."""
    path = reference.removeprefix("https://github.com/")
    if path == reference:
        return code(reference)
    return f"[{code(path.replace('/pull/', '#'))}](https://redirect.github.com/{path})"


def _table(
    heading: str,
    heads: list[str],
    rows: list[list[str]],
    total: int = 0,
    limit: int = _SECTION_CHARACTERS,
) -> list[str]:
    """GitHub refuses a body of more than 65,536 characters, so each table has its share."""
    if not rows:
        return []
    used = [column for column in range(len(heads)) if any(row[column] for row in rows)]
    lines: list[str] = []
    for row in (heads, ["---"] * len(heads), *rows):
        line = f"| {' | '.join(row[column] for column in used)} |"
        if (limit := limit - len(line) - 1) < 0:
            break
        lines.append(line)
    left = max(total, len(rows)) - len(lines) + 2
    return [f"### {heading}", "\n".join(lines), *([f"… and {left:,} more."] if left else [])]
