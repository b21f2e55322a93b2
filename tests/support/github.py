"""GitHub's REST API on loopback: the pull-request endpoints, as its documentation gives them."""

import contextlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

TOKEN = "ghs_0123456789onlyForTheseTests"


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: object


class Answer(NamedTuple):
    status: int
    body: object = None
    headers: dict = {}  # noqa: RUF012


def _invalid(**error):
    return Answer(422, {"message": "Validation Failed", "errors": [error]})


class FakeGitHub:
    """`pulls` and `requests` record what happened. `script` holds answers to give first."""

    def __init__(self, repository):
        self.repository = repository
        self.url = ""
        self.details = {"full_name": repository, "default_branch": "main", "fork": False}
        self.pulls, self.requests, self.script, self.comments = [], [], [], []
        self.check_runs, self.check_suites, self.statuses = [], [], []
        self.strangers = set()
        """Logins that are no collaborators."""
        self.lose_next_answer_to = None
        """A method whose next request takes effect, and is then answered with 502."""

    def add_pull(self, head, base="main", title="", body=None, repository=None):
        number = len(self.pulls) + 1
        self.pulls.append(
            {
                "number": number,
                "html_url": f"https://github.example/{self.repository}/pull/{number}",
                "state": "open",
                "title": title,
                "body": body,
                "head": {"ref": head, "repo": {"full_name": repository or self.repository}},
                "base": {"ref": base, "repo": {"full_name": self.repository}},
                "labels": [],
                "assignees": [],
                "requested_reviewers": [],
                "requested_teams": [],
                "milestone": None,
            }
        )
        return self.pulls[-1]

    def exhaust_rate_limit(self, seconds):
        headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time() + seconds)}
        self.script.append(Answer(403, {"message": "API rate limit exceeded"}, headers))

    def hit_secondary_limit(self, retry_after=None, status=403):
        headers = {} if retry_after is None else {"retry-after": retry_after}
        message = "You have exceeded a secondary rate limit."
        self.script.append(Answer(status, {"message": message}, headers))

    def answer(self, request):
        self.requests.append(request)
        if self.script:
            return self.script.pop(0)
        if "user-agent" not in request.headers:
            return Answer(403, {"message": "Request forbidden by administrative rules."})
        if request.headers.get("authorization") not in (f"Bearer {TOKEN}", f"token {TOKEN}"):
            return Answer(401, {"message": "Bad credentials"})
        answer = self._route(request)
        if request.method == self.lose_next_answer_to:
            self.lose_next_answer_to = None
            return Answer(502, {"message": "Server Error"})
        return answer

    def _route(self, request):
        url = urlsplit(request.path)
        query, body = dict(parse_qsl(url.query)), request.body
        # GitHub's own links name a repository by its id.
        found = re.fullmatch(rf"/(?:repos/{self.repository}|repositories/1)(/.*)?", url.path)
        steps = [unquote(step) for step in (found[1] or "").split("/")[1:]] if found else ["?"]
        match request.method, steps:
            case "GET", []:
                return Answer(200, self.details)
            case "GET", ["pulls"]:
                return self._page(self._listed(query), steps, query)
            case "POST", ["pulls"]:
                return self._create(body)
            case "GET", ["commits", _, "check-runs"]:
                return self._page(self.check_runs, steps, query, "check_runs")
            case "GET", ["commits", _, "check-suites"]:
                return self._page(self.check_suites, steps, query, "check_suites")
            case "GET", ["commits", _, "status"]:
                return self._page(self.statuses, steps, query, "statuses")
            case method, ["pulls" | "issues" as kind, number, *rest] if int(number) <= len(
                self.pulls
            ):
                return self._change(self.pulls[int(number) - 1], method, [kind, *rest], body)
        return Answer(404, {"message": "Not Found"})

    def _listed(self, query):
        def head(pull):
            return f"{pull['head']['repo']['full_name'].split('/')[0]}:{pull['head']['ref']}"

        return [
            pull
            for pull in reversed(self.pulls)
            if query.get("state", "open") in ("all", pull["state"])
            and query.get("base") in (None, pull["base"]["ref"])
            and (":" not in query.get("head", "") or query["head"] == head(pull))
        ]

    def _page(self, items, steps, query, key=None):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        last = max(1, -(-len(items) // size))
        links = {"prev": page - 1, "first": 1} if page > 1 else {}
        links |= {"next": page + 1, "last": last} if page < last else {}
        url = f"{self.url}/repositories/1/{'/'.join(steps)}"
        link = ", ".join(
            f'<{url}?{urlencode(query | {"page": n})}>; rel="{rel}"' for rel, n in links.items()
        )
        shown = items[(page - 1) * size : page * size]
        body = {"total_count": len(items), key: shown} if key else shown
        return Answer(200, body, {"link": link} if link else {})

    def _create(self, body):
        for field in ("title", "head", "base"):
            if not body.get(field):
                return _invalid(resource="PullRequest", code="missing_field", field=field)
        if len(body.get("body") or "") > 65_536:
            return _invalid(code="custom", message="body is too long (maximum is 65536 characters)")
        owner, _, branch = body["head"].rpartition(":")
        ours, name = self.repository.split("/")
        head = f"{owner or ours}:{branch}"
        if self._listed({"head": head, "base": body["base"]}):
            return _invalid(code="custom", message=f"A pull request already exists for {head}.")
        source = f"{owner or ours}/{name}"
        pull = self.add_pull(branch, body["base"], body["title"], body.get("body"), source)
        return Answer(201, pull)

    def _change(self, pull, method, steps, body):
        match method, steps:
            case "GET", ["pulls"]:
                return Answer(200, pull)
            case "PATCH", ["pulls"]:
                pull.update({key: body[key] for key in ("title", "body", "state") if key in body})
                return Answer(200, pull)
            case "PATCH", ["issues"]:
                pull["milestone"] = {"number": body["milestone"]}
                return Answer(200, pull)
            case "POST", ["issues", "labels"]:
                new = [{"name": name} for name in body["labels"]]
                pull["labels"] += [label for label in new if label not in pull["labels"]]
                return Answer(200, pull["labels"])
            case "DELETE", ["issues", "labels", name] if {"name": name} in pull["labels"]:
                pull["labels"].remove({"name": name})
                return Answer(200, pull["labels"])
            case "POST", ["issues", "assignees"]:
                logins = [login for login in body["assignees"] if login not in self.strangers]
                pull["assignees"] += [{"login": login} for login in logins]
                return Answer(201, pull)
            case "POST", ["issues", "comments"]:
                self.comments.append((pull["number"], body["body"]))
                return Answer(201, body)
            case "POST", ["pulls", "requested_reviewers"]:
                if self.strangers & set(body.get("reviewers", ())):
                    message = "Reviews may only be requested from collaborators."
                    return Answer(422, {"message": message})
                pull["requested_reviewers"] += [{"login": x} for x in body.get("reviewers", ())]
                pull["requested_teams"] += [{"slug": x} for x in body.get("team_reviewers", ())]
                return Answer(201, pull)
        return Answer(404, {"message": "Not Found"})


@contextlib.contextmanager
def serving(handler):
    """Runs an HTTP server on a free loopback port, and yields its address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def fake_github(monkeypatch=None, repository="acme/compiler"):
    """Serves one repository. With `monkeypatch`, GitHub's variables point at it."""
    hub = FakeGitHub(repository)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            answer = hub.answer(Request(self.command, self.path, headers, json.loads(sent or "0")))
            raw = isinstance(answer.body, bytes)
            data = answer.body if raw else json.dumps(answer.body).encode()
            self.send_response(answer.status)
            usual = {"x-ratelimit-remaining": 4999, "x-ratelimit-reset": int(time.time()) + 3600}
            for name, value in (usual | answer.headers | {"content-length": len(data)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_PATCH = do_PUT = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with serving(Handler) as hub.url:
        if monkeypatch:
            monkeypatch.setenv("GITHUB_API_URL", hub.url)
            monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
            monkeypatch.setenv("GITHUB_REPOSITORY", repository)
        yield hub
