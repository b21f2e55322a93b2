"""The `affected` section of bzlyard.yaml."""

from typing import Literal

import msgspec

from bzlyard.base.workspace import Workspace


class AffectedSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The field names are the section's keys."""

    everything: list[str] = []
    """Globs of paths whose change selects everything."""
    ignore: list[str] = []
    """Globs of paths whose change selects nothing."""
    always_tags: list[str] = []
    """Targets with one of these tags are selected by any change."""
    repositories: dict[str, list[str]] = {}
    """All the repositories that an absent one uses."""
    uncertain: Literal["package", "always"] = "package"
    """Which changes select an uncertain target, besides those that its edges show."""


def read_settings(workspace: Workspace) -> AffectedSettings:
    return workspace.config.convert(AffectedSettings, "affected")
