"""Reads a remap plan from JSON."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from hlokit.devices.arrays import ArraySpec
from hlokit.devices.remap import InputDeviceRange, Interval, Mapping, RemapPlan
from hlokit.ir import HloError
from hlokit.ir.text.decoding import decode

_VERSION = 1
_MAX_BYTES = 64 << 20


class _Versioned(msgspec.Struct):
    version: int


class _Output(msgspec.Struct, forbid_unknown_fields=True):
    shape: str
    sharding: str
    devices: list[int]


class _Mapping(msgspec.Struct, forbid_unknown_fields=True):
    in_array: int
    out_array: int
    from_shards: list[Interval] = msgspec.field(name="from")
    to_shards: list[Interval] = msgspec.field(name="to")


class _Range(msgspec.Struct, forbid_unknown_fields=True):
    in_array: int
    input_devices: list[int]


class _Plan(_Versioned, forbid_unknown_fields=True):
    outputs: list[_Output]
    mappings: list[_Mapping] = []
    input_devices_for_output_map: dict[int, list[_Range]] = {}


def read_plan(path: str, inputs: Sequence[ArraySpec]) -> RemapPlan:
    """A validated plan."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise HloError("a remap plan may have at most 64 MiB")
        text = decode(data, path)
        if msgspec.json.decode(text, type=_Versioned).version != _VERSION:
            raise HloError(f"this hlokit reads remap plans of version {_VERSION}")
        written = msgspec.json.decode(text, type=_Plan)
        plan = RemapPlan(
            inputs,
            [ArraySpec.parse(each.shape, each.sharding, each.devices) for each in written.outputs],
            [Mapping(*msgspec.structs.astuple(each)) for each in written.mappings],
            {
                number: [InputDeviceRange(each.in_array, each.input_devices) for each in ranges]
                for number, ranges in written.input_devices_for_output_map.items()
            },
        )
        plan.validate()
    except OSError as error:
        raise HloError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise HloError(f"{path}: {error}; docs/hlokit-devices.md shows a remap plan") from None
    except HloError as error:
        raise HloError(f"{path}: {error.message}") from None
    return plan
