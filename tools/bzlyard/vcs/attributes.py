"""Which files an edit of .gitattributes makes git check out with other bytes."""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from bzlyard.base.files import write_atomic
from bzlyard.vcs.git import Git

FILE_NAME = ".gitattributes"
_CONVERTING = ("text", "crlf", "eol", "ident", "filter", "working-tree-encoding")


def converted_differently(
    git: Git, commit: str, edited: Sequence[str], tracked: Sequence[str]
) -> list[str]:
    """Those of `tracked` whose conversion at checkout the `edited` attribute files alter."""
    import tempfile  # Slow to import, and few changes get here.

    folders = tuple(path.removesuffix(FILE_NAME) for path in edited)
    paths = [path for path in tracked if path.startswith(folders)]
    files = [*edited, *(path for path in tracked if posixpath.basename(path) == FILE_NAME)]
    default = git.attempt("config", "--type=bool", "core.autocrlf").stdout.strip() == b"true"
    # `check-attr --source` needs git 2.40, so the old files get a working tree of their own.
    with tempfile.TemporaryDirectory() as old_tree:
        for path, data in zip(files, git.read_files(commit, files), strict=True):
            write_atomic(Path(old_tree, path), data or b"")
        git_dir = os.fsdecode(git.output("rev-parse", "--absolute-git-dir")).removesuffix("\n")
        place = (f"--git-dir={git_dir}", f"--work-tree={old_tree}")
        before = _conversions(Git(Path(old_tree)), place, paths, default)
    after = _conversions(git, (), paths, default)
    return [path for path, old, new in zip(paths, before, after, strict=True) if old != new]


def _conversions(
    git: Git, place: Sequence[str], paths: Sequence[str], crlf_by_default: bool
) -> list[object]:
    """For each path, a value that is equal where git writes the same bytes for the same blob."""
    query = os.fsencode("".join(f"{path}\0" for path in paths))
    answer = git.output(*place, "check-attr", "-z", "--stdin", *_CONVERTING, stdin=query)
    states = iter(answer.split(b"\0")[2::3])
    found: list[object] = []
    for text, legacy, eol, *others in zip(*[states] * len(_CONVERTING), strict=True):
        text = legacy if text == b"unspecified" else text
        is_crlf = text != b"unset" and (eol == b"crlf" or (crlf_by_default and eol != b"lf"))
        found.append(
            (is_crlf and text, [o not in (b"unset", b"unspecified") and o for o in others])
        )
    return found
