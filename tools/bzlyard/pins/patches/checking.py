"""Checks one pin's series against its sources."""

import contextlib
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.pins.model import Pin
from bzlyard.pins.patches import external
from bzlyard.pins.patches.apply import TextFile, apply_patch
from bzlyard.pins.patches.parse import Patch, PatchError, parse_patch
from bzlyard.pins.patches.series import Applier, PatchedTree, PatchStatus, Verdict, judge_series
from bzlyard.pins.upstream.access import Access
from bzlyard.pins.upstream.origin import Origin
from bzlyard.pins.upstream.sources import fetch_origin

_ASK = "pass --run-patch-cmds to let the checkout's commands run"


class Checker:
    """Remembers the sources that it has read, since a bump asks about a series twice."""

    def __init__(self, access: Access, *, run_commands: bool = False) -> None:
        self._access, self._runs = access, run_commands
        self._trees: dict[object, tuple[frozenset[str], PatchedTree]] = {}

    def verdicts(
        self, pin: Pin, read: Callable[[str], bytes | None], written_for: Pin | None = None
    ) -> list[Verdict]:
        """One verdict for each of the pin's patches. Raises UserError if its sources fail."""
        if pin.patch_command and not (self._runs or external.is_harmless(pin.patch_command)):
            message = f"it is applied by `{' '.join(pin.patch_command)}`; {_ASK}"
            return [Verdict(path, PatchStatus.UNCHECKED, message) for path in pin.patches]
        patches = [_read_patch(pin, path, read) for path in pin.patches]
        if pin.patch_command and not external.is_predictable(pin.patch_command, patches):
            return list(self._unchecked_if_in_doubt(pin, self._tool_verdicts(pin, patches)))
        paths = frozenset(path for patch in patches for path in patch.paths)
        applier: Applier = apply_patch
        if pin.patch_command:
            applier = partial(external.apply_with_tool, pin.patch_command)
        tree = self._tree(pin, paths) if paths else PatchedTree({})
        verdicts = judge_series(patches, tree, self._base(written_for, paths), applier)
        if self._runs and pin.patch_cmds and not pin.cmds_first:
            self._finish(pin, patches, applier)
        return list(self._unchecked_if_in_doubt(pin, verdicts))

    def _tool_verdicts(self, pin: Pin, patches: Sequence[Patch]) -> list[Verdict]:
        """The tool alone decides, on the whole sources. So nothing is obsolete, or rebased."""
        origin, verdicts = fetch_origin(self._access, pin), []
        with _unpacked(origin, _pristine(origin, ())) as folder:
            if self._runs and pin.cmds_first:
                external.run_commands(pin.patch_cmds, folder)
            for patch in patches:
                try:
                    external.apply_in_folder(pin.patch_command, patch, folder)
                    verdicts.append(Verdict(patch.path, PatchStatus.APPLIES))
                except PatchError as error:
                    verdicts.append(Verdict(patch.path, PatchStatus.CONFLICTS, error.message))
            if (
                self._runs
                and not pin.cmds_first
                and {v.status for v in verdicts} == {PatchStatus.APPLIES}
            ):
                external.run_commands(pin.patch_cmds, folder)
        return verdicts

    def _base(self, pin: Pin | None, paths: frozenset[str]) -> PatchedTree | None:
        try:
            return self._tree(pin, paths) if pin and paths else None
        except UserError as error:
            self._access.tell(f"no three-way merge without the old sources: {error}")
            return None

    def _unchecked_if_in_doubt(self, pin: Pin, verdicts: Sequence[Verdict]) -> Iterator[Verdict]:
        """A step that was left out may be what a patch needs, or what it undoes."""
        doubt = ""
        if pin.cmds_first and pin.patch_cmds and not self._runs:
            doubt = f"patch_cmds run before it; {_ASK}"
        for verdict in verdicts:
            if verdict.patch.startswith("@"):
                doubt = f"it follows {verdict.patch}, which is not in this checkout"
                yield Verdict(verdict.patch, PatchStatus.UNCHECKED, "it lies in another repository")
            elif doubt and verdict.status is not PatchStatus.APPLIES:
                message = f"it seems to be {verdict.status}, but {doubt}"
                yield Verdict(
                    verdict.patch, PatchStatus.UNCHECKED, message, verdict.line, verdict.hunk
                )
            else:
                yield verdict

    def _tree(self, pin: Pin, paths: frozenset[str]) -> PatchedTree:
        commands = pin.patch_cmds if self._runs and pin.cmds_first else ()
        key = (pin.module, pin.urls, pin.version, pin.strip_prefix, pin.remote_patches, commands)
        read, known = self._trees.get(key, (frozenset(), PatchedTree({})))
        if not paths <= read:
            origin = fetch_origin(self._access, pin)
            known = _pristine(origin, paths)
            if commands:
                with _unpacked(origin, known) as folder:
                    external.run_commands(commands, folder)
                    known = known._replace(files=external.read_files(folder, paths))
            self._trees[key] = paths, known
        return known

    def _finish(self, pin: Pin, patches: Sequence[Patch], applier: Applier) -> None:
        """Runs the commands that come after the patches, to see that they still work."""
        origin = fetch_origin(self._access, pin)
        tree = _pristine(origin, {path for patch in patches for path in patch.paths})
        files = tree.files
        try:
            for patch in patches:
                files = applier(patch, files)
        except PatchError:
            return  # Bazel would not get as far as the commands.
        with _unpacked(origin, tree._replace(files=files)) as folder:
            external.delete_files(folder, tree.files.keys() - files.keys())
            external.run_commands(pin.patch_cmds, folder)


def _read_patch(pin: Pin, path: str, read: Callable[[str], bytes | None]) -> Patch:
    data = b"" if path.startswith("@") else read(path)
    if data is None:
        return Patch(path, b"", (), PatchError("the patch file does not exist, or is too large", 1))
    return parse_patch(path, data, pin.patch_strip, lenient=bool(pin.patch_command))


def _pristine(origin: Origin, paths: Collection[str]) -> PatchedTree:
    """The files as they are before the checkout's own patches."""
    patches = [parse_patch(name, data, origin.patch_strip) for name, data in origin.patches]
    wanted = {*paths, *(path for patch in patches for path in patch.paths)}
    contents = origin.store.read(origin.prefix, wanted)
    if not contents.names:
        raise UserError(f"the sources hold nothing under strip_prefix {origin.prefix!r}")
    files = {
        n: TextFile(tuple(b.data.splitlines()), b.executable) for n, b in contents.blobs.items()
    }
    files |= {name: TextFile(tuple(data.splitlines())) for name, data in origin.overlay.items()}
    for patch in patches:
        try:
            files = apply_patch(patch, files)
        except PatchError as error:
            raise UserError(f"the downloaded patch {patch.path} fails: {error.message}") from None
    return PatchedTree(files, contents.names | files.keys())


@contextlib.contextmanager
def _unpacked(origin: Origin, tree: PatchedTree) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as name:
        origin.store.unpack(origin.prefix, Path(name))
        external.write_files(Path(name), tree.files)
        yield Path(name)
