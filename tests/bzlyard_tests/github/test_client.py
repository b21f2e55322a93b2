"""The GitHub client, against a server on loopback."""

import pytest

from bzlyard.base.errors import UserError
from bzlyard.github.client import Client, GitHubError
from bzlyard.github.pulls import PullRequestDraft, checks_of, close_pull, open_pulls, propose
from bzlyard.github.repository import GitHubRepository, connect, git_remote
from bzlyard.vcs.git import Git
from tests.support.github import TOKEN, Answer, fake_github
from tests.support.repos import git_repo

NOT_PERMITTED = "GitHub Actions is not permitted to create or approve pull requests."
PROPOSAL = PullRequestDraft("bump/x", "main", "Bump x", "Body")


@pytest.fixture
def hub(monkeypatch):
    with fake_github(monkeypatch) as served:
        yield served


@pytest.fixture
def pauses():
    return []


@pytest.fixture
def repo(hub, pauses):
    return GitHubRepository(Client(hub.url, TOKEN, pauses.append), "acme", "compiler")


def test_reads_every_page_and_passes_over_forks(hub, repo):
    for number in range(250):
        hub.add_pull(f"branch-{number}")
    hub.add_pull("bump/x", repository="stranger/compiler")
    assert sorted(pull.number for pull in open_pulls(repo, "main")) == list(range(1, 251))
    assert len(hub.requests) == 3
    hub.check_runs = [{"name": str(n), "conclusion": "success"} for n in range(100)]
    hub.check_runs += [{"name": "late", "conclusion": "timed_out"}, {"name": "slow"}]
    assert checks_of(repo, "abc") == ([*map(str, range(100))], ["late"], ["slow"])


def test_opens_then_updates_and_warns_of_refused_people(hub, repo):
    hub.strangers = {"eve"}
    full = PROPOSAL._replace(
        labels=["deps"], reviewers=["eve", "bob"], assignees=["ann", "eve"], milestone=3
    )
    first = propose(repo, full)
    assert first.created and len(first.warnings) == 2 and all("eve" in w for w in first.warnings)
    second = propose(repo, full._replace(body="line\n" * 20_000))
    (pull,) = hub.pulls
    assert not second.created and 60_000 < len(pull["body"]) <= 65_536
    assert (pull["requested_reviewers"], pull["milestone"]) == ([{"login": "bob"}], {"number": 3})
    assert (pull["labels"], pull["assignees"]) == ([{"name": "deps"}], [{"login": "ann"}])
    close_pull(repo, 1, "Superseded.")
    assert open_pulls(repo) == [] and hub.comments == [(1, "Superseded.")]


def test_a_lost_answer_makes_no_second_pull_request(hub, repo):
    hub.lose_next_answer_to = "POST"
    assert propose(repo, PROPOSAL).pull.number == 1
    assert [request.method for request in hub.requests] == ["GET", "POST", "GET"]


def test_waits_as_each_rate_limit_asks(hub, repo, pauses):
    hub.hit_secondary_limit()
    hub.hit_secondary_limit(status=429)
    hub.hit_secondary_limit(retry_after=7)
    hub.exhaust_rate_limit(300)
    assert open_pulls(repo) == []
    assert pauses[:3] == [60, 120, 7] and 200 < pauses[3] <= 301


def test_gives_up_on_a_long_wait_and_on_lasting_errors(hub, repo, pauses):
    hub.exhaust_rate_limit(3000)
    with pytest.raises(GitHubError, match=r"rate limit; run again in (49|50) min"):
        open_pulls(repo)
    hub.script += [Answer(503, b"<h1>Unicorn</h1>")] * 5
    with pytest.raises(GitHubError, match=r"503.*Unicorn"):
        open_pulls(repo)
    assert pauses == [1, 2, 4, 8]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Answer(401, {"message": f"Bad credentials {TOKEN}"}), r"credentials \*\*\*; check that"),
        (Answer(403, {"message": "Resource not accessible by integration"}), "write access"),
        (Answer(403, {"message": NOT_PERMITTED}), "Settings > Actions > General"),
        (Answer(404, {"message": "Not Found"}), "repository's name"),
        (Answer(422, {"message": "No", "errors": [{"field": "a", "code": "b"}, "c"]}), "a is b: c"),
        (Answer(200, b"<html>Sign in</html>"), "not what GitHub's API sends"),
    ],
)
def test_errors_say_what_to_do(hub, repo, pauses, answer, message):
    hub.script.append(answer)
    with pytest.raises(GitHubError, match=message) as raised:
        open_pulls(repo)
    assert TOKEN not in str(raised.value) and pauses == []


def test_follows_a_renamed_repository_but_never_leaves_the_server(hub, repo):
    hub.script += [Answer(200, []), Answer(307, {}, {"location": "/repositories/1/pulls"})]
    assert propose(repo, PROPOSAL).pull.title == "Bump x"
    with fake_github() as other:
        link = {"link": f'<{other.url}/repositories/1/pulls>; rel="next"'}
        for answer in (Answer(301, {}, {"location": other.url}), Answer(200, [], link)):
            hub.script.append(answer)
            with pytest.raises(GitHubError, match="another address"):
                open_pulls(repo)
        assert other.requests == []


def test_finds_the_repository_behind_a_remote(hub, tmp_path, monkeypatch):
    clone, git = git_repo(tmp_path), Git(tmp_path)
    assert connect(git).path == "/repos/acme/compiler"
    for url in ("git@git.example:a/b.c.git", "https://u:p@git.example/a/b.c/", "ssh://h:2/a/b.c"):
        clone.git("config", "remote.origin.url", url)
        assert connect(git).path == "/repos/a/b.c"
    monkeypatch.setenv("GITHUB_API_URL", "http://git.example")
    with pytest.raises(UserError, match="https"):
        connect(git)
    monkeypatch.delenv("GITHUB_API_URL")
    with pytest.raises(UserError, match="set GITHUB_API_URL"):
        connect(git)


def test_git_offers_the_token_to_githubs_server_alone(hub, tmp_path, monkeypatch):
    git_repo(tmp_path)
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://git.example")
    attempt = Git.attempt

    def password_for(host):
        query = f"protocol=https\nhost={host}\n".encode()
        monkeypatch.setattr(Git, "attempt", lambda git, *words: attempt(git, *words, stdin=query))
        return git_remote(Git(tmp_path), "origin").attempt("credential", "fill").stdout.decode()

    assert f"password={TOKEN}" in password_for("git.example")
    assert password_for("other.example") == ""


def test_a_push_rewrites_only_what_was_expected(tmp_path):
    clone = git_repo(tmp_path / "a")
    remote = git_remote(Git(clone.root), str(tmp_path / "b"))
    clone.git("init", "--quiet", "--bare", remote.address)
    first, second = clone.head, clone.commit()
    remote.push_branch("x", second, "")
    for expected in (None, "", first):
        with pytest.raises(UserError, match="cannot push"):
            remote.push_branch("x", first, expected)
    remote.push_branch("x", first, second)
    assert (remote.head("x"), remote.head("y")) == (first, None)
