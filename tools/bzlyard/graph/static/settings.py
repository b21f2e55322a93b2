"""The `graph` section of bzlyard.yaml, and the profiles."""

import os
from pathlib import Path
from typing import Annotated, Any

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.graph.static.protocol import LoaderSettings


class _Profile(msgspec.Struct, forbid_unknown_fields=True):
    extends: str = ""
    settings: dict[str, Any] = {}
    symbols: dict[str, dict[str, Any]] = {}


class _Limits(msgspec.Struct, forbid_unknown_fields=True):
    seconds: Annotated[float, msgspec.Meta(gt=0, le=120)] = 3.5
    memory_mib: Annotated[int, msgspec.Meta(ge=256, le=16384)] = 1536


class _Section(msgspec.Struct, forbid_unknown_fields=True):
    profile: str = "cuda"
    profiles: dict[str, _Profile] = {}
    repositories: dict[str, str] = {}
    read_fetched: bool = True
    limits: _Limits = msgspec.field(default_factory=_Limits)


def read_settings(workspace: Workspace) -> LoaderSettings:
    config = workspace.config
    section = config.convert(_Section, "graph")
    mapped = dict(workspace.mapped)
    for name, folder in section.repositories.items():
        path = (workspace.root / os.path.expanduser(folder)).resolve()
        if not path.is_dir():
            where = config.location("graph", "repositories", name)
            raise UserError(f"the folder {folder!r} of @{name.lstrip('@')} does not exist", where)
        inside = path.is_relative_to(workspace.root)
        mapped[name.lstrip("@")] = str(path.relative_to(workspace.root) if inside else path)
    settings: dict[str, Any] = {}
    symbols: dict[str, dict[str, Any]] = {}
    for layer in _layers(workspace, section):
        settings.update(layer.settings)
        for pattern, values in layer.symbols.items():
            symbols[pattern] = symbols.pop(pattern, {}) | values
    limits = section.limits
    return LoaderSettings(
        settings, symbols, mapped, section.read_fetched, limits.seconds, limits.memory_mib
    )


def profile_name(workspace: Workspace) -> str:
    """The profile that a load uses."""
    return workspace.profile or workspace.config.convert(_Section, "graph").profile


def profile_names(workspace: Workspace) -> list[str]:
    return list(_built_in() | workspace.config.convert(_Section, "graph").profiles)


def is_profile_named(workspace: Workspace) -> bool:
    """Whether the command line, the job or bzlyard.yaml chooses the profile."""
    return bool(workspace.profile or "profile" in (workspace.config.data.get("graph") or ()))


def _built_in() -> dict[str, _Profile]:
    data = Path(__file__).with_name("profiles.json").read_bytes()
    return msgspec.json.decode(data, type=dict[str, _Profile])


def _layers(workspace: Workspace, section: _Section) -> list[_Profile]:
    """The chosen profile over those it extends. A user's entry lies over a built-in of its name."""
    built_in = _built_in()
    name = workspace.profile or section.profile
    where = "" if workspace.profile else workspace.config.location("graph", "profile")
    layers: list[_Profile] = []
    visited: list[str] = []
    while name:
        own = [table[name] for table in (section.profiles, built_in) if name in table]
        if not own or name in visited:
            known = ", ".join(sorted({*built_in, *section.profiles}))
            problem = "extends itself" if own else f"does not exist; the profiles are {known}"
            raise UserError(f"the profile {name!r} {problem}", where)
        layers += own
        visited.append(name)
        where = workspace.config.location("graph", "profiles", name, "extends")
        name = next((p.extends for p in own if p.extends), "" if name == "cpu" else "cpu")
    return layers[::-1]
