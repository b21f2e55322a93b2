"""Seeded arguments for a module, and seeded values for the constants that its text leaves out."""

import math
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hlokit.interpreter import combiners, numerics
from hlokit.interpreter.support import is_elided
from hlokit.ir import Array, Instruction, Module, Shape, dtypes
from hlokit.ir.nodes import instructions_within
from hlokit.judge.rounding import is_inexact, limits, term_count
from hlokit.judge.unspecified import is_factorization
from hlokit.runtime.program import array_shapes

# ordinary: normal floats, small integers, indices in range. positive: inside the domain of `log`
# and `sqrt`, and of `cholesky`. ties: a few whole numbers and both zeros, so that sums are exact.
# wide: many orders of magnitude.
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
    share = _exact_share(module) if kind == "ties" else 1
    solves = kind == "positive" and any(map(is_factorization, module.instructions()))
    arrays = []
    with np.errstate(all="ignore"):
        for parameter in module.entry.parameters:
            for shape in array_shapes([parameter.shape]):
                identity = _identity_for(parameter)
                bound = _index_bound(parameter) if dtypes.is_integer(shape.dtype) else None
                made = _array(shape, kind, rng, constants, bound)
                if is_inexact(shape.dtype) and share < 1 and shape.size * share > 1:
                    made[rng.random(shape.dims) > share] = 0
                if is_inexact(shape.dtype) and solves:
                    made = _positive_definite(made)
                arrays.append(made if identity is None else identity)
    return arrays


def _exact_share(module: Module) -> float:
    """How many of the values may be other than zero, for every sum of small ones to be exact.

    A long sum in a narrow type may lose nearly all to rounding, which would hide any fault in it.
    """
    sums = [
        op
        for op in module.instructions()
        if op.opcode in ("reduce", "reduce-window")
        and dtypes.is_float(op.shape.dtype)
        and combiners.ufunc_of(op.callee.root) is np.add
    ]
    growth = (4 * term_count(op) * float(limits(op.shape.dtype).eps) for op in sums)
    return 1 / max([1, *growth])


def _positive_definite(x: Array) -> Array:
    """Square matrices get a dominant diagonal, since nearly no random one has a Cholesky factor."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        return x
    wide = numerics.widen(x)
    hermitian = (wide + wide.conj().swapaxes(-1, -2)) / 2
    return np.asarray(hermitian + math.sqrt(2) * x.shape[-1] * np.eye(x.shape[-1])).astype(x.dtype)


def elided_constants(module: Module) -> list[Instruction]:
    """Those printed as `{...}`."""
    return [i for i in module.instructions() if i.opcode == "constant" and is_elided(i.literal)]


def fill_elided(module: Module, seed: int = 0, *, by_name: bool = True) -> list[Instruction]:
    """Gives values to the elided constants, and returns those constants.

    The values depend on the shape and, unless passes may have renamed the constants, on the name.
    """

    def filled(literal: Any, shape: Shape, rng: np.random.Generator) -> Any:
        if shape.is_tuple:
            return tuple(filled(x, s, rng) for x, s in zip(literal, shape.elements, strict=True))
        if literal is None:
            literal = _array(shape, "ordinary", rng, np.zeros(0), None)
            literal.flags.writeable = False
        return literal

    elided = elided_constants(module)
    for constant in elided:
        key = constant.shape.text(layout=False) + constant.name * by_name
        rng = np.random.default_rng([seed, zlib.crc32(key.encode())])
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
        if user.opcode in ("call", "fusion"):
            inner = user.callee.parameters[user.operands.index(parameter)]
            if (found := _identity_for(inner)) is not None:
                return found
        is_init = user.opcode in ("reduce", "reduce-window") and user.operands[1:] == [parameter]
        if is_init and (ufunc := combiners.ufunc_of(user.callee.root)):
            working = dtypes.to_numpy(numerics.working_type(parameter.shape.dtype))
            identity, dtype = combiners.identity(ufunc, working), parameter.shape.numpy_dtype
            if np.isinf(identity) and not np.isinf(identity.astype(dtype)):  # Some fp8 has none.
                info = limits(parameter.shape.dtype)
                identity = np.array(info.max if identity > 0 else info.min)
            elif dtypes.is_integer(parameter.shape.dtype) and ufunc in (np.maximum, np.minimum):
                identity = np.clip(identity, *dtypes.integer_range(parameter.shape.dtype))
            return np.asarray(identity).astype(dtype)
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
    info, size = limits(shape.dtype), shape.size
    top, tiny = float(info.max), float(info.smallest_normal)
    if kind == "ties":
        values = rng.choice([-2.0, -1.0, -0.0, 0.0, 1.0, 2.0], size)
    elif kind == "positive":
        values = rng.uniform(0.05, 1.0, size)
    else:
        values = rng.standard_normal(size)
    if kind == "wide":
        values *= 10 ** rng.uniform(-4, 3, size)
    if float(info.min) > 0:  # f8e8m0fnu has no sign and no zero.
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
