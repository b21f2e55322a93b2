"""Shrinks a module for as long as a test still holds of it."""

import bisect
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlokit.ir import Array, HloError, Instruction, Module, parse_module, print_module, verify
from hlokit.judge import edits
from hlokit.judge.locate import live_instructions, values_of
from hlokit.runtime.limits import time_limit
from hlokit.runtime.program import array_shapes, flatten, unflatten

Arguments = list[Array] | None  # None where the test takes no arguments.
# Takes a module and the arguments that it inherits. If the test holds, gives those it holds on.
Test = Callable[[Module, Arguments], tuple[bool, Arguments]]
_Edit = Callable[[Module], object]


def instruction_count(module: Module) -> int:
    return sum(map(len, module.computations))


def _cost(module: Module) -> tuple[int, ...]:
    """Every edit that is kept lowers this, so that reducing ends. Inlining may add instructions."""
    instructions = list(module.instructions())
    constants = [i.literal for i in instructions if i.opcode == "constant" and i.shape.is_array]
    calls = sum(i.opcode in ("call", "conditional", "fusion", "while") for i in instructions)
    tuples = sum(len(p.shape.elements) + p.shape.is_tuple for p in module.entry.parameters)
    return (
        calls,
        tuples,
        len(instructions),
        len(instructions) - len(module.entry.parameters) - len(constants),
        sum(leaf.size for i in instructions for leaf in i.shape.leaves()),
        sum(int(np.count_nonzero(x) + np.count_nonzero((x != 0) & (x != 1))) for x in constants),
        sum(len(i.attrs) + len(i.control_predecessors) for i in instructions) + len(module.attrs),
    )


