"""The pins that differ between two commits."""

import itertools
import os
import re
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.pins.listing import list_pins
from bzlyard.pins.pylocks.pins import find_pins
from bzlyard.sync.model import MovedPin
from bzlyard.vcs.scratch import Scratch

_MAY_PIN = re.compile(r"(\.(bzl|bazel|bzlmod|bazelversion|in|txt|lock|toml)|WORKSPACE)\0")


class _PinState(NamedTuple):
    version: str
    checksum: str
    location: str


def moved_pins(scratch: Scratch, before: str, after: str) -> tuple[list[MovedPin], list[str]]:
    """Also returns notes on what could not be read."""
    changed = scratch.git.output("diff-tree", "-r", "--name-only", "-z", before, after)
    if not _MAY_PIN.search(os.fsdecode(changed)):
        return [], []
    try:
        (old, old_notes), (new, notes) = (_read(scratch, c) for c in (before, after))
    except UserError as error:
        return [], [f"the pins were not compared: {error}"]
    moved: dict[tuple[str, str, str], MovedPin] = {}
    for key in sorted(old.keys() | new.keys()):
        gone = _without(old.get(key, []), new.get(key, []))
        come = _without(new.get(key, []), old.get(key, []))
        for was, now in itertools.zip_longest(gone, come):
            same = was and now and was.version == now.version
            texts = [_shown(seen, bool(same)) if seen else "" for seen in (was, now)]
            pin = MovedPin(key[0], texts[0], texts[1], (now or was).location)
            moved.setdefault((pin.name, pin.old, pin.new), pin)
    return list(moved.values()), list(dict.fromkeys([*old_notes, *notes]))[:3]


def _read(
    scratch: Scratch, commit: str
) -> tuple[dict[tuple[str, str], list[_PinState]], list[str]]:
    scratch.check_out(commit, submodules=False)
    found: dict[tuple[str, str], list[_PinState]] = {}
    listed = list_pins(scratch.workspace)
    for pin in listed.pins:
        seen = _PinState(pin.version, pin.checksum, pin.location)
        found.setdefault((pin.name, "module" if pin.module else ""), []).append(seen)
    for python in find_pins(scratch.root):
        seen = _PinState(python.version, "", python.location)
        found.setdefault((python.name, python.path), []).append(seen)
    return found, [f"pins may be missing: {e.location}: {e.message}" for e in listed.errors]


def _without(pins: list[_PinState], others: list[_PinState]) -> list[_PinState]:
    return [pin for pin in pins if all(pin[:2] != other[:2] for other in others)]


def _shown(seen: _PinState, with_checksum: bool) -> str:
    if seen.version and not with_checksum:
        return seen.version
    return f"{seen.version} ({seen.checksum[:19] or 'no hash'})".lstrip()
