"""The `bump` section of bzlyard.yaml."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated

import msgspec

from bzlyard.base.workspace import Workspace
from bzlyard.pins.upstream.access import Access, access_by_flags

_Mebibytes = Annotated[int, msgspec.Meta(ge=1)]
_Line = Annotated[str, msgspec.Meta(pattern=r"\A[^<>\x00-\x1f]+\Z")]


class _Keys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class PinSettings(_Keys, frozen=True):
    """`hold` None leaves it to the kind of pin whether a run with no names moves it."""

    remote: str = ""
    branch: str = ""
    hold: bool | None = None


class Author(_Keys, frozen=True):
    name: _Line = "bzlyard[bot]"
    email: _Line = "bzlyard@noreply.invalid"

    def __str__(self) -> str:
        return f"{self.name} <{self.email}>"


class _Limits(_Keys, frozen=True):
    download_mib: _Mebibytes = Access.download_mib
    unpacked_mib: _Mebibytes = Access.unpacked_mib


class BumpSettings(_Keys, frozen=True):
    author: Author = Author()
    branch_prefix: Annotated[str, msgspec.Meta(pattern=r"\A\w[\w/-]*\Z")] = "bzlyard"
    job: str = ""
    rewrite: dict[str, str] = {}
    limits: _Limits = _Limits()
    pins: dict[str, PinSettings] = {}

    def for_pin(self, names: Sequence[str]) -> PinSettings:
        return next((self.pins[name] for name in names if name in self.pins), PinSettings())


def read_settings(workspace: Workspace) -> BumpSettings:
    return workspace.config.convert(BumpSettings, "bump")


def make_access(
    workspace: Workspace,
    flags: Sequence[str],
    *,
    rewrites: Mapping[str, str],
    offline: bool,
    tell: Callable[[str], None],
) -> Access:
    """`flags` are Bazel's; with those of its rc files they give the registries and distdirs."""
    settings = read_settings(workspace)
    return dataclasses.replace(
        access_by_flags(workspace.root, flags),
        rewrites={**settings.rewrite, **rewrites},
        offline=offline,
        download_mib=settings.limits.download_mib,
        unpacked_mib=settings.limits.unpacked_mib,
        tell=tell,
    )
