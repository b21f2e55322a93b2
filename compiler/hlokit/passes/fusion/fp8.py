"""Puts products of fp8 operands in one form, which maps onto an fp8 GEMM:

    convert(dot(convert(a), convert(b)) * broadcast(scale))

The product and the scale are f32. The unscaled product would overflow f16.

A scale that makes its operand overflow would not make the product overflow, nor the reverse. So the
scales move only if they are in a safe range, which a `conditional` tests unless they are constants.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes

from hlokit.ir import Builder, Computation, Instruction, Module, Shape, dtypes
from hlokit.ir.expressions import Expr
from hlokit.ir.nodes import post_order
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
_MAX_FACTOR = 2.0**32  # Two of these, two fp8 values and any count of terms still fit in f32.

_Range = tuple[Instruction, float, float]


@dataclass
class _Operand:
    """An fp8 array, and what happens to it on the way to the product."""

    source: Instruction
    steps: list[Instruction] = field(default_factory=list)  # All that lie between the two.
    moves: list[Instruction] = field(default_factory=list)  # The nearest to the product first.
    scales: list[tuple[str, Instruction]] = field(default_factory=list)


def run(module: Module, flags: Flags) -> bool:
    return rewrite_each(kernel_computations(module), lambda c: _rewrite_all(c, flags))


def _rewrite_all(computation: Computation, flags: Flags) -> bool:
    changed = False
    for dot in computation.instructions:
        if dot.opcode != "dot" or dot.shape.dtype not in _WIDE or not is_plain(dot):
            continue
        lhs, rhs = map(_trace, dot.operands)
        if not lhs or not rhs or _is_canonical(dot):
            continue
        ranges = [] if flags.fp8_unchecked_scales else _safe_ranges([lhs, rhs])
        known = [low <= abs(float(s.literal)) <= high for s, low, high in ranges if _is_known(s)]
        if all(known):
            unknown = [entry for entry in ranges if not _is_known(entry[0])]
            operands = [lhs, rhs]
            replace(dot, _guarded(dot, operands, unknown) if unknown else _canonical(dot, operands))
            changed = True
    return changed


def _is_known(scale: Instruction) -> bool:
    return scale.literal is not None


def _largest(dtype: str) -> float:
    finfo: Any = ml_dtypes.finfo
    return float(finfo(dtypes.to_numpy(dtype)).max)


def _safe_ranges(operands: Sequence[_Operand]) -> list[_Range]:
    """For each scale, the magnitudes at which nothing overflows before or after it has moved."""
    ranges = []
    for operand in filter(lambda operand: operand.scales, operands):
        room = min(_largest(step.shape.dtype) for step in operand.steps)
        room = min(room / _largest(operand.source.shape.dtype), _MAX_FACTOR)
        most, least = (bound ** (1 / len(operand.scales)) for bound in (room, 1 / _MAX_FACTOR))
        most *= 0.99  # Each step rounds.
        for opcode, scale in operand.scales:
            low, high = (least, most) if opcode == "multiply" else (1 / most, 1 / least)
            ranges.append((scale, low, high))
    return ranges


def _guarded(dot: Instruction, operands: Sequence[_Operand], ranges: list[_Range]) -> Instruction:
    """A conditional on the scales' ranges, between the canonical product and the written one."""
    assert dot.parent is not None
    builder, tests = Builder(dot.parent), []
    for scale, low, high in ranges:
        size = Expr(builder, scale).convert("f32").op("abs")
        tests.append(size.compare("GE", low) & size.compare("LE", high))
    inputs = [x for o in operands for x in (o.source, *(scale for _, scale in o.scales))]
    packed = builder.tuple(*dict.fromkeys(inputs))

    def branch(name: str) -> Computation:
        inner = Builder(name)
        parameter = inner.parameter(packed.shape)
        copies = {x: inner.get(parameter, i) for i, x in enumerate(packed.operands)}
        for old in post_order([dot], lambda i: () if i in packed.operands else i.operands):
            if old not in copies:
                copies[old] = inner.computation.add(old.clone(copies[o] for o in old.operands))
        return inner.build(copies[dot])

    moved, written = branch("fp8_product"), branch("scaled_product")
    callees = {"true_computation": moved, "false_computation": written}
    rewrite_each([moved], lambda c: _rewrite_all(c, Flags(fp8_unchecked_scales=True)))
    written.root.attrs["frontend_attributes"] = '{fp8_scales="unsafe"}'  # It is then not plain.
    test = functools.reduce(Expr.__and__, tests).node
    return derive(dot, "conditional", dot.shape, [test, packed, packed], callees)


def _is_canonical(dot: Instruction) -> bool:
    return all(i.shape.dtype == "f32" for i in (dot, *dot.operands)) and all(
        i.opcode == "convert" and dtypes.is_fp8(i.operands[0].shape.dtype) for i in dot.operands
    )


def _trace(value: Instruction) -> _Operand | None:
    found = _Operand(value)
    for _ in range(_MAX_CHAIN):
        step = found.source
        if dtypes.is_fp8(step.shape.dtype):
            return found if _largest(step.shape.dtype) <= _largest("f16") else None
        found.steps.append(step)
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
