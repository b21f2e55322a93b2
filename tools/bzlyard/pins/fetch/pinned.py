"""The pin that Bazel would use for each repository, and whether it can be fetched."""

from typing import Any

from msgspec.structs import replace

from bzlyard.base.workspace import Workspace
from bzlyard.graph.static.pin_keys import PinKeys
from bzlyard.graph.static.tree import Tree
from bzlyard.pins.checksums import parse_checksum
from bzlyard.pins.fetch.assembly import needs_commands
from bzlyard.pins.fetch.resolution import RootModule
from bzlyard.pins.kinds import kind_of
from bzlyard.pins.listing import list_pins, pins_named
from bzlyard.pins.model import Pin
from bzlyard.pins.upstream.sources import is_readable_archive

NO_PIN = "the checkout has no pin for it"


class PinnedRepositories:
    """Repositories go by the root's names. `externals` has no copies among its `paths`."""

    def __init__(self, workspace: Workspace) -> None:
        self.pins, externals = list_pins(workspace._replace(read_fetched=False))
        paths = {n: path for n, path in externals.paths.items() if n not in externals.fetched}
        self.externals = replace(externals, paths=paths, fetched=())
        self._mapped = dict(workspace.mapped)
        self.keys = PinKeys(self.externals, Tree(str(workspace.root), {}))

    def repository_named(self, text: str) -> str | None:
        """Takes the name of a repository, of its module or of its pin."""
        name = self.externals.names.get(text) or text
        names = (name, *(pin.repository for pin in pins_named(self.pins, text)))
        return next((name for name in names if self.keys.declarations(name)), None)

    def pin_of(self, name: str) -> Pin | None:
        own = self.keys.declarations(name)
        for pin in self.pins if own else ():
            if any(self.externals.declared[index] is own[-1] for index in pin.declarations):
                return pin
        return None

    def attributes(self, name: str) -> dict[str, Any]:
        return {
            k: v for declared in self.keys.declarations(name) for k, v in declared.attrs.items()
        }

    def obstacle(self, name: str, run_commands: bool = False) -> str:
        """Why a repository cannot be fetched, as far as that shows with no download."""
        pin = self.pin_of(name)
        if name in self.externals.paths and name not in self._mapped:
            return "it is read from a folder"
        if pin is None:
            return NO_PIN
        if kind_of(pin).fetch is None:
            return "it comes from no archive, git remote or registry"
        if kind_of(pin).is_download and not is_readable_archive(pin):
            return "it is neither a tar nor a zip archive that bzlyard can read"
        if pin.checksum and not parse_checksum(pin.checksum):
            return "its sha256 or integrity is not well formed, so no download can be checked"
        if pin.is_branch and not parse_checksum(pin.checksum):
            return "it follows a branch, so a copy would go stale"
        if needs_commands(pin) and not run_commands:
            return "the checkout's commands patch it; pass --run-patch-cmds to let them run"
        return ""

    def root_module(self) -> RootModule:
        """What resolution starts from."""
        root = RootModule(
            [], {}, next((n for n, ours in self.externals.names.items() if not ours), "")
        )
        for pin in self.pins if "module" in self.externals.systems else ():
            members = [self.externals.declared[i] for i in pin.declarations if pin.module]
            deps = [declared for declared in members if declared.kind == "bazel_dep"]
            root.asked.extend((pin.module, str(dep.attrs.get("version", ""))) for dep in deps)
            if members and pin.repository in self.externals.paths:
                root.overrides[pin.module] = replace(pin, kind="local")
            elif len(members) > len(deps):
                # An override that only patches a module leaves its version to resolution.
                version = str(members[-1].attrs.get("version", ""))
                root.overrides[pin.module] = replace(pin, version=version)
        return root
