"""One run of `bzlyard bump`, from the request to branches or edited files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.bump import wording
from bzlyard.bump.branches import BumpBranches, current_branch
from bzlyard.bump.discovery import Discovery
from bzlyard.bump.edits import Editor
from bzlyard.bump.model import BumpRequest, BumpStatus, Update, UpdateOutcome, outcome_of
from bzlyard.bump.proof import Prover
from bzlyard.bump.scratch import scratch_for_bump
from bzlyard.bump.settings import BumpSettings, read_settings
from bzlyard.bump.trial import Trial, UpdateSet
from bzlyard.bump.wording import Group
from bzlyard.pins.editing import Draft
from bzlyard.pins.upstream.access import Access
from bzlyard.vcs.changes import changes_since
from bzlyard.vcs.git import Git
from bzlyard.vcs.scratch import Scratch
from bzlyard.vcs.transaction import uncommitted, write_files


def list_outdated(
    workspace: Workspace, request: BumpRequest, access: Access
) -> list[UpdateOutcome]:
    """Reads the working tree, and changes nothing."""
    git = Git.find(workspace.root)
    place = (git.top, current_branch(git)) if git else (workspace.root, "")
    discovery = Discovery(Draft(workspace), request, read_settings(workspace), access, *place)
    updates, failures = discovery.run()
    rows = [
        outcome_of(u, BumpStatus.HELD if u.hold else BumpStatus.OUTDATED, u.hold) for u in updates
    ]
    return [*rows, *failures]


def bump(
    workspace: Workspace, request: BumpRequest, access: Access, prover: Prover
) -> list[UpdateOutcome]:
    settings, git = read_settings(workspace), Git.find(workspace.root)
    head = git.commit("HEAD") if git else None
    if request.commit and not head:
        raise UserError("a bump's commit needs a git checkout with a commit; pass --no-commit")
    branches = BumpBranches(git, request, settings.author) if git and request.commit else None
    start = head if head and request.commit else ""
    with scratch_for_bump(workspace, start, has_setup=bool(prover.setup)) as scratch:
        draft, branch = Draft(scratch.workspace), current_branch(git) if git else ""
        if git and head and request.commit:
            _warn_of_edits(git, head, workspace, draft, access)
        discovery = Discovery(draft, request, settings, access, scratch.git.top, branch)
        updates, outcomes = discovery.run()
        outcomes += [
            outcome_of(update, BumpStatus.HELD, update.hold) for update in updates if update.hold
        ]
        updates = [update for update in updates if not update.hold]
        trial = Trial(
            scratch, Editor(request, access, scratch.git.top), prover, request, access.tell
        )
        trial.rejected += [outcome for outcome in outcomes if outcome.status is BumpStatus.ERROR]
        try:
            if branches:
                made = _Committer(scratch, trial, branches, request, settings, access).run(updates)
            else:
                made = _leave_in_place(workspace, scratch, trial, request, updates, access.tell)
        finally:
            prover.stop(scratch)
    return [*made, *(o for o in outcomes if o.status is BumpStatus.HELD), *trial.rejected]


def _warn_of_edits(git: Git, head: str, workspace: Workspace, draft: Draft, access: Access) -> None:
    used = {*draft.pins.externals.files, *(p for pin in draft.pins.pins for p in pin.patches)}
    try:
        changes = changes_since(git, head, workspace.root)
    except UserError:
        return
    if paths := [c.path for c in changes if c.path in used or "requirements" in c.path]:
        access.tell(f"the bump starts from HEAD, without your edits to {', '.join(paths[:5])}")


def _leave_in_place(
    workspace: Workspace,
    scratch: Scratch,
    trial: Trial,
    request: BumpRequest,
    updates: Sequence[Update],
    tell: Callable[[str], None],
) -> list[UpdateOutcome]:
    candidate = trial.edit(updates)
    if request.names and trial.rejected:
        return _withheld([candidate])
    candidate = trial.prove(candidate)
    deleted = [path for path, data in candidate.files.items() if data is None]
    kept = uncommitted(workspace.root, deleted) if Git.find(workspace.root) else []
    files = {path: data for path, data in candidate.files.items() if path not in kept}
    if backup := write_files(workspace.root, scratch.originals, files):
        tell(str(backup))
    outcomes = _outcomes(candidate, BumpStatus.BUMPED)
    for outcome in outcomes:
        stays = [path for path in outcome.files if path in kept]
        outcome.files = tuple(path for path in outcome.files if path not in stays)
        outcome.notes += tuple(f"{path} stays, since it has uncommitted edits" for path in stays)
    return outcomes


def _withheld(candidates: Sequence[UpdateSet]) -> list[UpdateOutcome]:
    why = "another named dependency cannot move, so none does"
    return [
        outcome_of(c.update, BumpStatus.POSTPONED, why) for each in candidates for c in each.changes
    ]


def _outcomes(candidate: UpdateSet, status: BumpStatus) -> list[UpdateOutcome]:
    outcomes = []
    for change in candidate.changes:
        outcomes.append(outcome := outcome_of(change.update, status))
        outcome.files, outcome.patches = tuple(sorted(change.files)), change.patches
        red = sorted(candidate.proof.excused) if candidate.proof else []
        excuses = (f"{label} fails without it too" for label in red)
        outcome.notes = (*change.notes, *candidate.notes, *excuses)
        outcome.tests = {
            t.label: t.status for t in (candidate.proof.tests if candidate.proof else ())
        }
    return outcomes


@dataclass
class _Work:
    """One group on its way to a branch. `commit` is set once it has one."""

    group: Group
    branch: str
    old_commit: str
    candidate: UpdateSet
    left_out: list[UpdateOutcome]
    commit: str = ""
    body: str = ""


class _Committer:
    def __init__(
        self,
        scratch: Scratch,
        trial: Trial,
        branches: BumpBranches,
        request: BumpRequest,
        settings: BumpSettings,
        access: Access,
    ) -> None:
        self._scratch, self._trial, self._branches = scratch, trial, branches
        self._request, self._settings, self._tell = request, settings, access.tell
        self._outcomes: list[UpdateOutcome] = []
        self._done: list[_Work] = []

    def run(self, updates: Sequence[Update]) -> list[UpdateOutcome]:
        started = filter(None, map(self._start, _groups(updates, self._request.group)))
        if self._request.names:
            # What is named is one request, so every edit is made before any is kept.
            works = list(started)
            if self._trial.rejected:
                return _withheld([work.candidate for work in works])
            started = filter(None, works)
        for work in started:
            self._finish(work)
        commits = {w.branch: w.commit for w in self._done if w.commit != w.old_commit}
        self._branches.move(commits, {work.branch: work.old_commit for work in self._done})
        for work in self._done if self._request.push else ():
            self._publish(work)
        return self._outcomes

    def _start(self, group: Group) -> _Work | None:
        """Makes the group's edits, unless it is done already or must wait."""
        branch, request = group.branch(self._settings.branch_prefix), self._request
        if why := self._branches.obstacle(group, branch) or self._over_limit(group, branch):
            self._outcomes += [outcome_of(u, BumpStatus.POSTPONED, why) for u in group.updates]
            return None
        work = _Work(
            group, branch, self._scratch.git.commit(f"refs/heads/{branch}") or "", UpdateSet(), []
        )
        versions = sorted(update.new for update in group.updates)
        is_plain = not (request.sha256 or request.drop_patches or request.system)
        for tip in reversed(self._branches.tips(branch)) if is_plain else ():
            is_proven = not request.test or wording.NOT_TESTED not in tip.message
            is_same = wording.versions_in(tip.message) == versions
            if tip.parents == self._scratch.base and is_same and is_proven:
                outcomes = [outcome_of(update, BumpStatus.EXISTS) for update in group.updates]
                self._keep(work, tip.commit, outcomes)
                return None
        known = len(self._trial.rejected)
        work.candidate = self._trial.edit(group.updates)
        work.left_out = self._trial.rejected[known:]
        return work

    def _finish(self, work: _Work) -> None:
        # Locks in two directories may be tied, so that two updates come to the same edits.
        if any(other.candidate.files == work.candidate.files for other in self._done):
            return
        known = len(self._trial.rejected)
        candidate = work.candidate = self._trial.prove(work.candidate)
        if not candidate.changes:
            return
        work.group = work.group._replace(updates=[change.update for change in candidate.changes])
        work.body = wording.pull_request_body(
            candidate, work.left_out + self._trial.rejected[known:]
        )
        message = wording.commit_message(work.group, candidate, self._settings.author)
        made = self._branches.tip(
            self._scratch.commit(candidate.files, str(self._settings.author), message)
        )
        same = [tip for tip in self._branches.tips(work.branch) if tip[1:] == made[1:]]
        outcomes = _outcomes(candidate, BumpStatus.EXISTS if same else BumpStatus.BUMPED)
        self._keep(work, same[-1].commit if same else made.commit, outcomes)

    def _keep(self, work: _Work, commit: str, outcomes: Sequence[UpdateOutcome]) -> None:
        work.commit = commit
        for outcome in outcomes:
            outcome.branch, outcome.commit = work.branch, commit
        self._outcomes += outcomes
        self._done.append(work)

    def _over_limit(self, group: Group, branch: str) -> str:
        # Only an entry of dependabot.yml has an ecosystem, and so a limit.
        if self._request.names or not group.rules.package_ecosystem:
            return ""
        start = group.branch_start(self._settings.branch_prefix)
        place = "-in-" + group.branch("").partition("-in-")[2] if group.directory else ""
        pending = self._branches.pending(start) | {work.branch for work in self._done}
        peers = {
            b
            for b in pending
            if b.startswith(start) and b.endswith(place) and (place or "-in-" not in b)
        }
        if branch in pending or len(peers) < group.rules.limit:
            return ""
        return f"open-pull-requests-limit is {group.rules.limit}"

    def _publish(self, work: _Work) -> None:
        outcomes = [outcome for outcome in self._outcomes if outcome.branch == work.branch]
        try:
            url = self._branches.publish(
                work.group, work.branch, work.commit, work.body, self._tell
            )
        except UserError as error:
            for outcome in outcomes:
                outcome.status, outcome.message = (
                    BumpStatus.ERROR,
                    f"{work.branch} is made, but {error}",
                )
            return
        for outcome in outcomes:
            outcome.pull_request = url


def _groups(updates: Sequence[Update], forced: str) -> list[Group]:
    groups: dict[object, tuple[str, list[Update]]] = {}
    for update in updates:
        names = [update.name, *(n for pin, _ in update.moves for n in sorted(pin.names))]
        found = (
            update.rules.group(n, update.old, update.new, update.is_development) for n in names
        )
        name = forced or next(filter(None, found), "")
        key = forced or (name and (name, update.ecosystem, update.directory)) or update
        groups.setdefault(key, (name, []))[1].append(update)
    return [Group(*group) for group in groups.values()]
