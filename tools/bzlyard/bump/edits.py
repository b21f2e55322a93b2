"""Works out the edits of an update. It writes nothing."""

import dataclasses
import posixpath
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.bump.discovery import accepts
from bzlyard.bump.model import BumpRequest, Update, UpdateEdits
from bzlyard.bump.patch_edits import update_patches
from bzlyard.bump.version_edits import moved_pins, with_versions
from bzlyard.pins.addresses import by_trust, version_in
from bzlyard.pins.attributes import CHECKSUM_ATTRIBUTES, PREFIX_ATTRIBUTES
from bzlyard.pins.checksums import Checksum, checksum_of, parse_checksum
from bzlyard.pins.editing import Draft
from bzlyard.pins.kinds import kind_of
from bzlyard.pins.model import Pin, Respelling
from bzlyard.pins.patches.checking import Checker
from bzlyard.pins.pylocks.move import move
from bzlyard.pins.spelling import mentions
from bzlyard.pins.upstream.access import Access, Rejected, Unavailable
from bzlyard.pins.upstream.archives import Archive
from bzlyard.pins.upstream.origin import fetch_archive
from bzlyard.pins.upstream.sources import is_readable_archive
from bzlyard.pins.versions import same_release


class Editor:
    """Remembers its downloads, since a bisection edits more than once."""

    def __init__(self, request: BumpRequest, access: Access, top: Path) -> None:
        self._request, self._access, self._top = request, access, top
        self._checker = Checker(access, run_commands=request.run_patch_cmds)
        self._downloads: dict[str, tuple[Path, frozenset[str]]] = {}

    def change(self, workspace: Workspace, update: Update) -> UpdateEdits:
        """Raises UserError, or Conflict, if the update cannot be made whole."""
        if update.ecosystem == "pip":
            folder = posixpath.relpath(self._top / update.directory, workspace.root)
            accept = None if self._request.to else partial(accepts, update.rules)
            moved = move(
                workspace.root, update.name, update.new, ["" if folder == "." else folder], accept
            )
            others = {(c.name, c.old, c.new) for c in moved.changes if c.name != update.name}
            needs = [
                f"{n} {f'moves from {a} to' if a else 'comes in at'} {b}" for n, a, b in others
            ]
            return UpdateEdits(update, moved.files, notes=(*sorted(needs), *moved.notes))
        start = Draft(workspace)
        notes = [update.reason] if update.reason else []
        draft, steps = self.move_pins(start, update, notes)
        draft, patches = update_patches(draft, steps, self._request, self._checker, notes)
        files = {p: data for p, data in draft.overlay.items() if data != start.sources.read(p)}
        return UpdateEdits(update, files, patches, tuple(dict.fromkeys(notes)))

    def move_pins(
        self, start: Draft, update: Update, notes: list[str]
    ) -> tuple[Draft, list[tuple[Pin, Pin]]]:
        """Edits versions and hashes. Also returns each pin that moved, before and after."""
        draft = with_versions(start, update)
        steps = moved_pins(start, draft)
        own = {each.pin.declarations for each in update.moves}
        for old, new in steps:
            if old.declarations not in own:
                notes.append(f"{old.name} at {old.location} shares the version, so it moves too")
                self._require_release(new, notes)
        return self._with_hashes(draft, steps, notes)

    def _require_release(self, pin: Pin, notes: list[str]) -> None:
        index = kind_of(pin).version_index
        try:
            exists = index is None or index(self._access, pin).has(pin.version)
        except Unavailable as error:
            notes.append(f"{pin.name} {pin.version} is taken on trust: {error}")
            return
        if not exists:
            raise UserError(
                f"{pin.name} shares the version, and no registry has its {pin.version}; "
                "give it a version of its own",
                pin.location,
            )

    def _with_hashes(
        self, draft: Draft, steps: Sequence[tuple[Pin, Pin]], notes: list[str]
    ) -> tuple[Draft, list[tuple[Pin, Pin]]]:
        """In the steps that it returns, each new pin has the SHA-256 that it is cached by."""
        origins = {by_trust(pin.urls)[0] for _, pin in steps if kind_of(pin).is_download}
        if self._request.sha256 and len(origins) != 1 and steps:
            raise UserError(f"--sha256 is for one download, and this bump has {len(origins)}")
        respellings, wanted, known = [], {}, []
        for old, pin in steps:
            if not kind_of(pin).is_download:
                if pin.checksum:
                    raise UserError(f"cannot compute the hash of {pin.name}", pin.location)
                known.append((old, pin))
                continue
            sha256, checksum, prefix = self._measure(old, pin, notes)
            if pin.checksum != old.checksum and parse_checksum(pin.checksum) not in (
                None,
                checksum,
            ):
                raise UserError(
                    f"the checkout has a hash for {pin.name} {pin.version} already, and the "
                    f"download's is {checksum.spelled_like(pin.checksum)}; find out which is right",
                    pin.location,
                )
            if not pin.checksum:
                notes.append(
                    f"{pin.location} has no hash; the new SHA-256 is {sha256.digest.hex()}"
                )
            wanted[pin] = (pin.checksum and checksum.spelled_like(pin.checksum), prefix)
            old_top, new_top = (text.partition("/")[0] for text in (pin.strip_prefix, prefix))
            for keys, was, now in (
                (CHECKSUM_ATTRIBUTES, pin.checksum, wanted[pin][0]),
                (PREFIX_ATTRIBUTES, old_top, new_top),
            ):
                if was != now:
                    respellings.append(Respelling(pin.declarations, keys, {was: now}))
            known.append((old, replace(pin, checksum=sha256.digest.hex(), strip_prefix=prefix)))
        hashed = draft.respelled(respellings, {})
        for pin in draft.pins.pins:
            now_pin = hashed.counterpart(pin)
            expected = wanted.get(pin, (pin.checksum, pin.strip_prefix))
            if (now_pin.checksum, now_pin.strip_prefix, now_pin.urls) != (*expected, pin.urls):
                raise UserError(
                    f"{pin.name} needs the hash {expected[0] or 'none'} and strip_prefix "
                    f"{expected[1]!r}, and no edit of a literal gives that; edit it by hand",
                    pin.location,
                )
        return hashed, known

    def _measure(self, old: Pin, pin: Pin, notes: list[str]) -> tuple[Checksum, Checksum, str]:
        """The new file's SHA-256, its checksum of the pin's kind, and its strip_prefix."""
        given, origin = parse_checksum(self._request.sha256), by_trust(pin.urls)[0]
        algorithm = (parse_checksum(pin.checksum) or Checksum("sha256", b"")).algorithm
        names: frozenset[str] = frozenset()
        access, stale = self._access, None if given else parse_checksum(old.checksum)
        # With no hash to go by, a file's name is all that tells a distdir's versions apart.
        if not (given or access.offline or mentions(origin.rpartition("/")[2], pin.version)):
            access = dataclasses.replace(access, distdirs=())

        def vet(archive: Archive) -> None:
            nonlocal names
            is_local = archive.path.parent in access.distdirs
            if is_local and stale and checksum_of(archive.path, stale.algorithm) == stale:
                raise UserError("it is the old version's file")
            if is_readable_archive(pin):
                _prefix_in(pin, names := archive.names())

        if origin not in self._downloads:
            try:
                self._downloads[origin] = (
                    fetch_archive(access, pin.urls, given, vet).path,
                    names,
                )
            except Unavailable as error:
                is_trusted = self._access.offline and not isinstance(error, Rejected)
                if not (given and is_trusted and given.algorithm == algorithm):
                    raise UserError(error.message, pin.location) from None
                notes.append("the archive was not seen: its hash is the one given")
                return given, given, pin.strip_prefix
        path, names = self._downloads[origin]
        if pin.strip_prefix and not is_readable_archive(pin):
            notes.append(
                f"strip_prefix is not checked: bzlyard cannot read {origin.rpartition('/')[2]}"
            )
        prefix = _prefix_in(pin, names) if names else pin.strip_prefix
        sha256 = checksum_of(path)
        return sha256, sha256 if algorithm == "sha256" else checksum_of(path, algorithm), prefix


def _prefix_in(pin: Pin, names: frozenset[str]) -> str:
    """The pin's strip_prefix, with the version spelled as the archive's top folder spells it."""
    top, slash, rest = pin.strip_prefix.partition("/")
    tops = sorted({name.partition("/")[0] for name in names if "/" in name})
    spelled = [top]
    if len(tops) == 1 and (found := version_in(tops[0])) and (ours := version_in(top)):
        is_alike = tops[0].replace(found, "").lower() == top.replace(ours, "").lower()
        if is_alike and (same_release(found, ours) or found.startswith(ours)):
            spelled.append(tops[0])
    for prefix in (folder + slash + rest for folder in spelled):
        start = posixpath.normpath(prefix) + "/"
        if any(name.startswith(start) or start == "./" for name in names):
            return prefix
    held = f"it has {', '.join(tops[:3])}" if tops else "it has no folder"
    raise UserError(f"strip_prefix {pin.strip_prefix!r} is not in the archive; {held}")
