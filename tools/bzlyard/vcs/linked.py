"""Working trees that borrow another repository's objects and refs, unknown to that repository."""

from bzlyard.vcs.git import NO_HOOKS, Git

_SETTINGS = (
    *("-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false"),
    *("-c", "submodule.recurse=false", *NO_HOOKS),
)


def attach(tree: Git, repository: Git | None) -> None:
    """Makes `tree` an empty working tree of `repository`, or with None a repository of its own."""
    own = tree.top / ".git"
    own.mkdir(parents=True)
    if repository is None:
        tree.output("init", "--quiet", "--template=")
        return
    common = repository.path("--git-common-dir")
    (own / "commondir").write_bytes(bytes(common) + b"\n")
    (own / "HEAD").write_text("ref: refs/worktree/unborn\n")
    if (common / "reftable").is_dir():
        (own / "reftable").mkdir()
        (own / "reftable" / "tables.list").touch()


def reset(tree: Git, commit: str) -> None:
    """Puts HEAD, the index and the files at `commit`, and removes untracked files."""
    run(tree, "read-tree", "--reset", "-u", commit)
    run(tree, "clean", "-ffdq")
    set_head(tree, commit)


def set_head(tree: Git, commit: str) -> None:
    run(tree, "update-ref", "--no-deref", "HEAD", commit)


def run(tree: Git, *arguments: str, stdin: bytes | None = None) -> str:
    """Runs git on this tree alone, whatever `core.worktree` and the user's settings say."""
    return tree.text(*_SETTINGS, f"--work-tree={tree.top}", *arguments, stdin=stdin)
