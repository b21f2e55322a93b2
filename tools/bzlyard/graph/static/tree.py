"""The files that an evaluation may see, and a record of those it looked at."""

import errno
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import compress

from bzlyard.base.cache import digest
from bzlyard.base.files import UNSETTLED, file_state, read_bytes
from bzlyard.base.workspace import BUILD_NAMES
from bzlyard.graph.static.known_files import Folder, KnownFiles

_MAX_FILE_BYTES = 16 * 2**20
_MAX_RECURSION = 32
_MAX_NESTED_LINKS = 10_000


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


class Tree:
    """Paths are relative to the root, or absolute in a repository outside it.

    `seen` maps what was read to a stamp of its content; the key of a folder's listing ends in `/`,
    and that of whether it has a BUILD file in `//`.
    A key that starts with NUL is a part of the profile, which `profile` stamps.
    """

    def __init__(
        self,
        root: str,
        overlay: Mapping[str, bytes | None],
        profile: Callable[[str], str] = lambda key: "",
        known: KnownFiles | None = None,
    ) -> None:
        self._known = known or KnownFiles()
        self._profile = profile
        self.root = root
        self.seen: dict[str, str] = {}
        self._overlay = overlay
        self._allowed: tuple[str, ...] = (root.rstrip("/") + "/",)
        self._ignored: tuple[str, ...] = ()
        self._ignored_globs: list[str] = []
        self._changed_listings: dict[str, dict[str, bool]] = {}
        self._sorted_names: dict[str, list[str]] = {}
        self._stamps: dict[str, str] = {}
        self._real_folders: dict[str, str] = {}
        self._nested_links = 0
        self._changed: dict[str, set[str]] = {}
        for path in overlay:
            while path:
                path, _, name = path.rpartition("/")
                self._changed.setdefault(path, set()).add(name)
        self._take_known_stamps()

    def recall(self) -> None:
        """Takes over what an earlier run saw of the files that have not changed since."""
        if self._known.restore(self.root):
            self._take_known_stamps()

    def _take_known_stamps(self) -> None:
        stamps, plain = self._known.stamps, self._known.states.keys()
        if self._overlay:  # A link may lead into the overlay.
            kept = plain - self._overlay.keys() - self._changed.keys()
            stamps = {key: stamp for key, stamp in stamps.items() if key.rstrip("/") in kept}
        self._stamps |= stamps

    def allow(self, folders: Iterable[str]) -> None:
        """Lets reads, and symbolic links, reach these folders too."""
        self._allowed = tuple({*self._allowed, *(self._real(folder) + "/" for folder in folders)})

    def ignore(self, folders: Iterable[str]) -> None:
        """Hides folders of the checkout, given as paths or globs, from packages and globs."""
        self._ignored = tuple(f"{folder}/" for folder in folders if "*" not in folder)
        self._ignored_globs = [folder for folder in folders if "*" in folder]

    def is_ignored(self, folder: str) -> bool:
        if self._ignored and f"{folder}/".startswith(self._ignored):
            return True
        return bool(self._ignored_globs) and any(
            fnmatchcase(folder, glob) or fnmatchcase(folder, glob.replace("**/", ""))
            for glob in self._ignored_globs
        )

    @property
    def is_working_tree(self) -> bool:
        return not self._overlay

    def is_overlaid(self, path: str) -> bool:
        return path in self._overlay

    def read(self, path: str) -> bytes:
        """Raises OSError, also for a link that leaves the known repositories."""
        try:
            data = self._read(path)
        except OSError as error:
            self.seen[path] = self._stamps[path] = f"error {error.errno}"
            raise
        self.seen[path] = self._stamps[path] = digest(data)
        return data

    def entries(self, folder: str) -> Mapping[str, bool]:
        """The names in a folder, each with whether it is a folder."""
        self.note(folder + "/")
        return self.listing(folder)

    def names_starting(self, folder: str, start: str) -> list[str]:
        """Those of a folder's `entries` that start with a text."""
        if folder not in self._sorted_names:
            self._sorted_names[folder] = sorted(self.listing(folder))
        names = self._sorted_names[folder]
        return names[bisect_left(names, start) : bisect_left(names, start + "\U0010ffff")]

    def has_build_file(self, folder: str) -> bool:
        """Records only this fact, so that other files may come and go in the folder."""
        return self.note(folder + "//") == "package"

    def note(self, key: str) -> str:
        """Records that a result depends on a key of `seen`, and returns its stamp."""
        stamp = self.seen[key] = self.stamp(key)
        return stamp

    def listing(self, folder: str) -> Mapping[str, bool]:
        """As `entries`, with no record."""
        listings = self._changed_listings if folder in self._changed else self._known.listings
        if folder not in listings:
            listings[folder] = self._list(folder)
        return listings[folder]

    def folder(self, path: str) -> Folder:
        """A part of the `listing`, which an earlier run may have left."""
        is_changed = path in self._changed
        if is_changed or (folder := self._known.folders.get(path)) is None:
            listing = self.listing(path)
            build_file = next((name for name in BUILD_NAMES if listing.get(name) is False), "")
            folder = Folder(build_file, list(compress(listing, listing.values())))
            if not is_changed:
                self._known.folders[path] = folder
        return folder

    def stamp(self, key: str) -> str:
        """The present stamp of a key of `seen`."""
        if key not in self._stamps:
            if key[:1] == "\0":
                self._stamps[key] = self._profile(key)
            else:
                self._stamps[key] = self._stamp_of_path(key)
                if not self._overlay:
                    self._known.stamps[key] = self._stamps[key]
        return self._stamps[key]

    def forget_profile(self) -> None:
        self._stamps = {key: stamp for key, stamp in self._stamps.items() if key[:1] != "\0"}

    def is_current(self, inputs: Mapping[str, str]) -> bool:
        return inputs.items() <= self._stamps.items() or all(
            self.stamp(key) == stamp for key, stamp in inputs.items()
        )

    def _stamp_of_path(self, key: str) -> str:
        if key.endswith("//"):
            return "package" if self.folder(key[:-2]).build_file else ""
        if key.endswith("/"):
            listing = self.listing(key[:-1]).items()
            return digest("\0".join(sorted(name + "/" * is_folder for name, is_folder in listing)))
        try:
            return digest(self._read(key))
        except OSError as error:
            return f"error {error.errno}"

    def _read(self, path: str) -> bytes:
        if path not in self._overlay:
            folder, _, name = path.rpartition("/")
            real = f"{self._real(folder)}/{name}"
            if os.path.islink(real):
                real = os.path.realpath(real)
            if not self._is_allowed(real):
                raise OSError(errno.EACCES, "it lies outside the known repositories")
            written, path = path, real.removeprefix(self.root + "/")
            if path not in self._overlay:
                state = file_state(real)
                data = read_bytes(real, _MAX_FILE_BYTES)
                if path == written and not os.path.isabs(path):
                    self._known.states.setdefault(path, state)
                return data
        if (overlaid := self._overlay[path]) is None:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        return overlaid

    def _list(self, folder: str) -> dict[str, bool]:
        found: dict[str, bool] = {}
        real = self._real(folder)
        state = file_state(real)
        try:
            with os.scandir(real) as scan:
                for entry in scan if self._is_allowed(real + "/") else ():
                    if not entry.is_symlink():
                        found[entry.name] = entry.is_dir()
                        if found[entry.name]:
                            self._real_folders[join(folder, entry.name)] = entry.path
                        continue
                    state = UNSETTLED  # What a link leads to can change with no sign here.
                    if os.path.isfile(entry.path):
                        found[entry.name] = False
                    elif self._may_follow(folder, entry.path):
                        found[entry.name] = True
        except OSError:
            state = UNSETTLED  # As for an absent folder: nothing is in it.
        if real == join(self.root, folder) and folder not in self._changed:
            self._known.states.setdefault(folder, state)
        for name in self._changed.get(folder, ()):
            path = join(folder, name)
            if self._overlay.get(path) is not None:
                found[name] = False
            elif path in self._changed and self.listing(path):
                found[name] = True
            else:
                found.pop(name, None)
        return found

    def _may_follow(self, folder: str, link: str) -> bool:
        """A link to a folder is followed unless it leads back to one on the way to it."""
        target = os.path.realpath(link) + "/"
        if not os.path.isdir(target) or not self._is_allowed(target):
            return False
        if self._real(folder) != os.path.join(self.root, folder).rstrip("/"):
            # Links behind links can make a tree that grows exponentially with no loop.
            self._nested_links += 1
            if self._nested_links > _MAX_NESTED_LINKS:
                return False
        while not f"{self._real(folder)}/".startswith(target):
            if folder in ("", "/"):
                return True
            folder = os.path.dirname(folder)
        return False

    def _real(self, folder: str) -> str:
        if folder not in self._real_folders:
            self._real_folders[folder] = self._resolve(folder)
        return self._real_folders[folder]

    def _resolve(self, folder: str) -> str:
        """As `os.path.realpath`, which would look at each folder above again."""
        if folder in self._known.states:
            return os.path.normpath(os.path.join(self.root, folder))
        parent, _, name = folder.rpartition("/")
        if parent and name.strip(".") and folder.count("/") < _MAX_RECURSION:
            path = os.path.join(self._real(parent), name)
            return os.path.realpath(path) if os.path.islink(path) else path
        return os.path.realpath(os.path.join(self.root, folder))

    def _is_allowed(self, real: str) -> bool:
        return real.startswith(self._allowed)
