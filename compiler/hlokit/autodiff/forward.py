"""Walks a computation, and writes each operation with its derivative beside it."""

from collections.abc import Sequence
from functools import cache

from hlokit.autodiff import combining, elementwise, linear, solves
from hlokit.autodiff.tangents import (
    Mask,
    Step,
    Tangent,
    elements,
    from_list,
    leaves,
    mask_of,
    operator_of,
    to_list,
    union,
    varies,
)
from hlokit.expansions import expansion_of
from hlokit.ir import Builder, Computation, Instruction, Shape, opcodes
from hlokit.ir.expressions import Expr, function, pack

_RULES = {
    **elementwise.RULES,
    **linear.RULES,
    **solves.RULES,
    "Sharding": linear.linear,
    "TopK": linear.top_k,
}
_MOVES_BETWEEN_DEVICES = ("all-gather", "all-to-all", "collective-permute")
_SUMS_OVER_DEVICES = ("all-reduce", "reduce-scatter")


class Differentiator:
    """Remembers, for one module, which results of a computation vary with which arguments."""

    def __init__(self) -> None:
        self._result_mask = cache(self._find_result_mask)

    def apply(
        self,
        builder: Builder,
        computation: Computation,
        arguments: Sequence[Expr],
        tangents: Sequence[Tangent],
    ) -> tuple[Expr, Tangent]:
        """Inlines a computation. Gives its result and the result's tangent."""
        values: dict[Instruction, tuple[Expr, Tangent]] = dict(
            zip(computation.parameters, zip(arguments, tangents, strict=True), strict=True)
        )
        for instruction in computation.post_order():
            if instruction.opcode != "parameter":
                operands = [values[operand] for operand in instruction.operands]
                primals, changes = [x for x, _ in operands], [t for _, t in operands]
                values[instruction] = self._visit(builder, instruction, primals, changes)
        return values[computation.root]

    def _visit(
        self, builder: Builder, old: Instruction, operands: list[Expr], tangents: list[Tangent]
    ) -> tuple[Expr, Tangent]:
        pairs = zip(tangents, operands, strict=True)
        active = any(any(mask_of(tangent, operand.shape)) for tangent, operand in pairs)
        if active and any(map(varies, old.shape.leaves())):
            if callee := old.callee if old.opcode in ("call", "fusion") else expansion_of(old):
                return self.apply(builder, callee, operands, tangents)
            if old.opcode == "while":
                return self._while(old, operands[0], tangents[0])
            if old.opcode == "conditional":
                return self._conditional(old, operands, tangents)
        else:
            active = False
        result = Expr(builder, builder.computation.add(old.clone(x.node for x in operands)))
        return result, self._tangent(old, operands, tangents, result) if active else None

    def _tangent(
        self, old: Instruction, operands: list[Expr], tangents: list[Tangent], result: Expr
    ) -> Tangent:
        name = old.attrs.get("custom_call_target", old.opcode)
        first = tangents[0]
        if name == "tuple":
            return tuple(tangents)
        if name == "get-tuple-element":
            return first[old.attrs["index"]] if isinstance(first, tuple) else None
        if name in opcodes.PASS_THROUGH:
            return first
        if any(operand.shape.is_tuple for operand in operands):
            raise old.error(f"{name} has no derivative")
        flat = [leaves(t, x.shape)[0] for t, x in zip(tangents, operands, strict=True)]
        step = Step(old, operands, flat, result)
        if name == "bitcast":
            return _bitcast(step)
        if name in _RULES:
            return _RULES[name](step)
        if name in combining.RULES:
            return combining.RULES[name](step, self.apply)
        if name in opcodes.COLLECTIVES:
            return _collective(step)
        raise old.error(f"{name} has no derivative")

    def _find_result_mask(self, computation: Computation, mask: Mask) -> Mask:
        builder, shape = Builder("trial"), computation.parameters[0].shape
        argument = Expr(builder, builder.parameter(shape))
        tangent = from_list(to_list(builder, None, shape, mask), shape, mask)
        result, change = self.apply(builder, computation, [argument], [tangent])
        return mask_of(change, result.shape)

    def _dual(self, computation: Computation, given: Expr, masks: tuple[Mask, Mask]) -> Computation:
        """From (argument, tangents...) to (result, tangents...), with the tangents in the masks."""

        def body(packed: Expr) -> Expr:
            argument, tangent = _unpack(packed, masks[0])
            result = self.apply(packed.builder, computation, [argument], [tangent])
            return _pack(*result, masks[1])

        return function(f"{computation.name}_jvp", given.shape, body)

    def _while(self, old: Instruction, start: Expr, tangent: Tangent) -> tuple[Expr, Tangent]:
        body, test = old.attrs["body"], old.attrs["condition"]
        mask = mask_of(tangent, start.shape)
        # A value that starts out constant may take on a varying one in a later round.
        while (wider := union([mask, self._result_mask(body, mask)])) != mask:
            mask = wider
        state = _pack(start, tangent, mask)
        end = state.op(
            "while",
            condition=function(
                f"{test.name}_jvp",
                state.shape,
                lambda now: self.apply(now.builder, test, [now[0]], [None])[0],
            ),
            body=self._dual(body, state, (mask, mask)),
        )
        return _unpack(end, mask)

    def _conditional(
        self, old: Instruction, operands: list[Expr], tangents: list[Tangent]
    ) -> tuple[Expr, Tangent]:
        masks = [mask_of(t, x.shape) for t, x in zip(tangents[1:], operands[1:], strict=True)]
        result = union(map(self._result_mask, old.branches, masks))
        given = list(map(_pack, operands[1:], tangents[1:], masks))
        branches = [
            self._dual(branch, argument, (mask, result))
            for branch, argument, mask in zip(old.branches, given, masks, strict=True)
        ]
        if "branch_computations" in old.attrs:
            chosen = operands[0].op("conditional", *given, branch_computations=branches)
        else:
            chosen = operands[0].op(
                "conditional", *given, true_computation=branches[0], false_computation=branches[1]
            )
        return _unpack(chosen, result)


def _pack(value: Expr, tangent: Tangent, mask: Mask) -> Expr:
    return pack([value, *to_list(value.builder, tangent, value.shape, mask)])


def _unpack(packed: Expr, mask: Mask) -> tuple[Expr, Tangent]:
    value, *changes = elements(packed)
    return value, from_list(changes, value.shape, mask)


def _bitcast(step: Step) -> Tangent:
    """A bitcast reads memory order, so the tangent must first take the operand's layout."""
    layout: Shape = step.instruction.operands[0].shape
    if layout.dtype != step.result.shape.dtype:
        return None
    return step.redo(step.tangent().op("copy", shape=layout))


def _collective(step: Step) -> Tangent:
    old = step.instruction
    adds = old.opcode in _SUMS_OVER_DEVICES and operator_of(old.callee) == "add"
    if not (adds or old.opcode in _MOVES_BETWEEN_DEVICES):
        raise old.error("has no derivative; of the reductions across devices only sums have one")
    moved = elements(step.redo(*map(step.tangent, range(len(step.operands)))))
    kept = [value if varies(value.shape) else None for value in moved]
    return tuple(kept) if old.shape.is_tuple else kept[0]
