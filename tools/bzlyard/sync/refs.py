"""Finding and fetching the upstream, and moving the fork's branches and tags."""

import os
import re

import msgspec

from bzlyard.base.cache import digest
from bzlyard.base.errors import UserError
from bzlyard.base.signals import signals_deferred
from bzlyard.github.repository import GitHubRepository, git_remote, hosted_name, remote_url
from bzlyard.sync.model import Tag
from bzlyard.vcs.commits import Commits
from bzlyard.vcs.git import Git, failure_text
from bzlyard.vcs.transaction import switch_branch

_OWNER = re.compile(r"(?<=[:/])[\w.-]+(?=/[^/]+/?$)")


class _Details(msgspec.Struct):
    full_name: str = ""
    parent: "_Details | None" = None
    source: "_Details | None" = None


def locate(git: Git, source: str, fork: str, repo: GitHubRepository | None) -> str:
    """The remote or the address behind a rule's source."""
    urls = {name: remote_url(git, name) for name in Commits(git).remotes()}
    if not source or source in urls:
        return source or fork
    if not re.fullmatch(r"\w[\w.-]*", source):
        return source
    for name, url in urls.items():
        if (owner := _OWNER.search(url)) and owner[0].lower() == source.lower():
            return name
    if "upstream" in urls and not hosted_name(urls["upstream"]):
        return "upstream"
    own = urls.get(fork, "")
    if repo and (hosted := hosted_name(own)):
        # A fork may have another name than its parent.
        details = repo.client.call("GET", repo.path, _Details)
        for ancestor in filter(None, (details.parent, details.source)):
            if source.lower() in ("upstream", ancestor.full_name.partition("/")[0].lower()):
                return own[: own.rindex(f"{hosted[1]}/{hosted[2]}")] + ancestor.full_name
    sibling = _OWNER.sub(source, own)
    if source != "upstream" and sibling != own and (hosted_name(own) or os.path.isdir(sibling)):
        return sibling
    raise UserError(
        f"cannot tell where {source!r} is; run `git remote add {source} ADDRESS`, "
        "or pass --upstream ADDRESS"
    )


def fetch_branch(git: Git, remote: str, branch: str) -> str | None:
    """The commit at a remote's branch, fetched without moving any of the user's refs."""
    commit = git_remote(git, remote).head(branch)
    if commit is None:
        return None
    ref = f"refs/bzlyard/fetched/{digest(remote, branch)}"
    if git.commit(ref) != commit:
        git_remote(git, remote).fetch(f"+refs/heads/{branch}:{ref}")
    return git.commit(ref)


def recovery_ref(name: str, commit: str) -> str:
    return f"refs/bzlyard/recovery/{name}/{commit[:12]}"


def move_local(git: Git, branch: str, old: str | None, new: str) -> None:
    """Moves a branch, and its files if it is checked out. Raises UserError rather than lose any."""
    ref = f"refs/heads/{branch}"
    if git.commit(ref) != old:
        raise UserError(f"{branch} changed during the sync; run it again")
    if old and (folder := Commits(git).worktree_of(branch)) and folder.is_dir():
        switch_branch(Git(folder.resolve()), branch, old, new)
        return
    with signals_deferred():
        # Unlike update-ref, this refuses a branch that is being rebased or bisected.
        done = git.attempt("branch", "--force", "--no-track", branch, new)
    if done.code:
        raise UserError(f"cannot move {branch}: {failure_text(done)}")


def sync_tags(git: Git, source: str, fork: str | None, force: bool, dry_run: bool) -> list[Tag]:
    """Copies the upstream's tags here, or to the remote `fork`. None is ever deleted."""
    theirs = _fetch_tags(git, source)
    ours = Commits(git).refs("refs/tags/") if fork is None else _fetch_tags(git, fork)
    tags, updates, expected = [], {}, {}
    for name, value in theirs.items():
        ref = f"refs/tags/{name}"
        if name not in ours:
            tags.append(Tag(name, "new"))
            updates[ref] = value
        elif ours[name] != value and not force:
            tags.append(Tag(name, "differs"))
        elif ours[name] != value:
            tags.append(Tag(name, "forced", recovery_ref(f"tags/{name}", ours[name])))
            updates |= {tags[-1].recovery_ref: ours[name], ref: value}
            expected[ref] = ours[name]
    if dry_run or not updates:
        return tags
    if fork is not None:
        git_remote(git, fork).push(updates, expected)
        return tags
    lines = (
        f"create {ref} {value}\n"
        if ref.startswith("refs/tags/") and ref not in expected
        else f"update {ref} {value} {expected.get(ref, '')}".rstrip() + "\n"
        for ref, value in updates.items()
    )
    with signals_deferred():
        git.output("update-ref", "--stdin", stdin=os.fsencode("".join(lines)))
    return tags


def _fetch_tags(git: Git, remote: str) -> dict[str, str]:
    prefix = f"refs/bzlyard/tags/{digest(remote)}/"
    git_remote(git, remote).fetch(f"+refs/tags/*:{prefix}*", "--prune", "--no-prune-tags")
    return Commits(git).refs(prefix)