class Reducer:
    """Calls `keep` with each smaller module of which the test holds, and with its arguments."""

    def __init__(
        self,
        module: Module,
        arguments: Arguments,
        test: Test,
        keep: Callable[[Module, Arguments], None],
        timeout: float,
    ) -> None:
        self._test, self._keep, self._timeout = test, keep, timeout
        self._tried: set[bytes] = set()
        self.tests = 0
        self._adopt(module, arguments)

    def _adopt(self, module: Module, arguments: Arguments) -> None:
        self.best, self.arguments, self._best_cost = module, arguments, _cost(module)
        self._values: list[Any] | None = None

    def _attempt(self, edit: _Edit) -> bool:
        copy, given = self.best.clone(), iter(self.arguments or ())
        for parameter in copy.entry.parameters if self.arguments is not None else ():
            parameter.literal = unflatten(parameter.shape, given)
        try:
            edit(copy)
            edits.tidy(copy)
            if _cost(copy) >= self._best_cost:
                return False
            text = print_module(copy)
            if (digest := hashlib.sha256(text.encode()).digest()) in self._tried:
                return False
            verify(candidate := parse_module(text))  # What is tested is what will be written.
        except HloError:
            return False
        self.tests += 1
        holds, arguments = self._test(candidate, self._arguments_of(copy))
        if holds:
            self._adopt(candidate, arguments)
            self._keep(candidate, arguments)
        else:
            self._tried.add(digest)
        return holds

    def _arguments_of(self, module: Module) -> Arguments:
        parameters = module.entry.parameters
        if self.arguments is None or any(p.literal is None for p in parameters):
            return None
        return [x for p in parameters for x in flatten(p.shape, p.literal)]

    def _value(self, place: int) -> Any:
        """What the instruction at this place in the best module's entry computes, if known."""
        if self._values is None:
            order = self.best.entry.post_order()
            self._values = [None] * len(order)
            if self.arguments is not None:
                with time_limit(self._timeout, cpu=True):
                    self._values = list(values_of(self.best, order, self.arguments).values())
        return self._values[place]

    def _in_chunks(
        self, change: Callable[[Instruction, int], None], *, entry_only: bool = False
    ) -> None:
        """Changes runs of instructions at once, halving their length down to one."""

        def listed(module: Module) -> list[Instruction]:
            computations = [module.entry] if entry_only else module.computations
            return [i for computation in computations for i in computation.post_order()]

        def edit(start: int, length: int, module: Module) -> None:
            for place, instruction in list(enumerate(listed(module)))[start : start + length]:
                if instruction.parent is not None:
                    change(instruction, place)

        length = len(listed(self.best))
        while length:
            start = 0
            while start < len(listed(self.best)):
                if not self._attempt(functools.partial(edit, start, length)):
                    start += length
            length = min(length // 2, len(listed(self.best)))

    def _cut_tail(self) -> None:
        """Finds the shortest beginning of the entry, returning the values that the rest reads."""
        original = self.best, self.arguments
        order = live_instructions(self.best.entry)
        numbers = {i: n for n, i in enumerate(self.best.entry.post_order())}
        last_use = {operand: n for n, user in enumerate(order) for operand in user.operands}
        shortest = original

        def holds(place: int) -> bool:
            nonlocal shortest
            crossing = [i for i in order[: place + 1] if last_use.get(i, 0) > place]
            kept = [numbers[i] for i in crossing if i.opcode not in ("constant", "parameter")]
            self._adopt(*original)
            if found := bool(kept) and self._attempt(functools.partial(_return, kept)):
                shortest = self.best, self.arguments
            return found

        try:
            bisect.bisect_left(range(len(order) - 1), True, key=holds)
        finally:
            self._adopt(*shortest)

    def _drop_results(self) -> None:
        def operands() -> list[int]:
            root, order = self.best.entry.root, self.best.entry.post_order()
            numbers = {instruction: number for number, instruction in enumerate(order)}
            return [numbers[operand] for operand in root.operands]

        length = len(operands())
        while self.best.entry.root.opcode == "tuple" and (length := length // 2):
            start = 0
            while self.best.entry.root.opcode == "tuple" and start < len(kept := operands()):
                del kept[start : start + length]
                if not (kept and self._attempt(functools.partial(_return, kept))):
                    start += length
        while any(self._attempt(functools.partial(_return, [place])) for place in operands()[:8]):
            pass

    def _shrink_shapes(self) -> None:
        shapes = (leaf for i in self.best.instructions() for leaf in i.shape.leaves())
        for size in sorted({size for shape in shapes for size in shape.dims}, reverse=True):
            step = size - 1
            while step > 0:
                resizes = [
                    functools.partial(edits.resize, old=size, new=size - step, from_end=from_end)
                    for from_end in (False, True)
                ]
                if any(map(self._attempt, resizes)):
                    size -= step
                    step = min(step, size - 1)
                else:
                    step //= 2

    def run(self, suspects: Sequence[int] = ()) -> None:
        """Goes through the edits, the boldest first, until none helps.

        `suspects` number the flattened results that are known to be wrong.
        """
        root, order = self.best.entry.root, self.best.entry.post_order()
        if suspects and root.opcode == "tuple":
            owners = [operand for operand in root.operands for _ in array_shapes([operand.shape])]
            self._attempt(functools.partial(_return, [order.index(owners[suspects[0]])]))
        self._attempt(lambda module: None)
        for all_kinds in (True, False):
            self._attempt(functools.partial(edits.strip_decorations, all_kinds=all_kinds))
        before = None
        while before != self._best_cost:
            before = self._best_cost
            self._drop_results()
            self._cut_tail()
            self._drop_results()
            self._in_chunks(
                lambda i, place: edits.make_parameter(i, self._value(place)), entry_only=True
            )
            self._in_chunks(lambda i, _: edits.unpack_parameter(i), entry_only=True)
            for choice in (0, -1):
                self._each(edits.inline, choice)
                self._each(edits.bypass, choice)
            if before == self._best_cost:  # The rest costs a test for little, so it waits.
                self._shrink_shapes()
                self._in_chunks(lambda i, _: edits.merge_parameter(i), entry_only=True)
                for value in (0, 1):
                    self._each(edits.make_uniform, value)

    def _each(self, edit: Callable[[Instruction, int], None], choice: int) -> None:
        self._in_chunks(lambda instruction, _: edit(instruction, choice))


def _return(places: Sequence[int], module: Module) -> None:
    order = module.entry.post_order()
    edits.return_only(module, [order[place] for place in places])
