"""A module from a registry: `bazel_dep`, alone or with an override that names no other source."""

from pathlib import Path
from urllib.parse import unquote

from bzlyard.base.errors import UserError
from bzlyard.graph.model import Repository
from bzlyard.pins import module_versions
from bzlyard.pins.attributes import strings, version_attribute
from bzlyard.pins.checksums import parse_checksum
from bzlyard.pins.kinds.interface import Kind, Listing, Pinned, respell_version
from bzlyard.pins.model import Pin
from bzlyard.pins.upstream.access import Access, Unavailable
from bzlyard.pins.upstream.origin import Container, Folder, Origin, fetch_archive, fetch_file
from bzlyard.pins.upstream.registry import Metadata, Registries
from bzlyard.pins.upstream.remotes import fetch_revision
from bzlyard.pins.versions import same_release, upstream_version, without_prefix


def declares_module(declared: Repository) -> bool:
    """Whether it is a `bazel_dep` or an override, of whatever kind."""
    is_override = declared.kind.endswith("_override") and "module_name" in declared.attrs
    return declared.kind == "bazel_dep" or is_override


def _read(declared: Repository) -> Pinned | None:
    registry = tuple(filter(None, strings(declared.attrs.get("registry"))))
    return (
        Pinned(version_attribute(declared.attrs), registry) if declares_module(declared) else None
    )


class _RegistryIndex:
    def __init__(self, access: Access, pin: Pin) -> None:
        self._access, self._pin, self._registries = access, pin, Registries(access, pin.urls)

    def listing(self) -> Listing | None:
        module, current = self._pin.module, self._pin.version
        if (metadata := self._registries.metadata(module)) is None:
            return None
        usable = [v for v in metadata.versions if v not in metadata.yanked]
        candidates, yanked = module_versions.newer(current, usable), metadata.yanked.get(current)
        if yanked is None or {"all", f"{module}@{current}"} & {*self._access.allowed_yanked}:
            return Listing(candidates, metadata.homepage)
        # Bazel refuses a yanked version, so the last resort is to go back.
        candidates += module_versions.older(current, usable)
        return Listing(candidates, metadata.homepage, yanked)

    def has(self, version: str) -> bool:
        return self._registries.has(self._pin.module, version)

    def resolve(self, wanted: str) -> str:
        module, plain = self._pin.module, without_prefix(wanted)
        try:
            metadata = self._registries.metadata(module) or Metadata()
            spelled = [v for v in (wanted, plain) if v in metadata.versions or self.has(v)]
        except Unavailable as error:
            self._access.tell(f"taking {plain} of {module} on trust: {error}")
            return plain
        versions = module_versions.newest_first(metadata.versions)
        if not spelled and upstream_version(wanted) == wanted:
            spelled = [v for v in versions if same_release(v, wanted) and v not in metadata.yanked]
        if not spelled:
            known = f"; the newest are {', '.join(versions[2::-1])}" if versions else ""
            raise UserError(f"no registry has version {wanted} of {module}{known}")
        if (why := metadata.yanked.get(spelled[0])) is not None:
            raise UserError(f"{module} {spelled[0]} is yanked ({why}); choose another version")
        return spelled[0]

    def is_newer(self, candidate: str, current: str) -> bool:
        return module_versions.is_newer(candidate, current)


def _fetch(access: Access, pin: Pin) -> Origin:
    folder, source = Registries(access, pin.urls).source(pin.module, pin.version)
    store: Container
    if source.type == "git_repository":
        store = fetch_revision(access, source.remote, source.commit or source.tag)
    elif source.type == "local_path" and folder.startswith("file:"):
        store = Folder(Path(unquote(source.path.removeprefix("file://"))))
    elif source.type == "archive":
        urls = (source.url, *source.mirror_urls)
        store = fetch_archive(access, urls, parse_checksum(source.integrity))
    else:
        raise UserError(f"the registry gives {pin.module} the unknown source type {source.type!r}")
    overlay = {n: fetch_file(access, f"{folder}/overlay/{n}", c) for n, c in source.overlay.items()}
    patches = [
        (n, fetch_file(access, f"{folder}/patches/{n}", c)) for n, c in source.patches.items()
    ]
    return Origin(store, source.strip_prefix, overlay, tuple(patches), source.patch_strip)


KIND = Kind(
    "module", read=_read, version_index=_RegistryIndex, respell=respell_version, fetch=_fetch
)
