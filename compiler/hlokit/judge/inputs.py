"""Seeded arguments for a module, and seeded values for the constants that its text leaves out."""

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from hlokit.interpreter import combiners, numerics
from hlokit.interpreter.support import is_elided
from hlokit.ir import Array, Instruction, Module, Shape, dtypes
from hlokit.ir.nodes import instructions_within
from hlokit.runtime.program import array_shapes

# ordinary: normal floats, small integers, indices in range. positive: inside the domain of `log`
# and `sqrt`. ties: a few whole numbers and both zeros. wide: many orders of magnitude.
# sparse, awkward: a few, or many, NaNs, infinities, indices out of range and values next to the
# module's constants. extreme: the ends of each type's range.
KINDS = ("ordinary", "positive", "ties", "sparse", "wide", "awkward", "extreme")

_MOVES = frozenset("bitcast broadcast concatenate convert copy reshape slice transpose".split())
_INDEXED = frozenset("dynamic-slice dynamic-update-slice gather scatter".split())


class Inputs(NamedTuple):
    kind: str
    arrays: list[Array]


def default_trials(module: Module) -> int:
    """How many sets of inputs to try. A small module needs more, since each set holds little."""
    elements = sum(s.size for i in module.instructions() for s in i.shape.leaves())
    return len(KINDS) * (
        12 if elements < 1e3 else 4 if elements < 1e5 else 2 if elements < 1e7 else 1
    )


