"""Decides whether results that are not the reference's are ones that HLO allows."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hlokit.interpreter import evaluator
from hlokit.interpreter.kernels import Context, Value
from hlokit.ir import Array, HloError, Instruction, Module, Shape
from hlokit.ir.errors import TimeLimitError
from hlokit.ir.nodes import instructions_within
from hlokit.judge import rounding
from hlokit.judge.rounding import Dice, Function
from hlokit.judge.unspecified import FREEDOMS, RANDOM, Freedom, bits_differ
from hlokit.runtime.limits import time_limit
from hlokit.runtime.program import array_shapes, flatten, unflatten

_ROUNDING_RUNS = 16
# Among this many floats some need a rare draw, so their runs go on while they still explain any.
_MANY_FLOATS = 1 << 14
_MAX_ROUNDING_RUNS = 128
_FREEDOM_RUNS = 12
# An element may be this many times as far from the reference as the furthest run put it.
_MARGIN = 4
# An element that an unspecified choice moves by this share of itself may have any value.
_FAR = 1e-3
# An integer that moves in some runs and stays in this many is on an edge, where it may jump far.
_EDGE_RUNS = 4


@dataclass(frozen=True)
class Mismatch:
    """The elements of one result that nothing explains, and the first of them."""

    result: int
    count: int
    size: int
    index: tuple[int, ...]
    expected: Array
    actual: Array
    tolerance: float


class Assessment(NamedTuple):
    mismatches: list[Mismatch]
    unspecified: dict[str, Instruction]  # What it took to explain the other elements, by reason.


def _wide(x: Array) -> Array:
    return np.asarray(rounding.cast(x, rounding.wide_shape(Shape.of(x))))


def _half_ulp(x: Array, dtype: str) -> Array:
    size = rounding.finite_size(x).real
    power = np.where(size > 0, np.ldexp(0.25, np.frexp(size)[1]), 0)
    return np.asarray(power * float(rounding.limits(dtype).eps))


class _Spread:
    """How far each element of one result has moved from the reference, over the runs so far.

    Integers that are `chosen` by comparing floats, such as indices, are not near or far.
    """

    def __init__(self, expected: Array, actual: Array, chosen: bool) -> None:
        self.shape = Shape.of(expected)
        self.is_large = rounding.is_inexact(self.shape.dtype) and self.shape.size >= _MANY_FLOATS
        self._chosen = chosen
        self._where = np.flatnonzero(bits_differ(expected, actual))
        self._expected, self._actual = expected.reshape(-1), actual.reshape(-1)
        self._tolerance = np.zeros(len(self._where))
        self._stays = np.zeros(len(self._where), int)

    @property
    def is_explained(self) -> bool:
        return not len(self._where)

    def add(self, run: Array, *, unspecified: bool) -> bool:
        """Widens the tolerances by a run, and says whether that explained any element."""
        expected, actual = (_wide(x[self._where]) for x in (self._expected, self._actual))
        run = np.asarray(run).reshape(-1)[self._where]
        moved = bits_differ(run, expected)
        if rounding.is_inexact(self.shape.dtype):
            rounded = _wide(rounding.cast(run, self.shape))
            distance = np.maximum(np.abs(run - expected), np.abs(rounded - expected))
            settled = moved & np.isfinite(distance) & (distance > 0)
            if unspecified:
                settled &= distance <= np.maximum(self._tolerance, _FAR * np.abs(expected))
            self._tolerance[settled] = np.maximum(self._tolerance, _MARGIN * distance)[settled]
            rounds = _half_ulp(actual, self.shape.dtype)  # The opponent's value was rounded too.
            within = (np.abs(actual - expected) <= self._tolerance + rounds) & (self._tolerance > 0)
            # A zero that changes its sign excuses the other zero, and nothing more.
            zero = (distance == 0) & (run == 0)
            overflows = bits_differ(rounded, expected) | np.isfinite(expected)
            explained = within | (moved & ~settled & overflows & (~zero | (actual == 0)))
            explained |= ~bits_differ(rounded, actual)
            if expected.dtype.kind == "c":  # Beside a part that is not finite, the other is noise.
                explained |= np.isnan(expected) & np.isnan(actual)
                explained |= np.isinf(expected) & np.isinf(actual)
        elif unspecified or self._chosen:
            explained = moved
        else:
            run, expected, actual = (x.astype(np.float64) for x in (run, expected, actual))
            distance = np.maximum(np.abs(run - expected), moved)
            self._tolerance = np.maximum(self._tolerance, _MARGIN * distance)
            self._stays += ~moved
            within = np.abs(actual - expected) <= self._tolerance
            explained = (self._tolerance > 0) & (within | (self._stays >= _EDGE_RUNS))
        self._where, self._tolerance, self._stays = (
            x[~explained] for x in (self._where, self._tolerance, self._stays)
        )
        return bool(explained.any())

    def mismatch(self, result: int) -> Mismatch:
        first = self._where[0]
        index = tuple(map(int, np.unravel_index(first, self.shape.dims)))
        values = self._expected[first, ...], self._actual[first, ...]
        tolerance = float(self._tolerance[0])
        return Mismatch(result, len(self._where), self.shape.size, index, *values, tolerance)


class Envelope:
    """The results that HLO allows for a module, explored by running it with random choices.

    The two options allow what those of an `Opponent` say that it may do.
    """

    def __init__(
        self, module: Module, *, relaxed: bool = False, excess_precision: bool = False
    ) -> None:
        self._module = module
        self._chosen = _chosen_by_comparison(module)
        self._dice = Dice(np.random.default_rng(0), may_skip_overflow=excess_precision)
        self._allowed = [f for f in FREEDOMS if relaxed or not f.only_relaxed]
        self._present: set[Freedom] = set()
        self._active: Sequence[Freedom] = ()
        self._used: dict[Freedom, Instruction] = {}  # Where each first changed a value.
        self._last_helpful = 0  # The turn of the last run that explained one of many floats.

    @functools.cached_property
    def _wide(self) -> tuple[Module, evaluator.Executable]:
        module = rounding.widened(self._module)
        return module, evaluator.Executable(module, evaluator.Compiler({}, self._adapt))

    def _adapt(self, instruction: Instruction, run: Function, context: Context) -> Function:
        if rounding.DECLARED in instruction.attrs:
            for freedom in self._allowed:
                if freedom.applies(instruction):
                    self._present.add(freedom)
                    run = self._switched(freedom, instruction, run, context)
        return rounding.with_errors(instruction, run, self._dice)

    def _switched(
        self, freedom: Freedom, instruction: Instruction, usual: Function, context: Context
    ) -> Function:
        varied = freedom.vary(instruction, usual, context, self._dice)

        def run(*values: Value) -> Value:
            if freedom not in self._active:
                return usual(*values)
            value = varied(*values)
            if freedom is self._active[-1] and freedom not in self._used:
                pairs = zip(rounding.leaves(value), rounding.leaves(usual(*values)), strict=True)
                if any(_bytes(a) != _bytes(b) for a, b in pairs):
                    self._used[freedom] = instruction
            return value

        return run

    def _runs(
        self, inputs: Sequence[Array], seconds: float
    ) -> Iterator[tuple[Freedom | None, list[Array]]]:
        """Results with other rounding, then with each freedom added to those before it."""
        module, executable = self._wide
        arrays = map(_wide, inputs)
        arguments = [unflatten(p.shape, arrays) for p in module.entry.parameters]

        def run() -> list[Array]:
            self._dice.turn += 1
            with time_limit(seconds, cpu=True):
                return list(flatten(module.entry.root.shape, executable(*arguments)))

        self._dice.rng = np.random.default_rng(0)
        self._dice.inexact, self._dice.turn = False, -1
        self._active, self._used, self._last_helpful = (), {}, 0
        for number in range(_MAX_ROUNDING_RUNS):
            if number >= _ROUNDING_RUNS + 2 * self._last_helpful:
                break
            try:
                yield None, run()
            except TimeLimitError:
                message = "the results differ, but with other rounding a loop does not end"
                raise HloError(f"{message}, so no tolerance can be found") from None
            if not self._dice.inexact:
                break
        for freedom in filter(self._present.__contains__, self._allowed):
            self._active = (*self._used, freedom)
            for number in range(_FREEDOM_RUNS):
                try:
                    results = run()
                except HloError:  # With this choice, a loop does not end.
                    self._used.pop(freedom, None)
                    break
                if freedom in self._used:
                    yield freedom, results
                elif number == 3:
                    break

    def assess(
        self,
        inputs: Sequence[Array],
        expected: Sequence[Array],
        actual: Sequence[Array],
        seconds: float = 0,
    ) -> Assessment:
        """Compares `actual` with the reference's results, running no more often than it must.

        A run may take `seconds` of CPU time; 0 is for ever.
        """
        needed: dict[str, Instruction] = {}
        with np.errstate(all="ignore"):
            results = zip(expected, actual, self._chosen, strict=True)
            spreads = [_Spread(*result) for result in results]
            if all(spread.is_explained for spread in spreads):
                return Assessment([], needed)
            for freedom, run in self._runs(inputs, seconds):
                for spread, result in zip(spreads, run, strict=True):
                    if not (freedom or spread.is_large or self._dice.turn < _ROUNDING_RUNS):
                        continue
                    helps = spread.add(result, unspecified=freedom is not None)
                    if helps and spread.is_large:
                        self._last_helpful = self._dice.turn
                    if helps and freedom and not freedom.is_rounding:
                        needed.setdefault(freedom.reason, self._used[freedom])
                if all(spread.is_explained for spread in spreads):
                    break
        for instruction in self._module.instructions():
            if instruction.opcode == "rng":  # It differs on every run, which passes for rounding.
                needed.setdefault(RANDOM, instruction)
        mismatches = [s.mismatch(number) for number, s in enumerate(spreads) if not s.is_explained]
        return Assessment(mismatches, needed)


def _chosen_by_comparison(module: Module) -> list[bool]:
    """For each array of the results, whether a comparison of floats may decide it."""

    def compares(op: Instruction) -> bool:
        is_float = any(rounding.is_inexact(operand.shape.dtype) for operand in op.operands)
        return is_float and op.opcode in ("compare", "custom-call", "topk")

    chosen: set[Instruction] = set()
    for op in module.entry:
        if not chosen.isdisjoint(op.operands) or any(
            map(compares, [op, *instructions_within(op.called)])
        ):
            chosen.add(op)

    def flags(value: Instruction) -> list[bool]:
        if value.opcode == "tuple":
            return [flag for operand in value.operands for flag in flags(operand)]
        return [value in chosen] * len(array_shapes([value.shape]))

    return flags(module.entry.root)


def _bytes(x: Array) -> bytes:
    return np.ascontiguousarray(x).tobytes()
