"""The checkout that a command works on, and how to read it."""

from pathlib import Path
from typing import NamedTuple

from bzlyard.base.config import Document, read_config
from bzlyard.base.errors import UserError

ROOT_MARKERS = ("MODULE.bazel", "REPO.bazel", "WORKSPACE.bazel", "WORKSPACE")
BUILD_NAMES = ("BUILD.bazel", "BUILD")


class Workspace(NamedTuple):
    """`directory` is where relative patterns start; an empty `profile` means the configured one."""

    root: Path
    config: Document
    loader: str = "static"
    profile: str = ""
    directory: str = ""
    read_fetched: bool = True
    """False keeps the loader out of Bazel's output base, whatever the configuration says."""
    mapped: tuple[tuple[str, str], ...] = ()
    """Repositories and their absolute folders, besides those of `graph.repositories`."""


def open_workspace(
    start: Path, config: Path | None = None, loader: str = "static", profile: str = ""
) -> Workspace:
    """Finds the workspace at or above `start`, as Bazel does, and reads its configuration."""
    start = start.resolve()
    if not start.is_dir():
        raise UserError(f"{start} is not a folder")
    if (root := find_root(start)) is None:
        raise UserError(
            f"no MODULE.bazel or WORKSPACE file in {start} or above it; "
            "run inside a Bazel workspace or pass -C DIR"
        )
    directory = "" if root == start else start.relative_to(root).as_posix()
    return Workspace(root, read_config(root, config), loader, profile, directory)


def find_root(start: Path) -> Path | None:
    """The nearest workspace at or above a resolved path."""
    folders = (start, *start.parents)
    return next((f for f in folders if any((f / name).is_file() for name in ROOT_MARKERS)), None)
