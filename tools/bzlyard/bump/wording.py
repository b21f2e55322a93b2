"""The words of a bump: its branch, its commit message and its pull request."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import yaml

from bzlyard.base.wording import counted
from bzlyard.bump.dependabot import UpdateRules
from bzlyard.bump.model import Update, UpdateOutcome
from bzlyard.bump.settings import Author
from bzlyard.bump.trial import UpdateSet
from bzlyard.bump.version_ranges import update_type
from bzlyard.github.markdown import cell, code, fence

NOT_TESTED = "No tests were run."
_MAX_LISTED_TESTS = 100
_PLAIN_URL = re.compile(r"https://[\w.-]+(?:/[\w./+-]*)?", re.ASCII)


class Group(NamedTuple):
    """The updates of one branch. `name` is empty for one that goes alone."""

    name: str
    updates: Sequence[Update]

    @property
    def rules(self) -> UpdateRules:
        return self.updates[0].rules

    @property
    def directory(self) -> str:
        directories = {update.directory for update in self.updates}
        return directories.pop() if len(directories) == 1 else ""

    def branch_start(self, prefix: str) -> str:
        ecosystems = {update.ecosystem for update in self.updates}
        ecosystem = ecosystems.pop() if len(ecosystems) == 1 else "mixed"
        # Each base has branches of its own, and so a limit of its own.
        base = [f"on-{_plain(self.rules.target_branch)}"] if self.rules.target_branch else []
        return self.rules.separator.join((prefix.rstrip("/"), *base, ecosystem, ""))

    def branch(self, prefix: str) -> str:
        """It holds no version, so that a later bump updates the same pull request."""
        name = f"{self.name}-group" if self.name else self.updates[0].key
        name += f"-in-{self.directory}" if self.directory else ""
        return self.branch_start(prefix) + _plain(name)

    def subject(self) -> str:
        first, place = self.updates[0], f" in /{self.directory}" if self.directory else ""
        text = f"Bump {first.name} from {first.old} to {first.new}{place}"
        if self.name:
            count = len(self.updates)
            text = f"Bump the {self.name} group{place} with {counted(count, 'update')}"
        return _line(self.rules.subject(text, all(u.is_development for u in self.updates)))


def commit_message(group: Group, candidate: UpdateSet, author: Author) -> str:
    paragraphs = [group.subject()]
    for change in candidate.changes:
        update = change.update
        name, step = _line(update.name), _line(f"from {update.old} to {update.new}")
        link = f"[{name}]({update.homepage})" if _PLAIN_URL.fullmatch(update.homepage) else name
        lines = [f"Updates `{name}` {step}" if group.name else f"Bumps {link} {step}."]
        lines += [f"- {p.action.title()} {_line(p.patch)}: {p.message}" for p in change.patches]
        paragraphs.append("\n".join([*lines, *(f"- {_line(note)}" for note in change.notes)]))
    entries = [_entry(update, group.name) for update in group.updates]
    trailer = yaml.safe_dump({"updated-dependencies": entries}, sort_keys=False, width=10**6)
    paragraphs += [
        *candidate.notes,
        _tests(candidate),
        f"---\n{trailer}...",
        f"Signed-off-by: {author}",
    ]
    return "\n\n".join(paragraphs) + "\n"


def versions_in(message: str) -> list[str]:
    """The new versions that one of our commit messages names."""
    return sorted(re.findall(r"^  dependency-version: '?(.*?)'?$", message, re.M))


def pull_request_body(candidate: UpdateSet, left_out: Sequence[UpdateOutcome]) -> str:
    updates = [change.update for change in candidate.changes]
    rows = [f"| {cell(u.name)} | {cell(u.old)} | {cell(u.new)} |" for u in updates]
    blocks = ["\n".join(["| Dependency | From | To |", "|---|---|---|", *rows])]
    patches = [patch for change in candidate.changes for patch in change.patches]
    notes = [*(note for change in candidate.changes for note in change.notes), *candidate.notes]
    for title, lines in (
        (
            "Patches dropped",
            [f"- {code(p.patch)}: {p.message}" for p in patches if p.action == "dropped"],
        ),
        (
            "Patches rebased",
            [f"- {code(p.patch)}: {p.message}" for p in patches if p.action == "rebased"],
        ),
        ("Notes", [f"- {code(note)}" for note in notes]),
    ):
        blocks += [f"### {title}", "\n".join(lines)] if lines else []
    tests = candidate.proof.tests if candidate.proof else ()
    lines = [f"- {code(t.label)} {t.status.words}" for t in tests[:_MAX_LISTED_TESTS]]
    lines += [f"- and {len(tests) - len(lines):,} more"] if len(tests) > len(lines) else []
    blocks += ["### Tests", _tests(candidate), "\n".join(lines)]
    for outcome in left_out:
        blocks += [f"### Left out: {code(outcome.name)} {code(outcome.new)}", code(outcome.message)]
        blocks.append(fence(outcome.log[-2000:]) if outcome.log else "")
    return "\n\n".join(filter(None, blocks))


def _entry(update: Update, group: str) -> dict[str, str]:
    direct = "direct:development" if update.is_development else "direct:production"
    kind = update_type(update.old, update.new)
    entry = {
        "dependency-name": _line(update.name),
        "dependency-version": update.new,
        "dependency-type": direct if update.is_direct else "indirect",
        "update-type": kind and f"version-update:semver-{kind}",
        "dependency-group": _line(group),
    }
    return {key: value for key, value in entry.items() if value}


def _tests(candidate: UpdateSet) -> str:
    if candidate.proof is None:
        return NOT_TESTED
    counts = Counter(test.status.words for test in candidate.proof.tests)
    tally = ", ".join(f"{count:,} {words}" for words, count in counts.items())
    already = " Those that fail do so without it too." if candidate.proof.excused else ""
    return f"Affected tests: {tally}.{already}" if tally else "It affects no test."


def _plain(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name, flags=re.ASCII)[:200]


def _line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
