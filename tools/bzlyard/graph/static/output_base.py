"""Finds the repositories that Bazel has fetched for a workspace, and that still match their pins.

Bazel's marker file holds a digest that only Bazel can compute. But a marker that is younger than
every file that declares repositories was written for the pins as they are. That finding is kept
with the pin's key, so that it outlives later edits which leave the pin alone.
"""

import hashlib
import os
import pwd
import re
from collections.abc import Iterable, Iterator

from bzlyard.base.cache import Cache, digest
from bzlyard.base.files import decode, read_bytes
from bzlyard.graph.label import apparent_name, path_of
from bzlyard.graph.model import Externals
from bzlyard.graph.static.copies import Copy
from bzlyard.graph.static.pin_keys import PinKeys, is_module
from bzlyard.graph.static.tree import Tree

_FILE_READ = re.compile(r"^FILE:@*(//\S+)", re.MULTILINE)


def bazels_copies(tree: Tree, externals: Externals, keys: PinKeys) -> dict[str, Copy]:
    """The copies in the output base that match their pins, by the root's name for each."""
    base = next((base for base in _output_bases(tree.root) if _belongs_to(base, tree.root)), None)
    if base is None or not os.path.isdir(f"{base}/external"):
        return {}
    cache, place = Cache("output-bases", dict[str, tuple[str, str]]), digest(base)
    known = cache.get(place) or {}
    matched = dict(known)
    found: dict[str, Copy] = {}
    declared_at = _last_change(tree, externals.files)
    resolution, everything = keys.resolution(), keys.everything()
    for name, folder, is_a_module in _visible_folders(f"{base}/external", externals, keys):
        marker = f"{base}/external/@{folder}.marker"  # Bazel writes it when the fetch is whole.
        try:
            text, fetched_at = decode(read_bytes(marker)), os.stat(marker).st_mtime_ns
        except OSError:
            continue
        own = keys.declarations(name)
        rules = (r.definition.partition("%")[0] for r in own if r.definition.startswith("//"))
        files = [*keys.files(name), *map(path_of, (*rules, *_FILE_READ.findall(text)))]
        is_plain = own and not any(is_module(r) or r.kind == "tag" for r in own)
        context = "" if is_plain else resolution if is_a_module or own else everything
        state = (
            digest(text, str(fetched_at)),
            digest(keys.own(name), context, *map(tree.stamp, files)),
        )
        is_new = known.get(folder, ("", ""))[0] != state[0]
        if is_new and max(declared_at, _last_change(tree, files)) < fetched_at:
            matched[folder] = state
        if matched.get(folder) == state:
            path = os.path.realpath(f"{base}/external/{folder}")
            found.setdefault(name, Copy(path, keys.own(name), is_a_module, is_from_bazel=True))
    if matched != known:
        cache.put(place, matched)
    return found


def _visible_folders(
    external: str, externals: Externals, keys: PinKeys
) -> Iterator[tuple[str, str, bool]]:
    """The root's name, the folder, and whether it is a module's, for each that the root can see."""
    for folder in sorted(os.listdir(external)):
        marks = folder.count("+") + folder.count("~")
        name = externals.names.get(apparent_name(folder), apparent_name(folder))
        own = keys.declarations(name)
        if name in ("", "bazel_tools") or name in externals.paths or folder.startswith("@"):
            continue
        # A folder left by the other of MODULE.bazel and WORKSPACE is no copy of this declaration.
        system = "module" if marks else "workspace"
        if own[0].system == system if own else marks < 2 and system in externals.systems:
            yield name, folder, marks == 1


def _last_change(tree: Tree, paths: Iterable[str]) -> float:
    """The latest change to any of the files. Unlike the mtime, a checkout cannot set this back."""
    latest: float = 0
    for path in paths:
        if tree.is_overlaid(path):
            return float("inf")
        if os.path.exists(whole := os.path.join(tree.root, path)):
            latest = max(latest, os.stat(whole).st_ctime_ns)
    return latest


def _output_bases(root: str) -> Iterator[str]:
    link = os.path.realpath(f"{root}/bazel-out")
    if "/execroot/" in link and not link.startswith(root + "/"):
        yield link.rpartition("/execroot/")[0]
    try:
        user = os.environ.get("USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return
    name = f"_bazel_{user}/{hashlib.md5(os.fsencode(root), usedforsecurity=False).hexdigest()}"
    if cache := os.environ.get("XDG_CACHE_HOME"):
        yield f"{cache}/bazel/{name}"
    yield os.path.expanduser(f"~/.cache/bazel/{name}")
    yield f"/private/var/tmp/{name}"


def _belongs_to(base: str, root: str) -> bool:
    """Bazel names the workspace in its output base, so a checkout's own link cannot mislead."""
    try:
        with open(f"{base}/DO_NOT_BUILD_HERE", "rb") as file:
            return file.read(4096).strip() == os.fsencode(root)
    except OSError:
        return False
