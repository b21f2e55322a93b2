"""Opening, updating and closing pull requests, and reading their checks."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from bzlyard.github.client import GitHubError
from bzlyard.github.repository import GitHubRepository

_MAX_TITLE = 256
_MAX_BODY = 65_536
_CUT = "\n\n… The rest is too long for GitHub."
_NO_VERDICT = ("neutral", "skipped")


class PullRequest(NamedTuple):
    """`head` and `base` are branches of the repository itself."""

    number: int
    url: str
    title: str
    body: str
    head: str
    base: str
    labels: tuple[str, ...]


class PullRequestDraft(NamedTuple):
    """A reviewer is a login, or `organisation/team`."""

    head: str
    base: str
    title: str
    body: str
    labels: Sequence[str] = ()
    reviewers: Sequence[str] = ()
    assignees: Sequence[str] = ()
    milestone: int | None = None


class Proposed(NamedTuple):
    """`warnings` name the labels, reviewers and so on that GitHub refused."""

    pull: PullRequest
    created: bool
    warnings: tuple[str, ...]


class Checks(NamedTuple):
    """The names of a commit's checks and statuses. A skipped or neutral one is in no list."""

    passed: list[str]
    failed: list[str]
    pending: list[str]


class _Any(msgspec.Struct):
    pass


class _Named(msgspec.Struct):
    name: str = ""
    login: str = ""
    full_name: str = ""


class _Branch(msgspec.Struct):
    ref: str
    repo: _Named | msgspec.UnsetType | None = msgspec.UNSET


class _Pull(msgspec.Struct):
    number: int
    head: _Branch
    base: _Branch
    html_url: str = ""
    title: str = ""
    body: str | None = None
    labels: list[_Named] = []


class _Issue(msgspec.Struct):
    assignees: list[_Named] = []


class _Check(msgspec.Struct):
    name: str = ""
    conclusion: str | None = None
    context: str = ""
    state: str = ""


class _App(msgspec.Struct):
    slug: str = ""


class _Suite(msgspec.Struct):
    app: _App | None = None
    conclusion: str | None = None


class _CheckPage(msgspec.Struct):
    check_runs: list[_Check] = []
    statuses: list[_Check] = []
    check_suites: list[_Suite] = []


def open_pulls(repo: GitHubRepository, base: str = "", head: str = "") -> list[PullRequest]:
    """The open pull requests from the repository's own branches; anyone can name a fork's."""
    query = {"state": "open", "base": base, "head": head and f"{repo.owner}:{head}"}
    pages = repo.client.pages(
        f"{repo.path}/pulls", list[_Pull], {key: value for key, value in query.items() if value}
    )
    pulls = [
        _pull_request(pull) for page in pages for pull in page if pull.head.repo == pull.base.repo
    ]
    return [pull for pull in pulls if base in ("", pull.base) and head in ("", pull.head)]


def propose(repo: GitHubRepository, proposal: PullRequestDraft) -> Proposed:
    """Opens a pull request, or updates the open one between the same branches.

    People are asked only when it is opened: a later run must not undo what they did since.
    """
    title, body = proposal.title[:_MAX_TITLE], proposal.body
    if len(body) > _MAX_BODY:
        body = body[: _MAX_BODY - len(_CUT)].rpartition("\n")[0] + _CUT
    texts = {"title": title, "body": body}
    found = open_pulls(repo, proposal.base, proposal.head)
    created = not found
    if created:
        request = {**texts, "head": proposal.head, "base": proposal.base}
        try:
            found = [_pull_request(repo.client.call("POST", f"{repo.path}/pulls", _Pull, request))]
        except GitHubError as error:
            # Another run may have opened it first, or this one did and the answer was lost.
            if error.status not in (0, 422) and error.status < 500:
                raise
            if not (found := open_pulls(repo, proposal.base, proposal.head)):
                raise
    pull = found[0]
    if (pull.title, pull.body) != (title, body):
        pull = _pull_request(
            repo.client.call("PATCH", f"{repo.path}/pulls/{pull.number}", _Pull, texts)
        )
    issue, warnings = f"{repo.path}/issues/{pull.number}", []
    if labels := [label for label in proposal.labels if label not in pull.labels]:
        warnings += _call_or_warn(repo, "add labels", "POST", f"{issue}/labels", {"labels": labels})
    if created:
        warnings += _assign(repo, issue, proposal.assignees)
        warnings += request_reviews(repo, pull.number, proposal.reviewers)
        if proposal.milestone is not None:
            milestone = {"milestone": proposal.milestone}
            warnings += _call_or_warn(repo, "set the milestone", "PATCH", issue, milestone)
    return Proposed(pull, created, tuple(warnings))


