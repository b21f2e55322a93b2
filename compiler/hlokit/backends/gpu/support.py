"""Refuses, by name and before any pass runs, what the GPU back end cannot run."""

import math

from hlokit import expansions
from hlokit.backends.gpu.codegen.elemental import EMITTERS
from hlokit.backends.gpu.lowering import RULES, rule_name
from hlokit.interpreter.support import value_refusal
from hlokit.ir import Instruction, Module
from hlokit.ir.nodes import instructions_within

_MAX_ELEMENTS = 2**48
_CALLS_KERNELS = frozenset(["call", "conditional", "fusion", "scan", "while"])
# Passes write these out as other ops.
EXPANDED = frozenset(
    [
        *expansions.OPCODES,
        f"custom-call {expansions.EXPM}",
        *("batch-norm-grad", "batch-norm-inference", "batch-norm-training"),
    ]
)


def _refusal(op: Instruction) -> str | None:
    if rule_name(op) not in RULES and rule_name(op) not in EXPANDED and op.opcode != "parameter":
        target = op.attrs.get("custom_call_target")
        name = f"the custom call '{target}'" if target else f"the op '{op.opcode}'"
        return f"{name} is not supported on the GPU; docs/hlokit-gpu.md lists what is"
    if reason := value_refusal(op):
        return reason
    for shape in op.shape.leaves():
        if math.prod(filter(None, shape.dims)) > _MAX_ELEMENTS:
            return f"{shape.text(layout=False)} is over the limit of 2^48 elements"
    return None


def _refusal_in_thread(op: Instruction) -> str | None:
    """A reducer, a comparator or the like runs in one thread, which holds only scalars."""
    if op.opcode not in EMITTERS and op.opcode != "parameter":
        return f"the GPU cannot run '{op.opcode}' inside a reducer, a comparator or a map"
    carried = op.shape.is_tuple or op.opcode in ("conditional", "while")
    if carried and any(leaf.dims or not leaf.is_array for leaf in op.shape.leaves()):
        return "inside a reducer, a comparator or a map, the GPU takes tuples and loops of scalars"
    return None


def check_supported(module: Module) -> None:
    for op in instructions_within([module.entry]):
        if reason := _refusal(op):
            raise op.error(reason)
        if op.opcode not in _CALLS_KERNELS or "tile_size" in op.attrs:
            for inner in instructions_within(op.called):
                if reason := _refusal_in_thread(inner):
                    raise inner.error(reason)
