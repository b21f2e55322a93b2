"""Bazel registries: the versions of a module, and where its sources are."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec

from bzlyard.base.files import decode
from bzlyard.base.secrets import mask_flag
from bzlyard.pins.upstream.access import Access, Unavailable
from bzlyard.pins.upstream.download import read_document

T = TypeVar("T")

CENTRAL_REGISTRY = "https://raw.githubusercontent.com/bazelbuild/bazel-central-registry/main"
_WORD = re.compile(r"\w[\w.+-]*", re.ASCII)


class Metadata(NamedTuple):
    """What the registries say of a module. `yanked` gives the reason for each such version."""

    versions: tuple[str, ...] = ()
    yanked: Mapping[str, str] = {}
    homepage: str = ""


class _MetadataFile(msgspec.Struct, frozen=True):
    """`metadata.json`. Old registries list yanked versions without reasons."""

    versions: tuple[str, ...] = ()
    yanked_versions: dict[str, str] | list[str] = {}
    homepage: str = ""


class ModuleSource(msgspec.Struct, frozen=True):
    """`source.json`. `patches` and `overlay` map file names to checksums."""

    type: str = "archive"
    url: str = ""
    mirror_urls: tuple[str, ...] = ()
    integrity: str = ""
    strip_prefix: str = ""
    remote: str = ""
    commit: str = ""
    tag: str = ""
    path: str = ""
    patches: dict[str, str] = {}
    patch_strip: int = 0
    overlay: dict[str, str] = {}


class _Index(msgspec.Struct, frozen=True):
    mirrors: tuple[str, ...] = ()
    module_base_path: str = ""


class Registries:
    """Bazel takes each version from the first registry that has it."""

    def __init__(self, access: Access, own: tuple[str, ...] = ()) -> None:
        self._access = access
        self._urls = [url.rstrip("/") for url in own or access.registries or [CENTRAL_REGISTRY]]

    def metadata(self, module: str) -> Metadata | None:
        """What the registries say together; None if none knows the module."""
        versions: list[str] = []
        yanked: dict[str, str] = {}
        homepages = []
        for registry in self._urls if _WORD.fullmatch(module) else ():
            if found := self._read(f"{registry}/modules/{module}/metadata.json", _MetadataFile):
                reasons = found.yanked_versions
                reasons = dict.fromkeys(reasons, "") if isinstance(reasons, list) else reasons
                yanked |= {v: why for v, why in reasons.items() if v not in versions}
                versions += [v for v in found.versions if v not in versions and _WORD.fullmatch(v)]
                homepages.append(found.homepage)
        return Metadata(tuple(versions), yanked, homepages[0]) if homepages else None

    def has(self, module: str, version: str) -> bool:
        """For a registry that keeps no `metadata.json`, which Bazel does not need."""
        return any(
            read_document(self._access, f"{folder}/MODULE.bazel") is not None
            for _, folder in self._folders(module, version)
        )

    def document(self, module: str, version: str, name: str) -> tuple[str, bytes]:
        """The address and the contents of a file of a version, such as `MODULE.bazel`."""
        for _, folder in self._folders(module, version):
            if (data := read_document(self._access, f"{folder}/{name}")) is not None:
                return f"{folder}/{name}", data
        raise Unavailable(f"no registry has version {version!r} of {module}")

    def source(self, module: str, version: str) -> tuple[str, ModuleSource]:
        """The address of the version's folder, and its source with every mirror spelled out."""
        for registry, folder in self._folders(module, version):
            if source := self._read(f"{folder}/source.json", ModuleSource):
                index = self._read(f"{registry}/bazel_registry.json", _Index) or _Index()
                tail = source.url.partition("://")[2]
                mirrors = (*(f"{m.rstrip('/')}/{tail}" for m in index.mirrors), *source.mirror_urls)
                path = source.path
                if path and not path.startswith("/"):
                    base = index.module_base_path
                    base = base if base.startswith("/") else f"{registry}/{base}"
                    path = f"{base}/{path}"
                return folder, msgspec.structs.replace(source, mirror_urls=mirrors, path=path)
        raise Unavailable(f"no registry has version {version!r} of {module}")

    def _folders(self, module: str, version: str) -> list[tuple[str, str]]:
        is_valid = _WORD.fullmatch(module) and _WORD.fullmatch(version)
        return [(url, f"{url}/modules/{module}/{version}") for url in self._urls if is_valid]

    def _read(self, url: str, kind: type[T]) -> T | None:
        data = read_document(self._access, url)
        if data is None:
            return None
        try:
            # Bazel's reader takes null for an absent value, and a number in quotes for a number.
            fields = msgspec.json.decode(decode(data), type=dict[str, Any])
            given = {key: value for key, value in fields.items() if value is not None}
            return msgspec.convert(given, kind, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise Unavailable(f"{mask_flag(url)} is malformed: {error}") from None
