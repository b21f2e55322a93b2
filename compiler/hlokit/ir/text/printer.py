"""A module to HLO text, as JAX prints it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from hlokit.ir import dtypes
from hlokit.ir.nodes import Computation, Instruction, Module
from hlokit.ir.shapes import Shape
from hlokit.ir.text.attributes import (
    COMPUTATION_KEYS,
    COMPUTATION_LIST_KEYS,
    fold_tile_size,
    format_value,
)
from hlokit.ir.text.literals import format_literal

_Names = Mapping[Any, str]
_VALID_NAME = re.compile(r"[A-Za-z_][\w.\-]*", re.ASCII)
# XLA's lexer does not take these as names.
_KEYWORDS = dtypes.NAMES | frozenset(
    """ENTRY FileLocations FileNames FunctionNames HloModule ROOT StackFrames false inf
    last_tile_dim_replicate manual maximal nan opaque replicated shard_as shard_like token true
    unknown unreduced""".split()
)


def _identifier(name: str) -> str:
    if _VALID_NAME.fullmatch(name) and name not in _KEYWORDS:
        return name
    return "_" + re.sub(r"[^\w.\-]", "_", name, flags=re.ASCII)


def unique_names(nodes: Iterable[Instruction | Computation]) -> dict[Any, str]:
    """A distinct, printable name for each. The first holder of a name keeps it."""
    names = {node: _identifier(node.name) for node in nodes}
    taken = set(names.values())
    counters: dict[str, int] = {}
    for node, name in names.items():
        if name not in counters:
            counters[name] = 0
            continue
        while names[node] in taken:
            counters[name] += 1
            names[node] = f"{name}.{counters[name]}"
        taken.add(names[node])
    return names


def print_instruction(instruction: Instruction, names: _Names | None = None) -> str:
    """One line, without indentation or `ROOT`."""

    def name(node: Instruction | Computation) -> str:
        return names.get(node, node.name) if names else node.name

    if instruction.opcode == "parameter":
        arguments = str(instruction.parameter_number)
    elif instruction.opcode == "constant":
        arguments = format_literal(instruction.literal)
    else:
        arguments = ", ".join(map(name, instruction.operands))
    parts = [f"{name(instruction)} = {instruction.shape} {instruction.opcode}({arguments})"]
    attrs = instruction.attrs
    for key, value in (fold_tile_size(attrs) if "tile_size" in attrs else attrs).items():
        if key in COMPUTATION_KEYS:
            parts.append(f"{key}={name(value)}")
        elif key in COMPUTATION_LIST_KEYS:
            parts.append(f"{key}={{{', '.join(map(name, value))}}}")
        else:
            parts.append(f"{key}={format_value(key, value)}")
    if controls := [c for c in instruction.control_predecessors if c.parent is instruction.parent]:
        parts.append(f"control-predecessors={{{', '.join(map(name, controls))}}}")
    return ", ".join(parts)


def _attributes(attrs: Mapping[str, str]) -> str:
    return "".join(f", {key}={value}" for key, value in attrs.items())


def print_computation(computation: Computation, callee_names: _Names | None = None) -> str:
    order = computation.post_order()
    names = unique_names(order)
    if callee_names:
        names |= {callee: callee_names[callee] for callee in [computation, *computation.callees()]}
    lines = [f"{names.get(computation, computation.name)} {{"]
    for instruction in order:
        marker = "ROOT " if instruction.is_root else ""
        lines.append(f"  {marker}{print_instruction(instruction, names)}")
    return "\n".join([*lines, "}" + _attributes(computation.attrs)])


def print_module(module: Module) -> str:
    attrs = dict(module.attrs)
    before, now = module.parsed_signature, module.entry.signature
    if "entry_computation_layout" in attrs and not (
        before and all(map(Shape.compatible, before, now))
    ):
        attrs["entry_computation_layout"] = f"{{{now[0]}->{now[1]}}}"
    blocks = [f"HloModule {_identifier(module.name)}{_attributes(attrs)}"]
    if module.preamble:
        blocks.append(module.preamble)
    computations = module.computations
    names = unique_names(computations)
    for computation in computations:
        marker = "ENTRY " if computation is module.entry else ""
        blocks.append(marker + print_computation(computation, names))
    return "\n\n".join(blocks) + "\n"
