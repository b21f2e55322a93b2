"""Fills the submodules of a scratch worktree, without touching the files or refs of the user's."""

import os
import posixpath
import re

from bzlyard.base.cache import cache_directory, digest
from bzlyard.base.errors import UserError
from bzlyard.vcs import linked
from bzlyard.vcs.git import Git, failure_text

_GITLINK = re.compile(r"160000 (\w+) \d\t(.+)", re.DOTALL)
_FETCH = (
    *("-c", "gc.auto=0", "-c", "maintenance.auto=false", "fetch", "--quiet", "--no-tags"),
    *("--no-recurse-submodules", "--no-write-fetch-head", "--refmap="),
)
_MAX_DEPTH = 10


def check_out_submodules(tree: Git, user: Git | None, *, fetch: bool, depth: int = 0) -> None:
    """Puts each submodule of `tree` at the commit that its index records, recursively.

    `user` is the user's counterpart of `tree`, if there is one. A submodule that is not
    initialised there stays empty, unless `fetch` is set and `tree` has added or moved it.
    """
    recorded = _gitlinks(tree)
    if recorded and depth > _MAX_DEPTH:
        raise UserError(f"submodules are nested more than {_MAX_DEPTH} deep")
    users_commits = _gitlinks(user) if user and recorded else {}
    for path, commit in recorded.items():
        inner = Git(tree.top / path)
        theirs = Git(user.top / path) if user and (user.top / path / ".git").exists() else None
        if theirs is None and not (fetch and users_commits.get(path) != commit):
            continue
        if inner.top.resolve() != inner.top:
            raise UserError("the submodule lies behind a symbolic link", path)
        url = "" if theirs and theirs.commit(commit) else _url(tree, path)
        store = theirs or _cached_repository(url)
        if not store.commit(commit):
            _fetch(store, path, url, commit)
        if not (inner.top / ".git").exists():
            linked.attach(inner, store)
        linked.reset(inner, commit)
        check_out_submodules(inner, theirs, fetch=fetch, depth=depth + 1)


def _gitlinks(git: Git) -> dict[str, str]:
    """The commit of each submodule in the index, by its path."""
    found = map(_GITLINK.fullmatch, git.paths("ls-files", "-sz"))
    return {entry[2]: entry[1] for entry in found if entry}


def _url(tree: Git, path: str) -> str:
    """The address in .gitmodules. One that starts with a dot is relative to `origin`."""
    listing = tree.attempt("config", "--file=.gitmodules", "--no-includes", "--list", "-z").stdout
    settings = dict(row.partition("\n")[::2] for row in os.fsdecode(listing).split("\0"))
    keys = (key for key, value in settings.items() if key.endswith(".path") and value == path)
    url = settings.get(next(keys, "").removesuffix("path") + "url", "")
    if not url.startswith(("./", "../")):
        return url
    origin = tree.setting("remote.origin.url") or str(tree.path("--git-common-dir").parent)
    host = re.match(r"(\w+://[^/]*|[^/]*:)?", origin)
    start = host[0] if host else ""
    return start + posixpath.normpath(f"{origin[len(start) :]}/{url}")


def _cached_repository(url: str) -> Git:
    store = Git(cache_directory().resolve() / "submodules" / digest(url))
    if not (store.top / "objects").exists():
        store.top.mkdir(parents=True, exist_ok=True)
        store.output("init", "--quiet", "--bare", "--template=")
        store.output("config", "remote.origin.url", url)
    return store


def _fetch(store: Git, path: str, url: str, commit: str) -> None:
    """Tries the repository's own remote, then the checkout's address. No branch moves."""
    is_cached = store.top.is_relative_to(cache_directory().resolve() / "submodules")
    why = "it has no address"
    for remote in [url] if is_cached else ["origin", url]:
        # As for `git submodule`, an address from the checkout may use only the safe protocols.
        env = {"GIT_PROTOCOL_FROM_USER": "0"} if remote == url else {}
        for wanted in (commit, "+refs/heads/*:refs/bzlyard/submodule/*") if remote else ():
            done = store.attempt(*_FETCH, "--", remote, wanted, env=env)
            if store.commit(commit):
                return
            why = failure_text(done) if done.code else "its remote has no such commit"
    raise UserError(f"cannot fetch {commit[:12]} for this submodule: {why}", path)