def request_reviews(repo: GitHubRepository, number: int, reviewers: Sequence[str]) -> list[str]:
    """Asks one at a time, since GitHub refuses a whole list for one bad name. Returns warnings."""
    warnings = []
    for reviewer in reviewers:
        organisation, _, name = reviewer.removeprefix("@").rpartition("/")
        path = f"{repo.path}/pulls/{number}/requested_reviewers"
        body = {"team_reviewers" if organisation else "reviewers": [name]}
        warnings += _call_or_warn(repo, f"ask {reviewer} for a review", "POST", path, body)
    return warnings


def remove_label(repo: GitHubRepository, number: int, label: str) -> list[str]:
    """Returns warnings."""
    path = f"{repo.path}/issues/{number}/labels/{quote(label, safe='')}"
    return _call_or_warn(repo, f"remove the label {label}", "DELETE", path, None)


def close_pull(repo: GitHubRepository, number: int, comment: str = "") -> None:
    if comment:
        repo.client.call("POST", f"{repo.path}/issues/{number}/comments", _Any, {"body": comment})
    repo.client.call("PATCH", f"{repo.path}/pulls/{number}", _Any, {"state": "closed"})


def checks_of(repo: GitHubRepository, commit: str) -> Checks:
    """Reads both kinds of check: check runs, and the older commit statuses.

    None counts as passed while a workflow has yet to run, or a quick one such as a licence check
    would stand for the tests.
    """
    checks = Checks([], [], [])
    groups = {"success": checks.passed, "pending": checks.pending}
    for kind in ("check-runs", "status"):
        for page in repo.client.pages(f"{repo.path}/commits/{commit}/{kind}", _CheckPage):
            for check in (*page.check_runs, *page.statuses):
                verdict = check.conclusion or check.state or "pending"
                if verdict not in _NO_VERDICT:
                    groups.get(verdict, checks.failed).append(check.name or check.context)
    if checks.passed and not (checks.failed or checks.pending) and _lacks_a_workflow(repo, commit):
        checks.passed.clear()
    return checks


def _lacks_a_workflow(repo: GitHubRepository, commit: str) -> bool:
    """A workflow that awaits approval or cannot start has a check suite, but no check run.

    Other apps get a suite for every push, whether or not they ever use it.
    """
    try:
        pages = list(repo.client.pages(f"{repo.path}/commits/{commit}/check-suites", _CheckPage))
    except GitHubError as error:
        if error.status != 404:
            raise
        return False
    return any(
        suite.app == _App("github-actions") and suite.conclusion not in ("success", *_NO_VERDICT)
        for page in pages
        for suite in page.check_suites
    )


def _assign(repo: GitHubRepository, issue: str, logins: Sequence[str]) -> list[str]:
    if not logins:
        return []
    try:
        answer = repo.client.call("POST", f"{issue}/assignees", _Issue, {"assignees": [*logins]})
    except GitHubError as error:
        return [f"could not add assignees: {error}"]
    # GitHub passes in silence over those whom it cannot assign.
    assigned = {user.login.lower() for user in answer.assignees}
    return [f"could not assign {login}" for login in logins if login.lower() not in assigned]


def _call_or_warn(
    repo: GitHubRepository, what: str, method: str, path: str, body: object
) -> list[str]:
    try:
        repo.client.call(method, path, msgspec.Raw, body)
    except GitHubError as error:
        return [f"could not {what}: {error}"]
    return []


def _pull_request(pull: _Pull) -> PullRequest:
    labels = tuple(label.name for label in pull.labels)
    head, base = pull.head.ref, pull.base.ref
    return PullRequest(pull.number, pull.html_url, pull.title, pull.body or "", head, base, labels)
