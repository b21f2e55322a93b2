"""Requests to GitHub's REST API: paging, redirects, errors and rate limits."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import msgspec

from bzlyard.base import http
from bzlyard.base.errors import UserError
from bzlyard.base.files import decode

T = TypeVar("T")

_TIMEOUT_SECONDS = 60
_MAX_WAIT_SECONDS = 15 * 60
_MAX_ATTEMPTS = 5
_MAX_REDIRECTS = 5
_MAX_PAGES = 200
_MAX_BYTES = 64 * 2**20
_NEXT_PAGE = re.compile(r'<([^<>]*)>\s*;\s*rel="next"')
_ADVICE = {
    401: "check that GITHUB_TOKEN is valid and has not expired",
    403: "give the token write access to contents and pull requests, and read access to checks",
    404: "check the repository's name, and that the token may see it",
}
_ALLOW_PULL_REQUESTS = (
    'turn on "Allow GitHub Actions to create and approve pull requests" under Settings > Actions '
    "> General > Workflow permissions, in the repository and its organisation, or use a token of "
    "your own"
)


class GitHubError(UserError):
    """A request failed. `status` is 0 if there was no answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Client:
    """One API address and its token. No request goes to any other origin."""

    def __init__(self, url: str, token: str, sleep: Callable[[float], None] | None = None) -> None:
        scheme, host, _ = _origin(url)
        if "@" in url or (scheme != "https" and (scheme != "http" or not http.is_loopback(host))):
            raise UserError("GITHUB_API_URL must be an https address with no credentials in it")
        if not re.fullmatch(r"[!-~]*", token):
            raise UserError("the GitHub token holds a space or a control character; copy it again")
        self._url, self._token, self._sleep = url.rstrip("/"), token, sleep or time.sleep

    def call(self, method: str, path: str, kind: type[T], body: object = None) -> T:
        """Sends one request and reads the answer as `kind`."""
        return _decode(self._send(method, self._url + path, body), kind, path)

    def pages(self, path: str, kind: type[T], query: Mapping[str, str] = {}) -> Iterator[T]:
        """Each page of a listing, as `kind`."""
        url = f"{self._url}{path}?{urlencode({**query, 'per_page': 100})}"
        for _ in range(_MAX_PAGES):
            response = self._send("GET", url, None)
            yield _decode(response, kind, path)
            following = _NEXT_PAGE.search(response.headers.get("link", ""))
            if not following:
                return
            url = urljoin(url, following[1])
        raise GitHubError(f"GitHub's listing of {path} has more than {_MAX_PAGES} pages")

    def _send(self, method: str, url: str, body: object) -> _Response:
        what = f"{method} {urlsplit(url).path}"
        attempt, waited = 0, 0.0
        while True:
            attempt += 1
            response = self._follow(method, url, body)
            if 200 <= response.status < 300:
                return response
            reason = self._masked(_reason(response))[:500]
            pause = _rate_limit_pause(response, reason, attempt)
            advice = _ADVICE.get(response.status, "")
            if "not permitted to create or approve pull requests" in reason:
                advice = _ALLOW_PULL_REQUESTS
            if pause is not None:
                advice = f"this is a rate limit; run again in {pause / 60:.0f} min"
            elif response.status == 0 or response.status >= 500:
                advice = "run again later"
                # A POST may have taken effect although its answer was lost.
                pause = None if method == "POST" else 2.0 ** (attempt - 1)
            if pause is None or attempt == _MAX_ATTEMPTS or waited + pause > _MAX_WAIT_SECONDS:
                answer = f"answered {response.status}" if response.status else "gave no answer"
                message = f"GitHub {answer} to {self._masked(what)}: {reason}"
                raise GitHubError(message + (f"; {advice}" if advice else ""), response.status)
            self._sleep(pause)
            waited += pause

    def _follow(self, method: str, url: str, body: object) -> _Response:
        for _ in range(_MAX_REDIRECTS + 1):
            if _origin(url) != _origin(self._url):
                host = self._masked(_origin(url)[1])
                raise GitHubError(
                    f"GitHub pointed to another address, on {host}, which gets no request; "
                    "if the server has moved, set GITHUB_API_URL"
                )
            response = self._exchange(method, url, body)
            if response.status not in (301, 302, 307, 308) or "location" not in response.headers:
                return response
            url = urljoin(url, response.headers["location"])
        raise GitHubError(f"GitHub redirected more than {_MAX_REDIRECTS} times")

    def _exchange(self, method: str, url: str, body: object) -> _Response:
        headers = {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "X-GitHub-Api-Version": "2022-11-28",
        } | ({"Authorization": f"Bearer {self._token}"} if self._token else {})
        data = None if body is None else json.dumps(body).encode()
        try:
            sent = http.request(method, url, timeout=_TIMEOUT_SECONDS, headers=headers, body=data)
            with sent as response:
                return _Response(response.status, response.headers, response.read(_MAX_BYTES))
        except http.NoAnswer as error:
            return _Response(0, {}, str(error).encode())

    def _masked(self, text: str) -> str:
        return text.replace(self._token, "***") if self._token else text


def _origin(url: str) -> tuple[str, str, int]:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname or "", parts.port or 443 * (parts.scheme == "https")
    except ValueError:
        return "", "", 0


def _decode(response: _Response, kind: type[T], path: str) -> T:
    try:
        return msgspec.json.decode(response.body or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise GitHubError(
            f"the answer to {path} is not what GitHub's API sends; check GITHUB_API_URL"
        ) from None


def _reason(response: _Response) -> str:
    """The message of an error, with the details that come with a 422."""
    try:
        answer = json.loads(response.body)
        details = [
            error.get("message") or f"{error.get('field')} is {error.get('code')}"
            if isinstance(error, dict)
            else error
            for error in answer.get("errors", ())
        ]
        return ": ".join([answer["message"], *details])
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError):
        return " ".join(decode(response.body).split()) or "no message"


def _rate_limit_pause(response: _Response, reason: str, attempt: int) -> float | None:
    """How long GitHub's documentation says to wait; None if the error is no rate limit."""
    if response.status not in (403, 429):
        return None
    after, reset = (response.headers.get(h, "") for h in ("retry-after", "x-ratelimit-reset"))
    if after.isdecimal():
        return float(after)
    if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(float(reset) - time.time(), 0) + 1
    if response.status == 429 or "rate limit" in reason.lower():
        return 60 * 2.0 ** (attempt - 1)
    return None
