"""A pin, and the declarations behind it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from bzlyard.graph.model import Externals, LoadError


class Pin(msgspec.Struct, frozen=True):
    """One choice of an outside dependency. A `bazel_dep` and its override make one pin."""

    name: str
    kind: str
    """The name of one of `kinds.KINDS`."""
    version: str
    """As it is written: a version, tag, commit or branch. Empty where the pin names none."""
    location: str
    rule: str = ""
    repository: str = ""
    """The name after `@` in the root repository's labels."""
    module: str = ""
    overridden: str = ""
    """The version in `bazel_dep`, where `single_version_override` forces another."""
    systems: tuple[str, ...] = ()
    """Which of `module` and `workspace` lead to it."""
    shadowed: bool = False
    urls: tuple[str, ...] = ()
    """For a git pin, its remote; for a module, the registry that its override names."""
    strip_prefix: str = ""
    archive_type: str = ""
    checksum: str = ""
    """`sha256` or `integrity`, as it is written."""
    is_branch: bool = False
    patches: tuple[str, ...] = ()
    """Paths from the root; a label for a patch in a repository outside the checkout."""
    patch_strip: int = 0
    patch_command: tuple[str, ...] = ()
    """The program and arguments that apply the patches, where Bazel does not do it itself."""
    patch_cmds: tuple[str, ...] = ()
    cmds_first: bool = False
    """The rule runs `patch_cmds` before the patches."""
    remote_patches: tuple[tuple[str, str], ...] = ()
    """The address and checksum of each patch that is downloaded, and applied first."""
    remote_patch_strip: int = 0
    declarations: tuple[int, ...] = ()
    """Its places in `Externals.declared`."""

    @property
    def names(self) -> set[str]:
        return {self.name, self.repository, self.module} - {""}


class Respelling(NamedTuple):
    """Asks to respell, by `table`, whatever reaches these attributes of these declarations."""

    declarations: tuple[int, ...]
    attributes: Collection[str]
    table: Mapping[str, str]


class Pins(NamedTuple):
    """The pins of one state of a workspace."""

    pins: tuple[Pin, ...]
    externals: Externals

    @property
    def errors(self) -> tuple[LoadError, ...]:
        return self.externals.errors
