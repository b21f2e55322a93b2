"""Makes the tree that Bazel's repository rule would make from a pin."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.graph.static.layout import is_repository
from bzlyard.pins.model import Pin
from bzlyard.pins.patches import external
from bzlyard.pins.patches.apply import apply_patch
from bzlyard.pins.patches.parse import Patch, PatchError, parse_patch
from bzlyard.pins.upstream.access import Access
from bzlyard.pins.upstream.origin import Folder, fetch_file
from bzlyard.pins.upstream.sources import fetch_origin

Reader = Callable[[str], bytes]
"""Gives a file by its label, or by its path from the root. Raises UserError."""


class PinDeclaration(NamedTuple):
    """What a pin leaves out of its declaration. `module_file` is a registry's MODULE.bazel."""

    attrs: Mapping[str, Any]
    read: Reader
    module_file: bytes | None = None


def needs_commands(pin: Pin) -> bool:
    """Whether the tree is right only after a program that the checkout names has run."""
    is_native = not pin.patch_command or external.is_predictable(pin.patch_command, ())
    return bool(pin.patch_cmds) or not is_native


def assemble(access: Access, pin: Pin, declaration: PinDeclaration, top: Path) -> None:
    """Fills the empty folder `top`. It runs the pin's commands, if it has any. Raises UserError."""
    attrs, read, module_file = declaration
    own = [
        parse_patch(path, read(path), pin.patch_strip, lenient=bool(pin.patch_command))
        for path in pin.patches
    ]
    given = dict(_given_files(attrs, read))
    origin = fetch_origin(access, pin)
    if isinstance(origin.store, Folder) and not is_repository(str(origin.store.path)):
        # The checkout chooses its registries, and must not get any folder of this machine read.
        raise UserError("its `local_path` names a folder that has no MODULE.bazel")
    folder = _inside(top, str(attrs.get("add_prefix") or "."))
    folder.mkdir(parents=True, exist_ok=True)
    origin.store.unpack(origin.prefix, folder)
    if not os.listdir(folder):
        raise UserError(f"the sources hold nothing under strip_prefix {origin.prefix!r}")
    _write(top, {**origin.overlay, **dict(_remote_files(access, attrs))})
    # http_archive puts the BUILD file in place before it patches; TensorFlow's rule does so after.
    _write(top, {} if pin.cmds_first else given)
    for name, data in origin.patches:
        _patch(top, parse_patch(name, data, origin.patch_strip), ())
    _write(top, {} if module_file is None else {"MODULE.bazel": module_file})
    if pin.cmds_first:
        external.run_commands(pin.patch_cmds, top)
    for patch in own:
        _patch(top, patch, pin.patch_command)
    if pin.cmds_first or "patch_file" in attrs:
        _write(top, given)
    if not pin.cmds_first:
        external.run_commands(pin.patch_cmds, top)


def _given_files(attrs: Mapping[str, Any], read: Reader) -> Iterator[tuple[str, bytes]]:
    """The files that a declaration lays over the sources, by their paths there."""
    for label, path in _table(attrs, "link_files").items():
        yield str(path), read(label)
    for path, label in _table(attrs, "files").items():
        yield path, read(str(label))
    if attrs.get("build_file"):
        yield "BUILD.bazel", read(str(attrs["build_file"]))
    elif attrs.get("build_file_content"):
        yield "BUILD.bazel", str(attrs["build_file_content"]).encode()


def _remote_files(access: Access, attrs: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    checksums = _table(attrs, "remote_file_integrity")
    for path, urls in _table(attrs, "remote_file_urls").items():
        if urls and isinstance(urls, list):
            yield path, fetch_file(access, str(urls[0]), checksums.get(path, ""))


def _table(attrs: Mapping[str, Any], name: str) -> dict[str, Any]:
    value = attrs.get(name)
    return value if isinstance(value, dict) else {}


def _patch(top: Path, patch: Patch, command: tuple[str, ...]) -> None:
    try:
        if command:
            external.apply_in_folder(command, patch, top)
            return
        before = external.read_files(top, patch.paths)
        after = apply_patch(patch, before)
    except PatchError as error:
        raise UserError(f"the patch {patch.path} does not apply: {error.message}") from None
    external.delete_files(top, before.keys() - after.keys())
    external.write_files(top, after)


def _write(top: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        folder, base = posixpath.split(name)
        path = _inside(top, folder) / base
        if base in ("", ".", "..") or (path.is_dir() and not path.is_symlink()):
            raise UserError(f"{name!r} is a folder of the sources, and cannot be replaced")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # It may be a link, which must not be written through.
        path.write_bytes(data)


def _inside(top: Path, name: str) -> Path:
    path = (top / name).resolve()
    if not path.is_relative_to(top.resolve()):
        raise UserError(f"{name!r} leads out of the repository")
    return path
