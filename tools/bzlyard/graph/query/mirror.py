"""A stand-alone view of a checkout with some files replaced, for tools that read the disk."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode, read_bytes


def ignored_folders(root: Path) -> set[str]:
    """The folders that a repository's .bazelignore names."""
    try:
        lines = decode(read_bytes(root / ".bazelignore")).splitlines()
    except OSError:
        return set()
    return {os.path.normpath(line.strip()) for line in lines if line.strip()[:1] not in ("", "#")}


def mirror(
    root: Path, overlay: Mapping[str, bytes | None], into: Path, outside: Iterable[str] = ()
) -> Path:
    """Lays out `root` with `overlay` under `into` and returns the new root.

    Folders are real and most files are links, so it takes little time and space. The folders in
    `outside` keep their place relative to the root, for repositories at paths such as `../lib`.
    """
    for path in overlay:
        if path.startswith("/") or ".." in path.split("/"):
            raise UserError(f"{path} is not a path inside the workspace")
    copy = into / root.relative_to(root.anchor)
    touched = {str(folder) for path in overlay for folder in Path(path).parents}
    linked_whole = ignored_folders(root) - touched
    folders = [""]
    while folders:
        folder = folders.pop()
        (copy / folder).mkdir(parents=True)
        for entry in list(os.scandir(root / folder)):
            path = f"{folder}/{entry.name}".lstrip("/")
            if path == ".git" or (path in overlay and not entry.is_dir(follow_symlinks=False)):
                continue
            if entry.is_dir(follow_symlinks=False) and path not in linked_whole:
                folders.append(path)
            elif path in touched:
                continue  # A folder takes its place: a write through a link would reach the source.
            elif not folder and entry.is_file() and (not entry.is_symlink() or ".lock" in path):
                shutil.copy(entry.path, copy / path)  # Bazel rewrites the lock file.
            elif not entry.is_symlink():
                os.symlink(entry.path, copy / path)
            elif folder or not entry.name.startswith("bazel-"):
                target = Path(os.path.realpath(entry.path))
                inside = target.is_relative_to(root)
                os.symlink(copy / target.relative_to(root) if inside else target, copy / path)
    for path, content in overlay.items():
        if content is not None:
            if (copy / path).is_dir():
                shutil.rmtree(copy / path)
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).write_bytes(content)
    for path in sorted(outside):
        link = into / path.lstrip("/")
        if not os.path.lexists(link) and link.parent.resolve().is_relative_to(into):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    return copy
