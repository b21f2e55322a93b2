"""A revision of a git remote: `git_repository`, `git_override`, and any rule with a `remote`."""

from collections.abc import Mapping
from typing import Any

from bzlyard.graph.model import Repository
from bzlyard.pins.addresses import is_commit
from bzlyard.pins.attributes import first_text
from bzlyard.pins.kinds.interface import Kind, Pinned, respell_source
from bzlyard.pins.model import Pin
from bzlyard.pins.upstream.access import Access
from bzlyard.pins.upstream.origin import Origin, origin_in
from bzlyard.pins.upstream.remotes import fetch_revision


def _read(declared: Repository) -> Pinned | None:
    if not (remote := first_text(declared.attrs, "remote")):
        return None
    fixed = first_text(declared.attrs, "commit", "tag")
    is_branch = fixed in ("", "main", "master", "HEAD")
    return Pinned(fixed or first_text(declared.attrs, "branch"), (remote,), is_branch)


def _why_fixed(pin: Pin) -> str:
    return "it follows a branch; write `commit =` in place of `branch =`" if pin.is_branch else ""


def _why_invalid(attrs: Mapping[str, Any], new: str) -> str:
    if not (is_commit(new) and attrs.get("tag") == new):
        return ""
    advice = "name a tag, or write `commit =` in its place first"
    return f"is pinned by `tag =`, where Bazel takes no commit; {advice}"


def _fetch(access: Access, pin: Pin) -> Origin:
    return origin_in(fetch_revision(access, pin.urls[0], pin.version), access, pin)


KIND = Kind(
    "git",
    read=_read,
    why_fixed=_why_fixed,
    remote=lambda pin: pin.urls[0],
    respell=respell_source,
    why_invalid=_why_invalid,
    fetch=_fetch,
)
