"""Puts products of fp8 operands in one form, which maps onto an fp8 GEMM:

    convert(dot(convert(a), convert(b)) * broadcast(scale))

The product and the scale are f32. The unscaled product would overflow f16.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hlokit.ir import Computation, Instruction, Module, Shape, dtypes
from hlokit.passes.flags import Flags
from hlokit.passes.support.rewriting import (
    broadcast_scalar,
    derive,
    is_plain,
    kernel_computations,
    replace,
    rewrite_each,
)

_WIDE = ("bf16", "f16", "f32")
_MAX_CHAIN = 8


@dataclass
class _Operand:
    """An fp8 array, and what happens to it on the way to the product."""

    source: Instruction
    moves: list[Instruction] = field(default_factory=list)  # The nearest to the product first.
    scales: list[tuple[str, Instruction]] = field(default_factory=list)


def run(module: Module, flags: Flags) -> bool:
    return rewrite_each(kernel_computations(module), _rewrite_all)


def _rewrite_all(computation: Computation) -> bool:
    changed = False
    for dot in computation.instructions:
        if dot.opcode != "dot" or dot.shape.dtype not in _WIDE or not is_plain(dot):
            continue
        lhs, rhs = map(_trace, dot.operands)
        if lhs and rhs and not _is_canonical(dot):
            replace(dot, _canonical(dot, [lhs, rhs]))
            changed = True
    return changed


def _is_canonical(dot: Instruction) -> bool:
    return all(i.shape.dtype == "f32" for i in (dot, *dot.operands)) and all(
        i.opcode == "convert" and dtypes.is_fp8(i.operands[0].shape.dtype) for i in dot.operands
    )


def _trace(value: Instruction) -> _Operand | None:
    found = _Operand(value)
    for _ in range(_MAX_CHAIN):
        step = found.source
        if dtypes.is_fp8(step.shape.dtype):
            return found
        if step.shape.dtype not in _WIDE or not is_plain(step):
            return None
        if step.opcode in ("convert", "reshape", "transpose"):
            found.source = step.operands[0]
            found.moves += [step] if step.opcode != "convert" else []
        elif step.opcode in ("multiply", "divide"):
            found.source, factor = step.operands
            if step.opcode == "multiply" and not broadcast_scalar(factor):
                found.source, factor = factor, found.source
            if not (scale := broadcast_scalar(factor)):
                return None
            found.scales.append((step.opcode, scale))
        else:
            return None
    return None


def _canonical(dot: Instruction, operands: Sequence[_Operand]) -> Instruction:
    def convert(value: Instruction, dtype: str = "f32") -> Instruction:
        if value.shape.dtype == dtype:
            return value
        return derive(dot, "convert", value.shape.with_dtype(dtype), [value])

    inputs = []
    for operand in operands:
        value = operand.source
        for move in reversed(operand.moves):
            shape = move.shape.with_dtype(value.shape.dtype)
            value = derive(move, move.opcode, shape, [value], move.attrs)
        inputs.append(convert(value))
    result = derive(dot, "dot", dot.shape.with_dtype("f32"), inputs, dot.attrs)
    for opcode in ("multiply", "divide"):
        if scales := [convert(s) for o in operands for how, s in o.scales if how == opcode]:
            scale = scales[0]
            for other in scales[1:]:
                scale = derive(dot, "multiply", Shape("f32"), [scale, other])
            scale = derive(dot, "broadcast", result.shape, [scale], {"dimensions": ()})
            result = derive(dot, opcode, result.shape, [result, scale])
    return convert(result, dot.shape.dtype)
