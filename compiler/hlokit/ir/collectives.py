"""Which devices take part in a collective."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hlokit.ir.attributes import Ints
from hlokit.ir.device_lists import Mesh, device_list, numbers
from hlokit.ir.errors import HloError
from hlokit.ir.nodes import Instruction

Groups = tuple[Ints, ...]

# These have `use_global_device_ids`, which is false where it is not written.
_HAVE_GLOBAL_IDS = frozenset(["all-gather", "all-reduce", "reduce-scatter"])
KINDS = _HAVE_GLOBAL_IDS | {"all-to-all", "collective-permute"}


class GroupMode(enum.Enum):
    """What the numbers in `replica_groups` and `source_target_pairs` stand for."""

    CROSS_REPLICA = "cross-replica"
    CROSS_PARTITION = "cross-partition"
    CROSS_REPLICA_AND_PARTITION = "cross-replica-and-partition"
    FLATTENED_ID = "flattened id"


class Device(NamedTuple):
    replica: int
    partition: int


@dataclass(frozen=True)
class Topology:
    replicas: int = 1
    partitions: int = 1

    @property
    def devices(self) -> list[Device]:
        """In order of their flattened ids."""
        return [Device(r, p) for r in range(self.replicas) for p in range(self.partitions)]

    def number(self, device: Device) -> int:
        """The flattened id."""
        return device.replica * self.partitions + device.partition

    def describe(self, device: Device) -> str:
        place = f"replica {device.replica}, partition {device.partition}"
        return f"device {self.number(device)} ({place})"

    def ids(self, mode: GroupMode) -> tuple[str, int]:
        """What an id is in this mode, and how many there are."""
        if mode is GroupMode.FLATTENED_ID:
            return "device", self.replicas * self.partitions
        if mode is GroupMode.CROSS_PARTITION:
            return "partition", self.partitions
        return "replica", self.replicas


def group_mode(has_channel_id: bool, use_global_device_ids: bool | None) -> GroupMode:
    """`use_global_device_ids` is None for an operation that has no such attribute."""
    if not has_channel_id:
        if use_global_device_ids:
            raise HloError("use_global_device_ids=true needs a channel_id")
        return GroupMode.CROSS_REPLICA
    if use_global_device_ids is None:
        return GroupMode.CROSS_PARTITION
    if use_global_device_ids:
        return GroupMode.FLATTENED_ID
    return GroupMode.CROSS_REPLICA_AND_PARTITION


def participants(
    device: Device, groups: Sequence[Sequence[int]], mode: GroupMode, topology: Topology
) -> list[Device]:
    """The devices of the group that `device` is in, in the order in which their data is joined."""
    replica, partition = device
    if not (0 <= replica < topology.replicas and 0 <= partition < topology.partitions):
        raise HloError(f"there is no replica {replica} with a partition {partition}")
    unit, count = topology.ids(mode)
    if not groups and mode is GroupMode.FLATTENED_ID:
        raise HloError("use_global_device_ids=true needs replica_groups")
    own = {"device": topology.number(device), "partition": partition, "replica": replica}[unit]
    group = next((group for group in groups or [range(count)] if own in group), None)
    if group is None:
        raise HloError(f"{topology.describe(device)} is in none of the replica_groups")
    if not 0 <= min(group) <= max(group) < count:
        raise HloError(f"its group {list(group)} names a {unit} outside 0 to {count - 1}")
    if len(set(group)) < len(group):
        raise HloError(f"its group {list(group)} names a {unit} twice")
    match mode:
        case GroupMode.CROSS_REPLICA:
            return [Device(r, partition) for r in group]
        case GroupMode.CROSS_PARTITION:
            return [Device(replica, p) for p in group]
        case GroupMode.CROSS_REPLICA_AND_PARTITION:
            return [Device(r, p) for r in group for p in range(topology.partitions)]
    return [Device(*divmod(number, topology.partitions)) for number in group]


def kind_of(instruction: Instruction) -> str | None:
    """One of `KINDS`, if this is that collective or the start of it."""
    kind = instruction.opcode.removesuffix("-start")
    return kind if kind in KINDS else None


def mode_of(instruction: Instruction) -> GroupMode:
    global_ids = instruction.attrs.get("use_global_device_ids")
    if kind_of(instruction) in _HAVE_GLOBAL_IDS:
        global_ids = bool(global_ids)
    return group_mode("channel_id" in instruction.attrs, global_ids)


def groups_of(instruction: Instruction) -> Groups:
    text = instruction.attrs.get("replica_groups", "{}")
    if "device_ids" in instruction.attrs:  # A mesh has a comma in it, and so reads as two.
        text += f", device_ids={instruction.attrs['device_ids']}"
    return _parse_groups(text)


def pairs_of(instruction: Instruction) -> Groups:
    if "source_target_pairs" not in instruction.attrs:
        raise HloError("needs the attribute 'source_target_pairs'")
    return _parse_groups(instruction.attrs["source_target_pairs"])


def format_groups(groups: Iterable[Iterable[int]]) -> str:
    return "{" + ",".join("{" + ",".join(map(str, group)) + "}" for group in groups) + "}"


@functools.lru_cache(maxsize=256)
def _parse_groups(text: str) -> Groups:
    if text.startswith("maximal_mesh"):
        return ((0,),)
    if text.startswith("mesh") and "{" in text:
        mesh_text, _, axes = text.rpartition("{")
        mesh = Mesh.parse(mesh_text)
        return tuple(mesh.groups(mesh.find(axes)))
    text = re.sub(r"/\*.*?\*/|\s", "", text)
    if iota := re.fullmatch(r"\[(\d{1,9}),(\d{1,9})\](<=.*)", text):
        count, size, ids = int(iota[1]), int(iota[2]), device_list(iota[3])
        if count * size != len(ids):
            raise HloError(f"{len(ids)} ids do not make {count} groups of {size}")
        return tuple(ids[start : start + size] for start in range(0, len(ids), size))
    if not re.fullmatch(r"\{(?:\{[^{}]*\},?)*\}", text):
        raise HloError(f"{text[:40]} should look like {{{{0,1}},{{2,3}}}} or [2,2]<=[4]")
    return tuple(map(numbers, re.findall(r"\{([^{}]*)\}", text[1:-1])))
