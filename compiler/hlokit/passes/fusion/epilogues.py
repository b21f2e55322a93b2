"""Finds the operations after a convolution or a product that can run in the same kernel."""

import heapq
import json
from collections.abc import Callable, Iterable, Mapping

from hlokit.ir import Instruction
from hlokit.passes.fusion.kinds import LIBRARY_TAGS
from hlokit.passes.fusion.outlining import can_fuse
from hlokit.passes.support.rewriting import is_scalar_constant

_MAX_EPILOGUE = 48


def find_epilogue(
    anchor: Instruction,
    positions: Mapping[Instruction, int],
    accepts: Callable[[Instruction], bool],
) -> list[Instruction]:
    """The longest run from `anchor` on of which only the last value is read elsewhere.

    `positions` orders the computation, operands first. It lacks the fusions made since.
    """
    run: list[Instruction] = []
    length = 1
    waiting = [(positions[anchor], anchor)]
    seen = {anchor}
    while waiting and len(run) <= _MAX_EPILOGUE:
        _, value = heapq.heappop(waiting)
        if value is not anchor and not (can_fuse(value) and accepts(value)):
            break
        run.append(value)
        # With nothing else waiting, every user of the earlier values is in the run.
        if not waiting and value.opcode not in ("bitcast", "reshape"):
            length = len(run)
        if value.is_root or not 0 < value.user_count <= _MAX_EPILOGUE:
            break
        if not all(user in positions for user in value.users):
            break
        for user in value.users:
            if user not in seen:
                seen.add(user)
                heapq.heappush(waiting, (positions[user], user))
    return run[:length]


def side_inputs(values: Iterable[Instruction]) -> set[Instruction]:
    """The broadcasts and scalar constants that these read. Every fusion gets its own copies."""
    found = {o for value in values for o in value.operands}
    broadcasts = {o for o in found if o.opcode == "broadcast" and can_fuse(o)}
    found |= {broadcast.operands[0] for broadcast in broadcasts}
    return broadcasts | {o for o in found if is_scalar_constant(o) and can_fuse(o)}


def library_attrs(anchor: Instruction) -> dict[str, str]:
    config = {"fusion_backend_config": {"kind": LIBRARY_TAGS[anchor.opcode]}}
    return {"kind": "kCustom", "backend_config": json.dumps(config, separators=(",", ":"))}
