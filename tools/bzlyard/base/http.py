"""The one HTTP stack: a single exchange over urllib3, through the proxy that the user has set.

Callers follow redirects and retry by themselves, since each has its own rules on which are safe.
"""

import contextlib
import functools
import ipaddress
import socket
import ssl
from collections.abc import Iterator, Mapping
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, LocationValueError

from bzlyard import __version__

REDIRECTS = (301, 302, 303, 307, 308)
_CONNECTIONS_PER_HOST = 8
_LASTING = (socket.gaierror, ssl.SSLCertVerificationError, ConnectionRefusedError)


class NoAnswer(Exception):
    """The exchange failed below HTTP. `may_pass` says whether another try could work."""

    def __init__(self, why: str, *, may_pass: bool) -> None:
        super().__init__(why)
        self.may_pass = may_pass


@contextlib.contextmanager
def request(
    method: str, url: str, *, timeout: float, headers: Mapping[str, str], body: bytes | None = None
) -> Iterator[urllib3.BaseHTTPResponse]:
    """Yields the response, of any status, to be read as a stream. Raises NoAnswer.

    The body comes as it was sent: a checksum is of the bytes before any `Content-Encoding`.
    """
    try:
        response = _pool(_proxy_for(url)).request(
            method,
            url,
            body=body,
            headers={"User-Agent": f"bzlyard/{__version__}", **headers},
            timeout=timeout,
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        with response:
            yield response
    except LocationValueError:
        raise NoAnswer("the address is malformed", may_pass=False) from None
    except HTTPError as error:
        cause = _root_cause(error)
        why = getattr(cause, "strerror", None) or str(cause)
        raise NoAnswer(why, may_pass=not isinstance(cause, _LASTING)) from None


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def basic_authorization(user: str, password: str) -> dict[str, str]:
    return urllib3.make_headers(basic_auth=f"{user}:{password}", basic_auth_encoding="utf-8")


def _proxy_for(url: str) -> str:
    parts = urllib3.util.parse_url(url)
    host = (parts.host or "").strip("[]")
    if is_loopback(host) or proxy_bypass(parts.netloc or ""):
        return ""
    proxy = getproxies().get(parts.scheme or "", "")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


@functools.cache
def _pool(proxy: str) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(maxsize=_CONNECTIONS_PER_HOST)
    parts = urlsplit(proxy)
    login = parts.username and f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    headers = urllib3.make_headers(proxy_basic_auth=login or None)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=_CONNECTIONS_PER_HOST)


def _root_cause(error: BaseException) -> BaseException:
    """urllib3 wraps the socket's own error, whose words are the clear ones."""
    while inner := error.__cause__ or next((a for a in error.args if isinstance(a, OSError)), None):
        error = inner
    return error
