"""A dependency's git repository: its tags, its branch heads and its files."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.cache import cache_directory, digest
from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.locks import file_lock
from bzlyard.base.secrets import Masker, mask_flag
from bzlyard.pins.upstream.access import Access, Unavailable
from bzlyard.pins.upstream.archives import Blob, Contents, link_target, through_links
from bzlyard.vcs.git import Git

# The checkout names the remote, so helpers such as `ext::`, which run commands, are barred.
_OPTIONS = [
    word
    for setting in (
        "protocol.allow=never",
        *(f"protocol.{name}.allow=always" for name in ("https", "http", "ssh", "git", "file")),
        "http.lowSpeedLimit=1",
        "http.lowSpeedTime=30",
        "gc.auto=0",
        "maintenance.auto=false",
    )
    for word in ("-c", setting)
]
_HISTORY_DEPTH = 2000


class Refs(NamedTuple):
    """Commits by name. `address` is the one that answered."""

    address: str
    tags: dict[str, str]
    branches: dict[str, str]
    default_branch: str

    def commit_of(self, name: str) -> str:
        if name == "HEAD":
            name = self.default_branch
        return self.tags.get(name) or self.branches.get(name, "")


def list_refs(access: Access, remote: str) -> Refs:
    """Raises Unavailable."""
    address, why = access.address(remote), ""
    for candidate in dict.fromkeys((address, address.removesuffix(".git") + ".git")):
        with _store("") as git:
            patterns = ("HEAD", "refs/tags/*", "refs/heads/*")
            done = git.attempt(*_OPTIONS, "ls-remote", "--symref", "--", candidate, *patterns)
        if done.code == 0:
            return _parse_refs(candidate, decode(done.stdout))
        why = why or _first_line(done.stderr)
        if "resolve host" in why:
            break
    raise Unavailable(f"cannot list the tags of {mask_flag(address)}: {why}")


def _parse_refs(address: str, text: str) -> Refs:
    tags: dict[str, str] = {}
    branches: dict[str, str] = {}
    # The commit of an annotated tag comes after the tag, and so wins.
    for commit, kind, name in re.findall(
        r"^(\w+)\trefs/(tags|heads)/(.+?)(?:\^\{\})?$", text, re.M
    ):
        (tags if kind == "tags" else branches)[name] = commit
    head = re.search(r"^ref: refs/heads/(.+)\tHEAD$", text, re.M)
    guess = next((name for name in ("main", "master") if name in branches), "")
    return Refs(address, tags, branches, head[1] if head else guess)


def history(refs: Refs, commit: str, depth: int = _HISTORY_DEPTH) -> list[tuple[str, int]]:
    """A commit and its first parents, each with its time; empty if it cannot be fetched."""
    with _store(f"commits {refs.address}") as git:
        try:
            _fetch(git, refs.address, commit, f"--depth={depth}", "--filter=tree:0")
        except Unavailable:
            return []
        log = git.output("rev-list", "--first-parent", "--timestamp", f"-{depth}", commit, "--")
    return [(line.split()[1], int(line.split()[0])) for line in log.decode().splitlines()]


class Revision(NamedTuple):
    """The files at one commit of a remote, with the same methods as an archive."""

    git: Git
    commit: str

    def read(self, prefix: str, paths: Collection[str]) -> Contents:
        listing = os.fsdecode(self.git.output("ls-tree", "-rz", self._tree(prefix)))
        entries = {name: (mode, blob) for mode, blob, name in re.findall(_ENTRY, listing)}
        names = [name for name, (mode, _) in entries.items() if mode == "120000"]
        texts = self.git.read_blobs([entries[name][1] for name in names])
        links = {
            n: link_target(n, os.fsdecode(t or b"")) for n, t in zip(names, texts, strict=True)
        }
        found = {p: entries[real] for p in paths if (real := through_links(p, links)) in entries}
        data = self.git.read_blobs([blob for _, blob in found.values()])
        blobs = {
            path: Blob(text or b"", mode == "100755")
            for (path, (mode, _)), text in zip(found.items(), data, strict=True)
        }
        return Contents(blobs, frozenset(entries))

    def unpack(self, prefix: str, folder: Path) -> None:
        with file_lock(self.git.top / "in-use"):
            self.git.output("read-tree", self._tree(prefix))
            self.git.output(f"--work-tree={folder}", "checkout-index", "--all", "--force")

    def _tree(self, prefix: str) -> str:
        return f"{self.commit}:{prefix.strip('/')}"


_ENTRY = re.compile(r"(\d+) blob (\w+)\t([^\0]*)\0")


def fetch_revision(access: Access, remote: str, name: str) -> Revision:
    """`name` is a commit, a tag or a branch. Raises Unavailable."""
    with _store(f"files {remote}") as git:
        if re.fullmatch("[0-9a-f]{40}", name) and git.commit(f"refs/kept/{name}"):
            return Revision(git, name)
    refs = list_refs(access, remote)
    wanted = refs.commit_of(name or "HEAD") or name
    access.tell(f"fetching {name or 'HEAD'} from {mask_flag(refs.address)}")
    with _store(f"files {remote}") as git:
        commit = _fetch(git, refs.address, wanted, "--depth=1")
        git.output("update-ref", f"refs/kept/{commit}", commit)
        return Revision(git, commit)


def _fetch(git: Git, address: str, commit: str, *options: str) -> str:
    """Not every server gives out one commit, or a part of its history; then all is fetched."""
    if not re.fullmatch("[0-9a-f]{7,64}", commit):
        raise Unavailable(f"{mask_flag(address)} has no tag or branch {commit!r}")
    everything = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
    unshallow = ("--unshallow",) if git.is_shallow() else ()
    filters = [option for option in options if option.startswith("--filter")]
    for arguments in ((*options, "origin", commit), (*unshallow, *filters, "origin", *everything)):
        remote = ("-c", f"remote.origin.url={address}")
        done = git.attempt(*_OPTIONS, *remote, "fetch", "--quiet", "--no-tags", *arguments)
        if found := git.commit(commit):
            return found
    why = _first_line(done.stderr) if done.code else "it has no such commit"
    raise Unavailable(f"cannot fetch {commit} from {mask_flag(address)}: {why}")


@contextlib.contextmanager
def _store(key: str) -> Iterator[Git]:
    """A bare repository in the cache. With no key, one that is only a place to run git in."""
    folder = cache_directory() / "remotes" / digest(key)
    with contextlib.ExitStack() as held:
        held.enter_context(file_lock(folder / "in-use"))
        if not (folder / "objects").exists():
            Git(folder).output("init", "--quiet", "--bare", "--template=")
        # Whoever left these behind was killed, since the lock is ours now.
        for stale in folder.glob("*.lock"):
            stale.unlink()
        if not key:
            held.close()
        try:
            yield Git(folder)
        except Unavailable:
            raise
        except UserError as error:
            raise Unavailable(Masker()(error.message)) from None


def _first_line(stderr: bytes) -> str:
    first = decode(stderr).strip().partition("\n")[0]
    return Masker()(first.removeprefix("fatal: "))