def trials(module: Module, seed: int, count: int) -> Iterator[Inputs]:
    """`count` sets of inputs, going through the kinds in turn; one, if there is nothing to vary."""
    takes_values = any(s.size for s in array_shapes(p.shape for p in module.entry.parameters))
    for number in range(count if takes_values else 1):
        kind = KINDS[number % len(KINDS)]
        yield Inputs(kind, make_inputs(module, kind, seed, number // len(KINDS)))


def make_inputs(
    module: Module, kind: str = "ordinary", seed: int = 0, turn: int = 0
) -> list[Array]:
    """An array for each parameter, with tuples flattened."""
    rng = np.random.default_rng([seed, KINDS.index(kind), turn])
    constants = _scalar_constants(module) if kind in ("sparse", "awkward") else np.zeros(0)
    arrays = []
    with np.errstate(all="ignore"):
        for parameter in module.entry.parameters:
            for shape in array_shapes([parameter.shape]):
                identity = _identity_for(parameter)
                bound = _index_bound(parameter) if dtypes.is_integer(shape.dtype) else None
                made = _array(shape, kind, rng, constants, bound)
                arrays.append(made if identity is None else identity)
    return arrays


def fill_elided(module: Module, seed: int = 0) -> list[Instruction]:
    """Gives values to the constants printed as `{...}`, and returns those constants.

    The values depend only on the shape, since passes rename, copy and move constants.
    """

    def filled(literal: Any, shape: Shape, rng: np.random.Generator) -> Any:
        if shape.is_tuple:
            return tuple(filled(x, s, rng) for x, s in zip(literal, shape.elements, strict=True))
        if literal is None:
            literal = _array(shape, "ordinary", rng, np.zeros(0), None)
            literal.flags.writeable = False
        return literal

    elided = [i for i in module.instructions() if i.opcode == "constant" and is_elided(i.literal)]
    for constant in elided:
        rng = np.random.default_rng([seed, zlib.crc32(constant.shape.text(layout=False).encode())])
        constant.literal = filled(constant.literal, constant.shape, rng)
    return elided


def _scalar_constants(module: Module) -> Array:
    """The thresholds that the module may compare with."""
    literals = [i.literal for i in instructions_within([module.entry]) if not i.shape.dims]
    real = [x for x in literals if isinstance(x, np.ndarray) and x.dtype.kind != "c"]
    return np.unique([float(x) for x in real])


def _identity_for(parameter: Instruction) -> Array | None:
    """HLO wants a reduction's initial value to be its identity, so such a parameter gets that."""
    for user in parameter.users:
        is_init = user.opcode in ("reduce", "reduce-window") and user.operands[1:] == [parameter]
        if is_init and (ufunc := combiners.ufunc_of(user.callee.root)):
            working = dtypes.to_numpy(numerics.working_type(parameter.shape.dtype))
            return combiners.identity(ufunc, working).astype(parameter.shape.numpy_dtype)
    return None


def _index_bound(parameter: Instruction) -> int | None:
    """The length of the longest dimension that the parameter indexes, if it is an index."""
    pending, seen = [parameter], {parameter}
    while pending:
        value = pending.pop()
        for user in value.users:
            if user.opcode in _INDEXED and user.operands[0] is not value:
                return max(user.operands[0].shape.dims, default=1)
            if user.opcode == "conditional" and user.operands[0] is value:
                return len(user.branches)
            following = user if user.opcode in _MOVES else None
            if user.opcode in ("call", "fusion"):
                following = user.callee.parameters[user.operands.index(value)]
            if following is not None and following not in seen:
                seen.add(following)
                pending.append(following)
    return None


def _array(
    shape: Shape, kind: str, rng: np.random.Generator, constants: Array, bound: int | None
) -> Array:
    if shape.dtype == "pred":
        values = rng.random(shape.size) < (0.5, 0.02, 0.98)[rng.integers(3) * (kind == "sparse")]
    elif dtypes.is_integer(shape.dtype):
        values = _integers(shape, kind, rng, constants, bound)
    elif dtypes.is_complex(shape.dtype):
        part = shape.with_dtype(dtypes.real_of(shape.dtype))
        values = numerics.complex_of(*(_floats(part, kind, rng, constants) for _ in range(2)))
    else:
        values = _floats(shape, kind, rng, constants)
    return values.astype(shape.numpy_dtype).reshape(shape.dims)


def _sprinkle(values: Array, special: Array, kind: str, rng: np.random.Generator) -> None:
    share = min(0.15, 8 / max(values.size, 1) + 0.002) if kind == "sparse" else 0.4
    chosen = rng.random(values.size) < share
    values[chosen] = rng.choice(special, np.count_nonzero(chosen))


def _floats(shape: Shape, kind: str, rng: np.random.Generator, constants: Array) -> Array:
    finfo: Any = ml_dtypes.finfo
    limits, size = finfo(shape.numpy_dtype), shape.size
    top, tiny = float(limits.max), float(limits.smallest_normal)
    if kind == "ties":
        values = rng.choice([-2.0, -1.0, -0.0, 0.0, 1.0, 2.0], size)
    elif kind == "positive":
        values = rng.uniform(0.05, 1.0, size)
    else:
        values = rng.standard_normal(size)
    if kind == "wide":
        values *= 10 ** rng.uniform(-4, 3, size)
    if float(limits.min) > 0:  # f8e8m0fnu has no sign and no zero.
        values = np.maximum(np.abs(values), 2.0**-8)
    values = np.clip(values, -top, top)
    if kind == "sparse":
        _sprinkle(values, np.array([np.nan, np.nan, np.inf, -np.inf, -0.0]), kind, rng)
    if kind == "awkward":
        special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -1.5, 2.5]
        _sprinkle(values, np.array(special), kind, rng)
    if kind == "extreme":
        special = [top, -top, top / 3, top**0.5, tiny, -tiny, tiny / 4, tiny**0.5, 0.0]
        _sprinkle(values, np.array(special), kind, rng)
    if constants.size:
        _sprinkle(values, constants, kind, rng)
    values[np.isnan(values)] = np.nan  # Of one sign, which few programs would agree on otherwise.
    return np.asarray(values)


def _integers(
    shape: Shape, kind: str, rng: np.random.Generator, constants: Array, bound: int | None
) -> Array:
    low, high = dtypes.integer_range(shape.dtype)
    dtype, size = np.int64 if low else np.uint64, shape.size

    def uniform(first: int, last: int) -> Array:
        first, last = min(max(first, low), high), max(min(last, high), low)
        return rng.integers(first, max(first, last), size, dtype, endpoint=True)

    def allowed(numbers: list[int]) -> Array:
        return np.array([n for n in numbers if low <= n <= high], dtype)

    if kind == "ties":
        return uniform(-1 if bound is None else 0, 2)
    if kind == "wide" and bound is None:
        return uniform(-(limit := 1 << int(rng.integers(6, 12))), limit)
    if bound is None:
        values = uniform(1 if kind == "positive" else -9, 9)
    else:  # Several dimensions may share the parameter, so small indices are more often in range.
        values = uniform(0, bound - 1 if kind != "positive" else bound // 4)
    if kind in ("sparse", "awkward"):
        near = [int(c) + step for c in constants[np.abs(constants) < 2**62] for step in (-1, 0, 1)]
        width, end = dtypes.bits(shape.dtype), bound or 100
        _sprinkle(values, allowed([0, 1, -1, -end, end, end + 7, width, *near]), kind, rng)
    if kind == "extreme":
        values = np.where(rng.random(size) < 0.5, values, uniform(low, high))
        _sprinkle(values, allowed([low, low + 1, high, high - 1, -1, 0]), kind, rng)
    return values
