"""Replaces `Expm`, `ragged-dot` and `scaled-dot` with calls of the HLO that defines them."""

from hlokit.expansions import expansion_of
from hlokit.ir import Module
from hlokit.passes.flags import Flags


def run(module: Module, flags: Flags) -> bool:
    changed = False
    for instruction in list(module.instructions()):
        if callee := expansion_of(instruction):
            kept = {k: v for k, v in instruction.attrs.items() if k in ("metadata", "sharding")}
            instruction.opcode, instruction.attrs = "call", {"to_apply": callee, **kept}
            changed = True
    return changed
