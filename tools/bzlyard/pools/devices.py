"""Whether there is a GPU for a test."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bzlyard.bazel.flags import last_value
from bzlyard.graph.model import Target
from bzlyard.pools.model import Hardware

NEVER_REMOTE_TAGS = frozenset(("local", "no-remote", "no-remote-exec"))
_INTEL = "0x8086"
NO_EXECUTOR = "no remote executor is set"


class Devices(NamedTuple):
    """`local` counts this machine's GPUs by vendor; the vendor "" suits any test."""

    local: Mapping[str, int]
    remote: bool = False

    def why_not_runnable(self, test: Target, needs: Hardware) -> str:
        """Why the test cannot run; empty if it can."""
        if not needs.gpus:
            return ""
        # Most Intel GPUs only drive a display, so they count only for a test that asks for one.
        vendors = ("", needs.vendor) if needs.vendor else self.local.keys() - {"intel"}
        found = max((self.local.get(vendor, 0) for vendor in vendors), default=0)
        if found >= needs.gpus or (self.remote and not stays_local(test)):
            return ""
        elsewhere = "it may not run remotely" if self.remote else NO_EXECUTOR
        asked = Hardware(needs.gpus, needs.vendor)
        return f"needs {asked}; this machine has {found or 'none'} and {elsewhere}"


def stays_local(test: Target) -> bool:
    """Whether Bazel keeps the test off a remote executor."""
    return bool(NEVER_REMOTE_TAGS.intersection(test.tags) or test.attrs.get("local"))


def find_devices(flags: Sequence[str], gpus: int | None = None) -> Devices:
    """`flags` are Bazel's effective flags. `gpus` replaces what this machine is found to have."""
    remote = bool(last_value(flags, "remote_executor"))
    return Devices(local_gpus() if gpus is None else {"": gpus}, remote)


def local_gpus(root: Path = Path("/")) -> dict[str, int]:
    """Counts the GPUs whose device files this process sees. It loads no driver."""
    nvidia = len(list(root.glob("dev/nvidia[0-9]*")))
    nodes = _contents(root, "sys/class/kfd/kfd/topology/nodes/*/gpu_id")
    amd = sum(node != "0" for node in nodes) if (root / "dev/kfd").exists() else 0
    cards = (f"sys/class/drm/{card.name}/device/vendor" for card in root.glob("dev/dri/renderD*"))
    return {
        "nvidia": _visible(nvidia, "CUDA_VISIBLE_DEVICES"),
        "amd": _visible(_visible(amd, "ROCR_VISIBLE_DEVICES"), "HIP_VISIBLE_DEVICES"),
        "intel": sum(_contents(root, card) == [_INTEL] for card in cards),
    }


def _contents(root: Path, pattern: str) -> list[str]:
    found = []
    for path in root.glob(pattern):
        # A container may list the devices that it is not allowed to read.
        with contextlib.suppress(OSError):
            found.append(path.read_text().strip())
    return found


def _visible(count: int, variable: str) -> int:
    if variable not in os.environ:
        return count
    listed = [item.strip() for item in os.environ[variable].split(",")]
    return min(count, sum(1 for item in listed if item and not item.startswith("-")))
