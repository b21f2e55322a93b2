"""Moves a set of instructions into a fusion."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hlokit.ir import Builder, Computation, Instruction
from hlokit.ir.nodes import post_order
from hlokit.passes.support.rewriting import derive


def can_fuse(instruction: Instruction) -> bool:
    """Other attributes move into the fusion with it, but the partitioner must see a sharding."""
    return "sharding" not in instruction.attrs


def copy_body(
    members: Collection[Instruction], root: Instruction
) -> tuple[Computation, list[Instruction]]:
    """A computation of copies of the members, and the values that its parameters stand for."""
    builder = Builder("fused")
    copies: dict[Instruction, Instruction] = {}
    operands = []
    for old in post_order([root], lambda i: i.operands if i in members else ()):
        if old in members:
            copies[old] = builder.computation.add(old.clone(copies[o] for o in old.operands))
        else:
            copies[old] = builder.parameter(old.shape)
            operands.append(old)
    return builder.build(copies[root]), operands


def add_fusion(
    origin: Instruction,
    body: Computation,
    operands: Sequence[Instruction],
    name: str,
    attrs: Mapping[str, Any],
) -> Instruction:
    body.name = f"fused_{name}"
    fusion = derive(origin, "fusion", body.root.shape, operands, {**attrs, "calls": body})
    fusion.name = f"{name}_fusion"
    return fusion
